"""The segmentation loss."""

from collections.abc import Sequence

from yolo3.decode import Tensor
from yolo3.runtime.backend import keras

ops = keras.ops

TERM_NAMES = ("pixel", "overlap")  # in log.csv
_RARE_CLASS_FRACTION = 0.002  # of the pixels; a class that is rarer gains little more weight


def compute_loss_terms(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy, with each class weighted by 1 / sqrt(its area), and 1 - the mean soft IoU.

    `outputs` holds (B, H, W, C) logits, and `targets` (B, H, W) class ids. Ids of C or more are ignored.
    """
    class_count = outputs[0].shape[-1]
    log_probabilities = ops.log_softmax(ops.reshape(outputs[0], (-1, class_count)))  # (pixels, C)
    class_ids = ops.reshape(ops.cast(targets[0], "int32"), (-1, 1))
    one_hot = ops.cast(class_ids == ops.arange(class_count), "float32")  # (pixels, C)
    true_areas = ops.sum(one_hot, axis=0)  # (C,)

    class_weights = ops.rsqrt(true_areas + _RARE_CLASS_FRACTION * ops.sum(true_areas) + 1)
    log_likelihood = ops.sum(class_weights * ops.sum(one_hot * log_probabilities, axis=0))
    cross_entropy = -log_likelihood / ops.maximum(ops.sum(class_weights * true_areas), 1e-6)

    probabilities = ops.exp(log_probabilities) * ops.cast(class_ids < class_count, "float32")
    intersections = ops.sum(one_hot * probabilities, axis=0)
    iou = intersections / (true_areas + ops.sum(probabilities, axis=0) - intersections + 1)
    is_present = ops.cast(true_areas > 0, "float32")
    iou_loss = ops.sum(is_present * (1 - iou)) / ops.maximum(ops.sum(is_present), 1)
    return cross_entropy, iou_loss
