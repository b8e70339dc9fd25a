"""YOLO's labels: a text file for each image, with a row for each object.

A row is a class id, then a box (`cx cy w h`), a polygon, or a box with keypoints, in fractions of the image.
"""

import re
from enum import Enum, auto

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.parsers.input_file import InputFile, TextRow
from yolo3.datasets.parsers.values import get_centered_box, get_polygon_box, parse_floats
from yolo3.errors import SourceLocation

_BOX_VALUE_COUNT = 4
_MIN_XY_KEYPOINTS = 4
# Fewer visibility flags of 0 and 1 may be a polygon's border points by chance.
_MIN_UNAMBIGUOUS_KEYPOINTS = 4
_BOX_MARGIN = 0.1  # Keypoints may lie outside their box by this fraction of its size.
_ROW_START = re.compile(r"[0-9]+\s+[0-9]*[.,][0-9]")  # a class id and a fraction


class _RowShape(Enum):
    BOX = auto()
    POSE = auto()
    POLYGON = auto()
    POSE_OR_POLYGON = auto()
    UNDECLARED_POSE = auto()  # probably (x, y) keypoints, which only `kpt_shape` can confirm


def parse(file: InputFile) -> LabelFile | None:
    """Return the record of one image if the file is empty or has a valid row."""
    labels = parse_rows(file.per_image_rows, file.keypoint_value_count)
    if labels and not any(isinstance(label, Label) for label in labels):
        return None
    record = ImageRecord(SourceLocation(file.path, 1), "", labels, is_normalized=True)
    return LabelFile([record], is_per_image=True)


def parse_malformed(file: InputFile) -> LabelFile | None:
    """Return the errors of a file that no other parser accepts, if it starts as a YOLO file does."""
    _, first_row = file.per_image_rows[0]
    if not _ROW_START.match(first_row):
        return None
    labels = parse_rows(file.per_image_rows, file.keypoint_value_count)
    return LabelFile([ImageRecord(SourceLocation(file.path, 1), "", labels)], is_per_image=True)


def parse_rows(rows: list[TextRow], keypoint_value_count: int | None) -> list[Label | InvalidLabel]:
    """Return a label for each of `rows`, those of one file. See `InputFile.keypoint_value_count`."""
    row_numbers = [_parse_numbers(line) for _, line in rows]
    shapes = [_classify_values(numbers[1:], keypoint_value_count) for numbers in row_numbers]
    # A file holds either poses or polygons, so its other rows decide an ambiguous one.
    definite_shapes = set(shapes) & {_RowShape.POSE, _RowShape.POLYGON}
    if len(definite_shapes) == 1:
        [file_shape] = definite_shapes
        shapes = [file_shape if shape is _RowShape.POSE_OR_POLYGON else shape for shape in shapes]
    return [
        _create_label(*row, numbers, shape)
        for row, numbers, shape in zip(rows, row_numbers, shapes, strict=True)
    ]


def _parse_numbers(line: str) -> list[float]:
    """Return the numbers in `line`, or an empty list unless they start with an integer class id."""
    numbers = parse_floats(line.split())
    if numbers is None:  # A comma is a decimal mark, unless the row has decimal points.
        numbers = parse_floats(line.replace(",", " " if "." in line else ".").split())
    return numbers if numbers and numbers[0].is_integer() else []


def _classify_values(values: list[float], keypoint_value_count: int | None) -> _RowShape | None:
    """Return the shape that `values`, the numbers after a class id, describe, or None if they are invalid."""
    if len(values) <= _BOX_VALUE_COUNT:
        return _RowShape.BOX if len(values) == _BOX_VALUE_COUNT else None
    keypoints = values[_BOX_VALUE_COUNT:]
    if keypoint_value_count and len(keypoints) - keypoint_value_count in (0, 1):  # CVAT may add a track id.
        return _RowShape.POSE
    can_be_polygon = len(values) % 2 == 0 and max(values) <= 2
    visibilities = set(keypoints[2::3])
    if len(keypoints) % 3 == 0 and visibilities <= {0, 1, 2}:
        if not can_be_polygon or 2 in visibilities:
            return _RowShape.POSE
        if not _are_keypoints_in_box(values):
            return _RowShape.POLYGON
        if len(keypoints) >= 3 * _MIN_UNAMBIGUOUS_KEYPOINTS:
            return _RowShape.POSE
        return _RowShape.POLYGON if keypoint_value_count == 0 else _RowShape.POSE_OR_POLYGON
    if not can_be_polygon:
        return None
    return _RowShape.UNDECLARED_POSE if _are_points_clustered_in_box(values) else _RowShape.POLYGON


def _are_keypoints_in_box(values: list[float]) -> bool:
    """Return whether `values` are a box in the image, with most (x, y, visibility) triples inside it."""
    cx, cy, width, height = values[:_BOX_VALUE_COUNT]
    inner_box = get_centered_box(cx, cy, width * (1 - 2 * _BOX_MARGIN), height * (1 - 2 * _BOX_MARGIN))
    if not width or not height or min(inner_box) < 0 or max(inner_box) > 1:
        return False
    x1, y1, x2, y2 = get_centered_box(cx, cy, width * (1 + 2 * _BOX_MARGIN), height * (1 + 2 * _BOX_MARGIN))
    triples = list(zip(values[4::3], values[5::3], values[6::3], strict=True))
    # An unlabeled keypoint is written as three zeros.
    inside_count = sum((x1 <= x <= x2 and y1 <= y <= y2) or not (x or y or flag) for x, y, flag in triples)
    return 2 * inside_count > len(triples)


def _are_points_clustered_in_box(values: list[float]) -> bool:
    """Return whether `values` resemble a box with (x, y) keypoints more than a polygon.

    The keypoints then lie in the box, and the box's size, read as a vertex, lies far from all of them.
    """
    points = values[_BOX_VALUE_COUNT:]
    if len(points) < 2 * _MIN_XY_KEYPOINTS:
        return False
    x1, y1, x2, y2 = get_centered_box(*values[:_BOX_VALUE_COUNT])
    left, top, right, bottom = get_polygon_box(points)
    width, height = values[2:_BOX_VALUE_COUNT]
    distance = max(left - width, width - right, top - height, height - bottom)
    is_inside = x1 <= left and y1 <= top and right <= x2 and bottom <= y2
    return is_inside and distance > 2 * max(right - left, bottom - top)


def _create_label(
    location: SourceLocation, line: str, numbers: list[float], shape: _RowShape | None
) -> Label | InvalidLabel:
    match shape:
        case _RowShape.BOX | _RowShape.POSE:
            return Label(location, get_centered_box(*numbers[1:5]), int(numbers[0]))
        case _RowShape.POLYGON:
            return Label(location, get_polygon_box(numbers[1:]), int(numbers[0]))
        case _RowShape.POSE_OR_POLYGON:
            hint = "add a data.yaml, with kpt_shape for poses and without it for polygons"
            return InvalidLabel(location, f"this row could be a polygon or a pose; {hint}")
        case _RowShape.UNDECLARED_POSE:
            return InvalidLabel(location, "this row looks like a pose; declare its kpt_shape in data.yaml")
    return InvalidLabel(location, f"found {line[:60]!r}, but a row is: class cx cy w h")
