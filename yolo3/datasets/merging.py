"""Merge the samples of an image that several label files describe, or report that the files disagree."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo3.boxes import box_iou
from yolo3.datasets import warning_keys
from yolo3.datasets.dataset import Sample
from yolo3.datasets.validation import LabelConflict, ValidationReport

_SAME_OBJECT_IOU = 0.5
# VOC counts pixels from 1, tools round to whole pixels, and some write fractions with three decimals.
_MIN_TOLERANCE_PIXELS = 1.5
_TOLERANCE_FRACTION = 0.001  # of the image's longer side


class LabelVersion(NamedTuple):
    """The labels that one record gives an image."""

    sample: Sample
    label_file: Path | None  # None for a background image without a label file
    listed_class_ids: Sequence[int] | None  # None if the file has no class list


def merge_versions(versions: Sequence[LabelVersion], report: ValidationReport) -> list[Sample]:
    """Return the samples of one image, or none if its label files disagree, which `report` then records.

    A record that one file repeats stays repeated, so that it has more weight in training.
    """
    if len(versions) == 1:
        return [versions[0].sample]
    by_file: dict[Path | None, dict[bytes, LabelVersion]] = defaultdict(dict)
    for version in versions:
        by_file[version.label_file][_serialize_labels(version.sample)] = version
    if sum(map(len, by_file.values())) == 1:
        return [version.sample for version in versions]
    file_versions = [_concatenate_versions(list(distinct.values())) for distinct in by_file.values()]
    first, *others = sorted(file_versions, key=_get_rank)
    accepted = [first]
    merged = first.sample
    for other in others:
        if not other.label_file:
            continue
        for previous in accepted:
            if previous.label_file and not _are_consistent(previous, other):
                report.add_conflict(LabelConflict(merged.path, previous.label_file, other.label_file))
                return []
        accepted.append(other)
        is_new = ~np.isin(other.sample.class_ids, merged.class_ids)
        if is_new.any():
            is_comparable = not _has_unnamed_classes(other.sample) and not _has_unnamed_classes(merged)
            is_new &= is_comparable & ~_find_overlapping(other.sample, merged)
        if is_new.any():
            merged = Sample.concatenate([merged, other.sample.select_boxes(is_new)])
        else:
            report.warning_counts[warning_keys.REDUNDANT_LABEL_FILES] += 1
    return [merged]


def _serialize_labels(sample: Sample) -> bytes:
    return sample.xyxy.tobytes() + sample.class_ids.tobytes()


def _concatenate_versions(versions: list[LabelVersion]) -> LabelVersion:
    return versions[0]._replace(sample=Sample.concatenate([version.sample for version in versions]))


def _get_rank(version: LabelVersion) -> tuple[int, bool, bool]:
    """Return a sort key that puts the most complete file first. VOC files are often the others' source."""
    return (
        -len(version.sample.xyxy),
        _has_unnamed_classes(version.sample),
        not str(version.label_file).endswith(".xml"),
    )


def _are_consistent(first: LabelVersion, second: LabelVersion) -> bool:
    """Return whether two files have the same boxes of the classes that both label."""
    if _serialize_labels(first.sample) == _serialize_labels(second.sample):
        return True
    if _has_unnamed_classes(first.sample) != _has_unnamed_classes(second.sample):
        return _have_equal_boxes(first.sample, second.sample, compare_classes=False)
    first_shared = _find_listed(first.sample, second.listed_class_ids)
    second_shared = _find_listed(second.sample, first.listed_class_ids)
    if _have_equal_boxes(first.sample.select_boxes(first_shared), second.sample.select_boxes(second_shared)):
        remainders = first.sample.select_boxes(~first_shared), second.sample.select_boxes(~second_shared)
        return not _find_overlapping(*remainders).any()  # An overlap is one object under two names.
    return _are_complementary(first.sample, second.sample)


def _are_complementary(first: Sample, second: Sample) -> bool:
    """Return whether the samples have different objects of different classes, as with one file per class."""
    return (
        all(len(sample.xyxy) and not _has_unnamed_classes(sample) for sample in (first, second))
        and not np.isin(first.class_ids, second.class_ids).any()
        and not _find_overlapping(first, second).any()
    )


def _have_equal_boxes(first: Sample, second: Sample, *, compare_classes: bool = True) -> bool:
    """Return whether the boxes are equal up to rounding and order.

    Converters drop crowd and difficult boxes or their flags, so those boxes need no counterpart.
    """
    tolerance = max(_MIN_TOLERANCE_PIXELS, 1 + _TOLERANCE_FRACTION * max(first.size_hw))
    for sample, other in ((first, second), (second, first)):
        valid_mask = sample.valid_mask
        for box, class_id in zip(sample.xyxy[valid_mask], sample.class_ids[valid_mask], strict=True):
            matches = np.abs(other.xyxy - box).max(axis=1) <= tolerance  # (M,)
            if compare_classes:
                matches &= other.class_ids == class_id
            if not matches.any():
                return False
    return True


def _find_listed(sample: Sample, class_ids: Sequence[int] | None) -> NDArray[np.bool_]:
    """Return a mask of the boxes whose class is in `class_ids`. None stands for every class."""
    return np.ones(len(sample.xyxy), bool) if class_ids is None else np.isin(sample.class_ids, class_ids)


def _find_overlapping(sample: Sample, other: Sample) -> NDArray[np.bool_]:
    """Return a mask of the boxes in `sample` that cover an object of `other`."""
    return np.asarray((box_iou(sample.xyxy, other.xyxy) > _SAME_OBJECT_IOU).any(axis=1))


def _has_unnamed_classes(sample: Sample) -> bool:
    return bool((sample.class_ids < 0).any())
