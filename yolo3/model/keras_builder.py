"""Builds a Keras model from an architecture. It uses only built-in layers, so plain Keras can load it."""

from dataclasses import dataclass
from typing import Any, assert_never

from yolo3.decode import Head, Tensor
from yolo3.model.architecture import INPUT_NAME, Architecture, Weights, get_conv_name, get_norm_name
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
from yolo3.runtime.backend import keras

layers = keras.layers

DTYPE_POLICIES = {"f32": "float32", "bf16": "mixed_bfloat16", "f16": "mixed_float16"}  # by precision
NORM_MOMENTUM = 0.9  # with Keras's 0.99, the statistics lag behind for most of a short run
_KERAS_ACTIVATIONS = {
    "relu": "relu",
    "relu6": "relu6",
    "logistic": "sigmoid",
    "mish": "mish",
    "swish": "silu",
}


def build_model(
    architecture: Architecture,
    weights: Weights | None = None,
    *,
    policy: str = "float32",
) -> Any:
    """Return a model that maps RGB from 0 to 1 to each head's logits, or to a backbone's features."""
    input_hw = architecture.input_hw if architecture.requires_fixed_size else (None, None)
    inputs = keras.Input((*input_hw, architecture.channels), dtype="float32", name=INPUT_NAME)
    # Random initialization takes seconds for a large network.
    initializer = "he_uniform" if weights is None else "zeros"
    model = keras.Model(inputs, apply_architecture(architecture, inputs, policy, initializer))
    if weights is not None:
        set_weights(model, weights)
    return model


def apply_architecture(
    architecture: Architecture, x: Tensor, policy: str = "float32", initializer: str = "he_uniform"
) -> list[Tensor]:
    """Apply new Keras layers to `x`, and return the outputs of the heads, or of a backbone's last layer."""
    tensors = apply_layers(architecture, x, policy, initializer)
    return [tensors[index] for index in architecture.head_indices] or tensors[-1:]


def apply_layers(architecture: Architecture, x: Tensor, policy: str, initializer: str) -> list[Tensor]:
    """Apply new Keras layers to `x`, and return the output of every layer of `architecture`."""
    tensors: list[Tensor] = []
    for index, layer in enumerate(architecture.layers):
        x = _LayerBuilder(index, policy, initializer, architecture.epsilon).apply(layer, x, tensors)
        tensors.append(x)
    return tensors


def get_weights(model: Any) -> Weights:
    """Return the weights of the Keras `model`, with depthwise kernels shaped like other grouped ones."""
    weights = {layer.name: layer.get_weights() for layer in model.layers if layer.weights}
    for layer in model.layers:
        if isinstance(layer, layers.DepthwiseConv2D):
            weights[layer.name][0] = weights[layer.name][0].reshape(*layer.kernel_size, 1, -1)
    return weights


def set_weights(model: Any, weights: Weights) -> None:
    """Assign `weights` to the variables of the Keras `model`, by layer name."""
    for layer in model.layers:
        if layer.weights:
            for variable, array in zip(layer.weights, weights[layer.name], strict=True):
                variable.assign(array.reshape(variable.shape))  # a depthwise kernel differs only in shape


@dataclass
class _LayerBuilder:
    """Creates the Keras layers for the architecture's layer at `index`. Their names end in that index."""

    index: int
    policy: str
    initializer: str
    epsilon: float

    def apply(self, layer: Layer, x: Tensor, features: list[Tensor]) -> Tensor:
        """Return the output of `layer` for the input `x`. `features` has the outputs of the layers before."""
        match layer:
            case Conv():
                return self._apply_activation(self._apply_conv(layer, x), layer.activation)
            case MaxPool(size, stride):
                return self._apply_max_pool(x, size, stride)
            case AvgPool():
                return layers.GlobalAveragePooling2D(keepdims=True, **self._get_spatial_config("mean"))(x)
            case Upsample(stride):
                return layers.UpSampling2D(stride, **self._get_spatial_config("upsample"))(x)
            case Reorg(stride):
                return self._apply_reorg(x, stride)
            case Dropout(rate):
                return layers.Dropout(rate, **self._get_config("dropout"))(x)
            case Shortcut(sources, activation):
                addends = [
                    self._slice_channels(features[source], 0, x.shape[-1], operand_index)
                    for operand_index, source in enumerate(sources)
                ]
                return self._apply_activation(
                    layers.Add(**self._get_config("add"))([x, *addends]), activation
                )
            case ScaleChannels(sources, activation):
                scaled = layers.Multiply(**self._get_config("scale"))([features[sources[0]], x])
                return self._apply_activation(scaled, activation)
            case Route():
                return self._apply_route(layer, features)
            case Head():
                return layers.Identity(name=f"head_{self.index}", dtype="float32")(x)
            case _:
                assert_never(layer)

    def _apply_conv(self, conv: Conv, x: Tensor) -> Tensor:
        stride = conv.stride if conv.dilation == 1 else 1  # Keras rejects a stride together with a dilation
        # Darknet pads all sides equally. Keras's "same" does so only for odd sizes at stride 1.
        has_same_padding = stride == 1 and 2 * conv.padding + 1 == conv.size
        if conv.padding and not has_same_padding:
            x = layers.ZeroPadding2D(conv.padding, **self._get_spatial_config("pad"))(x)
        config = {
            **self._get_spatial_config("conv"),
            "name": get_conv_name(self.index),
            "kernel_size": conv.size,
            "strides": stride,
            "padding": "same" if has_same_padding else "valid",
            "dilation_rate": conv.dilation,
            "use_bias": not conv.batch_norm,
        }
        if conv.groups == x.shape[-1] > 1:
            x = layers.DepthwiseConv2D(
                depth_multiplier=conv.filters // conv.groups, depthwise_initializer=self.initializer, **config
            )(x)
        else:
            x = layers.Conv2D(
                conv.filters, groups=conv.groups, kernel_initializer=self.initializer, **config
            )(x)
        if stride != conv.stride:
            x = self._apply_subsampling(x, conv.stride)
        if conv.batch_norm:
            x = layers.BatchNormalization(
                momentum=NORM_MOMENTUM,
                epsilon=self.epsilon,
                name=get_norm_name(self.index),
                dtype=self.policy,
            )(x)
        return x

    def _apply_max_pool(self, x: Tensor, size: int, stride: int) -> Tensor:
        config = self._get_spatial_config("pool")
        # Darknet's first window starts (size - 1) // 2 before the edge. Keras's does so only in these cases.
        if stride == 1 or size <= 2:
            return layers.MaxPooling2D(size, stride, "same", **config)(x)
        return self._apply_subsampling(layers.MaxPooling2D(size, 1, "same", **config)(x), stride)

    def _apply_reorg(self, x: Tensor, stride: int) -> Tensor:
        _, height, width, channels = x.shape
        steps = [
            (layers.Permute, (3, 1, 2)),
            (layers.Reshape, (channels // stride**2 * height, stride, width, stride)),
            (layers.Permute, (2, 4, 1, 3)),
            (layers.Reshape, (channels * stride**2, height // stride, width // stride)),
            (layers.Permute, (2, 3, 1)),
        ]
        for step, (layer_class, argument) in enumerate(steps):
            x = layer_class(argument, **self._get_config(f"reorg{step}"))(x)
        return x

    def _apply_subsampling(self, x: Tensor, stride: int) -> Tensor:
        return layers.MaxPooling2D(1, stride, **self._get_spatial_config("subsample"))(x)

    def _apply_route(self, route: Route, features: list[Tensor]) -> Tensor:
        operands = []
        for operand_index, source in enumerate(route.sources):
            count = features[source].shape[-1] // route.groups
            operands.append(
                self._slice_channels(features[source], route.group_id * count, count, operand_index)
            )
        return (
            operands[0] if len(operands) == 1 else layers.Concatenate(**self._get_config("route"))(operands)
        )

    def _slice_channels(self, x: Tensor, start: int, count: int, operand_index: int) -> Tensor:
        """Return `count` channels of `x` from `start` on, padded with zeros if it has too few."""
        excess = x.shape[-1] - start - count
        # With "channels_first", these layers treat the last axis as the width, and so pad or crop channels.
        config = {**self._get_config(f"channels{operand_index}"), "data_format": "channels_first"}
        if excess < 0:
            return layers.ZeroPadding2D(((0, 0), (0, -excess)), **config)(x)
        return layers.Cropping2D(((0, 0), (start, excess)), **config)(x) if start or excess else x

    def _apply_activation(self, x: Tensor, activation: str) -> Tensor:
        if activation == "linear":
            return x
        if activation == "leaky":
            return layers.LeakyReLU(LEAKY_SLOPE, **self._get_config("leaky"))(x)
        return layers.Activation(_KERAS_ACTIVATIONS[activation], **self._get_config(activation))(x)

    def _get_config(self, name_prefix: str) -> dict[str, Any]:
        return {"name": f"{name_prefix}_{self.index}", "dtype": self.policy}

    def _get_spatial_config(self, name_prefix: str) -> dict[str, Any]:
        return {**self._get_config(name_prefix), "data_format": "channels_last"}  # overrides keras.json
