"""Replacing the heads of a pretrained detector with heads for other classes and anchors."""

from dataclasses import replace

import numpy as np

from yolo3.anchors import Anchors
from yolo3.arrays import Floats, Indices
from yolo3.class_names import match_names
from yolo3.decode import OBJECTNESS, Head
from yolo3.errors import Yolo3Error
from yolo3.model.architecture import Architecture, get_conv_name
from yolo3.model.base import Model
from yolo3.model.layers import Conv, Dropout
from yolo3.model.spec import YoloV3Spec
from yolo3.training.config import Recipe
from yolo3.training.pretrained import initialize_layer_weights

_OBJECTNESS_PRIOR = 0.01


def replace_heads(
    model: Model, class_names: tuple[str, ...], recipe: Recipe, anchors: Anchors | None = None
) -> Model:
    """Return `model` with trainable heads for `class_names` and `anchors`, and with weights for every layer.

    The new heads keep the weights of the classes and anchors that the old ones had too.
    """
    architecture = _replace_head_layers(model.architecture, len(class_names), recipe, anchors)
    rng = np.random.default_rng(recipe.seed)
    weights = {
        name: model.weights.get(name) or initialize_layer_weights(shapes, rng)
        for name, shapes in architecture.weight_shapes.items()
    }
    old_class_ids = np.array(match_names(class_names, model.spec.class_names))
    heads = zip(architecture.head_indices, model.architecture.heads, architecture.heads, strict=True)
    for index, old_head, new_head in heads:
        name = get_conv_name(index - 1)
        kernel_shape = architecture.weight_shapes[name][0]
        weights[name] = _initialize_head_weights(kernel_shape, new_head, recipe.bias_priors, rng)
        for old_array, new_array in zip(model.weights.get(name, []), weights[name], strict=False):
            _copy_head_weights(old_array, old_head, new_array, new_head, old_class_ids)
    return Model(YoloV3Spec(architecture, class_names, "letterbox"), weights)


def _replace_head_layers(
    architecture: Architecture, class_count: int, recipe: Recipe, anchors: Anchors | None
) -> Architecture:
    masks = architecture.make_even_masks() if anchors else [head.mask for head in architecture.heads]
    # A cell that predicts a neighbor's box must be able to place its center in that neighbor.
    scale_xy = 2.0 if recipe.neighbours else 1.0
    # Yolo-Fastest's dropout takes an eighth of a step's time, and gains nothing in runs of our length.
    layers = [Dropout(0) if isinstance(layer, Dropout) else layer for layer in architecture.layers]
    for index, head, mask in zip(architecture.head_indices, architecture.heads, masks, strict=True):
        conv = layers[index - 1]
        if not isinstance(conv, Conv) or conv.batch_norm or conv.groups > 1 or conv.activation != "linear":
            raise Yolo3Error(
                f"layer {index - 1} feeds a head, so for training it must be a plain linear convolution"
            )
        layers[index - 1] = replace(conv, filters=len(mask) * (5 + class_count))
        layers[index] = Head(anchors or head.anchors, mask, class_count, scale_xy)
    return replace(architecture, layers=tuple(layers))


def _initialize_head_weights(
    kernel_shape: tuple[int, ...], head: Head, use_bias_priors: bool, rng: np.random.Generator
) -> list[Floats]:
    """Return the kernel and the bias of the convolution that feeds `head`."""
    [kernel] = initialize_layer_weights([kernel_shape], rng)
    bias = np.zeros((len(head.mask), 5 + head.classes), np.float32)  # (A, 5 + C)
    if use_bias_priors:
        bias[:, OBJECTNESS] = np.log(_OBJECTNESS_PRIOR)
        bias[:, 5:] = -np.log(max(head.classes - 1, 0.01))  # each class has probability 1 / C
    return [0.1 * kernel, bias.ravel()]


def _copy_head_weights(
    old_array: Floats, old_head: Head, new_array: Floats, new_head: Head, old_class_ids: Indices
) -> None:
    """Copy the channels that keep their meaning from an old head's kernel or bias into `new_array`.

    `old_class_ids` has the old id of each new class, or -1 if the old head lacks it.
    """
    source = old_array.reshape(-1, len(old_head.mask), 5 + old_head.classes)
    target = new_array.reshape(-1, len(new_head.mask), 5 + new_head.classes)  # a view
    target[..., :2] = source[..., :2] * (old_head.scale_xy / new_head.scale_xy)
    if np.array_equal(old_head.masked_anchors, new_head.masked_anchors):
        target[..., 2:4] = source[..., 2:4]
    target[..., OBJECTNESS] = source[..., OBJECTNESS]
    is_known = old_class_ids >= 0
    target[..., 5 + np.flatnonzero(is_known)] = source[..., 5 + old_class_ids[is_known]]
