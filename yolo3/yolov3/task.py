"""The task "detect", which trains any network with YOLOv3's heads."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from yolo3._util.files import PathLike
from yolo3.anchors import Anchors
from yolo3.arrays import SizeHW
from yolo3.class_names import match_names
from yolo3.datasets import Dataset
from yolo3.decode import Tensor
from yolo3.formats.lists import read_anchors
from yolo3.formats.published import DownloadCallback
from yolo3.model.architecture import Architecture, get_conv_name
from yolo3.model.base import Model
from yolo3.model.networks import add_fine_head
from yolo3.model.spec import ModelSpec
from yolo3.model.targets import encode_one_hot
from yolo3.training.config import Job, Recipe
from yolo3.training.detection import DetectionTask
from yolo3.training.pretrained import find_default_model, load_pretrained_model
from yolo3.training.task import TaskLoss
from yolo3.yolov3.anchor_fitting import compute_mean_iou, fit_anchors, get_box_sizes
from yolo3.yolov3.data_loader import YoloV3DataLoader
from yolo3.yolov3.defaults import resolve_yolov3_recipe
from yolo3.yolov3.heads import replace_heads

log = logging.getLogger(__name__)

# Anchors are fitted to the data if their mean IoU with its boxes is lower than this.
_MIN_ANCHOR_IOU = 0.55  # YOLOv3's anchors reach about 0.6 on COCO
_MIN_ANCHOR_IOU_IF_PRETRAINED = 0.35  # with new anchors, the heads lose what they have learned about sizes


class YoloV3Task(DetectionTask):
    extra_options: ClassVar = (
        *DetectionTask.extra_options,
        "anchors", "rectangular", "crop", "fine_head", "bias_priors", "focus", "quarter_turns", "rotate",
        "iou_weight", "soft_objectness", "ignore_iou", "anchor_iou", "neighbours",
    )  # fmt: skip

    def get_default_model(self, gpu_num: int) -> str:
        return find_default_model(gpu_num, cpu_model="yolo-fastest-xl")

    def create_model(
        self, job: Job, train: Dataset, on_download: DownloadCallback | None
    ) -> tuple[Job, Model]:
        pretrained = load_pretrained_model(str(job.model), job.from_scratch, on_download)
        log.info("Starting from %s%s", job.model, "" if pretrained.weights else ", with random weights")
        recipe = resolve_yolov3_recipe(job.recipe, pretrained, train, has_anchor_file=bool(job.anchors))

        architecture = add_fine_head(pretrained.architecture) if recipe.fine_head else pretrained.architecture
        architecture = replace(architecture, input_hw=recipe.size_hw or architecture.input_hw)
        pretrained = Model(replace(pretrained.spec, architecture=architecture), pretrained.weights)
        anchors = (
            _read_sorted_anchors(job.anchors, architecture)
            if job.anchors
            else _refit_anchors(pretrained, train, recipe.seed)
        )
        _log_retained_classes(pretrained, train.class_names)
        return replace(job, recipe=recipe), replace_heads(pretrained, train.class_names, recipe, anchors)

    def create_data_loader(self, train: Dataset, spec: ModelSpec, recipe: Recipe) -> YoloV3DataLoader:
        return YoloV3DataLoader(train.samples, spec, recipe)

    def create_loss(self, spec: ModelSpec, recipe: Recipe, canvas_hw: SizeHW) -> TaskLoss:
        from yolo3.model.loss import LossSettings, compute_loss_terms
        from yolo3.runtime.backend import keras

        settings = LossSettings(recipe.iou_weight, recipe.soft_objectness, recipe.ignore_iou)

        def compute_terms(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Sequence[Tensor]:
            targets = [encode_one_hot(target, spec.class_count, keras.ops) for target in targets]
            return compute_loss_terms(outputs, targets, spec.architecture.heads, canvas_hw, settings)

        return TaskLoss(self.loss_term_names, compute_terms)


def _read_sorted_anchors(path: PathLike, architecture: Architecture) -> Anchors:
    anchor_count = sum(len(head.mask) for head in architecture.heads)
    return tuple(sorted(read_anchors(Path(path).expanduser(), anchor_count), key=math.prod))


def _refit_anchors(model: Model, train: Dataset, seed: int) -> Anchors | None:
    """Return anchors that are fitted to `train`, or None if those of `model` fit it well enough."""
    architecture = model.architecture
    has_pretrained_heads = get_conv_name(architecture.head_indices[0] - 1) in model.weights
    min_iou = _MIN_ANCHOR_IOU_IF_PRETRAINED if has_pretrained_heads else _MIN_ANCHOR_IOU
    sizes_wh = get_box_sizes(train, architecture.input_hw)
    model_anchors = np.concatenate([head.masked_anchors for head in architecture.heads])
    model_iou = compute_mean_iou(sizes_wh, model_anchors)
    if model_iou >= min_iou:
        log.info("Anchors: the model's own, with a mean IoU of %.2f", model_iou)
        return None
    anchors = fit_anchors(sizes_wh, len(model_anchors), seed)
    fitted_iou = compute_mean_iou(sizes_wh, np.array(anchors))
    log.info(
        "Anchors: fitted to the data, which raises their mean IoU from %.2f to %.2f", model_iou, fitted_iou
    )
    return anchors


def _log_retained_classes(pretrained: Model, class_names: tuple[str, ...]) -> None:
    old_class_ids = match_names(class_names, pretrained.spec.class_names)
    retained = [name for name, old_id in zip(class_names, old_class_ids, strict=True) if old_id >= 0]
    if retained and pretrained.weights:
        log.info("These classes keep their weights: %s", ", ".join(retained))
