"""WIDER FACE's ground truth: for each image its path, a face count, and a row for each face.

A row is `x y width height blur expression illumination invalid occlusion pose`. An image without faces has
one row of zeros.
"""

import itertools

from yolo3._util.files import read_lines
from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile, NotLabelFileError
from yolo3.datasets.parsers.input_file import MAX_LABEL_FILE_BYTES, InputFile, TextRow
from yolo3.datasets.parsers.values import parse_floats
from yolo3.datasets.paths import is_image_name
from yolo3.datasets.splits import infer_split
from yolo3.errors import SourceLocation

TEST_LIST_NAME = "wider_face_test_filelist.txt"  # These images contain faces, but have no published labels.

_CLASS_NAME = "face"
_FIELD_COUNTS = (4, 10)  # The first release has no attributes.
_INVALID_INDEX = 7


def has_header(rows: list[str]) -> bool:
    """Return whether `rows`, the first of a file, have an image path that a face count follows."""
    return any(is_image_name(name) and count.isdecimal() for name, count in itertools.pairwise(rows))


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each image. Faces that are marked invalid become difficult boxes."""
    path = file.path
    if path.name == TEST_LIST_NAME:
        raise NotLabelFileError
    if file.is_sidecar or not has_header(file.first_rows):
        return None
    blocks: list[list[TextRow]] = []
    for line_number, line in enumerate(read_lines(path, limit=MAX_LABEL_FILE_BYTES), 1):
        if line:
            if is_image_name(line) or not blocks:
                blocks.append([])
            blocks[-1].append((SourceLocation(path, line_number), line))
    image_directory = f"WIDER_{infer_split([path.stem])}/images/"
    prefix = image_directory if (path.parent.parent / image_directory).is_dir() else ""
    records = [
        ImageRecord(location, prefix + name, _parse_faces(location, rows))
        for (location, name), *rows in blocks
    ]
    return LabelFile(records, (_CLASS_NAME,))


def _parse_faces(image_location: SourceLocation, rows: list[TextRow]) -> list[Label | InvalidLabel]:
    """Return the labels in `rows`, which are the face count and the face rows of one image."""
    if not rows:
        return [InvalidLabel(image_location, "expected an image path followed by its face count")]
    (count_location, count), *faces = rows
    if count == "0" and len(faces) == 1 and set(faces[0][1].split()) == {"0"}:
        return []
    if count != str(len(faces)):
        return [
            InvalidLabel(count_location, f"the face count is {count[:20]!r}, but {len(faces)} rows follow")
        ]
    return [_parse_face(location, line) for location, line in faces]


def _parse_face(location: SourceLocation, line: str) -> Label | InvalidLabel:
    values = parse_floats(line.split())
    if not values or len(values) not in _FIELD_COUNTS:
        return InvalidLabel(
            location, f"found {line[:60]!r}, but a row is x y width height and six attributes"
        )
    x, y, width, height = values[:4]
    is_invalid = len(values) > _INVALID_INDEX and values[_INVALID_INDEX] == 1
    # A box with a negative side is dropped and counted, as the published boxes with a side of 0 are.
    box = (x, y, x + max(width, 0), y + max(height, 0))
    return Label(location, box, _CLASS_NAME, difficult=is_invalid)
