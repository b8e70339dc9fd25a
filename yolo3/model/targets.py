"""Target assignment: what each anchor of each cell should predict for an image's true boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from yolo3.anchors import STANDARD_ANCHORS_PER_HEAD, to_anchors
from yolo3.arrays import Floats, Indices, SizeHW
from yolo3.boxes import box_area, size_iou, xyxy_to_cxcywh
from yolo3.decode import OBJECTNESS, Head, Tensor, make_default_heads
from yolo3.errors import Yolo3Error

# As a class id, it marks a region to ignore, such as a crowd. As an objectness, an anchor with no loss.
IGNORE_INDEX = -1


def preprocess_true_boxes(
    true_boxes: ArrayLike, input_shape: SizeHW, anchors: ArrayLike, num_classes: int
) -> list[Floats]:
    """Return YOLOv3's targets, as (B, H, W, A, 5 + C) for each head. Each box goes to its best anchor.

    `true_boxes` is (B, N, 5): x1, y1, x2, y2 in input pixels, and the class id. Empty boxes are padding.
    """
    boxes = np.asarray(true_boxes, np.float32)
    anchors_wh = to_anchors(anchors)
    if not ((boxes[..., 4] >= 0) & (boxes[..., 4] < num_classes)).all():
        raise Yolo3Error(f"true_boxes has class ids outside 0 to {num_classes - 1}")
    heads = make_default_heads(len(anchors_wh) // STANDARD_ANCHORS_PER_HEAD, anchors_wh, num_classes)
    height, width = map(int, input_shape)
    grids_hw = [(height // stride, width // stride) for stride in (32, 16, 8)[: len(heads)]]
    targets_by_image = [
        assign_targets(rows[:, :4], rows[:, 4].astype(np.intp), heads, grids_hw, (height, width))
        for rows in boxes
    ]
    return [encode_one_hot(np.stack(targets), num_classes) for targets in zip(*targets_by_image, strict=True)]


def encode_one_hot(target: Tensor, class_count: int, xp: Any = np) -> Tensor:
    """Expand the class id of a (..., 6) `target` from `assign_targets`, which gives (..., 5 + C).

    Training does this on the device, so that the upload does not grow with `class_count`.
    """
    is_positive = xp.maximum(target[..., OBJECTNESS, None], 0)
    has_class = xp.equal(target[..., 5:], np.arange(class_count, dtype=np.float32))
    return xp.concatenate([target[..., :5], xp.where(has_class, is_positive, 0)], axis=-1)


def assign_targets(
    input_xyxy: Floats,
    class_ids: Indices,
    heads: Sequence[Head],
    grids_hw: Sequence[SizeHW],
    input_hw: SizeHW,
    anchor_iou: float = 1.0,
    use_neighbors: bool = False,
) -> list[Floats]:
    """Return (H, W, A, 6) for each head: cxcywh in fractions of the input, objectness and the class id.

    A box is assigned to its best anchor, and to every anchor whose IoU with it is above `anchor_iou`.
    With `use_neighbors`, it is also assigned to the two cells nearest to the one that holds its center.
    """
    input_wh = np.array(input_hw[::-1], np.float32)
    is_object = (box_area(input_xyxy) > 0) & (class_ids != IGNORE_INDEX)
    cxcywh = xyxy_to_cxcywh(input_xyxy[is_object])
    object_class_ids = class_ids[is_object]
    ignored_corners = input_xyxy[class_ids == IGNORE_INDEX].reshape(-1, 2, 2) / input_wh
    matches_by_head = _match_anchors(cxcywh[:, 2:], heads, anchor_iou)
    targets = []
    for head, (rows, columns), matches in zip(heads, grids_hw, matches_by_head, strict=True):
        target = np.zeros((rows, columns, len(head.mask), 6), np.float32)
        grid_wh = np.array([columns, rows])
        for top_left, bottom_right in ignored_corners * grid_wh:
            left, top = np.floor(top_left).astype(int)
            right, bottom = np.ceil(bottom_right).astype(int)
            target[top:bottom, left:right, :, OBJECTNESS] = IGNORE_INDEX
        box_indices, anchor_indices = np.nonzero(matches)
        centers_xy = cxcywh[box_indices, :2] * grid_wh / input_wh
        match_indices, column, row = _assign_cells(centers_xy, anchor_indices, grid_wh, use_neighbors)
        box_indices = box_indices[match_indices]
        anchor_indices = anchor_indices[match_indices]
        target[row, column, anchor_indices, :4] = cxcywh[box_indices] / np.tile(input_wh, 2)
        target[row, column, anchor_indices, OBJECTNESS] = 1
        target[row, column, anchor_indices, 5] = object_class_ids[box_indices]
        targets.append(target)
    return targets


def _match_anchors(boxes_wh: Floats, heads: Sequence[Head], anchor_iou: float) -> list[np.ndarray]:
    """Return (N, A) booleans for each head: whether each box is assigned to each of the head's anchors."""
    ious = np.concatenate([size_iou(boxes_wh, head.masked_anchors) for head in heads], axis=1)
    is_best = np.arange(ious.shape[1]) == ious.argmax(axis=1)[:, None]
    head_boundaries = np.cumsum([len(head.mask) for head in heads])[:-1]
    return np.split((ious > anchor_iou) | is_best, head_boundaries, axis=1)


def _assign_cells(
    centers_xy: np.ndarray,  # (M, 2), in cells, for each match of a box and an anchor
    anchor_indices: Indices,  # (M,)
    grid_wh: Indices,
    use_neighbors: bool,
) -> tuple[Indices, ...]:
    """Return the match index, column and row of each assignment.

    If two boxes compete for one anchor of a cell, the box whose center is nearer to the cell's gets it.
    """
    center_cells = np.floor(centers_xy).astype(np.intp).clip(0, grid_wh - 1)  # (M, 2)
    cell_groups = [center_cells]
    if use_neighbors:
        direction = np.where(centers_xy - center_cells < 0.5, -1, 1)
        cell_groups += [center_cells + direction * [1, 0], center_cells + direction * [0, 1]]
    cells = np.concatenate(cell_groups)
    match_indices = np.tile(np.arange(len(center_cells)), len(cell_groups))
    order = np.argsort(np.abs(cells + 0.5 - centers_xy[match_indices]).max(axis=1), kind="stable")
    order = order[((cells[order] >= 0) & (cells[order] < grid_wh)).all(axis=1)]
    slots = (anchor_indices[match_indices[order]] * grid_wh[1] + cells[order, 1]) * grid_wh[0] + cells[
        order, 0
    ]
    nearest = order[np.unique(slots, return_index=True)[1]]
    return match_indices[nearest], cells[nearest, 0], cells[nearest, 1]
