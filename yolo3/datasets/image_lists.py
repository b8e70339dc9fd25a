"""Image lists, which name images and have no boxes: Darknet's `train.txt`, and those in VOC's `ImageSets`."""

import os
import re
from pathlib import Path

from yolo3.datasets.parsers import SUPPORTED_SUFFIXES, keras_yolo3, wider_face
from yolo3.datasets.parsers.rows import is_image_row, is_numeric_row, read_first_rows
from yolo3.datasets.paths import is_image_name
from yolo3.datasets.splits import parse_split_name
from yolo3.errors import SourceLocation

_NON_LIST_SUFFIXES = {*SUPPORTED_SUFFIXES} - {".txt", ".tsv"}
_NAME_WITH_FLAGS = re.compile(r"(.*?\S)\s+(-?[0-9]+)(?:\s+[0-9]+)*")
_CLASS_ABSENT_FLAG = "-1"  # in VOC's lists for one class


def get_voc_root(file: Path) -> Path | None:
    """Return the directory that holds `ImageSets` if `file` is in or just below that, and otherwise None."""
    return next((parent.parent for parent in file.parents[:2] if parent.name == "ImageSets"), None)


def get_list_base(file: Path) -> Path:
    """Return the directory that the names in the image list `file` are relative to."""
    return get_voc_root(file) or file.parent


def is_image_list(file: Path) -> bool:
    """Return whether `file` names images and has no boxes."""
    if get_voc_root(file):
        return True
    if file.suffix.lower() in _NON_LIST_SUFFIXES or file.name == wider_face.TEST_LIST_NAME:
        return False
    rows = read_first_rows(file) if file.is_file() else []
    if not rows or wider_face.has_header(rows):
        return False
    if any(map(is_image_row, rows)):
        return not any(box_text for *_, box_text in keras_yolo3.iter_rows(file))
    # The rows can still be names without a suffix.
    return bool(parse_split_name(file.stem)) and not any("," in row or is_numeric_row(row) for row in rows)


def read_image_list(file: Path) -> list[tuple[SourceLocation, str]]:
    """Return the location and the name of each image in the list `file`.

    If every name is followed by integers, these are flags and not part of the name.
    """
    base = get_list_base(file)
    rows = [(location, line.strip("\"'")) for location, line in keras_yolo3.iter_lines(file, base)]
    flagged_rows = [
        (location, match)
        for location, row in rows
        if not is_image_name(row) and (match := _NAME_WITH_FLAGS.fullmatch(row))
    ]
    if not rows or len(flagged_rows) < len(rows) or _is_file_stem(rows[0][1], base):
        return rows
    return [(location, match[1]) for location, match in flagged_rows if match[2] != _CLASS_ABSENT_FLAG]


def _is_file_stem(row: str, root: Path) -> bool:
    """Return whether a file under `root` has the stem `row`, which may end in a number, as `photo 1` does."""
    return any(os.path.splitext(name)[0] == row for *_, names in os.walk(root) for name in names)  # noqa: PTH122
