"""The defaults that a YOLOv3 run derives from its data and its network: size, crop, heads and length."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolo3.arrays import Indices, SizeHW
from yolo3.datasets import Dataset
from yolo3.letterbox import round_up_to_stride
from yolo3.model.architecture import Architecture
from yolo3.model.base import Model
from yolo3.model.networks import find_fine_head_source
from yolo3.training.config import DEFAULT_LR, Recipe
from yolo3.training.data_loader import choose_canvas_size
from yolo3.training.defaults import choose_epoch_count, resolve_recipe
from yolo3.yolov3.anchor_fitting import get_box_sizes

log = logging.getLogger(__name__)

DEFAULT_FOCUS = 0.8

_TARGET_SMALL_OBJECT_SIZE = 24  # input pixels
_INPUT_SIZE_RANGE = (416, 640)
_ANCHOR_FILE_INPUT_SIZE = 416  # the size for which the anchors command and keras-yolo3 fit anchors
_MIN_SUBCELL_FRACTION = 0.25  # of the objects; from here on, a finer head is added
_CROP_TO_OBJECT_RATIO = 1.5
_MAX_LIGHTWEIGHT_PARAMETERS = 2_000_000
_FROM_SCRATCH_EPOCH_FACTOR = 3


class _DefaultProfile(NamedTuple):
    min_crop_size: int
    frozen_stride: int
    lr: float
    pixel_count: float  # the pixels that a run of default length trains on


_LIGHTWEIGHT_PROFILE = _DefaultProfile(min_crop_size=256, frozen_stride=4, lr=1.5e-3, pixel_count=2e9)
_STANDARD_PROFILE = _DefaultProfile(min_crop_size=416, frozen_stride=2, lr=DEFAULT_LR, pixel_count=1.4e9)


def resolve_yolov3_recipe(recipe: Recipe, pretrained: Model, train: Dataset, has_anchor_file: bool) -> Recipe:
    """Return `recipe` with all its defaults resolved, and log the reason for each that depends on `train`."""
    architecture = pretrained.architecture
    has_weights = bool(pretrained.weights)
    profile = _LIGHTWEIGHT_PROFILE if has_weights and is_lightweight(architecture) else _STANDARD_PROFILE
    # The size and the heads change only when a pretrained network is transferred to other classes.
    is_transfer = has_weights and pretrained.spec.class_names != train.class_names
    can_adapt = is_transfer and architecture.supports_any_size

    size_hw = recipe.size_hw
    if size_hw is None:
        size_hw = (
            _choose_input_size(architecture, train, has_anchor_file) if can_adapt else architecture.input_hw
        )
    architecture.check_input_size(size_hw)
    architecture = replace(architecture, input_hw=size_hw)
    if recipe.fine_head is None:
        fine_head = can_adapt and not has_anchor_file and _needs_fine_head(architecture, train)
        recipe = recipe.with_defaults(fine_head=fine_head)
    if recipe.crop is None:
        crop_size = choose_crop_size(architecture, train, profile.min_crop_size)
        recipe = recipe.with_defaults(crop=crop_size)
        if crop_size < max(size_hw) and architecture.supports_any_size:
            object_size = _measure_large_objects(architecture, train)
            log.info("Crops: %d pixels, since large objects measure %.0f (`crop=N`)", crop_size, object_size)

    canvas_hw = choose_canvas_size(train.samples, architecture, recipe)
    epochs = choose_epoch_count(round(profile.pixel_count / math.prod(canvas_hw)), len(train))
    return resolve_recipe(
        recipe.with_defaults(focus=DEFAULT_FOCUS),
        architecture,
        pretrained.weights,
        epochs=epochs if has_weights else _FROM_SCRATCH_EPOCH_FACTOR * epochs,
        lr=profile.lr,
        frozen_stride=profile.frozen_stride,
    )


def is_lightweight(architecture: Architecture) -> bool:
    return architecture.parameter_count < _MAX_LIGHTWEIGHT_PARAMETERS


def choose_crop_size(architecture: Architecture, train: Dataset, min_size: int) -> int:
    """Return a crop side of at least `min_size` that holds the large objects of `train` with some context."""
    size = max(min_size, float(_CROP_TO_OBJECT_RATIO * _measure_large_objects(architecture, train)))
    return architecture.stride * math.ceil(size / architecture.stride)


def _measure_large_objects(architecture: Architecture, train: Dataset) -> np.float32:
    """Return the 90th percentile of the boxes' longer sides, or the highest median of a class if larger."""
    sides = get_box_sizes(train, architecture.input_hw).max(axis=1)
    class_ids = _get_class_ids(train)
    class_medians = [np.median(sides[class_ids == class_id]) for class_id in np.unique(class_ids)]
    return max(np.quantile(sides, 0.9), *class_medians)


def _measure_small_objects(architecture: Architecture, train: Dataset) -> float:
    """Return the 10th percentile of the square roots of the boxes' areas. All classes have equal weight."""
    sides = np.sqrt(get_box_sizes(train, architecture.input_hw).prod(axis=1))
    class_ids = _get_class_ids(train)
    order = np.argsort(sides)
    cumulative_weights = np.cumsum(1 / np.bincount(class_ids)[class_ids[order]])
    return float(sides[order[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 10)]])


def _choose_input_size(architecture: Architecture, train: Dataset, has_anchor_file: bool) -> SizeHW:
    """Return an input size that resolves the small objects of every class, without upscaling the images."""
    model_side = max(architecture.input_hw)
    small_object_fraction = _measure_small_objects(architecture, train) / model_side
    image_side = np.median([max(sample.size_hw) for sample in train.samples])
    target_side = min(
        np.clip(_TARGET_SMALL_OBJECT_SIZE / small_object_fraction, *_INPUT_SIZE_RANGE), image_side
    )
    side = max(model_side, _ANCHOR_FILE_INPUT_SIZE if has_anchor_file else target_side)
    height, width = (int(length * side / model_side) for length in architecture.input_hw)
    height, width = round_up_to_stride((height, width), architecture.stride)
    object_size = small_object_fraction * max(height, width)
    log.info(
        "Size: %dx%d, at which small objects measure %.0f pixels (`size_hw`)", width, height, object_size
    )
    return height, width


def _needs_fine_head(architecture: Architecture, train: Dataset) -> bool:
    """Return whether many objects are smaller than the finest head's cells, and a finer one can be added."""
    stride = min(architecture.shapes[index].stride for index in architecture.head_indices)
    subcell_fraction = np.mean(get_box_sizes(train, architecture.input_hw).prod(axis=1) < stride**2)
    if subcell_fraction < _MIN_SUBCELL_FRACTION or find_fine_head_source(architecture) is None:
        return False
    log.info(
        "Heads: one more, at stride %d, since %.0f%% of the objects are smaller than a cell of %d pixels "
        "(`fine_head=false`)",
        stride / 2,
        100 * subcell_fraction,
        stride,
    )
    return True


def _get_class_ids(train: Dataset) -> Indices:
    """Return the class ids of the valid boxes, in the order of `get_box_sizes`."""
    return np.concatenate([sample.class_ids[sample.valid_mask] for sample in train.samples])
