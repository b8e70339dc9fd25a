"""Defaults and choices that the Python API and the command line share. This module imports no library."""

from yolo3.errors import InvalidOptionError

DEFAULT_SCORE = 0.3
DEFAULT_IOU = 0.45
EVAL_SCORE = 0.005  # the minimum score of the detections from which AP is computed
ENGINES = ("auto", "openvino", "keras")
PRECISIONS = ("auto", "f32", "bf16", "f16")
LABEL_FORMATS = ("yolo", "voc", "coco", "keras")
DEFAULT_SHEET_NAME = "yolo3-sheet.jpg"  # A file of this name is never read as an image of a dataset.


def require_fractions(**values: float) -> None:
    """Raise `InvalidOptionError` for the first of `values` that is outside the range from 0 to 1."""
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise InvalidOptionError(name, value, "from 0 to 1")


def split_names(text: str) -> list[str]:
    """Return the non-empty items of the comma-separated list `text`, such as "person,car"."""
    return [name for name in text.split(",") if name]
