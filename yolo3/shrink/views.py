"""Augmented views of validation images, and the mapping of their boxes back to the image."""

from typing import NamedTuple

import cv2
import numpy as np

from yolo3.arrays import Floats, Pixels, SizeHW
from yolo3.datasets import Sample
from yolo3.letterbox import PADDING_GRAY

_MAX_MARGIN_FRACTION = 0.08  # of the image's width or height


class View(NamedTuple):
    """A margin in pixels for each side of an image, and a horizontal flip that is applied after them.

    A positive margin pads and a negative one crops. After letterboxing, the objects are shifted and rescaled.
    """

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0
    is_flipped: bool = False

    def render_image(self, pixels: Pixels) -> Pixels:
        """Return this view of the image `pixels`."""
        height, width = pixels.shape[:2]
        rows = slice(max(0, -self.top), height + min(0, self.bottom))
        columns = slice(max(0, -self.left), width + min(0, self.right))
        top, bottom, left, right = (max(0, side) for side in (self.top, self.bottom, self.left, self.right))
        padded = cv2.copyMakeBorder(
            pixels[rows, columns], top, bottom, left, right, cv2.BORDER_CONSTANT, value=(PADDING_GRAY,) * 3
        )
        return np.asarray(cv2.flip(padded, 1) if self.is_flipped else padded, np.uint8)

    def restore_boxes(self, view_xyxy: Floats, image_hw: SizeHW) -> Floats:
        """Map (N, 4) boxes from pixels of this view to pixels of the image, and clip them to the image."""
        height, width = image_hw
        xyxy = view_xyxy.copy()
        if self.is_flipped:
            xyxy[:, [0, 2]] = self.left + width + self.right - view_xyxy[:, [2, 0]]
        xyxy -= np.array([self.left, self.top] * 2, np.float32)
        return xyxy.clip(0, np.array([width, height] * 2, np.float32))


def create_views(sample: Sample, view_count: int, allow_flip: bool, rng: np.random.Generator) -> list[View]:
    """Return `view_count` views of `sample`, of which the first is the unmodified image.

    No view crops a labeled box, so the labels of `sample` are valid for all of them.
    """
    size_wh = np.array(sample.size_hw[::-1])
    max_margins = _MAX_MARGIN_FRACTION * np.tile(size_wh, 2)  # (4,): left, top, right, bottom
    edge_distances = np.hstack([sample.xyxy[:, :2], size_wh - sample.xyxy[:, 2:]])  # (N, 4)
    max_crops = np.vstack([edge_distances, max_margins]).min(axis=0).clip(0)
    views = [View()]
    for index in range(1, view_count):
        left, top, right, bottom = rng.uniform(-max_crops, max_margins).astype(int).tolist()
        views.append(View(left, top, right, bottom, is_flipped=allow_flip and index % 2 == 1))
    return views
