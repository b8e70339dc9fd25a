"""Decoding of raw logits into boxes. Inference, losses and exports share it, without Keras."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from yolo3.anchors import Anchors, get_standard_masks, to_anchors
from yolo3.arrays import Floats, Indices, SizeHW
from yolo3.boxes import cxcywh_to_xyxy, nms
from yolo3.errors import Yolo3Error
from yolo3.letterbox import Letterbox

ScoredBoxes = tuple[Floats, Floats, Indices]  # (N, 4) xyxy, (N,) scores and (N,) class ids
Tensor = Any  # an array of the namespace in use: NumPy or keras.ops

OBJECTNESS = 4  # Each anchor predicts x, y, width, height, objectness, and then the classes.

# This is far larger than any image, yet small enough that sizes and areas stay finite in float32.
_MAX_LOG_SIZE = 15.0
_MIN_LOGIT = -40.0  # so that the sigmoid's exponential cannot overflow
_COARSEST_STRIDE = 32  # of YOLOv3 and YOLOv3-tiny


@dataclass(frozen=True)
class Head:
    """One output of a network, with the parameters that decode it."""

    anchors: Anchors  # of all heads
    mask: tuple[int, ...]  # the indices of the anchors that this head predicts
    classes: int  # the class count
    scale_xy: float = 1.0  # Above 1, a center can reach the edges of its cell and beyond.
    new_coords: bool = False  # size = anchor * (2 * sigmoid)^2 rather than anchor * exp
    softmax: bool = False  # The class probabilities sum to 1, as in YOLOv2.

    @property
    def masked_anchors(self) -> Floats:
        """The (A, 2) widths and heights of the anchors that this head predicts."""
        return np.array([self.anchors[index] for index in self.mask], np.float32)


class Candidates(NamedTuple):
    """The anchors of one head, in one image, that may reach the score threshold."""

    grid_hw: SizeHW
    positions: Indices  # (N,), flat indices into (H, W, A)
    logits: Floats  # (N, 5 + C)

    @classmethod
    def from_output(cls, output: Floats, head: Head, threshold: float) -> Candidates:
        """Return the anchors of the (H, W, A * (5 + C)) `output` whose objectness reaches `threshold`.

        No score exceeds its objectness, so this discards nearly all anchors before any is decoded.
        """
        logits = output.reshape(-1, 5 + head.classes)
        positions = np.flatnonzero(logits[:, OBJECTNESS] >= to_logit(threshold))
        return cls((output.shape[0], output.shape[1]), positions, logits[positions])


def make_default_heads(head_count: int, anchors: Anchors, class_count: int) -> list[Head]:
    """Return heads with three anchors each, coarsest first, as in YOLOv3 and YOLOv3-tiny."""
    return [Head(anchors, mask, class_count) for mask in get_standard_masks(head_count, len(anchors))]


def make_cell_grid(row_count: int, column_count: int) -> Indices:
    """Return the column and the row of each cell, with shape (H, W, 1, 2)."""
    return np.stack(np.meshgrid(np.arange(column_count), np.arange(row_count)), axis=-1)[:, :, None]


def yolo_head(
    feats: Tensor,  # (B, H, W, A * (5 + C))
    anchors: ArrayLike,  # (A, 2)
    num_classes: int,
    input_shape: SizeHW,
    *,
    scale_xy: float = 1.0,
    new_coords: bool = False,
    softmax: bool = False,
    xp: ModuleType = np,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Decode every anchor of every cell, with `xp` as NumPy or `keras.ops`.

    Returns centers and sizes as fractions of the input, objectness, and class probabilities:
    (B, H, W, A, 2), (B, H, W, A, 2), (B, H, W, A, 1) and (B, H, W, A, C).
    """
    anchors_wh = np.asarray(anchors, np.float32)
    _, row_count, column_count, _ = feats.shape
    logits = xp.reshape(feats, (-1, row_count, column_count, len(anchors_wh), 5 + num_classes))
    cells_xy = make_cell_grid(row_count, column_count)
    head = Head((), (), num_classes, scale_xy, new_coords, softmax)
    return _decode_logits(logits, cells_xy, anchors_wh, (row_count, column_count), input_shape, head, xp)


def yolo_eval(
    yolo_outputs: Sequence[ArrayLike],
    anchors: ArrayLike,
    num_classes: int,
    image_shape: SizeHW,
    max_boxes: int | None = None,
    score_threshold: float = 0.6,
    iou_threshold: float = 0.5,
) -> ScoredBoxes:
    """Return the boxes, scores and class ids of one letterboxed image, from YOLOv3's or tiny's outputs.

    The boxes are xyxy in pixels of the image. `max_boxes` limits the number of boxes of each class.
    """
    outputs = [np.asarray(output, np.float32) for output in yolo_outputs]
    if outputs[0].ndim == 4 and len(outputs[0]) != 1:
        raise Yolo3Error(f"yolo_eval takes the outputs for one image, not a batch of {len(outputs[0])}")
    outputs = [output.reshape(output.shape[-3:]) for output in outputs]
    heads = make_default_heads(len(outputs), to_anchors(anchors), num_classes)
    row_count, column_count, _ = outputs[0].shape
    input_hw = _COARSEST_STRIDE * row_count, _COARSEST_STRIDE * column_count
    letterbox = Letterbox.fit((int(image_shape[0]), int(image_shape[1])), input_hw)
    candidates = [
        Candidates.from_output(output, head, score_threshold)
        for output, head in zip(outputs, heads, strict=True)
    ]
    input_boxes = decode_candidates(candidates, heads, input_hw, score_threshold)
    xyxy, scores, class_ids = finalize_boxes(input_boxes, letterbox, iou_threshold)
    keep_mask = np.ones(len(scores), bool)
    if max_boxes is not None:
        for class_id in range(num_classes):
            keep_mask[np.flatnonzero(class_ids == class_id)[max_boxes:]] = False
    return xyxy[keep_mask], scores[keep_mask], class_ids[keep_mask]


def decode_candidates(
    candidates: Sequence[Candidates], heads: Sequence[Head], input_hw: SizeHW, threshold: float
) -> ScoredBoxes:
    """Return the boxes of one image's `candidates`, in pixels of the network input and before NMS.

    A box appears once for every class whose score reaches `threshold`.
    """
    boxes_by_head = [
        _decode_head_candidates(head_candidates, head, input_hw, threshold)
        for head_candidates, head in zip(candidates, heads, strict=True)
    ]
    input_xyxy, scores, class_ids = (np.concatenate(arrays) for arrays in zip(*boxes_by_head, strict=True))
    return input_xyxy, scores, class_ids


def finalize_boxes(
    input_boxes: ScoredBoxes, letterbox: Letterbox, iou_threshold: float, *, agnostic: bool = False
) -> ScoredBoxes:
    """Apply NMS to `input_boxes`, across classes if `agnostic`, and map them to pixels of the image."""
    input_xyxy, scores, class_ids = input_boxes
    indices = nms(input_xyxy, scores, iou_threshold, None if agnostic else class_ids)
    return letterbox.to_image(input_xyxy[indices]), scores[indices], class_ids[indices]


def to_logit(probability: float) -> float:
    """Return the inverse sigmoid of `probability`, which is infinite at 0 and 1."""
    if 0 < probability < 1:
        return math.log(probability / (1 - probability))
    return -math.inf if probability <= 0 else math.inf


def _decode_head_candidates(
    candidates: Candidates, head: Head, input_hw: SizeHW, threshold: float
) -> ScoredBoxes:
    if not len(candidates.positions):
        return np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.intp)
    rows, columns, anchor_indices = np.unravel_index(
        candidates.positions, (*candidates.grid_hw, len(head.mask))
    )
    xy, wh, objectness, probabilities = _decode_logits(
        candidates.logits,
        np.stack([columns, rows], axis=-1),
        head.masked_anchors[anchor_indices],
        candidates.grid_hw,
        input_hw,
        head,
        np,
    )
    input_xyxy = cxcywh_to_xyxy(np.concatenate([xy, wh], axis=-1) * np.array(input_hw[::-1] * 2, np.float32))
    scores = objectness * probabilities  # (N, C)
    box_indices, class_ids = np.nonzero(scores >= threshold)
    return input_xyxy[box_indices], scores[box_indices, class_ids], class_ids


def _decode_logits(
    logits: Tensor,  # (..., 5 + C)
    cells_xy: Indices,  # (..., 2)
    anchors_wh: Floats,  # (..., 2)
    grid_hw: SizeHW,
    input_hw: SizeHW,
    head: Head,
    xp: ModuleType,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return centers and sizes as fractions of the input, objectness, and class probabilities."""
    sigmoids = 1 / (1 + xp.exp(-xp.maximum(logits, _MIN_LOGIT)))
    offsets_xy = (sigmoids[..., 0:2] - 0.5) * head.scale_xy + 0.5
    if head.new_coords:
        scales_wh = (2 * sigmoids[..., 2:4]) ** 2
    else:
        scales_wh = xp.exp(xp.minimum(logits[..., 2:4], _MAX_LOG_SIZE))
    xy = (offsets_xy + cells_xy.astype(np.float32)) / np.array(grid_hw[::-1], np.float32)
    wh = scales_wh * (anchors_wh / np.array(input_hw[::-1], np.float32))
    probabilities = sigmoids[..., 5:]
    if head.softmax:
        exponentials = xp.exp(logits[..., 5:] - xp.max(logits[..., 5:], axis=-1, keepdims=True))
        probabilities = exponentials / xp.sum(exponentials, axis=-1, keepdims=True)
    return xy, wh, sigmoids[..., 4:5], probabilities
