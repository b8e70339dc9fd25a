"""Fitting anchors to a dataset, by k-means with 1 - IoU as the distance."""

import numpy as np

from yolo3.anchors import Anchors, to_anchors
from yolo3.arrays import Floats, SizeHW
from yolo3.boxes import size_iou
from yolo3.datasets import Dataset
from yolo3.errors import Yolo3Error

_MAX_BOX_COUNT = 20_000  # more boxes do not change the result
_RESTART_COUNT = 5
_MAX_ITERATIONS = 50


def get_box_sizes(dataset: Dataset, input_hw: SizeHW) -> Floats:
    """Return the (N, 2) widths and heights of the valid boxes, after letterboxing to `input_hw`."""
    sizes_wh = []
    for sample in dataset.samples:
        xyxy = sample.xyxy[sample.valid_mask]
        scale = min(input_hw[0] / sample.size_hw[0], input_hw[1] / sample.size_hw[1])
        sizes_wh.append((xyxy[:, 2:] - xyxy[:, :2]) * scale)
    return np.concatenate(sizes_wh)


def compute_mean_iou(sizes_wh: Floats, anchors_wh: Floats) -> float:
    """Return the mean IoU of the boxes of `sizes_wh` with their best anchors."""
    return float(size_iou(sizes_wh, anchors_wh).max(axis=1).mean())


def fit_anchors(sizes_wh: Floats, count: int, seed: int = 0) -> Anchors:
    """Return `count` anchors for `sizes_wh`, in whole pixels and sorted by increasing area."""
    if not len(sizes_wh):
        raise Yolo3Error("there are no boxes to fit anchors to")
    rng = np.random.default_rng(seed)
    sizes_wh = rng.permutation(sizes_wh)[:_MAX_BOX_COUNT]
    candidates = [_run_k_means(sizes_wh, count, rng) for _ in range(_RESTART_COUNT)]
    anchors_wh = max(candidates, key=lambda centers: compute_mean_iou(sizes_wh, centers))
    return to_anchors(anchors_wh[np.argsort(anchors_wh.prod(axis=1))].round().clip(1))


def _run_k_means(sizes_wh: Floats, count: int, rng: np.random.Generator) -> Floats:
    centers = sizes_wh[rng.integers(len(sizes_wh), size=1)]
    while len(centers) < count:  # k-means++ chooses initial centers that are far apart
        weights = (1 - size_iou(sizes_wh, centers).max(axis=1).astype(float)) ** 2 + 1e-12
        new_center = sizes_wh[rng.choice(len(sizes_wh), 1, p=weights / weights.sum())]
        centers = np.concatenate([centers, new_center])
    for _ in range(_MAX_ITERATIONS):
        previous_centers = centers.copy()
        assignments = size_iou(sizes_wh, centers).argmax(axis=1)
        for index in np.unique(assignments):
            centers[index] = np.median(sizes_wh[assignments == index], axis=0)
        if np.array_equal(centers, previous_centers):
            break
    return centers
