"""KITTI's object labels: a text file for each image, with a row for each object.

A row has the type, truncation, occlusion, alpha, the box in pixels, seven 3D values and an optional score.
"""

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.values import parse_floats
from yolo3.errors import SourceLocation

_VALUE_COUNTS = (14, 15)  # after the type
_BOX_VALUES = slice(3, 7)
_IGNORE_REGION_TYPE = "dontcare"


def parse(file: InputFile) -> LabelFile | None:
    """Return the record of one image if any row is a KITTI object."""
    labels = [_parse_row(location, line) for location, line in file.per_image_rows]
    if not any(isinstance(label, Label) for label in labels):
        return None
    return LabelFile([ImageRecord(SourceLocation(file.path, 1), "", labels)], is_per_image=True)


def _parse_row(location: SourceLocation, line: str) -> Label | InvalidLabel:
    """Return the label in `line`. `DontCare` marks a region where objects of any class are unlabeled."""
    name, *fields = line.split()
    values = parse_floats(fields)
    if not name[0].isalpha() or name.endswith(":") or not values or len(values) not in _VALUE_COUNTS:
        return InvalidLabel(
            location, f"found {line[:60]!r}, but a KITTI row is a type followed by 14 or 15 numbers"
        )
    is_ignore_region = name.lower() == _IGNORE_REGION_TYPE
    return Label(location, values[_BOX_VALUES], name, crowd=is_ignore_region, any_class=is_ignore_region)
