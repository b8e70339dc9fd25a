"""The records that pass between the steps of reading.

A layout resolves an `AnnotationSource`. Its label file is parsed to a `LabelFile`, which has an `ImageRecord`
for each image. A record and its image form an `AnnotatedImage`, which validation converts to a `Sample`.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from yolo3.arrays import SizeHW
from yolo3.datasets.locations import LabelLocation, resolve_location
from yolo3.errors import InvalidFileError, Yolo3Error


class AnnotationSource(NamedTuple):
    """A label file, and the image that the dataset's layout pairs it with."""

    label_file: Path
    image: Path | None  # None if the file names its own images
    is_explicit: bool = False  # The user or a config names the file, so it must hold valid labels.
    sibling_images: Sequence[Path] = ()  # other images that share the file: `a.png` beside `a.jpg`


class Label(NamedTuple):
    """One object, as its label file describes it."""

    location: LabelLocation
    xyxy: Sequence[float]  # in pixels, unless the record `is_normalized`
    category: int | str  # a class name, or an index into the nearest class list
    crowd: bool = False
    difficult: bool = False
    area: float | None = None
    any_class: bool = False  # a crowd region that applies to every class; `category` is then unused


class InvalidLabel(NamedTuple):
    """An error in the labels of one image. It is collected, not raised, so that all errors are reported."""

    location: LabelLocation | None
    cause: str

    @classmethod
    def from_error(cls, error: Yolo3Error) -> Self:
        """Return the record of `error`, with its location if it has one."""
        if isinstance(error, InvalidFileError):
            return cls(error.location, error.cause)
        return cls(None, str(error))

    def __str__(self) -> str:
        return f"{resolve_location(self.location)}: {self.cause}" if self.location else self.cause


class ImageRecord(NamedTuple):
    """The labels of one image in one label file."""

    location: LabelLocation | None  # None for a background image
    image_name: str  # the path as written; empty if the format has none
    labels: list[Label | InvalidLabel]
    declared_hw: SizeHW | None = None
    is_normalized: bool = False  # The coordinates are fractions of the image's width and height.
    split: str | None = None
    skipped_shape_count: int = 0  # of shapes without a box, such as points and lines

    @classmethod
    def from_error(cls, location: LabelLocation | None, cause: str) -> Self:
        """Return a record that stands for one that cannot be parsed."""
        return cls(location, "", [InvalidLabel(location, cause)])


class LabelFile(NamedTuple):
    """The content of a label file."""

    records: Iterable[ImageRecord]
    class_names: tuple[str, ...] | None = None  # if the format lists them
    is_per_image: bool = False  # The format has one file for each image.


class AnnotatedImage(NamedTuple):
    """A record, and the image file that it describes."""

    image: Path | None  # None if it is not found; `record` then holds the error
    record: ImageRecord
    label_file: Path | None = None  # None for a background image
    class_names: tuple[str, ...] | None = None  # the class list that applies to `record`


class NotLabelFileError(Exception):
    """No parser accepts a file. `format_name` is set if it holds labels in a known but unsupported format."""

    def __init__(self, format_name: str | None = None) -> None:
        super().__init__(format_name)
        self.format_name = format_name
