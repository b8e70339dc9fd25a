"""Adds box decoding and the runtime's own NMS operator to an exported graph."""

import functools
from typing import Any

import tensorflow as tf

from yolo3.boxes import cxcywh_to_xyxy
from yolo3.decode import Tensor, yolo_head
from yolo3.export.request import ExportRequest, NmsThresholds
from yolo3.model.architecture import Architecture
from yolo3.model.spec import ModelSpec
from yolo3.model.tensorflow_function import NamedOutputs, make_serving_function
from yolo3.runtime.backend import keras

_UNLIMITED_BOX_COUNT = 2**31 - 1


def make_export_function(request: ExportRequest, network: Any) -> Any:
    """Return the TensorFlow function to export. With `request.nms`, its outputs include the detections."""
    if request.nms is None:
        return make_serving_function(network, request.input_shape)
    compute_detections = functools.partial(_compute_detections, request.model.spec, request.nms)
    return make_serving_function(network, request.input_shape, compute_detections)


def _compute_detections(spec: ModelSpec, thresholds: NmsThresholds, outputs: list[Tensor]) -> NamedOutputs:
    all_cxcywh, all_scores = _decode_outputs(spec.architecture, outputs)
    candidates = tf.where(all_scores >= thresholds.score)  # (M, 2): the box index and the class id
    cxcywh = tf.gather(all_cxcywh, candidates[:, 0]) * (spec.architecture.input_hw[::-1] * 2)
    xyxy = cxcywh_to_xyxy(cxcywh, keras.ops)
    scores = tf.gather_nd(all_scores, candidates)
    class_ids = candidates[:, 1]

    nms_xyxy = xyxy
    if not spec.agnostic_nms:
        # Each class is offset so far that it overlaps no other, so one NMS serves them all.
        class_offset = 2 * tf.reduce_max(tf.concat([tf.reshape(tf.abs(xyxy), [-1]), [1.0]], 0))
        nms_xyxy = xyxy + class_offset * tf.cast(class_ids, tf.float32)[:, None]
    keep_indices = tf.image.non_max_suppression(nms_xyxy, scores, _UNLIMITED_BOX_COUNT, thresholds.iou)
    detections = {"boxes": xyxy, "scores": scores, "class_ids": class_ids}
    return {name: tf.gather(tensor, keep_indices) for name, tensor in detections.items()}


def _decode_outputs(architecture: Architecture, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the (N, 4) cxcywh boxes of all heads, as fractions of the input, and their (N, C) scores."""
    boxes = []
    scores = []
    for output, head in zip(outputs, architecture.heads, strict=True):
        xy, wh, objectness, probabilities = yolo_head(
            output,
            head.masked_anchors,
            head.classes,
            architecture.input_hw,
            scale_xy=head.scale_xy,
            new_coords=head.new_coords,
            softmax=head.softmax,
            xp=keras.ops,
        )
        boxes.append(tf.reshape(tf.concat([xy, wh], -1), (-1, 4)))
        scores.append(tf.reshape(objectness * probabilities, (-1, head.classes)))
    return tf.concat(boxes, 0), tf.concat(scores, 0)
