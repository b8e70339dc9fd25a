"""Segmentation metrics: pixel accuracy, mean accuracy and mean IoU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo3._util.files import PathLike
from yolo3.arrays import Pixels
from yolo3.datasets.masks import SegmentationDataset, read_mask, read_segmentation_dataset
from yolo3.datasets.splits import VAL
from yolo3.fcn.segmenter import Segmenter


@dataclass(frozen=True, eq=False)
class MaskMetrics:
    """Metrics over all labeled pixels. The means are over the classes that occur in the ground truth."""

    class_names: tuple[str, ...]
    confusion_matrix: np.ndarray  # (C true, C predicted) pixel counts

    def to_dict(self) -> dict[str, Any]:
        correct_counts = self.confusion_matrix.diagonal()
        true_counts = self.confusion_matrix.sum(axis=1)
        predicted_counts = self.confusion_matrix.sum(axis=0)
        accuracies = correct_counts / np.maximum(true_counts, 1)
        ious = correct_counts / np.maximum(true_counts + predicted_counts - correct_counts, 1)
        per_class: dict[str, Any] = {}
        for class_id, name in enumerate(self.class_names):
            is_present = true_counts[class_id] > 0
            per_class[f"{name} ({class_id})" if name in per_class else name] = {
                "class_id": class_id,
                "pixels": int(true_counts[class_id]),
                "accuracy": float(accuracies[class_id]) if is_present else None,
                "iou": float(ious[class_id]) if is_present else None,
            }
        present_class_count = max(np.count_nonzero(true_counts), 1)
        return {
            "pixel_accuracy": float(correct_counts.sum() / max(true_counts.sum(), 1)),
            "mean_accuracy": float(accuracies.sum() / present_class_count),
            "mean_iou": float(ious.sum() / present_class_count),
            "per_class": per_class,
        }


def compute_confusion_matrix(true_mask: Pixels, predicted_mask: Pixels, class_count: int) -> np.ndarray:
    """Return (C true, C predicted) pixel counts. True ids of `class_count` or more are ignored."""
    pair_ids = true_mask.astype(np.intp) * class_count + predicted_mask
    counts = np.bincount(pair_ids.ravel(), minlength=class_count**2)
    return counts[: class_count**2].reshape(class_count, class_count)


def evaluate_masks(
    segmenter: Segmenter,
    data: SegmentationDataset | PathLike,
    on_progress: Callable[[int, int], None] | None = None,
) -> MaskMetrics:
    """Compare the masks of `segmenter` with those of `data`. Of a path, the validation split is read.

    `on_progress` gets the number of finished images and their total.
    """
    class_names = segmenter.class_names
    class_count = len(class_names)
    dataset = (
        data if isinstance(data, SegmentationDataset) else read_segmentation_dataset(data, class_names, VAL)
    )
    confusion_matrix = np.zeros((class_count, class_count), np.int64)
    masks = segmenter.segment_many(sample.path for sample in dataset.samples)
    for finished_count, (sample, mask) in enumerate(zip(dataset.samples, masks, strict=True), 1):
        confusion_matrix += compute_confusion_matrix(
            read_mask(sample.mask_path, class_count), mask, class_count
        )
        if on_progress:
            on_progress(finished_count, len(dataset))
    return MaskMetrics(class_names, confusion_matrix)
