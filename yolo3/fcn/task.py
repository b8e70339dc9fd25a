"""The task "segment", which trains an FCN on a detector's backbone."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, cast

import numpy as np
import xxhash

from yolo3 import registry
from yolo3.arrays import Floats, SizeHW
from yolo3.datasets.masks import (
    SegmentationDataset,
    get_single_data_path,
    has_validation_split,
    read_segmentation_dataset,
)
from yolo3.datasets.splits import TRAIN, VAL
from yolo3.engines import Engine
from yolo3.errors import Yolo3Error
from yolo3.fcn.data_loader import MaskDataLoader
from yolo3.fcn.metrics import evaluate_masks
from yolo3.fcn.segmenter import Segmenter
from yolo3.fcn.spec import BACKBONE_STRIDE, FcnSpec, extract_backbone
from yolo3.formats import open_model
from yolo3.formats.published import DownloadCallback
from yolo3.letterbox import round_up_to_stride
from yolo3.model.base import Model
from yolo3.model.spec import ModelSpec
from yolo3.training.checkpoint import LogRow
from yolo3.training.config import Job, Recipe
from yolo3.training.defaults import choose_epoch_count, choose_validation_count, resolve_recipe
from yolo3.training.pretrained import find_default_model, initialize_layer_weights, load_pretrained_model
from yolo3.training.task import DataSummary, Task, TaskLoss, infer_task_name

log = logging.getLogger(__name__)

_DEFAULT_EXAMPLE_COUNT = 16_000
_DEFAULT_UPSCALING = 4 / 3  # thin objects would fall between cells of 8 pixels
_MAX_DEFAULT_INPUT_SIZE = 640


class SegmentationTask(Task[SegmentationDataset]):
    metric_titles: ClassVar = {"mean_iou": "mean IoU", "pixel_accuracy": "pixel accuracy"}
    extra_options: ClassVar = ("decoder", "rectangular")

    def read_data(self, job: Job) -> tuple[SegmentationDataset, SegmentationDataset]:
        data_path = get_single_data_path(job.data)
        train = read_segmentation_dataset(data_path, job.classes, TRAIN)
        if job.val or has_validation_split(data_path):
            return train, read_segmentation_dataset(job.val or data_path, train.class_names, VAL)
        if len(train) < 2:
            raise Yolo3Error(f"{train.source}: needs a second image to validate on")
        return train.random_split(choose_validation_count(len(train)), job.recipe.seed)

    def compute_fingerprint(self, train: SegmentationDataset, val: SegmentationDataset) -> str:
        splits = [
            [(sample.path.name, sample.pixel_counts.tolist()) for sample in dataset.samples]
            for dataset in (train, val)
        ]
        return xxhash.xxh3_64_hexdigest(ascii((train.class_names, splits)).encode())

    def summarize_data(self, train: SegmentationDataset, val: SegmentationDataset) -> DataSummary:
        percentages = [
            [f"{fraction:.1%}" for fraction in counts / max(counts.sum(), 1)]
            for counts in (train.pixel_counts, val.pixel_counts)
        ]
        return DataSummary([["Images", len(train), len(val)]], percentages, [])

    def get_default_model(self, gpu_num: int) -> str:
        return find_default_model(gpu_num, cpu_model="yolov3-tiny")

    def create_model(
        self, job: Job, train: SegmentationDataset, on_download: DownloadCallback | None
    ) -> tuple[Job, Model]:
        pretrained = _load_pretrained_fcn(job, train, on_download)
        spec = cast(FcnSpec, pretrained.spec)
        suffix = "" if pretrained.weights else ", with random weights"
        log.info("Starting %s from %s%s", spec.decoder, job.model, suffix)
        rng = np.random.default_rng(job.recipe.seed)
        weights = {
            name: pretrained.weights.get(name) or _initialize_layer(name, shapes, rng)
            for name, shapes in spec.weight_shapes.items()
        }
        epochs = choose_epoch_count(_DEFAULT_EXAMPLE_COUNT, len(train))
        recipe = resolve_recipe(job.recipe, spec.architecture, pretrained.weights, epochs=epochs)
        return replace(job, recipe=recipe, decoder=spec.decoder), Model(spec, weights)

    def create_data_loader(
        self, train: SegmentationDataset, spec: ModelSpec, recipe: Recipe
    ) -> MaskDataLoader:
        return MaskDataLoader(train.samples, spec, recipe)

    def create_loss(self, spec: ModelSpec, recipe: Recipe, canvas_hw: SizeHW) -> TaskLoss:
        from yolo3.fcn.loss import TERM_NAMES, compute_loss_terms

        return TaskLoss(TERM_NAMES, compute_loss_terms)

    def validate_model(
        self, model: Model, engine: Engine, val: SegmentationDataset
    ) -> tuple[LogRow, ModelSpec]:
        metrics = evaluate_masks(Segmenter(model, engine=engine), val).to_dict()
        return {key: metrics[key] for key in self.metric_titles}, model.spec


def make_bilinear_kernel(size: int, class_count: int) -> Floats:
    """Return a kernel that makes a transposed convolution of stride `size / 2` interpolate bilinearly."""
    ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / (size / 2)
    return np.einsum("y,x,oi->yxoi", ramp, ramp, np.eye(class_count)).astype(np.float32)


def _load_pretrained_fcn(job: Job, train: SegmentationDataset, on_download: DownloadCallback | None) -> Model:
    """Return the FCN to train, with those weights of `job.model` that it can reuse.

    A detector gives its backbone. An FCN also gives its decoder, if it has the classes of `train`.
    """
    path = Path(str(job.model)).expanduser()
    if infer_task_name(path) == registry.get_task_name(FcnSpec.FAMILY):
        stored = open_model(path)
        backbone = stored.spec.architecture
        weights = {} if job.from_scratch else stored.load().weights
        default_decoder = cast(FcnSpec, stored.spec).decoder
        can_reuse_decoder = stored.spec.class_names == train.class_names
    else:
        detector = load_pretrained_model(path, job.from_scratch, on_download)
        backbone = replace(extract_backbone(detector.architecture), input_hw=_choose_input_size(train))
        weights = detector.weights
        default_decoder = FcnSpec.decoder
        can_reuse_decoder = False
    backbone = replace(backbone, input_hw=backbone.check_input_size(job.recipe.size_hw or backbone.input_hw))
    spec = FcnSpec(backbone, train.class_names, "letterbox", job.decoder or default_decoder)
    reusable_shapes = spec.weight_shapes if can_reuse_decoder else backbone.weight_shapes
    reused_weights = {
        name: arrays
        for name, arrays in weights.items()
        if [array.shape for array in arrays] == reusable_shapes.get(name)
    }
    return Model(spec, reused_weights)


def _choose_input_size(train: SegmentationDataset) -> SizeHW:
    image_side = np.median([max(sample.size_hw) for sample in train.samples])
    side = min(round(_DEFAULT_UPSCALING * image_side), _MAX_DEFAULT_INPUT_SIZE)
    return round_up_to_stride((side, side), BACKBONE_STRIDE)


def _initialize_layer(name: str, shapes: list[tuple[int, ...]], rng: np.random.Generator) -> list[Floats]:
    if name.startswith("upsample_score"):
        return [make_bilinear_kernel(shapes[0][0], shapes[0][-1])]
    if name.startswith("score"):  # a skip connection adds nothing until it has been trained
        return [np.zeros(shape, np.float32) for shape in shapes]
    return initialize_layer_weights(shapes, rng)
