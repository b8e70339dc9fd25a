"""Draws labeled anchors on an image, around one pixel."""

from collections.abc import Sequence

import cv2
import numpy as np

from yolo3.arrays import Floats, Pixels
from yolo3.dense_anchors.priors import compute_corner_offsets, make_size_ratio_pairs
from yolo3.detections import Detections
from yolo3.errors import Yolo3Error
from yolo3.media.drawing import Annotator
from yolo3.model.base import AbstractModel

_MAX_COORDINATE = 2**20  # far outside any image, but within the integers that OpenCV draws with


def draw_priors(
    pixels: Pixels, at_xy: tuple[int, int], sizes: Sequence[float], ratios: Sequence[float]
) -> Pixels:
    """Return a copy of `pixels` with the anchors that `multibox_prior` gives the pixel `at_xy`."""
    pairs = make_size_ratio_pairs(sizes, ratios)
    height, width = pixels.shape[:2]
    corner_offsets = compute_corner_offsets(pairs) * np.array([width, height, width, height], np.float32)
    return _draw_anchors(pixels, at_xy, corner_offsets, [f"s={size:g}, r={ratio:g}" for size, ratio in pairs])


def draw_model_anchors(pixels: Pixels, at_xy: tuple[int, int], model: AbstractModel) -> Pixels:
    """Return a copy of `pixels` with the anchors of `model`, scaled from its input size to the image's."""
    architecture = model.spec.architecture
    if not architecture.heads:
        raise model.make_error("this model has no anchors")
    letterbox = model.spec.make_letterbox(pixels.shape[:2], architecture.input_hw, full_padding=True)
    anchors_wh = np.unique(np.concatenate([head.masked_anchors for head in architecture.heads]), axis=0)
    half_wh = anchors_wh * np.divide(letterbox.image_hw, letterbox.content_hw)[::-1] / 2
    labels = [f"{width:g}x{height:g}" for width, height in anchors_wh.tolist()]
    return _draw_anchors(pixels, at_xy, np.hstack([-half_wh, half_wh], dtype=np.float32), labels)


def _draw_anchors(
    pixels: Pixels, at_xy: tuple[int, int], corner_offsets: Floats, labels: list[str]
) -> Pixels:
    x, y = at_xy
    height, width = pixels.shape[:2]
    if not (0 <= x < width and 0 <= y < height):
        raise Yolo3Error(f"the pixel {x},{y} is outside the {width}x{height} image")
    xyxy = (corner_offsets + np.array([x, y, x, y], np.float32)).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    boxes = Detections.from_ground_truth(xyxy, np.arange(len(labels)), tuple(labels))
    canvas = Annotator().draw(pixels, boxes, show_scores=False)
    cv2.drawMarker(canvas, at_xy, (255, 255, 255), markerSize=max(7, width // 60))
    return canvas
