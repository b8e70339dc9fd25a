"""Box geometry: layouts, overlap and non-maximum suppression.

The parameter `xp` is the array namespace: NumPy, or `keras.ops` in a loss.
"""

from types import ModuleType

import cv2
import numpy as np

from yolo3.arrays import Floats, Indices

SAME_OBJECT_IOU = 0.8  # From this IoU, two boxes are one object, such as a car that is also labeled a truck.


def cxcywh_to_xyxy(cxcywh: Floats, xp: ModuleType = np) -> Floats:
    """Convert (..., 4) boxes from center and size to corners."""
    centers, sizes = cxcywh[..., :2], cxcywh[..., 2:]
    return xp.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def xyxy_to_cxcywh(xyxy: Floats) -> Floats:
    """Convert (..., 4) boxes from corners to center and size."""
    top_left, bottom_right = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([(top_left + bottom_right) / 2, bottom_right - top_left], axis=-1)


def box_area(xyxy: Floats, xp: ModuleType = np) -> Floats:
    """Return the areas of (..., 4) boxes. An inverted box has area 0."""
    return xp.maximum(xyxy[..., 2] - xyxy[..., 0], 0.0) * xp.maximum(xyxy[..., 3] - xyxy[..., 1], 0.0)


def intersection_area(first: Floats, second: Floats, xp: ModuleType = np) -> Floats:
    """Return the elementwise intersection area of two arrays of (..., 4) xyxy boxes, with broadcasting."""
    width = xp.minimum(first[..., 2], second[..., 2]) - xp.maximum(first[..., 0], second[..., 0])
    height = xp.minimum(first[..., 3], second[..., 3]) - xp.maximum(first[..., 1], second[..., 1])
    return xp.maximum(width, 0.0) * xp.maximum(height, 0.0)


def paired_iou(first_xyxy: Floats, second_xyxy: Floats, xp: ModuleType = np) -> Floats:
    """Return the elementwise IoU of two arrays of (..., 4) boxes, with broadcasting. Empty boxes give 0."""
    intersection = intersection_area(first_xyxy, second_xyxy, xp)
    union = box_area(first_xyxy, xp) + box_area(second_xyxy, xp) - intersection
    return intersection / xp.maximum(union, 1e-12)


def box_iou(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """Return the (N, M) IoU of each of N boxes with each of M boxes."""
    return paired_iou(first_xyxy[:, None], second_xyxy[None])


def size_iou(first_wh: Floats, second_wh: Floats) -> Floats:
    """Return the (N, M) IoU of N and M box sizes, as if all boxes had the same center."""
    first_xyxy = np.concatenate([np.zeros_like(first_wh), first_wh], axis=1)
    second_xyxy = np.concatenate([np.zeros_like(second_wh), second_wh], axis=1)
    return box_iou(first_xyxy, second_xyxy)


def nms(xyxy: Floats, scores: Floats, iou_threshold: float, class_ids: Indices | None = None) -> Indices:
    """Return the indices of the boxes that non-maximum suppression keeps, by descending score.

    A box is suppressed if its IoU with a kept box of a higher score exceeds `iou_threshold`. With
    `class_ids`, only boxes of the same class suppress each other.
    """
    order = np.argsort(-scores, kind="stable")
    if len(order) < 2:
        return order
    xywh = xyxy[order].astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    group_ids = np.zeros_like(order) if class_ids is None else class_ids[order]
    keep_mask = np.zeros(len(order), bool)
    for group_id in set(group_ids.tolist()):
        members = np.flatnonzero(group_ids == group_id)
        # OpenCV drops boxes with a score of 0, so it gets ranks instead.
        ranks = np.arange(len(members), 0, -1, dtype=np.float32)
        kept_indices = cv2.dnn.NMSBoxes(xywh[members], ranks, 0, iou_threshold)  # type: ignore[arg-type]
        keep_mask[members[kept_indices]] = True
    return order[keep_mask]
