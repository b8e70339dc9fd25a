"""Matching of detections to labels by Pascal VOC's rules at IoU 0.5, and the precision-recall curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo3.arrays import Floats, Indices
from yolo3.boxes import box_area, box_iou, intersection_area
from yolo3.datasets import Dataset, Sample
from yolo3.detections import Detections

MATCH_IOU = 0.5

# The match status of a detection.
TRUE_POSITIVE = 1
FALSE_POSITIVE = 0
IGNORED = -1  # it lies on a crowd region or a difficult box

_SCORE_THRESHOLDS = np.arange(1, 100) / 100


def match_detections(sample: Sample, detections: Detections) -> Indices:
    """Return the match status of each of `detections`, which are sorted by descending score.

    Each detection is assigned the label of its class with the highest IoU. Of several detections that are
    assigned one label, the first is the true positive.
    """
    statuses = np.full(len(detections), FALSE_POSITIVE, np.intp)
    if not len(sample.xyxy) or not len(detections):
        return statuses
    is_same_class = detections.class_ids[:, None] == sample.class_ids  # (N, M)
    ious = box_iou(detections.xyxy, sample.xyxy) * (is_same_class & ~sample.crowd)  # (N, M)
    label_indices = ious.argmax(axis=1)  # (N,)
    is_assigned = ious.max(axis=1) >= MATCH_IOU  # (N,)

    intersections = intersection_area(detections.xyxy[:, None], sample.xyxy)  # (N, M)
    is_inside = intersections >= MATCH_IOU * box_area(detections.xyxy)[:, None]
    is_in_crowd = (is_inside & is_same_class & sample.crowd).any(axis=1)
    statuses[is_in_crowd | (is_assigned & sample.difficult[label_indices])] = IGNORED

    candidate_indices = np.flatnonzero(is_assigned & sample.valid_mask[label_indices])
    _, first_occurrences = np.unique(label_indices[candidate_indices], return_index=True)
    statuses[candidate_indices] = FALSE_POSITIVE  # a duplicate counts even inside a crowd region
    statuses[candidate_indices[first_occurrences]] = TRUE_POSITIVE
    return statuses


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """A curve with one point for each detection, in order of descending score."""

    scores: Floats
    is_true_positive: NDArray[np.bool_]
    label_count: int

    @property
    def precision(self) -> np.ndarray:
        return self.is_true_positive.cumsum() / np.arange(1, len(self.scores) + 1)

    @property
    def recall(self) -> np.ndarray:
        return self.is_true_positive.cumsum() / max(self.label_count, 1)

    @property
    def interpolated_precision(self) -> np.ndarray:
        """The upper envelope of `precision`: its maximum at this or any higher recall."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def voc_ap(self) -> float | None:
        """The area under `interpolated_precision`, as in VOC 2010 and later; None without labels."""
        if not self.label_count:
            return None
        return float(self.interpolated_precision[self.is_true_positive].sum() / self.label_count)

    def compute_metrics(self, threshold: float) -> dict[str, float]:
        """Return the metrics of the detections that score at least `threshold`, by their JSON keys."""
        is_true_positive = self.is_true_positive[self.scores >= threshold]
        detection_count = len(is_true_positive)
        true_positive_count = int(is_true_positive.sum())
        return {
            "precision": true_positive_count / max(detection_count, 1),
            "recall": true_positive_count / max(self.label_count, 1),
            "f1": 2 * true_positive_count / max(detection_count + self.label_count, 1),
            "true_positives": true_positive_count,
            "false_positives": detection_count - true_positive_count,
            "misses": self.label_count - true_positive_count,
        }

    def compute_f1_curve(self) -> np.ndarray:
        """Return F1 at the thresholds 0.01, 0.02 ... 0.99."""
        return np.array([self.compute_metrics(threshold)["f1"] for threshold in _SCORE_THRESHOLDS.tolist()])

    def find_best_threshold(self) -> float:
        """Return the threshold with the highest F1, in steps of 0.01.

        A tie returns the median threshold, which leaves a margin on both sides.
        """
        f1_curve = self.compute_f1_curve()
        best_thresholds = _SCORE_THRESHOLDS[f1_curve == f1_curve.max()]
        return float(best_thresholds[len(best_thresholds) // 2])


class DatasetCurves(NamedTuple):
    overall: PrecisionRecallCurve  # of all classes together
    per_class: list[PrecisionRecallCurve]


def compute_curves(
    dataset: Dataset, detections: Sequence[Detections], match_statuses: Sequence[Indices]
) -> DatasetCurves:
    """Return the curves of `detections` and their `match_statuses`, which have an element for each image."""
    scores = np.concatenate([image_detections.scores for image_detections in detections])
    class_ids = np.concatenate([image_detections.class_ids for image_detections in detections])
    statuses = np.concatenate(match_statuses)
    order = np.argsort(-scores, kind="stable")
    order = order[statuses[order] != IGNORED]
    scores = scores[order]
    is_true_positive = statuses[order] == TRUE_POSITIVE

    label_counts = dataset.count_boxes_per_class().tolist()
    class_indices = group_indices_by_class(class_ids[order], len(label_counts))
    class_curves = [
        PrecisionRecallCurve(scores[indices], is_true_positive[indices], label_count)
        for indices, label_count in zip(class_indices, label_counts, strict=True)
    ]
    return DatasetCurves(PrecisionRecallCurve(scores, is_true_positive, sum(label_counts)), class_curves)


def group_indices_by_class(class_ids: Indices, class_count: int) -> list[Indices]:
    """Return, for each of `class_count` classes, the ascending indices at which `class_ids` has it."""
    group_ends = np.bincount(class_ids, minlength=class_count).cumsum()
    return np.split(np.argsort(class_ids, kind="stable"), group_ends[:-1])
