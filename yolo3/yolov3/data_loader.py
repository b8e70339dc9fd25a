"""The data loader for networks with YOLOv3's heads. The trainer uses it, and so can any Keras loop."""

import functools
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from yolo3.anchors import to_anchors
from yolo3.arrays import Floats, SizeHW
from yolo3.datasets import Dataset
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.model.networks import build_yolov3, build_yolov3_tiny
from yolo3.model.spec import YoloV3Spec
from yolo3.model.targets import assign_targets, encode_one_hot
from yolo3.training.augment import BoxExample
from yolo3.training.config import Recipe
from yolo3.training.data_loader import BoxDataLoader
from yolo3.training.detection import has_boxes
from yolo3.yolov3.defaults import DEFAULT_FOCUS

# The networks that define the heads of `tiny_yolo_body` and `yolo_body`.
_NETWORKS_BY_ANCHOR_COUNT = {6: build_yolov3_tiny, 9: build_yolov3}


class YoloV3DataLoader(BoxDataLoader):
    """Loads augmented images, with a target of (H, W, A, 6) for each head: see `assign_targets`."""

    @classmethod
    def from_anchors(cls, dataset: Dataset, anchors: ArrayLike, input_hw: SizeHW, recipe: Recipe) -> Self:
        """Return a loader for `yolo_loss`, and for `yolo_body` with 9 `anchors` or `tiny_yolo_body` with 6.

        `recipe` gives the batch size, the seed, the augmentation and the epochs. Its target assignment is
        not used: each box goes to its best anchor, as in `preprocess_true_boxes`.
        """
        anchor_pairs = to_anchors(anchors)
        if len(anchor_pairs) not in _NETWORKS_BY_ANCHOR_COUNT:
            raise InvalidOptionError("anchors", anchor_pairs, "6 or 9 pairs of width and height")
        if recipe.epochs is None:
            raise InvalidOptionError("epochs", None, "the length of the run, since mosaics stop near its end")
        if not has_boxes(dataset):
            raise Yolo3Error(f"{dataset.source}: there are no boxes to train on")
        architecture = _NETWORKS_BY_ANCHOR_COUNT[len(anchor_pairs)](len(dataset.class_names), anchor_pairs)
        height, width = map(int, input_hw)
        architecture = replace(architecture, input_hw=architecture.check_input_size((height, width)))
        recipe = replace(recipe, rectangular=False, anchor_iou=1, neighbours=False)
        spec = YoloV3Spec(architecture, dataset.class_names, "letterbox")
        return cls(dataset.samples, spec, recipe.with_defaults(focus=DEFAULT_FOCUS))

    def generate_keras_batches(self, first_step: int = 0) -> Generator[tuple[Floats, tuple[Floats, ...]]]:
        """Yield `(images, targets)` for `keras.Model.fit`, from `first_step` on and without end.

        `images` is (B, H, W, 3) RGB from 0 to 1. `targets` has a (B, H, W, A, 5 + C) array for each head.
        The trainer makes the same two conversions on the device, so that it uploads less.
        """
        with closing(self.generate_batches(first_step)) as batches:
            for batch in batches:
                targets = tuple(encode_one_hot(target, self.spec.class_count) for target in batch.targets)
                yield batch.images.astype(np.float32) / np.float32(255), targets

    def _encode_targets(self, example: BoxExample) -> list[Floats]:
        return assign_targets(
            example.xyxy,
            example.class_ids,
            self.spec.architecture.heads,
            self._grid_sizes,
            self.canvas_hw,
            self.recipe.anchor_iou,
            self.recipe.neighbours,
        )

    @functools.cached_property
    def _grid_sizes(self) -> list[SizeHW]:
        architecture = self.spec.architecture
        shapes = architecture.compute_shapes(self.canvas_hw)
        return [shapes[index][:2] for index in architecture.head_indices]
