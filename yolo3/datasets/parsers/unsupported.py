"""Recognize the label formats that have no parser, so that an error can name them."""

import re

from yolo3.datasets.annotations import NotLabelFileError
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.rows import read_head

FORMATS_BY_SUFFIX = {
    ".tfrecord": "TFRecord",
    ".tfrecords": "TFRecord",
    ".record": "TFRecord",
    ".mat": "MATLAB",
    ".parquet": "Parquet",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
    ".manifest": "SageMaker manifest",
    ".odgt": "CrowdHuman",
    ".xlsx": "Excel",
}

# Each pattern matches keys that no other format has.
_JSON_KEY_PATTERNS = {
    "VIA": '"regions"|"_via_',
    "Label Studio JSON of a single annotation": '"rectanglelabels"|"from_name"',
    "Supervisely": '"classTitle"',
    "VoTT": '"boundingBox"',
    "Datumaro": '"label_id"',
    "BDD100K": '"box2d"',
    "Labelbox": '"data_row"|"Labeled Data"',
    "unknown JSON": '"bbox|"box|"bndbox"|"xmin"|"points"',
}
_FORMATS_BY_ROOT_TAG = {"dataset": "dlib XML", "sequence": "UA-DETRAC"}
_NUMBER = r"-?[0-9]+(?:\.[0-9]*)?"
_ROW_PATTERNS = {
    "KITTI tracking": re.compile(rf"[0-9]+ -?[0-9]+ [A-Za-z]\S*(?: {_NUMBER}){{14,15}}"),
    "DOTA": re.compile(rf"imagesource:.*|(?:{_NUMBER} ){{8}}[A-Za-z]\S*(?: [0-9])?"),
    "VisDrone": re.compile(r"(?:[0-9]+,){7}[0-9]+,?"),
    "MOTChallenge": re.compile(rf"[0-9]+, ?-?[0-9]+(?:, ?{_NUMBER}){{7,8}}"),
}


def reject_json(file: InputFile) -> None:
    """Raise `NotLabelFileError` if `file` has the keys of an unsupported format."""
    head = read_head(file.path)
    for format_name, pattern in _JSON_KEY_PATTERNS.items():
        if re.search(pattern, head):
            raise NotLabelFileError(format_name)


def reject_xml(file: InputFile) -> None:
    """Raise `NotLabelFileError` if `file` has the root element of an unsupported format."""
    if format_name := _FORMATS_BY_ROOT_TAG.get(file.xml.root.tag):
        raise NotLabelFileError(format_name)


def reject_text(file: InputFile) -> None:
    """Raise `NotLabelFileError` if the first row of `file` is that of an unsupported format."""
    _, first_row = file.per_image_rows[0]
    for format_name, pattern in _ROW_PATTERNS.items():
        if pattern.fullmatch(" ".join(first_row.split())):
            raise NotLabelFileError(format_name)
