"""What the tasks that detect boxes share: their splits, their validation and their report."""

import logging
from dataclasses import replace
from typing import ClassVar

import xxhash

from yolo3._util.overwriting import OverwritePolicy
from yolo3.datasets import Dataset, DatasetReader, Sample, read_dataset
from yolo3.datasets.duplicates import remove_duplicates
from yolo3.datasets.splits import TEST, TRAIN, VAL
from yolo3.datasets.writers import write_annotation_file
from yolo3.detector import YOLO
from yolo3.engines import Engine
from yolo3.errors import Yolo3Error
from yolo3.evaluation import encode_report, evaluate
from yolo3.evaluation.coco_metrics import get_box_cap_warnings
from yolo3.model.base import Model
from yolo3.model.spec import ModelSpec
from yolo3.training.checkpoint import LogRow, RunDirectory
from yolo3.training.config import Job
from yolo3.training.defaults import choose_validation_count
from yolo3.training.task import DataSummary, Task

log = logging.getLogger(__name__)


class DetectionTask(Task[Dataset]):
    """The base of the tasks that train on boxes. A subclass adds its model, data loader and loss."""

    metric_titles: ClassVar = {"ap": "AP", "ap50": "AP50"}
    extra_options: ClassVar[tuple[str, ...]] = ("images", "skip_bad", "learns_val_part")
    loss_term_names: ClassVar = ("box", "objectness", "classes")  # in log.csv, for the fields of `LossTerms`

    def read_data(self, job: Job) -> tuple[Dataset, Dataset]:
        return read_detection_splits(job)

    def compute_fingerprint(self, train: Dataset, val: Dataset) -> str:
        digest = xxhash.xxh3_64()
        for dataset in (train, val):
            digest.update(ascii(dataset.class_names).encode())
            for sample in dataset.samples:
                digest.update(ascii(sample.path.name).encode())
                for array in (sample.xyxy, sample.class_ids, sample.valid_mask):
                    digest.update(array.tobytes())
        return digest.hexdigest()

    def summarize_data(self, train: Dataset, val: Dataset) -> DataSummary:
        box_counts = [dataset.count_boxes_per_class() for dataset in (train, val)]
        totals: list[list[object]] = [
            ["Images", len(train), len(val)],
            ["  without boxes", _count_images_without_boxes(train), _count_images_without_boxes(val)],
            ["Boxes", *(counts.sum() for counts in box_counts)],
        ]
        warnings = [
            *train.format_warnings("Training"),
            *val.format_warnings("Validation"),
            *get_box_cap_warnings(val),
        ]
        return DataSummary(totals, [counts.tolist() for counts in box_counts], warnings)

    def validate_model(self, model: Model, engine: Engine, val: Dataset) -> tuple[LogRow, ModelSpec]:
        evaluation = evaluate(YOLO(model, engine=engine), val)
        score, agnostic_nms = evaluation.find_best_defaults()
        spec = replace(model.spec, score=score, agnostic_nms=agnostic_nms)
        return {"ap": evaluation.ap, "ap50": evaluation.ap50}, spec

    def write_validation_data(self, val: Dataset, directory: RunDirectory) -> None:
        write_annotation_file(val, directory.validation_labels_path)

    def write_report(self, directory: RunDirectory, val: Dataset, gpu_num: int) -> None:
        evaluation = evaluate(YOLO(directory.best_path, gpu_num=gpu_num), val)
        report = encode_report({directory.best_path.name: evaluation}, directory.path)
        OverwritePolicy("train", overwrite=True).write_bytes(directory.report_path, report)


def read_detection_splits(job: Job) -> tuple[Dataset, Dataset]:
    """Return the training and validation splits of `job`. No validation or test image is trained on.

    The validation split is `job.val`, else the data's own, else a seeded tenth of the training images.
    """
    reader = DatasetReader(job.data, job.classes, job.images, skip_bad=job.skip_bad)
    uses_val_split = not job.val or job.learns_val_part
    splits = reader.read_splits(TRAIN, VAL) if uses_val_split else reader.read_splits(TRAIN)
    train = splits[TRAIN]
    val = splits.get(VAL)
    if val and job.learns_val_part:
        train = replace(train, samples=sorted([*train.samples, *val.samples], key=lambda sample: sample.path))
    if job.val:
        val = read_dataset(job.val, job.classes, job.images, VAL, skip_bad=job.skip_bad)
        if not train.has_class_names and not val.has_class_names:
            # The highest class id may occur in only one of them.
            train = replace(train, class_names=max(train.class_names, val.class_names, key=len))
        val = val.prepare_for_evaluation(train.class_names, "the training data")
    if val and {sample.path for sample in train.samples} <= {sample.path for sample in val.samples}:
        log.warning("The validation images are the training images, so a tenth is held out instead.")
        val = None

    unused_splits = [TEST] if uses_val_split else [TEST, VAL]
    unused_samples = reader.read_valid_samples(*unused_splits)
    if val:
        train = _exclude_samples(train, [*val.samples, *unused_samples])
    else:
        train = _exclude_samples(train, unused_samples)
        train, val = train.random_split(choose_validation_count(len(train)), job.recipe.seed)
        train = _exclude_samples(train, [*val.samples])
    for dataset, purpose in ((train, "train on"), (val, "validate on")):
        if not has_boxes(dataset):
            raise Yolo3Error(
                f"{dataset.source}: there are no boxes to {purpose}; at least two images need some"
            )
    return train, val


def has_boxes(dataset: Dataset) -> bool:
    """Return whether `dataset` has a box that is not marked as ignored."""
    return any(sample.valid_mask.any() for sample in dataset.samples)


def _count_images_without_boxes(dataset: Dataset) -> int:
    return sum(not sample.valid_mask.any() for sample in dataset.samples)


def _exclude_samples(train: Dataset, excluded: list[Sample]) -> Dataset:
    """Return `train` without the images that duplicate one of `excluded`, unless no box would remain."""
    remaining = remove_duplicates(train.samples, excluded) if excluded else train.samples
    if len(remaining) == len(train):
        return train
    if not has_boxes(replace(train, samples=remaining)):
        log.warning("Every training image is also a validation or test image, so the AP will be too high.")
        return train
    remaining_set = set(remaining)
    reason = "training must not see images that are also for validation or testing"
    duplicates = {sample.path: reason for sample in train.samples if sample not in remaining_set}
    return replace(train, samples=remaining, unused_files=train.unused_files | duplicates)
