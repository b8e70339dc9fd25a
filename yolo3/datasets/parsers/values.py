"""Convert the values in label files to numbers, image sizes and `xyxy` boxes."""

import math
from collections.abc import Iterable, Sequence

from yolo3.arrays import SizeHW


def parse_floats(values: Iterable[object]) -> list[float] | None:
    """Return `values` as floats, or None unless all are finite numbers."""
    try:
        numbers = list(map(float, values))  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        return None
    return numbers if math.isfinite(sum(numbers)) else None


def parse_size(height: object, width: object) -> SizeHW | None:
    """Return the image size that a label file declares, or None if a side is missing or 0."""
    row_count, column_count = map(int, parse_floats([height, width]) or (0, 0))
    return (row_count, column_count) if row_count and column_count else None


def get_polygon_box(points_xy: Sequence[float]) -> tuple[float, ...]:
    """Return the box that encloses `points_xy`, a flat sequence x, y, x, y and so on."""
    xs, ys = points_xy[::2], points_xy[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def get_centered_box(cx: float, cy: float, width: float, height: float) -> tuple[float, ...]:
    """Return the box of `width` and `height` whose center is (`cx`, `cy`)."""
    return cx - width / 2, cy - height / 2, cx + width / 2, cy + height / 2


def get_rotated_box(xyxy: Sequence[float], degrees: float) -> tuple[float, ...]:
    """Return the box that encloses `xyxy` after a rotation by `degrees` around its center."""
    x1, y1, x2, y2 = xyxy
    if not degrees or x2 < x1 or y2 < y1:  # Validation reports swapped corners.
        return x1, y1, x2, y2
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = x2 - x1, y2 - y1
    return get_centered_box(
        (x1 + x2) / 2, (y1 + y2) / 2, width * cos + height * sin, width * sin + height * cos
    )


def get_ellipse_box(
    cx: float, cy: float, x_radius: float, y_radius: float, degrees: float
) -> tuple[float, ...]:
    """Return the box that encloses an ellipse that is rotated by `degrees` around its center."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width = 2 * math.hypot(x_radius * cos, y_radius * sin)
    height = 2 * math.hypot(x_radius * sin, y_radius * cos)
    return get_centered_box(cx, cy, width, height)
