"""Read the start of a text file, and classify its rows."""

import re
from pathlib import Path

from yolo3.datasets.parsers.values import parse_floats
from yolo3.media.image_headers import IMAGE_SUFFIXES

# A path may contain spaces, so it ends where its suffix does.
IMAGE_PATH_END = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})[\"']?(?=\s|$)", re.IGNORECASE)

_KERAS_BOX = re.compile(r"\s[-\d.]+(?:, ?[-\d.]+){4}(?:\s|$)")
_HEAD_BYTES = 2**16
_FIRST_ROW_COUNT = 10  # With only one row, an error in it would hide the file's format.


def read_head(path: Path) -> str:
    """Return the start of `path` as text. NUL bytes are dropped, so that UTF-16 is recognizable too."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", "replace")


def read_first_rows(path: Path, *, keep_comments: bool = False) -> list[str]:
    """Return the first few non-blank rows of `path`, stripped."""
    rows = filter(None, map(str.strip, read_head(path).splitlines()))
    return [row for row in rows if keep_comments or not _is_comment(row)][:_FIRST_ROW_COUNT]


def is_numeric_row(row: str) -> bool:
    """Return whether `row` consists of five or more numbers, as a YOLO row does."""
    words = row.split()
    return len(words) >= 5 and parse_floats(words) is not None


def is_image_row(row: str) -> bool:
    """Return whether `row` starts with an image's name, as in an image list or a keras-yolo3 file."""
    return bool(IMAGE_PATH_END.search(row) or (_KERAS_BOX.search(row) and not row[0].isdigit()))


def has_boxes(row: str) -> bool:
    """Return whether `row` has an image's path and a keras-yolo3 box."""
    return bool(IMAGE_PATH_END.search(row) and _KERAS_BOX.search(row))


def _is_comment(row: str) -> bool:
    """Return whether `row` starts with "#" and cannot be the row of an image such as `#1.jpg`."""
    return row.startswith("#") and (row[1:2].isspace() or not is_image_row(row))
