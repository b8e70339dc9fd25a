"""`InputFile`: the argument of every parser."""

import json
import xml.etree.ElementTree as ET
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

from yolo3._util.files import read_bytes, read_lines
from yolo3.datasets.parsers.rows import read_first_rows
from yolo3.errors import InvalidFileError, SourceLocation

MAX_LABEL_FILE_BYTES = 2**30  # COCO's largest file has half as many.
_MAX_PER_IMAGE_TEXT_BYTES = 2**26

type TextRow = tuple[SourceLocation, str]


class SegmentationType(Enum):
    """The type of a JSON record's `segmentation`, which replaces its content during parsing."""

    POLYGONS = auto()
    MASK = auto()


class XmlDocument(NamedTuple):
    path: Path
    root: ET.Element
    line_numbers: dict[ET.Element, int]

    def locate(self, element: ET.Element) -> SourceLocation:
        """Return the location of the start tag of `element`."""
        return SourceLocation(self.path, self.line_numbers[element])


@dataclass
class InputFile:
    """A file that may hold labels. Each view of its content is read once, and shared by the parsers."""

    path: Path
    # The product of `kpt_shape`; 0 if the dataset's config lacks that key, and None if there is no config.
    keypoint_value_count: int | None = None
    is_sidecar: bool = False  # The layout has already paired the file with one image.

    @cached_property
    def first_rows(self) -> list[str]:
        """The first few rows of a text file that are not blank or comments, for recognizing its format."""
        return read_first_rows(self.path)

    @cached_property
    def per_image_rows(self) -> list[TextRow]:
        """The location and the stripped text of each row of a per-image text file, without comments."""
        lines = enumerate(read_lines(self.path, limit=_MAX_PER_IMAGE_TEXT_BYTES), 1)
        return [
            (SourceLocation(self.path, number), line) for number, line in lines if line and line[0] != "#"
        ]

    @cached_property
    def json(self) -> Any:
        """The content of a JSON file. Each non-empty `segmentation` is replaced by its `SegmentationType`."""
        try:
            return json.loads(read_bytes(self.path, MAX_LABEL_FILE_BYTES), object_hook=_drop_segmentation)
        except json.JSONDecodeError as error:
            raise InvalidFileError(
                SourceLocation(self.path, error.lineno), f"not valid JSON: {error.msg}"
            ) from None
        except (ValueError, RecursionError) as error:
            raise InvalidFileError(self.path, f"not valid JSON: {error}") from None

    @cached_property
    def xml(self) -> XmlDocument:
        """The content of an XML file, with the line number of each element."""
        return _parse_xml(self.path)


def _drop_segmentation(record: dict[str, Any]) -> dict[str, Any]:
    """Free the polygons of `record` as soon as they are parsed, since they are most of a COCO file."""
    segmentation = record.pop("segmentation", None)
    if segmentation and segmentation != [[]]:
        is_mask = isinstance(segmentation, dict)
        record["segmentation"] = SegmentationType.MASK if is_mask else SegmentationType.POLYGONS
    return record


def _parse_xml(path: Path) -> XmlDocument:
    builder = ET.TreeBuilder()
    parser = expat.ParserCreate()
    line_numbers = {}

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        line_numbers[builder.start(tag, attributes)] = parser.CurrentLineNumber

    def reject_entity(*_: object) -> None:
        raise ValueError("entities can expand without bound, and are not allowed")

    parser.StartElementHandler = start_element
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = reject_entity
    try:
        parser.Parse(read_bytes(path, MAX_LABEL_FILE_BYTES), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        cause = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        raise InvalidFileError(
            SourceLocation(path, parser.CurrentLineNumber), f"not valid XML: {cause}"
        ) from None
    return XmlDocument(path, builder.close(), line_numbers)
