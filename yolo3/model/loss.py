"""The training loss: YOLOv3's original, and the IoU variant that training uses by default."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from yolo3.anchors import to_anchors
from yolo3.arrays import SizeHW
from yolo3.boxes import cxcywh_to_xyxy, paired_iou
from yolo3.decode import OBJECTNESS, Head, Tensor, make_cell_grid, make_default_heads, yolo_head
from yolo3.model.targets import IGNORE_INDEX
from yolo3.runtime.backend import keras

ops = keras.ops


class LossSettings(NamedTuple):
    """The variant of the loss. The defaults give YOLOv3's."""

    iou_weight: float = 0  # if above 0, the box loss is distance-IoU with this weight
    soft_objectness: bool = False  # the objectness target is the predicted box's IoU, rather than 1
    ignore_iou: float = 0.5  # an unassigned anchor with this IoU with a true box has no loss; 1 disables that


class LossTerms(NamedTuple):
    """The three terms of the loss, each a scalar. Their order is that of the columns in `log.csv`."""

    box: Tensor
    objectness: Tensor
    classes: Tensor


def yolo_loss(
    args: Sequence[Tensor], anchors: ArrayLike, num_classes: int, ignore_thresh: float = 0.5
) -> Tensor:
    """Return YOLOv3's mean loss per image. `args` has the outputs, then `preprocess_true_boxes`'s targets."""
    head_count = len(args) // 2
    tensors = [ops.convert_to_tensor(argument, "float32") for argument in args]
    outputs = tensors[:head_count]
    targets = tensors[head_count:]
    input_hw = 32 * outputs[0].shape[1], 32 * outputs[0].shape[2]
    heads = make_default_heads(head_count, to_anchors(anchors), num_classes)
    return sum(compute_loss_terms(outputs, targets, heads, input_hw, LossSettings(ignore_iou=ignore_thresh)))


def compute_loss_terms(
    outputs: Sequence[Tensor],  # (B, H, W, A * (5 + C)) for each head
    targets: Sequence[Tensor],  # (B, H, W, A, 5 + C) for each head
    heads: Sequence[Head],
    input_hw: SizeHW,
    settings: LossSettings,
) -> LossTerms:
    """Return the loss terms, summed over `heads` and averaged over the batch."""
    terms_by_head = [
        _compute_head_terms(output, target, targets, head, input_hw, settings)
        for output, target, head in zip(outputs, targets, heads, strict=True)
    ]
    batch_size = ops.cast(ops.shape(outputs[0])[0], "float32")
    return LossTerms(*(sum(terms) / batch_size for terms in zip(*terms_by_head, strict=True)))


def _compute_head_terms(
    output: Tensor,
    target: Tensor,
    all_targets: Sequence[Tensor],
    head: Head,
    input_hw: SizeHW,
    settings: LossSettings,
) -> LossTerms:
    logits = ops.reshape(output, (-1, *target.shape[1:]))  # (B, H, W, A, 5 + C)
    xy, wh, _, _ = yolo_head(
        output,
        head.masked_anchors,
        head.classes,
        input_hw,
        scale_xy=head.scale_xy,
        new_coords=head.new_coords,
        xp=ops,
    )
    xyxy = cxcywh_to_xyxy(ops.concatenate([xy, wh], axis=-1), ops)
    true_xyxy = cxcywh_to_xyxy(target[..., :4], ops)
    positive = ops.cast(target[..., OBJECTNESS] > 0, "float32")  # (B, H, W, A)
    iou = paired_iou(xyxy, true_xyxy, ops)

    if settings.iou_weight:
        box_loss = settings.iou_weight * (1 - iou + _compute_center_distance(xyxy, true_xyxy, input_hw))
    else:
        box_loss = _compute_logit_box_loss(logits, target, head, input_hw)

    true_objectness = positive * ops.stop_gradient(iou) if settings.soft_objectness else positive
    has_loss = target[..., OBJECTNESS] != IGNORE_INDEX
    if settings.ignore_iou < 1:
        grid_shape = tuple(target.shape[1:4])  # (H, W, A)
        flat_xyxy = ops.reshape(ops.stop_gradient(xyxy), (-1, math.prod(grid_shape), 4))
        max_iou = ops.reshape(_compute_max_iou(flat_xyxy, all_targets), (-1, *grid_shape))
        has_loss = ops.logical_and(has_loss, max_iou < settings.ignore_iou)
    objectness_mask = ops.maximum(positive, ops.cast(has_loss, "float32"))
    objectness_loss = objectness_mask * _compute_cross_entropy(true_objectness, logits[..., OBJECTNESS])

    class_loss = ops.sum(_compute_cross_entropy(target[..., 5:], logits[..., 5:]), axis=-1)
    return LossTerms(ops.sum(positive * box_loss), ops.sum(objectness_loss), ops.sum(positive * class_loss))


def _compute_logit_box_loss(logits: Tensor, target: Tensor, head: Head, input_hw: SizeHW) -> Tensor:
    """Return cross-entropy on the center plus squared error on the log size, weighted up for small boxes."""
    rows, columns = target.shape[1:3]
    grid_wh = np.array([columns, rows], np.float32)
    offset_in_cell = target[..., :2] * grid_wh - make_cell_grid(rows, columns).astype(np.float32)
    true_wh = ops.maximum(target[..., 2:4], 1e-9)  # empty cells are masked later, but must stay finite
    log_size = ops.log(true_wh * (np.array(input_hw[::-1], np.float32) / head.masked_anchors))
    center_loss = _compute_cross_entropy((offset_in_cell - 0.5) / head.scale_xy + 0.5, logits[..., :2])
    size_loss = 0.5 * ops.square(log_size - logits[..., 2:4])
    return (2 - true_wh[..., 0] * true_wh[..., 1]) * ops.sum(center_loss + size_loss, axis=-1)


def _compute_center_distance(xyxy: Tensor, true_xyxy: Tensor, input_hw: SizeHW) -> Tensor:
    """Return distance-IoU's penalty: the squared center distance over the enclosing box's squared diagonal.

    Unlike the IoU, it has a gradient where the boxes do not overlap.
    """
    aspect = np.array(input_hw[::-1], np.float32) / max(input_hw)
    offset = (xyxy[..., :2] + xyxy[..., 2:] - true_xyxy[..., :2] - true_xyxy[..., 2:]) / 2
    enclosing_max = ops.maximum(xyxy[..., 2:], true_xyxy[..., 2:])
    enclosing_min = ops.minimum(xyxy[..., :2], true_xyxy[..., :2])
    squared_distance = ops.sum(ops.square(offset * aspect), axis=-1)
    squared_diagonal = ops.sum(ops.square((enclosing_max - enclosing_min) * aspect), axis=-1)
    return squared_distance / (squared_diagonal + 1e-9)


def _compute_max_iou(predicted_xyxy: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """Return the highest IoU of each of the (B, N, 4) predicted boxes with the true boxes of all heads.

    This loops over the true boxes, since their count varies and XLA needs fixed shapes.
    """
    rows = ops.concatenate(
        [ops.reshape(target[..., :5], (-1, math.prod(target.shape[1:4]), 5)) for target in targets], axis=1
    )
    max_box_count = ops.max(ops.sum(ops.cast(rows[..., OBJECTNESS] > 0, "int32"), axis=1))
    order = ops.argsort(-rows[..., OBJECTNESS], axis=1)  # empty rows come last, and overlap nothing
    true_xyxy = cxcywh_to_xyxy(ops.take_along_axis(rows[..., :4], order[..., None], axis=1), ops)

    def update_max_iou(index: Tensor, max_iou: Tensor) -> tuple[Tensor, Tensor]:
        true_box = ops.take(true_xyxy, ops.reshape(index, (1,)), axis=1)  # (B, 1, 4)
        return index + 1, ops.maximum(max_iou, paired_iou(predicted_xyxy, true_box, ops))

    initial_state = ops.zeros((), "int32"), ops.zeros_like(predicted_xyxy[..., 0])
    _, max_iou = ops.while_loop(lambda index, _: index < max_box_count, update_max_iou, initial_state)
    return ops.stop_gradient(max_iou)


def _compute_cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - target * logits
