"""Edge Impulse's two JSON files: `bounding_boxes.labels` in each split's directory, and `info.labels`."""

import re
from pathlib import Path
from typing import Any

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile, NotLabelFileError
from yolo3.datasets.locations import JsonKeyLocation, JsonRecordLocation, LabelLocation
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.rows import read_head
from yolo3.datasets.parsers.values import parse_floats
from yolo3.datasets.splits import parse_split_name

_FILE_NAMES = ("bounding_boxes.labels", "info.labels")


def is_edge_impulse_file(path: Path) -> bool:
    """Return whether `path` is Edge Impulse's JSON, whose suffix Darknet's class lists also have."""
    return path.name.lower() in _FILE_NAMES or bool(re.match(r'\s*\{\s*"', read_head(path)))


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each image in either of the two files."""
    match file.json:
        case {"boundingBoxes": dict(boxes_by_image)}:
            return _parse_bounding_boxes(file.path, boxes_by_image)
        case {"files": list(images)} if file.path.suffix.lower() == ".labels":
            return _parse_info(file.path, images)
    return None


def _parse_bounding_boxes(path: Path, boxes_by_image: dict[str, Any]) -> LabelFile:
    """Return the records of a `bounding_boxes.labels` file, which maps each image name to its boxes."""
    records = []
    for image_name, boxes in boxes_by_image.items():
        location = JsonKeyLocation(path, image_name)
        records.append(ImageRecord(location, image_name, _parse_boxes(location, boxes)))
    return LabelFile(records)


def _parse_info(path: Path, images: list[Any]) -> LabelFile:
    """Return the records of an `info.labels` file, whose `images` each have a path, a split and boxes."""
    if not any(isinstance(image, dict) and "boundingBoxes" in image for image in images):
        raise NotLabelFileError("Edge Impulse without bounding boxes")
    records = []
    for index, image in enumerate(images):
        location = JsonRecordLocation(path, "files", index)
        match image:
            case {"path": str(image_name)}:
                labels = _parse_boxes(location, image.get("boundingBoxes", []))
                split = parse_split_name(str(image.get("category")))
                records.append(ImageRecord(location, image_name, labels, split=split))
            case _:
                records.append(ImageRecord.from_error(location, "the record has no path"))
    return LabelFile(records)


def _parse_boxes(location: LabelLocation, boxes: Any) -> list[Label | InvalidLabel]:
    if not isinstance(boxes, list):
        return [InvalidLabel(location, "the bounding boxes must be a list")]
    return [_parse_box(location, box) for box in boxes]


def _parse_box(location: LabelLocation, box: Any) -> Label | InvalidLabel:
    match box:
        case {"label": str(class_name)} if class_name.strip():
            if xywh := parse_floats(map(box.get, ("x", "y", "width", "height"))):
                x, y, width, height = xywh
                return Label(location, (x, y, x + width, y + height), class_name)
    return InvalidLabel(location, "a bounding box needs a label, and numbers in x, y, width and height")
