"""Running a detector over a dataset, and the metrics of the result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yolo3 import options
from yolo3._util.files import PathLike
from yolo3.arrays import Indices
from yolo3.boxes import nms
from yolo3.datasets import Dataset, read_dataset
from yolo3.detections import Detections
from yolo3.detector import YOLO
from yolo3.errors import InvalidFileError, InvalidOptionError
from yolo3.evaluation.coco_metrics import BOX_CAP, CocoMetrics, compute_coco_metrics, find_uncapped_classes
from yolo3.evaluation.error_analysis import ERROR_KEYS, ImageAnalysis, analyze_image, compute_error_costs
from yolo3.evaluation.label_issues import LabelIssue, find_label_issues, locate_issue
from yolo3.evaluation.matching import (
    FALSE_POSITIVE,
    TRUE_POSITIVE,
    DatasetCurves,
    PrecisionRecallCurve,
    compute_curves,
    match_detections,
)

# The limits of a model's default score. A more extreme threshold does not generalize to other images.
_MIN_DEFAULT_SCORE = 0.1
_MAX_DEFAULT_SCORE = 0.7


def evaluate(
    yolo: YOLO,
    data: Dataset | PathLike,
    *,
    threshold: float | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Evaluate `yolo` on `data`, with all detections that score at least 0.005, whatever `yolo.score` is.

    Precision, recall and counts are computed at `threshold`, by default the score with the best F1.
    `on_progress` is called with the number of finished images and their total.
    """
    if threshold is not None and not options.EVAL_SCORE <= threshold <= 1:
        raise InvalidOptionError("threshold", threshold, f"from {options.EVAL_SCORE} to 1")
    dataset = data if isinstance(data, Dataset) else read_dataset(data, purpose="test")
    dataset = dataset.prepare_for_evaluation(yolo.class_names, "the model")
    if not dataset.count_boxes_per_class().any():
        raise InvalidFileError(dataset.source, "has no boxes to evaluate against")
    image_paths = (sample.path for sample in dataset.samples)
    detections = []
    for image_detections in yolo.detect_many(image_paths, config=yolo.get_evaluation_config()):
        detections.append(image_detections)
        if on_progress:
            on_progress(len(detections), len(dataset))
    return Evaluation(dataset, detections, threshold)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A dataset with a model's detections. Each metric is computed on first use."""

    dataset: Dataset
    detections: list[Detections]  # for each sample of `dataset`
    explicit_threshold: float | None = None

    @property
    def ap(self) -> float:
        """COCO's AP over the IoU thresholds from 0.5 to 0.95, from 0 to 1."""
        return self._coco_metrics.summarize()["ap"] or 0.0

    @property
    def ap50(self) -> float:
        """COCO's AP at IoU 0.5, from 0 to 1."""
        return self._coco_metrics.summarize()["ap50"] or 0.0

    @cached_property
    def best_threshold(self) -> float:
        """The score threshold with the highest F1."""
        return self.overall_curve.find_best_threshold()

    @property
    def threshold(self) -> float:
        """The score threshold of precision, recall, counts and errors."""
        return self.explicit_threshold or self.best_threshold

    @property
    def overall_curve(self) -> PrecisionRecallCurve:
        return self._curves.overall

    @property
    def class_curves(self) -> list[PrecisionRecallCurve]:
        return self._curves.per_class

    @cached_property
    def image_analyses(self) -> list[ImageAnalysis]:
        samples = self.dataset.samples
        return list(map(analyze_image, samples, self.detections, self._match_statuses, strict=True))

    @cached_property
    def error_costs(self) -> dict[str, float]:
        """The VOC AP that each kind of error costs, by its JSON key."""
        costs = compute_error_costs(self.dataset, self.image_analyses)
        return {key: costs[kind] for kind, key in ERROR_KEYS.items()}

    @cached_property
    def label_issues(self) -> list[LabelIssue]:
        """The labels that are likely to be wrong, by descending suspicion."""
        return find_label_issues(self.dataset, self.detections)

    @cached_property
    def _coco_metrics(self) -> CocoMetrics:
        return compute_coco_metrics(self.dataset, self.detections)

    @cached_property
    def _match_statuses(self) -> list[Indices]:
        return list(map(match_detections, self.dataset.samples, self.detections, strict=True))

    @cached_property
    def _curves(self) -> DatasetCurves:
        return compute_curves(self.dataset, self.detections, self._match_statuses)

    def find_best_defaults(self) -> tuple[float, bool]:
        """Return the `score` and `agnostic_nms` with the highest F1, to be stored as a model's defaults."""
        per_class_nms = [result[result.scores >= _MIN_DEFAULT_SCORE] for result in self.detections]
        detections_by_mode = {False: per_class_nms}
        if len(self.dataset.class_names) > 1:
            detections_by_mode[True] = [
                result[nms(result.xyxy, result.scores, options.DEFAULT_IOU)] for result in per_class_nms
            ]
        candidates = []
        for is_agnostic, detections in detections_by_mode.items():
            curve = Evaluation(self.dataset, detections).overall_curve
            score = min(max(curve.find_best_threshold(), _MIN_DEFAULT_SCORE), _MAX_DEFAULT_SCORE)
            candidates.append((curve.compute_metrics(score)["f1"], is_agnostic, score))
        f1, is_agnostic, score = max(candidates)  # agnostic NMS wins a tie: it gives each object one class
        return (score, is_agnostic) if f1 else (options.DEFAULT_SCORE, False)

    def count_image_results(self, image_index: int) -> dict[str, int]:
        """Return one image's true positives, false positives and misses at `threshold`, by JSON key."""
        keep_mask = self.detections[image_index].scores >= self.threshold
        statuses = self._match_statuses[image_index][keep_mask]
        true_positive_count = int((statuses == TRUE_POSITIVE).sum())
        label_count = int(self.dataset.samples[image_index].valid_mask.sum())
        return {
            "true_positives": true_positive_count,
            "false_positives": int((statuses == FALSE_POSITIVE).sum()),
            "misses": label_count - true_positive_count,
        }

    def compute_confusion_matrix(self) -> Indices:
        """Return counts with a row for each true class and a column for each detected class.

        The last row and the last column are the background.
        """
        size = len(self.dataset.class_names) + 1
        matrix = np.zeros((size, size), np.intp)
        for analysis in self.image_analyses:
            for class_pair in analysis.list_class_pairs(self.threshold):
                matrix[class_pair] += 1
        return matrix

    def to_dict(self) -> dict[str, Any]:
        """Return the overall and per-class metrics that `eval --json` writes."""
        voc_aps = [curve.voc_ap or 0 for curve in self.class_curves if curve.label_count]
        return {
            "images": len(self.dataset),
            "boxes": self.overall_curve.label_count,
            **self._coco_metrics.summarize(),
            "voc_ap": float(np.mean(voc_aps)),
            "best_threshold": self.best_threshold,
            "threshold": self.threshold,
            **self.overall_curve.compute_metrics(self.threshold),
            "per_class": self._serialize_classes(),
        }

    def details(self) -> dict[str, Any]:
        """Return the rest of `eval --json`: the error costs, each image's errors, and the label issues."""
        return {
            "error_costs": self.error_costs,
            "per_image": list(map(self._serialize_image, range(len(self.dataset)))),
            "suspects": list(map(self._serialize_issue, self.label_issues)),
        }

    def _serialize_classes(self) -> dict[str, dict[str, Any]]:
        """Return each class's metrics by its name, to which a repeated name appends the class id."""
        uncapped_class_ids = find_uncapped_classes(self.dataset)
        per_class = {}
        for class_id, name in enumerate(self.dataset.class_names):
            curve = self.class_curves[class_id]
            key = f"{name} ({class_id})" if name in per_class else name
            per_class[key] = {
                "class_id": class_id,
                "boxes": curve.label_count,
                **self._coco_metrics.summarize(class_id),
                "box_cap": None if class_id in uncapped_class_ids else BOX_CAP,
                "voc_ap": curve.voc_ap,
                **curve.compute_metrics(self.threshold),
            }
        return per_class

    def _serialize_image(self, image_index: int) -> dict[str, Any]:
        errors = [
            {
                "kind": ERROR_KEYS[error.kind],
                "label": self._serialize_label(image_index, error.label_index),
                "detection": self._serialize_detection(image_index, error.detection_index),
            }
            for error in self.image_analyses[image_index].list_errors(self.threshold)
        ]
        image_path = self.dataset.samples[image_index].path
        return {"image": str(image_path), **self.count_image_results(image_index), "errors": errors}

    def _serialize_issue(self, issue: LabelIssue) -> dict[str, Any]:
        return {
            "image": str(self.dataset.samples[issue.image_index].path),
            "kind": issue.kind,
            "suspicion": round(issue.suspicion, 3),
            **locate_issue(issue, self.dataset),
            "label": self._serialize_label(issue.image_index, issue.label_index),
            "detection": self._serialize_detection(issue.image_index, issue.detection_index),
        }

    def _serialize_label(self, image_index: int, label_index: int | None) -> dict[str, Any] | None:
        if label_index is None:
            return None
        sample = self.dataset.samples[image_index]
        class_id = int(sample.class_ids[label_index])
        return {
            "box": sample.xyxy[label_index].astype(float).round(2).tolist(),
            "class_id": class_id,
            "class_name": self.dataset.class_names[class_id],
        }

    def _serialize_detection(self, image_index: int, detection_index: int | None) -> dict[str, Any] | None:
        if detection_index is None:
            return None
        return self.detections[image_index][detection_index].to_dicts()[0]
