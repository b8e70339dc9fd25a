"""COCO's average precision (AP), computed by faster-coco-eval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from yolo3.boxes import box_area
from yolo3.datasets import Dataset, Sample
from yolo3.detections import Detections
from yolo3.evaluation.matching import group_indices_by_class

BOX_CAP = 100  # COCO's maxDets: the number of detections of one class that are scored in one image

_IOU_THRESHOLD_COUNT = 10  # 0.5, 0.55 ... 0.95
_IOU_50_INDEX = 0
_IOU_75_INDEX = 5
_SIZE_INDICES = {"small": 1, "medium": 2, "large": 3}  # index 0 is all sizes

type _Columns = dict[str, np.ndarray]  # by the keys of a COCO annotation, with one row for each box
type _Annotation = dict[str, Any]


@dataclass(frozen=True)
class CocoMetrics:
    """The AP at each IoU threshold, for each class and object size."""

    aps: np.ndarray  # (IoU thresholds, C, sizes); -1 where there is no ground truth

    def summarize(self, class_ids: int | slice = slice(None)) -> dict[str, float | None]:
        """Return COCO's six metrics, averaged over `class_ids`. One without ground truth is None."""
        aps = self.aps[:, class_ids]
        return {
            "ap": _average_defined(aps[..., 0]),
            "ap50": _average_defined(aps[_IOU_50_INDEX, ..., 0]),
            "ap75": _average_defined(aps[_IOU_75_INDEX, ..., 0]),
            **{f"ap_{size}": _average_defined(aps[..., index]) for size, index in _SIZE_INDICES.items()},
        }


def compute_coco_metrics(dataset: Dataset, detections: Sequence[Detections]) -> CocoMetrics:
    """Return the AP of `detections`, which has one element for each sample of `dataset`.

    Classes are evaluated one at a time, since the library allocates memory for every (image, class) pair.
    """
    class_count = len(dataset.class_names)
    label_columns = _concatenate_images(list(map(_get_label_columns, dataset.samples)))
    detection_columns = _concatenate_images(list(map(_get_detection_columns, detections)))
    label_indices = group_indices_by_class(label_columns.pop("class_id"), class_count)
    detection_indices = group_indices_by_class(detection_columns.pop("class_id"), class_count)
    uncapped_class_ids = find_uncapped_classes(dataset)

    aps = np.full((_IOU_THRESHOLD_COUNT, class_count, 1 + len(_SIZE_INDICES)), -1.0)
    for class_id in np.flatnonzero(dataset.count_boxes_per_class()):
        ground_truth = _make_annotations(label_columns, label_indices[class_id])
        results = _make_annotations(detection_columns, detection_indices[class_id])
        box_cap = max(BOX_CAP, len(results)) if class_id in uncapped_class_ids else BOX_CAP
        aps[:, class_id] = _evaluate_class(ground_truth, results, box_cap)
    return CocoMetrics(aps)


def find_uncapped_classes(dataset: Dataset) -> set[int]:
    """Return the ids of the classes with more than `BOX_CAP` objects in one image.

    The cap is lifted for these, since even a perfect detector would have missed objects under it.
    """
    return {
        class_id
        for sample in dataset.samples
        for class_id in np.flatnonzero(np.bincount(sample.class_ids[~sample.crowd]) > BOX_CAP).tolist()
    }


def get_box_cap_warnings(dataset: Dataset) -> list[str]:
    """Return a warning that names the classes for which `BOX_CAP` is lifted, or an empty list."""
    class_ids = sorted(find_uncapped_classes(dataset))
    if not class_ids:
        return []
    names = ", ".join(dataset.class_names[class_id] for class_id in class_ids)
    return [f"COCO's cap of {BOX_CAP} boxes per image is lifted for classes that have more: {names}"]


def _get_label_columns(sample: Sample) -> _Columns:
    return {
        "xyxy": sample.xyxy,
        "class_id": sample.class_ids,
        "area": np.where(sample.difficult, -1, sample.areas),  # -1 is outside every size range, so is ignored
        "iscrowd": sample.crowd.astype(int),
    }


def _get_detection_columns(detections: Detections) -> _Columns:
    return {
        "xyxy": detections.xyxy,
        "class_id": detections.class_ids,
        "area": box_area(detections.xyxy),
        "score": detections.scores,
    }


def _concatenate_images(images: list[_Columns]) -> _Columns:
    """Join the columns of `images`, add `image_id`, and convert `xyxy` to COCO's `bbox`."""
    columns = {key: np.concatenate([image[key] for image in images]) for key in images[0]}
    top_left, bottom_right = np.hsplit(columns.pop("xyxy"), 2)
    columns["bbox"] = np.hstack([top_left, bottom_right - top_left])
    columns["image_id"] = np.repeat(np.arange(len(images)), [len(image["xyxy"]) for image in images])
    return columns


def _make_annotations(columns: _Columns, indices: np.ndarray) -> list[_Annotation]:
    """Return the rows of `columns` at `indices` as COCO annotations of category 0."""
    rows = zip(*(column[indices].tolist() for column in columns.values()), strict=True)
    return [
        dict(zip(columns, row, strict=True), id=annotation_id, category_id=0)
        for annotation_id, row in enumerate(rows, 1)
    ]


def _evaluate_class(ground_truth: list[_Annotation], results: list[_Annotation], box_cap: int) -> np.ndarray:
    """Return the AP of one class, with shape (IoU thresholds, sizes)."""
    image_ids = {annotation["image_id"] for annotation in ground_truth + results}
    images = [{"id": image_id} for image_id in image_ids]
    evaluator = COCOeval_faster(
        _create_coco(images, ground_truth),
        _create_coco(images, results),
        "bbox",
        print_function=lambda *_: None,
    )
    evaluator.params.maxDets = [box_cap]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][:, :, 0, :, 0]  # (IoU thresholds, recall levels, sizes)
    return precision.mean(axis=1)


def _create_coco(images: list[dict[str, int]], annotations: list[_Annotation]) -> COCO:
    coco = COCO()
    coco.dataset = {"images": images, "categories": [{"id": 0}], "annotations": annotations}
    coco.createIndex()
    return coco


def _average_defined(aps: np.ndarray) -> float | None:
    """Return the mean of the `aps` that are not -1, or None if there is none."""
    defined_aps = aps[aps >= 0]
    return float(defined_aps.mean()) if defined_aps.size else None
