"""The small text files that users keep beside a model or an image: class names, anchors and YOLO labels."""

import math
import re
from pathlib import Path

import numpy as np

from yolo3._util.files import read_lines
from yolo3.anchors import Anchors, to_anchors
from yolo3.arrays import Floats, Indices, SizeHW
from yolo3.boxes import xyxy_to_cxcywh
from yolo3.errors import InvalidFileError, SourceLocation


def read_class_names(path: Path, expected_count: int | None = None) -> tuple[str, ...]:
    """Return the names in the file at `path`, which has one per line. Trailing blank lines are ignored."""
    names = read_lines(path)
    while names and not names[-1]:
        names.pop()
    if not names:
        raise InvalidFileError(path, "no class names; write one on each line")
    if "" in names:
        raise InvalidFileError(
            SourceLocation(path, names.index("") + 1),
            "a blank line before the last name makes the class ids ambiguous; "
            "remove it, or give that class a name",
        )
    if expected_count is not None and len(names) != expected_count:
        raise InvalidFileError(
            path, f"{len(names)} class names, one per line, but the model has {expected_count} classes"
        )
    return tuple(names)


def format_class_names(names: tuple[str, ...]) -> str:
    """Return the content of a class list with `names`."""
    return "".join(f"{name}\n" for name in names)


def format_yolo_labels(xyxy: Floats, class_ids: Indices, size_hw: SizeHW) -> str:
    """Return the content of a YOLO label file for the boxes in an image of `size_hw`."""
    boxes = xyxy_to_cxcywh(xyxy.astype(float)) / np.array(size_hw[::-1] * 2)
    # Six decimals are conventional. Sides over 5,000 pixels need more to keep a hundredth of a pixel.
    decimals = max(6, math.ceil(math.log10(200 * max(size_hw))))
    return "".join(
        " ".join([str(class_id), *(f"{value:.{decimals}f}" for value in box)]) + "\n"
        for class_id, box in zip(class_ids.tolist(), boxes.tolist(), strict=True)
    )


def read_anchors(path: Path, expected_count: int | None = None) -> Anchors:
    """Return the widths and heights in the file at `path`, which commas or white space separate."""
    sides = []
    for line_number, line in enumerate(read_lines(path), 1):
        for word in re.findall(r"[^\s,;]+", line.partition("#")[0]):
            try:
                side = float(word)
            except ValueError:
                side = math.nan
            if not 0 < side < math.inf:
                raise InvalidFileError(
                    SourceLocation(path, line_number),
                    f"found {word[:40]!r}, but anchors are positive numbers",
                )
            sides.append(side)
    if not sides or len(sides) % 2:
        raise InvalidFileError(path, f"{len(sides)} numbers, but anchors are pairs of width and height")
    if expected_count is not None and len(sides) != 2 * expected_count:
        raise InvalidFileError(path, f"{len(sides) // 2} anchors, but the model has {expected_count}")
    return to_anchors(sides)
