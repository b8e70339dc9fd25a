"""The OIDv4 toolkit: a text file for each image, with rows `name left top right bottom` in pixels."""

import re

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.values import parse_floats
from yolo3.errors import SourceLocation

# Text that ends in a colon, a fraction or two numbers is the start of another kind of numeric row.
_NOT_A_CLASS_NAME = re.compile(
    r"^[0-9]|(?::|\s[-+]?[0-9]*\.[0-9][-+e0-9]*|\s[-+0-9]+\s+[-+0-9]+)$|^\S+:\s+[-+0-9]"
)


def parse(file: InputFile) -> LabelFile | None:
    """Return the record of one image if the first row is a named box."""
    labels = [_parse_row(location, line) for location, line in file.per_image_rows]
    if not labels or isinstance(labels[0], InvalidLabel):
        return None
    return LabelFile([ImageRecord(SourceLocation(file.path, 1), "", labels)], is_per_image=True)


def _parse_row(location: SourceLocation, line: str) -> Label | InvalidLabel:
    class_name, *edges = line.rsplit(None, 4)
    xyxy = parse_floats(edges)
    if not xyxy or len(xyxy) != 4 or _NOT_A_CLASS_NAME.search(class_name):
        return InvalidLabel(location, f"found {line[:60]!r}, but a row is: name left top right bottom")
    return Label(location, xyxy, class_name)
