"""Labels that are likely to be wrong, because a confident detection contradicts them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yolo3.boxes import box_area, box_iou, intersection_area, nms
from yolo3.datasets import Dataset, Sample
from yolo3.datasets.locations import shorten_paths
from yolo3.detections import Detections

# The kinds of issue, as `eval --json` and the report store them.
MISSING_LABEL = "missing"
WRONG_CLASS = "wrong_class"
MISPLACED_BOX = "badly_placed"

_MIN_SUSPICION = 0.2
_SAME_OBJECT_IOU = 0.5
_MIN_SAME_CLASS_IOU = 0.15  # for pairing a detection with a label of its class
_MISPLACED_IOU_RANGE = (0.5, 0.75)  # over it, the suspicion of a box falls from the detection's score to 0


class LabelIssue(NamedTuple):
    image_index: int
    kind: str
    suspicion: float  # from 0 to 1
    label_index: int | None  # None for a missing label
    detection_index: int  # of the detection that contradicts the label


def find_label_issues(dataset: Dataset, detections: Sequence[Detections]) -> list[LabelIssue]:
    """Return the issues that `detections` reveal in the labels of `dataset`, by descending suspicion.

    A class that has no label anywhere in `dataset` was not annotated, so its labels are not missing.
    """
    is_annotated = dataset.count_boxes_per_class() > 0
    issues = []
    for image_index, (sample, image_detections) in enumerate(zip(dataset.samples, detections, strict=True)):
        for issue in _generate_candidates(image_index, sample, image_detections):
            class_id = image_detections.class_ids[issue.detection_index]
            if issue.suspicion >= _MIN_SUSPICION and (issue.kind != MISSING_LABEL or is_annotated[class_id]):
                issues.append(issue)
    return sorted(issues, key=lambda issue: -issue.suspicion)


def locate_issue(issue: LabelIssue, dataset: Dataset) -> dict[str, object]:
    """Return the file, line and JSON record of the label, by their JSON keys.

    A missing label has the location of its image's labels. All values are None without a label file.
    """
    location = dataset.samples[issue.image_index].get_location(issue.label_index)
    if location is None:
        return {"file": None, "line": None, "record": None}
    return {"file": shorten_paths(location.path), "line": location.line, "record": location.record}


def _generate_candidates(image_index: int, sample: Sample, detections: Detections) -> Iterator[LabelIssue]:
    """Yield an issue, however low its suspicion, for each object among the `detections` of one image."""
    confident_indices = np.flatnonzero(detections.scores >= _MIN_SUSPICION)
    confident = detections[confident_indices]
    object_indices = confident_indices[nms(confident.xyxy, confident.scores, _SAME_OBJECT_IOU)]
    ious = box_iou(detections.xyxy, sample.xyxy) * ~sample.crowd  # (N, M)
    is_same_class = detections.class_ids[:, None] == sample.class_ids  # (N, M)
    label_indices = _assign_labels(
        ious[object_indices], is_same_class[object_indices], detections.scores[object_indices]
    )
    for index, label_index in zip(object_indices.tolist(), label_indices, strict=True):
        score = float(detections.scores[index])
        if label_index is None:
            xyxy = detections.xyxy[index]
            inside_fractions = intersection_area(xyxy, sample.xyxy) / box_area(xyxy)  # (M,)
            overlaps = np.where(sample.crowd & is_same_class[index], inside_fractions, ious[index])
            kind = MISSING_LABEL
            suspicion = score * (1 - float(overlaps.max(initial=0)))
        elif sample.ignore_mask[label_index]:
            continue
        elif is_same_class[index, label_index]:
            kind = MISPLACED_BOX
            suspicion = score * float(np.interp(ious[index, label_index], _MISPLACED_IOU_RANGE, [1, 0]))
        else:
            confirms_label = is_same_class[:, label_index] & (ious[:, label_index] >= _SAME_OBJECT_IOU)
            kind = WRONG_CLASS
            suspicion = score - float(detections.scores[confirms_label].max(initial=0))
        yield LabelIssue(image_index, kind, suspicion, label_index, index)


def _assign_labels(ious: np.ndarray, is_same_class: np.ndarray, scores: np.ndarray) -> list[int | None]:
    """Return a label index or None for each of N objects. `ious` and `is_same_class` have shape (N, M).

    The assignment is one-to-one and greedy, by IoU times score, which a matching class doubles.
    """
    is_eligible = ious >= np.where(is_same_class, _MIN_SAME_CLASS_IOU, _SAME_OBJECT_IOU)
    affinities = is_eligible * ious * scores[:, None] * (1 + is_same_class)
    pairs = sorted(np.argwhere(affinities).tolist(), key=lambda pair: -affinities[tuple(pair)])
    label_indices: list[int | None] = [None] * len(scores)
    for object_index, label_index in pairs:
        if label_indices[object_index] is None and label_index not in label_indices:
            label_indices[object_index] = label_index
    return label_indices
