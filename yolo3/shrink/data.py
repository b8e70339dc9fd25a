"""The training and validation data of a shrink: the user's labels, or pseudo-labels for their footage."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo3._util.files import PathLike, atomic_write_text, to_paths
from yolo3.class_names import find_class_ids, match_names
from yolo3.datasets import Dataset, Sample, read_dataset
from yolo3.datasets.duplicates import remove_duplicates
from yolo3.datasets.layouts import build_file_index
from yolo3.datasets.paths import normalize_path
from yolo3.datasets.splits import VAL
from yolo3.detector import YOLO
from yolo3.errors import InvalidFileError
from yolo3.media.probe import MEDIA_SUFFIXES
from yolo3.media.video import VIDEO_SUFFIXES
from yolo3.pipeline.sources import Source, SourceFinder
from yolo3.shrink.footage import sample_frames
from yolo3.shrink.pseudo_labels import PseudoLabels, create_pseudo_labels
from yolo3.shrink.workspace import MALFORMED_JSON_ERRORS, CorruptWorkspaceError, Workspace
from yolo3.training.config import Job, Recipe
from yolo3.training.detection import read_detection_splits

log = logging.getLogger(__name__)

type StageCallback = Callable[
    [str, int, int], None
]  # takes a stage's title, its completed work and its total

_FRAME_TO_INPUT_RATIO = 2  # frames are stored at up to this multiple of the teacher's input size


class ShrinkData(NamedTuple):
    """The two splits have the classes that the student is to have."""

    train: Dataset
    val: Dataset
    is_footage: bool


@dataclass(frozen=True)
class ShrinkInputs:
    """The parameters of `shrink_model` that select its data."""

    data: PathLike | Sequence[PathLike]
    only: Sequence[str | int] | None = None
    val: PathLike | None = None
    extra_val: PathLike | None = None
    images: PathLike | None = None
    skip_bad: bool = False

    def find_footage(self) -> list[Source]:
        """Return the videos and images in `data` if it has no labels, and otherwise an empty list."""
        paths = to_paths(self.data)
        for path in paths:
            if not path.exists():
                raise InvalidFileError(
                    path, "no such file or directory. A camera or a stream must be recorded first"
                )
        if self.images:
            return []
        unlabeled_paths = list(filter(_is_unlabeled, paths))
        if 0 < len(unlabeled_paths) < len(paths):
            raise InvalidFileError(
                unlabeled_paths[0], "has no labels, but other `data` has; give only one of the two kinds"
            )
        finder = SourceFinder()
        return [source for path in unlabeled_paths for source in finder.find(path)]

    def read_val(self) -> Dataset | None:
        """Return the dataset at `val`, if any."""
        return read_dataset(self.val, purpose=VAL, skip_bad=self.skip_bad) if self.val else None

    def read_extra_val(self, class_names: tuple[str, ...]) -> Dataset | None:
        """Return the dataset at `extra_val`, if any, with the class ids of the teacher's `class_names`."""
        if not self.extra_val:
            return None
        dataset = read_dataset(self.extra_val, images=self.images, purpose=VAL, skip_bad=self.skip_bad)
        dataset = dataset.prepare_for_evaluation(class_names, "the model")
        _log_warnings(dataset, "Extra validation")
        return dataset

    def find_requested_ids(self, class_names: tuple[str, ...]) -> list[int] | None:
        """Return the ascending indices in `class_names` of the classes in `only`, or None without `only`."""
        selectors = [self.only] if isinstance(self.only, str | int) else self.only
        if not selectors:
            return None
        return sorted({class_id for name in selectors for class_id in find_class_ids(name, class_names)})


def load_labeled_data(inputs: ShrinkInputs, class_names: tuple[str, ...], split_seed: int) -> ShrinkData:
    """Read labeled `inputs`. Of the teacher's `class_names`, those in `only` or else in the data are kept."""
    job = Job(
        inputs.data, inputs.val, inputs.images, recipe=Recipe(seed=split_seed), skip_bad=inputs.skip_bad
    )
    train, val = read_detection_splits(job)
    listed_ids = {class_id for class_id in match_names(train.class_names, class_names) if class_id >= 0}
    train = train.prepare_for_evaluation(class_names, "the model")
    val = val.prepare_for_evaluation(class_names, "the model")

    box_counts = train.count_boxes_per_class()
    requested_ids = inputs.find_requested_ids(class_names)
    missing_names = [class_names[class_id] for class_id in requested_ids or [] if not box_counts[class_id]]
    if missing_names:
        raise InvalidFileError(train.source, f"has no boxes of {', '.join(missing_names)} to train on")
    class_ids = requested_ids or sorted(listed_ids | set(np.flatnonzero(box_counts).tolist()))

    _log_warnings(train, "Training")
    _log_warnings(val, "Validation")
    val = val.select_classes(class_ids)
    _check_validation_boxes(val)
    return ShrinkData(train.select_classes(class_ids), val, is_footage=False)


def load_footage_data(
    inputs: ShrinkInputs,
    explicit_val: Dataset | None,
    teacher: YOLO,
    workspace: Workspace,
    on_progress: StageCallback,
) -> ShrinkData:
    """Sample and label the footage in `inputs`, unless `workspace` already holds the result.

    `explicit_val`, if given, replaces the validation frames.
    """
    source = to_paths(inputs.data)[0]
    class_names = teacher.class_names
    if not workspace.labels_path.exists():
        sequences = sample_frames(
            inputs.find_footage(),
            workspace.frames_directory,
            _FRAME_TO_INPUT_RATIO * max(teacher.model.spec.architecture.input_hw),
            inputs.skip_bad,
            partial(on_progress, "Sampling frames"),
        )
        requested_ids = inputs.find_requested_ids(class_names)
        on_labeling = partial(on_progress, "Labeling frames")
        labels = create_pseudo_labels(sequences, teacher, requested_ids, source, on_labeling)
        _write_pseudo_labels(labels, workspace.labels_path)
    try:
        labels = _read_pseudo_labels(workspace.labels_path)
        train = Dataset(source, labels.train, class_names).select_classes(labels.class_ids)
        val = Dataset(source, labels.val, class_names).select_classes(labels.class_ids)
    except MALFORMED_JSON_ERRORS:
        raise CorruptWorkspaceError(workspace.labels_path, workspace.path) from None
    if explicit_val:
        val = explicit_val.prepare_for_evaluation(class_names, "the model").select_classes(labels.class_ids)
    _check_validation_boxes(val)
    return ShrinkData(train, val, is_footage=True)


def extend_validation(data: ShrinkData, extra: Dataset, has_pseudo_labels: bool) -> ShrinkData:
    """Add the images of `extra` that `data` does not contain to its validation set.

    If the validation set `has_pseudo_labels`, they replace it, so that AP is against one kind of label.
    """
    extra = extra.prepare_for_evaluation(data.val.class_names, "the shrunk model")
    retained_samples = [] if has_pseudo_labels else data.val.samples
    new_samples = remove_duplicates(extra.samples, [*data.train.samples, *retained_samples])
    if not new_samples:
        raise InvalidFileError(extra.source, "every image is already in the training or validation set")
    duplicate_count = len(extra) - len(new_samples)
    if duplicate_count:
        log.warning(
            "%s: skipped %d images that are in the training or validation set", extra.source, duplicate_count
        )
    val = replace(extra, samples=[*retained_samples, *new_samples])
    _check_validation_boxes(val)
    return data._replace(val=val)


def _is_unlabeled(path: Path) -> bool:
    """Return whether `path` is a video, an image, or a directory without a dataset."""
    if not path.is_dir():
        return path.suffix.lower() in MEDIA_SUFFIXES
    index = build_file_index(normalize_path(path))
    if not index.images:
        if any(file.suffix.lower() in VIDEO_SUFFIXES for file in path.rglob("*")):
            return True  # text files beside videos are not labels
        if index.archives:
            return False
    return not (index.label_files or index.split_definitions)


def _log_warnings(dataset: Dataset, title: str) -> None:
    for warning in dataset.format_warnings(title):
        log.info("%s", warning)


def _check_validation_boxes(val: Dataset) -> None:
    """Raise if `val` has no boxes, and warn of each class that has none."""
    box_counts = val.count_boxes_per_class()
    missing_names = ", ".join(val.class_names[class_id] for class_id in np.flatnonzero(box_counts == 0))
    if not box_counts.any():
        raise InvalidFileError(val.source, f"the validation images have no boxes of {missing_names}")
    if not box_counts.all():
        log.warning("The validation images have no boxes of %s, so the AP does not cover them", missing_names)


def _write_pseudo_labels(labels: PseudoLabels, path: Path) -> None:
    train_rows = list(map(_serialize_sample, labels.train))
    val_rows = list(map(_serialize_sample, labels.val))
    atomic_write_text(path, json.dumps([labels.class_ids, train_rows, val_rows]))


def _read_pseudo_labels(path: Path) -> PseudoLabels:
    class_ids, train_rows, val_rows = json.loads(path.read_bytes())
    train = [_deserialize_sample(row, path.parent) for row in train_rows]
    val = [_deserialize_sample(row, path.parent) for row in val_rows]
    return PseudoLabels(class_ids, train, val)


def _serialize_sample(sample: Sample) -> list[Any]:
    columns = sample.xyxy.tolist(), sample.class_ids.tolist(), sample.difficult.tolist()
    return [sample.path.name, sample.size_hw, *columns]


def _deserialize_sample(row: list[Any], directory: Path) -> Sample:
    file_name, (height, width), boxes, class_ids, ignore_mask = row
    return Sample.from_boxes(
        directory / file_name,
        (height, width),
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(class_ids, np.intp),
        np.array(ignore_mask, bool),
    )
