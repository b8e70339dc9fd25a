"""The task "yolov1", which has the data and the metrics of any detector."""

import functools
import logging
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, cast

import numpy as np

from yolo3.arrays import Floats, Indices, SizeHW
from yolo3.boxes import box_area, xyxy_to_cxcywh
from yolo3.datasets import Dataset
from yolo3.errors import InvalidFileError, reject_unused_options
from yolo3.formats import read_model
from yolo3.formats.published import DownloadCallback
from yolo3.model.architecture import get_norm_name
from yolo3.model.base import Model
from yolo3.model.spec import ModelSpec
from yolo3.model.targets import IGNORE_INDEX
from yolo3.training.augment import BoxExample
from yolo3.training.config import Job, Recipe
from yolo3.training.data_loader import BoxDataLoader
from yolo3.training.defaults import choose_epoch_count, resolve_recipe
from yolo3.training.detection import DetectionTask
from yolo3.training.task import TaskLoss
from yolo3.yolov1.initialization import initialize_weights, read_backbone_weights
from yolo3.yolov1.spec import CONFIDENCE, HIDDEN_LAYER, OUTPUT_LAYER, YoloV1Spec, create_yolov1_spec

log = logging.getLogger(__name__)

_BUILT_IN_NAME = "yolov1"
_DEFAULT_EXAMPLE_COUNT = 60_000  # dense layers learn each position in the image separately
_LR_WITH_BATCH_NORM = 1e-3
_LR_WITHOUT_BATCH_NORM = 5e-5


class YoloV1DataLoader(BoxDataLoader):
    def _encode_targets(self, example: BoxExample) -> list[Floats]:
        return [assign_cell_targets(example.xyxy, example.class_ids, cast(YoloV1Spec, self.spec))]


class YoloV1Task(DetectionTask):
    extra_options: ClassVar = (*DetectionTask.extra_options, "width", "backbone")

    def get_default_model(self, gpu_num: int) -> str:
        return _BUILT_IN_NAME

    def create_model(
        self, job: Job, train: Dataset, on_download: DownloadCallback | None
    ) -> tuple[Job, Model]:
        if str(job.model or _BUILT_IN_NAME) == _BUILT_IN_NAME:
            pretrained = Model(create_yolov1_spec(train.class_names, job.width, job.recipe.size_hw), {})
        else:
            pretrained = _load_pretrained_model(job, train.class_names)
        spec = cast(YoloV1Spec, pretrained.spec)
        pretrained_weights = pretrained.weights
        if job.backbone:
            pretrained_weights = pretrained_weights | read_backbone_weights(
                Path(job.backbone).expanduser(), spec
            )
        log.info(
            "Starting YOLOv1 with %d of its %d layers pretrained",
            len(pretrained_weights),
            len(spec.weight_shapes),
        )
        weights = initialize_weights(spec, np.random.default_rng(job.recipe.seed)) | pretrained_weights
        recipe = resolve_recipe(
            job.recipe,
            spec.architecture,
            pretrained_weights,
            epochs=choose_epoch_count(_DEFAULT_EXAMPLE_COUNT, len(train)),
            lr=_LR_WITH_BATCH_NORM if get_norm_name(0) in weights else _LR_WITHOUT_BATCH_NORM,
        )
        return replace(job, recipe=recipe), Model(spec, weights)

    def create_data_loader(self, train: Dataset, spec: ModelSpec, recipe: Recipe) -> YoloV1DataLoader:
        return YoloV1DataLoader(train.samples, spec, recipe)

    def create_loss(self, spec: ModelSpec, recipe: Recipe, canvas_hw: SizeHW) -> TaskLoss:
        from yolo3.yolov1.loss import compute_loss_terms

        return TaskLoss(
            self.loss_term_names, functools.partial(compute_loss_terms, spec=cast(YoloV1Spec, spec))
        )


def assign_cell_targets(input_xyxy: Floats, class_ids: Indices, spec: YoloV1Spec) -> Floats:
    """Return (S, S, 5 + C) targets: a box in the output's encoding, its confidence and its one-hot class.

    A cell gets the largest object whose center it holds, and an ignored one only if there is no other.
    """
    target = np.zeros((spec.grid, spec.grid, 5 + spec.class_count), np.float32)
    cxcywh = xyxy_to_cxcywh(input_xyxy) / np.array(spec.architecture.input_hw[::-1] * 2)
    for index in np.lexsort([box_area(input_xyxy), class_ids != IGNORE_INDEX]):  # later boxes overwrite
        center_xy = cxcywh[index, :2] * spec.grid
        cell_xy = np.minimum(center_xy.astype(int), spec.grid - 1)
        cell_target = target[cell_xy[1], cell_xy[0]]  # a view
        cell_target[:2] = center_xy - cell_xy
        cell_target[2:4] = np.sqrt(cxcywh[index, 2:])
        cell_target[CONFIDENCE] = IGNORE_INDEX if class_ids[index] == IGNORE_INDEX else 1
        cell_target[CONFIDENCE + 1 :] = np.arange(spec.class_count) == class_ids[index]
    return target


def _load_pretrained_model(job: Job, class_names: tuple[str, ...]) -> Model:
    """Return the YOLOv1 model `job.model` for `class_names`. Other classes drop its dense weights."""
    stored = read_model(job.model)
    if not isinstance(stored.spec, YoloV1Spec):
        raise InvalidFileError(
            stored.path, "is not a YOLOv1 model; `backbone` takes the first layers of another"
        )
    reject_unused_options({"width": job.width or None}, f"with {stored.path}, which has its own width")
    stored.resolve_input_size(job.recipe.size_hw)  # rejects any size but the model's
    weights = {} if job.from_scratch else stored.load().weights
    if stored.spec.class_names != class_names:
        weights = {
            name: arrays for name, arrays in weights.items() if name not in (HIDDEN_LAYER, OUTPUT_LAYER)
        }
    return Model(replace(stored.spec, class_names=class_names), weights)
