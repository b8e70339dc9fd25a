"""Drawing boxes, labels, lines and zones, scaled to the image."""

import colorsys
import functools
import importlib.util
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo3._util.files import PathLike, require_file
from yolo3.arrays import Pixels
from yolo3.detections import NO_TRACK_ID, Detection, Detections
from yolo3.errors import InvalidFileError

log = logging.getLogger(__name__)

type Color = tuple[int, int, int]

_MIN_FONT_SIZE = 11
_REGION_COLOR = (255, 235, 60)
_REGION_OUTLINE_COLOR = (0, 0, 0)  # It keeps a region visible on any background.
_NO_TRACK_COLOR = (200, 200, 200)
_HUE_STEP = (math.sqrt(5) - 1) / 2  # Multiples of the golden ratio never repeat a hue.
_LABEL_ROW_OFFSETS = (-1, 0, -2, 1)  # from the box's top edge, in label heights and in order of preference


class Annotator:
    """Draws annotations on RGB images."""

    def __init__(self, font_path: PathLike | None = None, max_side: float = math.inf) -> None:
        """Write labels in the font at `font_path`. Lines and labels scale with the image, to `max_side`."""
        self._max_side = max_side
        self.font_path = require_file(font_path) if font_path else _find_default_font()
        if font_path:
            _load_font(self.font_path, _MIN_FONT_SIZE)  # This rejects an invalid file before any work.

    def draw(self, pixels: Pixels, detections: Detections, *, show_scores: bool = True) -> Pixels:
        """Return a copy of `pixels` with the boxes and the labels of `detections`."""
        canvas = np.array(pixels, order="C")
        font_size, thickness = self._get_font_size_and_thickness(canvas)
        track_ids = (
            [None] * len(detections) if detections.track_ids is None else detections.track_ids.tolist()
        )
        annotations = [
            (detection, *_get_style(detection, track_id, show_score=show_scores))
            for detection, track_id in zip(detections, track_ids, strict=True)
        ]
        for detection, color, _ in reversed(annotations):  # The best is drawn last, and so lies on top.
            left, top, right, bottom = map(round, detection.box)
            cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), color, thickness)
        is_occupied = np.zeros(canvas.shape[:2], bool)
        for detection, color, text in annotations:
            _warn_of_missing_glyphs(self.font_path, detection.class_name)
            label = _render_label(text, color, self.font_path, font_size)
            left = round(detection.box[0]) - thickness // 2
            _paste_label(canvas, is_occupied, label, left, round(detection.box[1]))
        return canvas

    def draw_legend(self, canvas: Pixels, entries: list[tuple[str, Color]]) -> None:
        """Draw `entries`, each a class name and its color, down the left edge of `canvas`."""
        font_size, _ = self._get_font_size_and_thickness(canvas)
        top = 0
        for name, color in entries:
            _warn_of_missing_glyphs(self.font_path, name)
            label = _render_label(name, color, self.font_path, font_size)
            area = canvas[top : top + label.shape[0], : label.shape[1]]
            area[:] = label[: area.shape[0], : area.shape[1]]
            top += label.shape[0]

    def draw_region(
        self,
        canvas: Pixels,
        points: Sequence[tuple[float, float]],
        text: str,
        inward_xy: tuple[float, float] | None,
    ) -> None:
        """Draw the line or polygon `points` on `canvas`, labeled `text`, with an arrow along `inward_xy`."""
        font_size, thickness = self._get_font_size_and_thickness(canvas)
        corners = np.array(points)
        clipped_corners = corners.clip(0, canvas.shape[1::-1])
        for color, width in ((_REGION_OUTLINE_COLOR, thickness + 2), (_REGION_COLOR, thickness)):
            cv2.polylines(canvas, [corners.round().astype(np.int32)], True, color, width, cv2.LINE_AA)
            if inward_xy:
                arrow = clipped_corners.mean(axis=0) + np.outer([0, 2 * font_size], inward_xy)
                tail, tip = arrow.round().astype(int).tolist()
                cv2.arrowedLine(canvas, tail, tip, color, width, cv2.LINE_AA, tipLength=0.4)
        label = _render_label(text, _REGION_COLOR, self.font_path, font_size)
        left, top = min(clipped_corners.round().astype(int).tolist(), key=lambda corner: corner[::-1])
        _paste_label(canvas, np.zeros(canvas.shape[:2], bool), label, left, top)

    def _get_font_size_and_thickness(self, canvas: Pixels) -> tuple[int, int]:
        side = min(math.sqrt(canvas.shape[0] * canvas.shape[1]), self._max_side)
        return max(_MIN_FONT_SIZE, round(side / 45)), max(1, round(side / 320))


def get_class_color(class_id: int, brightness: float = 1) -> Color:
    """Return the color of `class_id`. At full `brightness` it is light enough for black text."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + class_id * _HUE_STEP) % 1, 0.62, brightness)
    return round(255 * red), round(255 * green), round(255 * blue)


def _get_style(detection: Detection, track_id: int | None, *, show_score: bool) -> tuple[Color, str]:
    """Return the color and the label of a box. `track_id` is None without tracking."""
    text = f"{detection.class_name} {detection.score:.2f}" if show_score else detection.class_name
    if track_id is None:
        return get_class_color(detection.class_id), text
    if track_id == NO_TRACK_ID:
        return _NO_TRACK_COLOR, text
    return get_class_color(track_id), f"{detection.class_name} #{track_id}"


@functools.lru_cache(maxsize=512)  # A video repeats its labels, and rendering costs more than pasting.
def _render_label(text: str, color: Color, font_path: Path | None, font_size: int) -> Pixels:
    font = _load_font(font_path, font_size)
    margin = max(2, font_size // 5)
    _, top, right, bottom = map(round, font.getbbox(text, anchor="ls"))
    # A minimum ascent and descent give most labels the same height.
    top = min(top, -round(0.8 * font_size))
    bottom = max(bottom, round(0.2 * font_size))
    image = Image.new("RGB", (right + 2 * margin, bottom - top + margin), color)
    ImageDraw.Draw(image).text((margin, margin // 2 - top), text, "black", font, anchor="ls")
    return np.asarray(image)


def _paste_label(canvas: Pixels, is_occupied: np.ndarray, label: Pixels, left: int, box_top: int) -> None:
    """Paste `label` above `box_top`, or else on the nearest free row, and mark it in `is_occupied`.

    If no row is free, it goes behind the labels that were pasted before it.
    """
    label = label[: canvas.shape[0], : canvas.shape[1]]
    height, width = label.shape[:2]
    left = max(0, min(left, canvas.shape[1] - width))
    tops = (max(0, min(box_top + row * height, canvas.shape[0] - height)) for row in _LABEL_ROW_OFFSETS)
    areas = [np.s_[top : top + height, left : left + width] for top in tops]
    area = next((area for area in areas if not is_occupied[area].any()), areas[0])
    np.copyto(canvas[area], label, where=~is_occupied[area][..., None])
    is_occupied[area] = True


@functools.lru_cache(maxsize=16)
def _load_font(path: Path | None, size: int) -> ImageFont.FreeTypeFont:
    if path is None:  # Pillow's built-in font has only Latin glyphs.
        return cast(ImageFont.FreeTypeFont, ImageFont.load_default(size))
    try:
        return ImageFont.FreeTypeFont(path, size)
    except OSError:
        raise InvalidFileError(path, "not a TrueType or OpenType font") from None


def _find_default_font() -> Path | None:
    """Return the path of Matplotlib's DejaVu Sans, which covers Latin, Greek and Cyrillic, if installed."""
    spec = importlib.util.find_spec("matplotlib")  # Importing it would be slow.
    return Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf" if spec and spec.origin else None


@functools.lru_cache(maxsize=4096)
def _warn_of_missing_glyphs(font_path: Path | None, class_name: str) -> None:
    font = _load_font(font_path, _MIN_FONT_SIZE)
    placeholder = bytes(font.getmask("\uffff"))  # No font has this character.
    characters = (character for character in class_name if not character.isspace())
    if any(bytes(font.getmask(character)) == placeholder for character in characters):
        log.warning(
            "%s lacks glyphs for the class name %r; set `font_path` to a font that has them",
            font_path.name if font_path else "the built-in font",
            class_name,
        )
