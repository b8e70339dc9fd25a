"""Classification of detection errors, and the AP that each kind costs, as in TIDE (Bolya et al., 2020)."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from yolo3.arrays import Indices
from yolo3.boxes import box_iou
from yolo3.datasets import Dataset, Sample
from yolo3.detections import Detections
from yolo3.evaluation.matching import (
    FALSE_POSITIVE,
    MATCH_IOU,
    TRUE_POSITIVE,
    PrecisionRecallCurve,
    group_indices_by_class,
)

_BACKGROUND_IOU = 0.1  # below it, a detection is unrelated to a label
_NO_ERROR = -1
_NO_LABEL = -1
_BACKGROUND_CLASS_ID = -1  # indexes the last row and column of a confusion matrix


class ErrorKind(IntEnum):
    """The report stores these values, as indices into report.js's `ERROR_TITLES`."""

    MISSED = 0
    WRONG_CLASS = 1
    LOCALIZATION = 2
    DUPLICATE = 3
    BACKGROUND = 4


# The names that `eval --json` stores.
ERROR_KEYS = {
    ErrorKind.MISSED: "missed",
    ErrorKind.WRONG_CLASS: "wrong_class",
    ErrorKind.LOCALIZATION: "badly_placed",
    ErrorKind.DUPLICATE: "duplicate",
    ErrorKind.BACKGROUND: "background",
}


class DetectionError(NamedTuple):
    """A false positive or a missed label in one image. This is a record, not an exception."""

    kind: ErrorKind
    label_index: int | None  # None for a detection on the background
    detection_index: int | None  # for a missed label, its detection below the threshold, if it has one


class ImageAnalysis(NamedTuple):
    """The errors in one image, at any threshold. The arrays have one element for each detection."""

    sample: Sample
    detections: Detections
    match_statuses: Indices
    error_kinds: Indices  # an `ErrorKind` for a false positive, and otherwise -1
    label_indices: Indices  # of the label that the detection is associated with, or -1

    def find_detected_labels(self, threshold: float) -> Indices:
        """Return the indices of the labels that have a true positive at `threshold`."""
        is_true_positive = self.match_statuses == TRUE_POSITIVE
        return self.label_indices[is_true_positive & (self.detections.scores >= threshold)]

    def find_missed_labels(self, threshold: float) -> Indices:
        """Return the indices of the labels that have no detection at `threshold`.

        A label with a wrong-class or mislocalized detection is not missed, so that its error counts once.
        """
        is_associated = (
            (self.match_statuses == TRUE_POSITIVE)
            | (self.error_kinds == ErrorKind.WRONG_CLASS)
            | (self.error_kinds == ErrorKind.LOCALIZATION)
        )
        is_missed = ~self.sample.ignore_mask
        is_missed[self.label_indices[is_associated & (self.detections.scores >= threshold)]] = False
        return np.flatnonzero(is_missed)

    def list_errors(self, threshold: float) -> list[DetectionError]:
        """Return the missed labels at `threshold`, followed by the false positives."""
        low_score_detections = self._find_low_score_detections(threshold)
        errors = [
            DetectionError(ErrorKind.MISSED, label_index, low_score_detections.get(label_index))
            for label_index in self.find_missed_labels(threshold).tolist()
        ]
        is_false_positive = (self.match_statuses == FALSE_POSITIVE) & (self.detections.scores >= threshold)
        for index in np.flatnonzero(is_false_positive).tolist():
            kind = ErrorKind(self.error_kinds[index])
            label_index = int(self.label_indices[index])
            errors.append(DetectionError(kind, None if label_index == _NO_LABEL else label_index, index))
        return errors

    def list_class_pairs(self, threshold: float) -> list[tuple[int, int]]:
        """Return a (true class id, detected class id) pair for each entry in the confusion matrix.

        The background has the class id -1.
        """
        true_ids = self.sample.class_ids
        detected_ids = self.detections.class_ids
        keep_mask = self.detections.scores >= threshold
        is_on_label = keep_mask & (
            (self.match_statuses == TRUE_POSITIVE) | (self.error_kinds == ErrorKind.WRONG_CLASS)
        )
        is_on_background = keep_mask & ~is_on_label & (self.match_statuses == FALSE_POSITIVE)
        detected_labels = self.label_indices[is_on_label]
        undetected_labels = np.setdiff1d(np.flatnonzero(self.sample.valid_mask), detected_labels)
        return [
            *zip(true_ids[detected_labels], detected_ids[is_on_label], strict=True),
            *((_BACKGROUND_CLASS_ID, class_id) for class_id in detected_ids[is_on_background]),
            *((class_id, _BACKGROUND_CLASS_ID) for class_id in true_ids[undetected_labels]),
        ]

    def _find_low_score_detections(self, threshold: float) -> dict[int, int]:
        """Map label indices to the index of their best detection that scores below `threshold`."""
        # Later entries replace previous ones: the true positive wins, and else the highest score.
        false_positives = np.flatnonzero(self.match_statuses == FALSE_POSITIVE)
        true_positives = np.flatnonzero(self.match_statuses == TRUE_POSITIVE)
        indices = np.concatenate([false_positives[::-1], true_positives])
        indices = indices[self.detections.scores[indices] < threshold]
        return dict(zip(self.label_indices[indices].tolist(), indices.tolist(), strict=True))


def analyze_image(sample: Sample, detections: Detections, match_statuses: Indices) -> ImageAnalysis:
    """Associate each of `detections` with a label of `sample`, and classify each false positive."""
    ious = box_iou(detections.xyxy, sample.xyxy) * sample.valid_mask  # (N, M)
    is_same_class = detections.class_ids[:, None] == sample.class_ids  # (N, M)
    same_class_ious, same_class_labels = _find_best_labels(ious * is_same_class)
    other_class_ious, other_class_labels = _find_best_labels(ious * ~is_same_class)
    error_kinds = np.select(
        [
            (other_class_ious >= MATCH_IOU) & (other_class_ious > same_class_ious),
            same_class_ious >= MATCH_IOU,
            same_class_ious >= _BACKGROUND_IOU,
        ],
        [ErrorKind.WRONG_CLASS, ErrorKind.DUPLICATE, ErrorKind.LOCALIZATION],
        default=ErrorKind.BACKGROUND,
    )
    error_kinds[match_statuses != FALSE_POSITIVE] = _NO_ERROR
    label_indices = np.where(error_kinds == ErrorKind.WRONG_CLASS, other_class_labels, same_class_labels)
    label_indices[error_kinds == ErrorKind.BACKGROUND] = _NO_LABEL
    return ImageAnalysis(sample, detections, match_statuses, error_kinds, label_indices)


def compute_error_costs(dataset: Dataset, analyses: Sequence[ImageAnalysis]) -> dict[ErrorKind, float]:
    """Return how much VOC AP would rise without each kind of error, over all scores."""
    oracle = _ErrorOracle(dataset, analyses)
    baseline_ap = oracle.compute_ap(corrected_kind=None)
    return {kind: oracle.compute_ap(corrected_kind=kind) - baseline_ap for kind in ErrorKind}


class _ErrorOracle:
    """Corrects one kind of error in all detections of a dataset, which it sorts by descending score."""

    def __init__(self, dataset: Dataset, analyses: Sequence[ImageAnalysis]) -> None:
        self._analyses = analyses
        self._label_counts = dataset.count_boxes_per_class()
        self._label_class_ids = np.concatenate([sample.class_ids for sample in dataset.samples])
        scores = np.concatenate([analysis.detections.scores for analysis in analyses])
        order = np.argsort(-scores, kind="stable")
        self._scores = scores[order]
        self._class_ids = np.concatenate([analysis.detections.class_ids for analysis in analyses])[order]
        self._match_statuses = np.concatenate([analysis.match_statuses for analysis in analyses])[order]
        self._error_kinds = np.concatenate([analysis.error_kinds for analysis in analyses])[order]
        label_offsets = np.cumsum([0, *(len(analysis.sample.xyxy) for analysis in analyses[:-1])])
        self._label_indices = np.concatenate(  # into `_label_class_ids`
            [
                offset + analysis.label_indices
                for offset, analysis in zip(label_offsets, analyses, strict=True)
            ]
        )[order]

    def compute_ap(self, corrected_kind: ErrorKind | None) -> float:
        """Return the mean VOC AP after the errors of `corrected_kind` are corrected.

        Missed labels and false positives are removed. As an exception, the best wrong-class or mislocalized
        detection of a label that has no true positive becomes that label's true positive.
        """
        is_true_positive = self._match_statuses == TRUE_POSITIVE
        class_ids = self._class_ids.copy()
        label_counts = self._label_counts
        if corrected_kind is ErrorKind.MISSED:
            label_counts = label_counts - self._count_missed_labels()
        elif corrected_kind in (ErrorKind.WRONG_CLASS, ErrorKind.LOCALIZATION):
            is_label_detected = np.isin(self._label_indices, self._label_indices[is_true_positive])
            candidates = np.flatnonzero((self._error_kinds == corrected_kind) & ~is_label_detected)
            _, first_occurrences = np.unique(self._label_indices[candidates], return_index=True)
            corrected_indices = candidates[first_occurrences]
            is_true_positive[corrected_indices] = True
            class_ids[corrected_indices] = self._label_class_ids[self._label_indices[corrected_indices]]

        is_other_error = (self._match_statuses == FALSE_POSITIVE) & (self._error_kinds != corrected_kind)
        remaining_indices = np.flatnonzero(is_true_positive | is_other_error)
        class_groups = group_indices_by_class(class_ids[remaining_indices], len(label_counts))
        aps = []
        for class_id in np.flatnonzero(self._label_counts):
            indices = remaining_indices[class_groups[class_id]]
            label_count = int(label_counts[class_id])
            ap = PrecisionRecallCurve(self._scores[indices], is_true_positive[indices], label_count).voc_ap
            aps.append(1 if ap is None else ap)  # None: all labels of the class were missed, and are removed
        return float(np.mean(aps))

    def _count_missed_labels(self) -> Indices:
        """Return the number of labels of each class that have no detection at any score."""
        class_ids = [analysis.sample.class_ids[analysis.find_missed_labels(0)] for analysis in self._analyses]
        return np.bincount(np.concatenate(class_ids), minlength=len(self._label_counts))


def _find_best_labels(ious: np.ndarray) -> tuple[np.ndarray, Indices]:
    """Return the maximum of each row of `ious`, and its column, which is -1 for a row of zeros."""
    padded_ious = np.hstack([np.zeros((len(ious), 1), ious.dtype), ious])
    return padded_ious.max(axis=1), padded_ious.argmax(axis=1) - 1
