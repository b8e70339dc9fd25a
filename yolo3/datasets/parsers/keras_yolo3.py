"""keras-yolo3's annotation files, with a row `path x1,y1,x2,y2,class x1,y1,x2,y2,class ...` for each image.

Darknet's image lists have the same rows without boxes.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from yolo3._util.files import read_lines
from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.parsers.input_file import MAX_LABEL_FILE_BYTES, InputFile, TextRow
from yolo3.datasets.parsers.rows import IMAGE_PATH_END, has_boxes, is_image_row
from yolo3.datasets.parsers.values import parse_floats
from yolo3.datasets.paths import fold_name, is_image_name, walk_dataset
from yolo3.errors import SourceLocation

_MAX_IMAGE_DEPTH = 3


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each row."""
    if file.is_sidecar or not file.first_rows:
        return None
    if not is_image_row(file.first_rows[0]) and not any(map(has_boxes, file.first_rows)):
        return None
    records = [
        ImageRecord(location, image_name, _parse_boxes(location, box_text))
        for location, image_name, box_text in iter_rows(file.path)
    ]
    return LabelFile(records)


def read_image_names(path: Path) -> list[str]:
    """Return the image path of each row in `path`, as it is written."""
    return [image_name for _, image_name, _ in iter_rows(path)]


def iter_rows(path: Path) -> Iterator[tuple[SourceLocation, str, str]]:
    """Yield the location, the image path and the remaining text of each row in `path`."""
    for location, line in iter_lines(path, path.parent):
        image_name, box_text = _split_row(line)
        yield location, image_name, box_text


def iter_lines(path: Path, image_root: Path) -> Iterator[TextRow]:
    """Yield the location and text of each row of `path`, a file whose rows start with an image's name.

    A row that starts with "#" is a comment, unless an image or directory under `image_root` has that name.
    """
    find_names = functools.cache(lambda: _find_names_with_hash(image_root))
    for line_number, line in enumerate(read_lines(path, limit=MAX_LABEL_FILE_BYTES), 1):
        if line.startswith("#"):
            first_component = re.split(r"[/\\]", _split_row(line)[0])[0]
            if find_names().isdisjoint({fold_name(line), fold_name(first_component)}):
                continue
        if line:
            yield SourceLocation(path, line_number), line


def _find_names_with_hash(root: Path) -> set[str]:
    """Return the folded names and stems of the images and directories under `root` that start with "#"."""
    names = set()
    for directory, file_names in walk_dataset(root, _MAX_IMAGE_DEPTH):
        images = [name for name in file_names if name.startswith("#") and is_image_name(name)]
        names.update([directory.name, *images, *(name.rpartition(".")[0] for name in images)])
    return {fold_name(name) for name in names if name.startswith("#")}


def _split_row(line: str) -> tuple[str, str]:
    """Return the image path at the start of `line`, and the text after it."""
    end = max((match.end() for match in IMAGE_PATH_END.finditer(line)), default=len(line.split()[0]))
    return line[:end].strip("\"'"), line[end:]


def _parse_boxes(location: SourceLocation, box_text: str) -> list[Label | InvalidLabel]:
    labels: list[Label | InvalidLabel] = []
    for word in re.sub(" ?, ?", ",", " ".join(box_text.split())).split():
        numbers = parse_floats(word.split(","))
        if not numbers or len(numbers) != 5 or not numbers[4].is_integer():
            cause = f"found {word[:60]!r}, but a box is x1,y1,x2,y2,class with an integer class id"
            return [InvalidLabel(location, cause)]
        labels.append(Label(location, numbers[:4], int(numbers[4])))
    return labels
