"""Validate parsed labels and convert them to samples. Every format gets the same checks and corrections."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo3.arrays import SizeHW
from yolo3.datasets import warning_keys
from yolo3.datasets.annotations import AnnotatedImage, ImageRecord, InvalidLabel, Label
from yolo3.datasets.class_ids import ClassRegistry
from yolo3.datasets.dataset import Sample
from yolo3.datasets.locations import LabelLocation, resolve_location, shorten_paths
from yolo3.errors import SourceLocation, Yolo3Error
from yolo3.media.image_headers import read_image_header

MAX_CLASS_COUNT = 10_000

_MAX_ERRORS_SHOWN = 20
_MAX_OVERHANG = 0.1  # A box that extends no further, as a fraction of the image's side, is always clipped.
_MAX_NORMALIZED_VALUE = 2
_MAX_SUBPIXEL_VALUE = 1.1
_ASPECT_RATIO_TOLERANCE = 0.02

# x1, y1, x2, y2, class id, area, crowd, difficult, any class
type _BoxRow = tuple[float, ...]


class LabelConflict(NamedTuple):
    """Two label files that give one image different boxes."""

    image: Path
    first_file: Path
    second_file: Path


class InvalidLabelsError(Yolo3Error):
    """Labels fail validation. `errors` has every error, including one for each of the `conflicts`."""

    def __init__(
        self, errors: Mapping[str, InvalidLabel], conflicts: Sequence[LabelConflict], hint: str | None = None
    ) -> None:
        """The keys of `errors` are their messages."""
        lines = list(errors)[:_MAX_ERRORS_SHOWN]
        if len(errors) > 1:
            lines.insert(0, f"{len(errors)} errors in the labels:")
        if len(errors) > _MAX_ERRORS_SHOWN:
            lines.append(f"and {len(errors) - _MAX_ERRORS_SHOWN} more")
        message = "\n  ".join(lines)
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.errors = tuple(errors.values())
        self.conflicts = tuple(conflicts)


@dataclass
class ValidationReport:
    """The outcome of reading one split. Errors are collected, so that a user can correct them all at once."""

    errors: dict[str, InvalidLabel] = field(default_factory=dict)  # by message, which removes duplicates
    conflicts: list[LabelConflict] = field(default_factory=list)
    warning_counts: Counter[str] = field(default_factory=Counter)
    label_files: list[Path] = field(default_factory=list)
    unused_files: dict[Path, str] = field(default_factory=dict)  # each with the reason

    def add_error(self, error: InvalidLabel) -> None:
        """Record `error`, with its location resolved to a `SourceLocation`."""
        if error.location:
            error = error._replace(location=resolve_location(error.location))
        self.errors.setdefault(shorten_paths(error), error)

    def add_conflict(self, conflict: LabelConflict) -> None:
        self.conflicts.append(conflict)
        files = f"{conflict.first_file} and {conflict.second_file}"
        cause = f"{files} disagree about its boxes; delete the labels that are wrong"
        self.add_error(InvalidLabel(SourceLocation(conflict.image), cause))


class LabelValidator:
    """Converts annotated images to samples, and records their errors and corrections in `report`."""

    def __init__(self, classes: ClassRegistry, report: ValidationReport) -> None:
        self.reoriented_images: set[Path] = set()
        self._classes = classes
        self._report = report

    def validate(self, annotated: AnnotatedImage) -> Sample | None:
        """Return the sample of `annotated` with provisional class ids, or None if it has any error."""
        image, record, _, class_names = annotated
        listed_ids = self._classes.register_list(class_names) if class_names else None
        errors = [label for label in record.labels if isinstance(label, InvalidLabel)]
        sample = None
        if image:
            size_hw = self._read_image_size(image, record)
            if isinstance(size_hw, InvalidLabel):
                errors.append(size_hw)
            else:
                sample = self._convert_labels(image, size_hw, record, listed_ids, errors)
        for error in errors:
            self._report.add_error(error)
        return sample

    def _read_image_size(self, image: Path, record: ImageRecord) -> SizeHW | InvalidLabel:
        """Return the upright size of `image`, or an error if it is unreadable or not the declared size."""
        try:
            size_hw, is_reoriented = read_image_header(image)
        except Yolo3Error as error:
            if record.image_name:
                return InvalidLabel(record.location, str(error))
            return InvalidLabel.from_error(error)
        declared_hw = record.declared_hw or size_hw
        if declared_hw != size_hw and not (
            record.is_normalized and _has_same_aspect_ratio(declared_hw, size_hw)
        ):
            change = "rotated" if declared_hw == size_hw[::-1] else "resized"
            return InvalidLabel(
                record.location,
                f"{image} is labeled as {declared_hw[1]}x{declared_hw[0]}, but upright it is "
                f"{size_hw[1]}x{size_hw[0]}; was it {change} after labeling?",
            )
        if is_reoriented:
            self.reoriented_images.add(image)
        return size_hw

    def _convert_labels(
        self,
        image: Path,
        size_hw: SizeHW,
        record: ImageRecord,
        listed_ids: list[int] | None,
        errors: list[InvalidLabel],
    ) -> Sample | None:
        """Append the errors in the boxes of `record` to `errors`, and return a sample if that stays empty."""
        rows: list[_BoxRow] = []
        locations = []
        clipped_count = 0
        empty_count = 0
        for label in record.labels:
            if isinstance(label, InvalidLabel):
                continue
            try:
                xyxy, is_clipped = _convert_to_pixels(label.xyxy, size_hw, record.is_normalized)
                area = _compute_area(xyxy)
                if not area:
                    empty_count += 1
                    continue
                class_id = self._get_class_id(label, listed_ids)
            except ValueError as error:
                errors.append(InvalidLabel(label.location, str(error)))
                continue
            rows.append((*xyxy, class_id, label.area or area, label.crowd, label.difficult, label.any_class))
            locations.append(label.location)
            clipped_count += is_clipped
        if errors:
            return None
        warning_counts = self._report.warning_counts
        warning_counts[warning_keys.CLIPPED_BOXES] += clipped_count
        warning_counts[warning_keys.EMPTY_BOXES] += empty_count
        warning_counts[warning_keys.SHAPES_WITHOUT_BOX] += record.skipped_shape_count
        return _create_sample(image, size_hw, rows, locations, record.location)

    def _get_class_id(self, label: Label, listed_ids: list[int] | None) -> int:
        """Return the provisional class id of `label`. Raise ValueError if its class id is out of range."""
        if label.any_class:
            return 0
        category = label.category
        if isinstance(category, str):
            return self._classes.register_name(category)
        class_count = len(listed_ids) if listed_ids else MAX_CLASS_COUNT
        if not 0 <= category < class_count:
            limit = "the class list defines" if listed_ids else "the limit is"
            hint = "; do the ids count from 1?" if category == class_count else ""
            raise ValueError(f"class id {category}, but {limit} 0 to {class_count - 1}{hint}")
        if listed_ids:
            return listed_ids[category]
        return self._classes.register_unnamed_id(category, label.location)


def _create_sample(
    image: Path,
    size_hw: SizeHW,
    rows: list[_BoxRow],
    label_locations: list[LabelLocation],
    location: LabelLocation | None,
) -> Sample:
    table = np.array(rows, np.float32).reshape(-1, 9)  # (N, 9)
    any_class = table[:, 8] > 0
    return Sample(
        image,
        size_hw,
        xyxy=table[:, :4].copy(),
        class_ids=table[:, 4].astype(np.intp),
        areas=table[:, 5].copy(),
        crowd=table[:, 6] > 0,
        difficult=table[:, 7] > 0,
        label_locations=np.fromiter(label_locations, object),
        location=location,
        any_class=any_class if any_class.any() else None,
    )


def _convert_to_pixels(
    xyxy: Sequence[float], size_hw: SizeHW, is_normalized: bool
) -> tuple[list[float], bool]:
    """Return `xyxy` in pixels, and whether it was clipped. Raise ValueError if it is invalid."""
    height, width = size_hw
    if is_normalized:
        if max(xyxy) > _MAX_NORMALIZED_VALUE:
            raise ValueError(
                "the values are above 1, but this format has fractions of the image; are they pixels?"
            )
        x1, y1, x2, y2 = xyxy
        xyxy = (x1 * width, y1 * height, x2 * width, y2 * height)
    elif max(xyxy) <= _MAX_SUBPIXEL_VALUE and any(edge % 1 for edge in xyxy):
        raise ValueError(
            "the values are all below 1, but this format has pixels; are they fractions of the image?"
        )
    # Rounding gives a box the same coordinates in every format.
    box = [round(edge, 2) if edge % 1 else edge for edge in xyxy]
    x1, y1, x2, y2 = box
    if x2 < x1 or y2 < y1:
        raise ValueError(
            f"the box {_format_box(box)} has x2 < x1 or y2 < y1; are the corners swapped, or is it x,y,w,h?"
        )
    if x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height:
        return box, False
    clipped_box = [min(max(edge, 0), limit) for edge, limit in zip(box, (width, height) * 2, strict=True)]
    overhang = max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1)
    if _compute_area(clipped_box) >= _compute_area(box) / 2 or overhang <= _MAX_OVERHANG:
        return clipped_box, True
    raise ValueError(
        f"the box {_format_box(box)} is mostly outside the {width}x{height} image; was that resized?"
    )


def _has_same_aspect_ratio(first_hw: SizeHW, second_hw: SizeHW) -> bool:
    """Return whether the same normalized coordinates apply to both sizes."""
    return math.isclose(
        first_hw[0] / first_hw[1], second_hw[0] / second_hw[1], rel_tol=_ASPECT_RATIO_TOLERANCE
    )


def _compute_area(xyxy: list[float]) -> float:
    return (xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1])


def _format_box(xyxy: list[float]) -> str:
    return ",".join(f"{edge:g}" for edge in xyxy)
