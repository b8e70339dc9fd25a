"""Parse label files. Each format has a module here and a row in `PARSERS`.

To add a format:

1. Write a module with a function `parse(file: InputFile) -> LabelFile | None`. It returns None if the file is
   in another format. Short examples are `create_ml.py` for JSON, `voc.py` for XML, `oid.py` for a text file
   for each image, and `keras_yolo3.py` for one text file for all images, which its `iter_lines` reads.
2. Import the module below, and add a row at the top of `PARSERS` with the format's file suffixes.

A parser returns the labels as they are written: an `ImageRecord` for each image, with a `Label` for each box,
or an `InvalidLabel` for one that is malformed. A row that names no image is an `ImageRecord.from_error`.
A numeric class id must be an `int`, since a `str` is a name. These types are in `datasets/annotations.py`.
A parser does not locate images, check coordinates or number classes: later steps do that for every format.

If each file is named after the one image that it labels, set `is_sidecar=True` in the row and
`is_per_image=True` in the `LabelFile`. Otherwise each record needs an `image_name`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from yolo3.datasets.annotations import LabelFile, NotLabelFileError
from yolo3.datasets.parsers import (
    coco,
    create_ml,
    csv_table,
    cvat,
    edge_impulse,
    keras_yolo3,
    kitti,
    label_studio,
    labelme,
    oid,
    unsupported,
    voc,
    wider_face,
    yolo,
)
from yolo3.datasets.parsers.input_file import InputFile


class LabelParser(NamedTuple):
    parse: Callable[[InputFile], LabelFile | None]
    suffixes: tuple[str, ...]  # in lower case
    is_sidecar: bool = False  # A file such as `a.xml` labels the nearest image called `a`.


# The parsers for a file's suffix are tried in this order, and the first result is used.
PARSERS = (
    LabelParser(coco.parse, (".json",)),
    LabelParser(labelme.parse, (".json",), is_sidecar=True),
    LabelParser(create_ml.parse, (".json",), is_sidecar=True),
    LabelParser(edge_impulse.parse, (".json",)),
    LabelParser(label_studio.parse, (".json",)),
    LabelParser(unsupported.reject_json, (".json",)),
    LabelParser(voc.parse, (".xml",), is_sidecar=True),
    LabelParser(cvat.parse, (".xml",)),
    LabelParser(unsupported.reject_xml, (".xml",)),
    LabelParser(wider_face.parse, (".txt",)),
    LabelParser(csv_table.parse, (".csv", ".tsv", ".txt")),
    LabelParser(keras_yolo3.parse, (".txt",)),
    LabelParser(yolo.parse, (".txt",), is_sidecar=True),
    LabelParser(unsupported.reject_text, (".txt",)),
    LabelParser(kitti.parse, (".txt",), is_sidecar=True),
    LabelParser(oid.parse, (".txt",), is_sidecar=True),
    LabelParser(yolo.parse_malformed, (".txt",), is_sidecar=True),
)

_AMBIGUOUS_SUFFIX = ".labels"  # Edge Impulse uses it for JSON, and Darknet for text.

SUPPORTED_SUFFIXES = (*{suffix for parser in PARSERS for suffix in parser.suffixes}, _AMBIGUOUS_SUFFIX)
SIDECAR_SUFFIXES = (*{suffix for parser in PARSERS if parser.is_sidecar for suffix in parser.suffixes},)
# Files in unsupported formats are listed too, so that their images are not taken for background.
LABEL_SUFFIXES = (*SUPPORTED_SUFFIXES, *unsupported.FORMATS_BY_SUFFIX)


def parse_label_file(
    path: Path, *, keypoint_value_count: int | None = None, is_sidecar: bool = False
) -> LabelFile:
    """Parse `path` in the format of its content. The keyword parameters are those of `InputFile`.

    Raise `NotLabelFileError` if no parser accepts the file, and `InvalidFileError` if it cannot be read.
    """
    suffix = _get_effective_suffix(path)
    file = InputFile(path, keypoint_value_count, is_sidecar)
    for parser in PARSERS:
        if suffix in parser.suffixes and (content := parser.parse(file)):
            return content
    raise NotLabelFileError(unsupported.FORMATS_BY_SUFFIX.get(suffix))


def _get_effective_suffix(path: Path) -> str:
    """Return the suffix that selects the parsers for `path`. A file with an unknown suffix is text."""
    suffix = path.suffix.lower()
    if suffix == _AMBIGUOUS_SUFFIX:
        return ".json" if edge_impulse.is_edge_impulse_file(path) else ".txt"
    return suffix if suffix in LABEL_SUFFIXES else ".txt"
