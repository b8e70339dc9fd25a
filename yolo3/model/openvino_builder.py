"""Builds an OpenVINO graph from an architecture, with each batch norm folded into its convolution.

Like the Keras model, the graph's input and outputs are channels last. Inside, it is channels first.
"""

from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np

from yolo3.arrays import Floats
from yolo3.decode import Head
from yolo3.model.architecture import (
    INPUT_NAME,
    Architecture,
    Weights,
    get_conv_name,
    get_norm_name,
    get_output_name,
)
from yolo3.model.layers import (
    LEAKY_SLOPE,
    AvgPool,
    Conv,
    Dropout,
    Layer,
    MaxPool,
    Reorg,
    Route,
    ScaleChannels,
    Shortcut,
    Upsample,
)
from yolo3.runtime.openvino import ops, ov

Node = Any


class GraphBuilder:
    """Adds the nodes for an architecture. A family can add its own on top before it calls `build_model`."""

    def __init__(self, architecture: Architecture, weights: Weights, *, fixed_size: bool = False) -> None:
        """Add every layer. Arrays are removed from `weights` as they are used, so only one copy is held."""
        self._architecture = architecture
        self._weights = weights
        input_hw = architecture.input_hw if fixed_size or architecture.requires_fixed_size else (-1, -1)
        self._image = ops.parameter([-1, *input_hw, architecture.channels], np.float32, INPUT_NAME)
        self._image.output(0).set_names({INPUT_NAME})
        self.features: list[Node] = []  # each layer's output
        x = ops.transpose(self._image, [0, 3, 1, 2])
        for index, layer in enumerate(architecture.layers):
            x = self._apply_layer(index, layer, x)
            self.features.append(x)

    def build_model(self, outputs: Sequence[Node]) -> Any:
        """Return the OpenVINO model that computes `outputs` from the image."""
        results = [ops.result(output) for output in outputs]
        for index, result in enumerate(results):
            result.output(0).set_names({get_output_name(index)})
        return ov.Model(results, [self._image])

    def pop_weights(self, name: str) -> list[Floats]:
        """Remove and return the arrays of the layer `name`."""
        return self._weights.pop(name)

    def convolve(self, x: Node, conv: Conv, conv_name: str, norm_name: str, epsilon: float) -> Node:
        """Apply `conv` to `x`, with the weights `conv_name` and, if it has batch norm, `norm_name`."""
        scales: np.ndarray
        if conv.batch_norm:
            [kernel] = self.pop_weights(conv_name)
            gammas, betas, means, variances = self.pop_weights(norm_name)
            scales = gammas / np.sqrt(variances + np.float32(epsilon))
            biases = np.asarray(betas - means * scales, np.float32)
        else:
            kernel, biases = self.pop_weights(conv_name)
            scales = np.ones(conv.filters, np.float32)
        filters = kernel.transpose(3, 2, 0, 1)  # (out, in / groups, h, w)
        if conv.groups > 1:
            convolution = ops.group_convolution
            shape = [conv.groups, conv.filters // conv.groups, *filters.shape[1:]]
        else:
            convolution = ops.convolution
            shape = list(filters.shape)
        # The product goes straight into OpenVINO's memory, since a copy would double the build time.
        folded = ov.Tensor(ov.Type.f32, shape)
        np.multiply(filters, scales[:, None, None, None], out=folded.data.reshape(filters.shape))
        pads = [conv.padding * conv.dilation] * 2
        x = convolution(
            x, ov.op.Constant(folded, shared_memory=True), [conv.stride] * 2, pads, pads, [conv.dilation] * 2
        )
        return activate(ops.add(x, make_constant(biases.reshape(1, -1, 1, 1))), conv.activation)

    def _apply_layer(self, index: int, layer: Layer, x: Node) -> Node:
        architecture = self._architecture
        match layer:
            case Conv():
                return self.convolve(
                    x, layer, get_conv_name(index), get_norm_name(index), architecture.epsilon
                )
            case MaxPool(size, stride):
                pads_begin = [(size - 1) // 2] * 2
                pads_end = [size // 2] * 2
                return ops.max_pool(x, [stride] * 2, [1, 1], pads_begin, pads_end, [size] * 2).output(0)
            case AvgPool():
                return ops.reduce_mean(x, [2, 3], keep_dims=True)
            case Upsample(stride):
                modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                scales = np.full(2, stride, np.float32)
                return ops.interpolate(x, scales, "nearest", "scales", axes=[2, 3], **modes)
            case Reorg(stride):
                return self._apply_reorg(index, stride, x)
            case Shortcut(sources, activation):
                for source in sources:
                    x = ops.add(x, self._slice_channels(source, 0, architecture.shapes[index].channels))
                return activate(x, activation)
            case ScaleChannels(sources, activation):
                return activate(ops.multiply(self.features[sources[0]], x), activation)
            case Route():
                return self._apply_route(layer)
            case Dropout() | Head():
                return x
            case _:
                assert_never(layer)

    def _apply_reorg(self, index: int, stride: int, x: Node) -> Node:
        height, width, channels, _ = self._architecture.shapes[index - 1]
        output = self._architecture.shapes[index]
        x = ops.reshape(x, [0, channels // stride**2, height * stride, width * stride], special_zero=True)
        x = ops.space_to_depth(x, "blocks_first", stride)
        return ops.reshape(x, [0, output.channels, output.height, output.width], special_zero=True)

    def _apply_route(self, route: Route) -> Node:
        operands = []
        for source in route.sources:
            count = self._architecture.shapes[source].channels // route.groups
            operands.append(self._slice_channels(source, route.group_id * count, count))
        return operands[0] if len(operands) == 1 else ops.concat(operands, 1)

    def _slice_channels(self, source: int, start: int, count: int) -> Node:
        """Return `count` channels of the layer `source` from `start` on, zero-padded if it has too few."""
        x = self.features[source]
        excess = self._architecture.shapes[source].channels - start - count
        if excess < 0:
            return ops.pad(x, [0] * 4, [0, -excess, 0, 0], "constant")
        return ops.slice(x, [start], [start + count], [1], [1]) if start or excess else x


def make_constant(array: np.ndarray) -> Node:
    """Return a float32 constant node with the values of `array`."""
    return ops.constant(np.ascontiguousarray(array, np.float32))


def to_channels_last(x: Node) -> Node:
    """Transpose `x` from (B, channels, H, W) to (B, H, W, channels)."""
    return ops.transpose(x, [0, 2, 3, 1])


def activate(x: Node, activation: str) -> Node:
    """Apply `activation`, which is one of `layers.ACTIVATIONS`, to `x`."""
    match activation:
        case "linear":
            return x
        case "leaky":
            return ops.prelu(x, make_constant(np.array([LEAKY_SLOPE])))
        case "relu6":
            return ops.clamp(x, 0, 6)
        case "logistic":
            return ops.sigmoid(x)
    return getattr(ops, activation)(x)  # relu, mish and swish have the same names in OpenVINO
