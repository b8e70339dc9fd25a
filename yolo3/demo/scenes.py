"""Synthetic scenes: colored shapes on a mottled background, with exact boxes and masks."""

import colorsys
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import cv2
import numpy as np

from yolo3.arrays import Floats, Pixels, SizeHW
from yolo3.boxes import box_iou
from yolo3.media.video import Frame, Video

SIZE_HW = (288, 384)

# Each shape's vertices lie at evenly spaced angles, at these multiples of its radius.
_VERTEX_DISTANCES = {
    "circle": [1.0] * 48,
    "square": [1.15] * 4,
    "triangle": [1.25] * 3,
    "star": [1.2, 0.5] * 5,
}
CLASS_NAMES = tuple(_VERTEX_DISTANCES)

_MAX_SHAPE_IOU = 0.05
_FRACTION_BITS = 4  # of the fixed-point vertices that OpenCV draws
_VIDEO_FRAME_COUNT = 100


@dataclass(frozen=True)
class SceneShape:
    class_id: int
    center_xy: np.ndarray
    radius: float
    angle: float  # radians
    color: tuple[int, ...]

    @property
    def vertices_xy(self) -> np.ndarray:
        distances = self.radius * np.array(_VERTEX_DISTANCES[CLASS_NAMES[self.class_id]])
        angles = self.angle + np.linspace(0, 2 * np.pi, len(distances), endpoint=False)
        return self.center_xy + distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])

    @property
    def xyxy(self) -> Floats:
        vertices_xy = self.vertices_xy
        return np.concatenate([vertices_xy.min(axis=0), vertices_xy.max(axis=0)]).astype(np.float32)


class MovingShapesVideo(Video):
    """Four seconds of video in which random shapes rotate and sway."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__("moving shapes")
        self._background = generate_background(rng)
        self._shapes = generate_shapes(rng, 8)

    def read_frames(self) -> Iterator[Frame]:
        duration = Fraction(1) / self.frame_rate
        for index in range(_VIDEO_FRAME_COUNT):
            shapes = []
            for phase, shape in enumerate(self._shapes):
                offset_xy = 14 * np.array([np.cos(index / 10 + phase), np.sin(index / 14 + phase)])
                shapes.append(
                    replace(shape, center_xy=shape.center_xy + offset_xy, angle=shape.angle + index / 20)
                )
            render_frame = functools.partial(draw_shapes, self._background, shapes)
            yield Frame(index, index / self.frame_rate, duration, SIZE_HW, render_frame, render_frame)


def generate_shapes(rng: np.random.Generator, max_count: int, size_hw: SizeHW = SIZE_HW) -> list[SceneShape]:
    """Return up to `max_count` random shapes that lie inside an image of `size_hw` and barely overlap."""
    shapes: list[SceneShape] = []
    for _ in range(max_count):
        radius = rng.uniform(0.07, 0.2) * min(size_hw)
        center_xy = rng.uniform(1.25 * radius, np.array(size_hw[::-1]) - 1.25 * radius)
        color = tuple(round(255 * value) for value in colorsys.hsv_to_rgb(*rng.uniform([0, 0.4, 0.75], 1)))
        class_id = int(rng.integers(len(CLASS_NAMES)))
        shape = SceneShape(class_id, center_xy, radius, rng.uniform(0, 2 * np.pi), color)
        if all(box_iou(shape.xyxy[None], other.xyxy[None]).item() < _MAX_SHAPE_IOU for other in shapes):
            shapes.append(shape)
    return shapes


def generate_background(rng: np.random.Generator, size_hw: SizeHW = SIZE_HW) -> Pixels:
    """Return a dark image of smooth random colors with fine noise."""
    colors = cv2.resize(rng.uniform(20, 130, (4, 5, 3)), size_hw[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray((colors + rng.integers(-8, 9, (*size_hw, 1))).clip(0, 255), np.uint8)


def draw_shapes(background: Pixels, shapes: list[SceneShape]) -> Pixels:
    """Return a copy of `background` with `shapes` drawn on it."""
    pixels = background.copy()
    for shape in shapes:
        cv2.fillPoly(
            pixels, [_get_fixed_point_vertices(shape)], shape.color, cv2.LINE_AA, shift=_FRACTION_BITS
        )
    return pixels


def draw_class_mask(shapes: list[SceneShape], size_hw: SizeHW = SIZE_HW) -> Pixels:
    """Return a mask that is 0 for the background, and the class id plus 1 for each of `shapes`."""
    mask = np.zeros(size_hw, np.uint8)
    for shape in shapes:
        cv2.fillPoly(mask, [_get_fixed_point_vertices(shape)], (shape.class_id + 1,), shift=_FRACTION_BITS)
    return mask


def _get_fixed_point_vertices(shape: SceneShape) -> np.ndarray:
    return np.rint(2**_FRACTION_BITS * (shape.vertices_xy - 0.5)).astype(np.int32)
