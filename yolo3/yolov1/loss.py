"""YOLOv1's sum-squared loss. The letters in shapes are those of `YoloV1Spec`."""

from collections.abc import Sequence

from yolo3.boxes import paired_iou
from yolo3.decode import Tensor
from yolo3.model.loss import LossTerms
from yolo3.model.targets import IGNORE_INDEX
from yolo3.runtime.backend import keras
from yolo3.yolov1.spec import CONFIDENCE, YoloV1Spec

ops = keras.ops

_COORDINATE_WEIGHT = 5.0
_NO_OBJECT_WEIGHT = 0.5


def compute_loss_terms(outputs: Sequence[Tensor], targets: Sequence[Tensor], spec: YoloV1Spec) -> LossTerms:
    """Return each term's mean over the batch. `targets` holds one (B, S, S, 5 + C) tensor."""
    boxes, probabilities = spec.split_output(outputs[0], ops)  # (B, S, S, A, 5) and (B, S, S, C)
    true_boxes = targets[0][..., None, :5]  # (B, S, S, 1, 5)
    true_classes = targets[0][..., 5:]
    has_object = ops.cast(true_boxes[..., CONFIDENCE] > 0, "float32")  # (B, S, S, 1)
    is_valid = ops.cast(true_boxes[..., CONFIDENCE] != IGNORE_INDEX, "float32")

    xyxy = spec.convert_to_xyxy(boxes, ops)
    iou = ops.stop_gradient(paired_iou(xyxy, spec.convert_to_xyxy(true_boxes, ops), ops))  # (B, S, S, A)
    box_errors = ops.sum(ops.square(boxes[..., :4] - true_boxes[..., :4]), axis=-1)
    # The box with the highest IoU is responsible for the object. If none overlaps it, the nearest is.
    best_box = ops.argmax(ops.where(iou > 0, iou, -box_errors), axis=-1)
    is_responsible = has_object * ops.one_hot(best_box, spec.boxes)

    confidence = boxes[..., CONFIDENCE]
    box_loss = _COORDINATE_WEIGHT * is_responsible * box_errors
    object_loss = is_responsible * ops.square(confidence - iou)
    no_object_loss = _NO_OBJECT_WEIGHT * (is_valid - is_responsible) * ops.square(confidence)
    class_loss = has_object * ops.square(probabilities - true_classes)
    terms = (box_loss, object_loss + no_object_loss, class_loss)
    return LossTerms(*(ops.mean(ops.sum(term, axis=(1, 2, 3))) for term in terms))
