"""LabelMe: a JSON file for each image."""

import math
from typing import Any

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.locations import JsonRecordLocation
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.values import get_centered_box, get_polygon_box, parse_floats, parse_size
from yolo3.errors import SourceLocation

_SHAPE_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def parse(file: InputFile) -> LabelFile | None:
    """Return the record of one image, with the enclosing box of each shape that has an area."""
    document = file.json
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        return None
    shapes = document["shapes"]
    labels = [
        _parse_shape(JsonRecordLocation(file.path, "shapes", index), shape)
        for index, shape in enumerate(shapes)
        if not (isinstance(shape, dict) and shape.get("shape_type") in _SHAPE_TYPES_WITHOUT_AREA)
    ]
    record = ImageRecord(
        SourceLocation(file.path),
        str(document.get("imagePath") or ""),
        labels,
        parse_size(document.get("imageHeight"), document.get("imageWidth")),
        skipped_shape_count=len(shapes) - len(labels),
    )
    return LabelFile([record], is_per_image=True)


def _parse_shape(location: JsonRecordLocation, shape: Any) -> Label | InvalidLabel:
    match shape:
        case {"label": str(name), "points": list(points)} if name.strip() and len(points) > 1:
            pairs = [parse_floats(point) or [] for point in points]
            if all(len(pair) == 2 for pair in pairs):
                if shape.get("shape_type") == "circle":  # The points are its center and one on its edge.
                    cx, cy = pairs[0]
                    diameter = 2 * math.dist(pairs[0], pairs[1])
                    return Label(location, get_centered_box(cx, cy, diameter, diameter), name)
                return Label(location, get_polygon_box([value for pair in pairs for value in pair]), name)
    return InvalidLabel(location, "a shape needs a label, and two or more points as [x, y]")
