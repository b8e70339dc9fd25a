"""The built-in networks as Keras models, under the names and parameters that keras-yolo3 gave them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from yolo3 import registry
from yolo3.anchors import Anchors
from yolo3.decode import Tensor
from yolo3.model import networks
from yolo3.model.architecture import Architecture
from yolo3.model.keras_builder import apply_architecture, apply_layers
from yolo3.runtime.backend import keras


def darknet_body(x: Tensor) -> Tensor:
    """Return Darknet-53's features of `x`, at stride 32."""
    return apply_architecture(networks.build_darknet53(), x)[0]


def yolo_body(inputs: Tensor, num_anchors: int, num_classes: int) -> Any:
    """Return YOLOv3 with `num_anchors` on each head. Its outputs are logits at strides 32, 16 and 8."""
    return _build_body(networks.build_yolov3, inputs, 3 * num_anchors, num_classes)


def spp_yolo_body(inputs: Tensor, num_anchors: int, num_classes: int) -> Any:
    """Return `yolo_body` with spatial pyramid pooling before its first head."""
    return _build_body(networks.build_yolov3_spp, inputs, 3 * num_anchors, num_classes)


def tiny_yolo_body(inputs: Tensor, num_anchors: int, num_classes: int) -> Any:
    """Return YOLOv3-tiny with `num_anchors` on each head. Its outputs are logits at strides 32 and 16."""
    return _build_body(networks.build_yolov3_tiny, inputs, 2 * num_anchors, num_classes)


def _build_body(
    build_network: Callable[[int, Anchors], Architecture], inputs: Tensor, anchor_count: int, class_count: int
) -> Any:
    architecture = build_network(class_count, networks.make_placeholder_anchors(anchor_count))
    architecture = replace(architecture, channels=inputs.shape[-1])
    tensors = apply_layers(architecture, inputs, "float32", "he_uniform")
    # The model ends at the heads' convolutions, since keras-yolo3's scripts freeze all but the last layers.
    body = keras.Model(inputs, [tensors[index - 1] for index in architecture.head_indices])
    # Plain Keras could not open a saved subclass, so the method is replaced on the instance.
    body.load_weights = registry.import_body_weight_loader()(body, architecture)
    return body
