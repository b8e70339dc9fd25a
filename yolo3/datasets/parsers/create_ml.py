"""Create ML's JSON, as labelImg and Roboflow write it: a list of images, with boxes by center and size."""

from typing import Any

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.locations import JsonRecordLocation
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.values import get_centered_box, parse_floats


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each image. labelImg writes one file per image, and Roboflow one per split."""
    match file.json:
        case [{"annotations": list(), "image": str()}, *_] as images:
            records = [
                _parse_image(JsonRecordLocation(file.path, "", index), image)
                for index, image in enumerate(images)
            ]
            return LabelFile(records, is_per_image=len(records) == 1)
    return None


def _parse_image(location: JsonRecordLocation, image: Any) -> ImageRecord:
    match image:
        case {"image": str(image_name), "annotations": list(annotations)}:
            labels = [_parse_annotation(location, annotation) for annotation in annotations]
            return ImageRecord(location, image_name, labels)
    return ImageRecord.from_error(location, "a record needs an image and its annotations")


def _parse_annotation(location: JsonRecordLocation, annotation: Any) -> Label | InvalidLabel:
    match annotation:
        case {"label": str(class_name), "coordinates": dict(coordinates)} if class_name.strip():
            if cxcywh := parse_floats(map(coordinates.get, ("x", "y", "width", "height"))):
                return Label(location, get_centered_box(*cxcywh), class_name)
    return InvalidLabel(location, "an annotation needs a label, and coordinates with x, y, width and height")
