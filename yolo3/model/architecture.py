"""A network as plain data: a list of layers, from which all shapes and weight sizes follow."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from yolo3.anchors import Anchors, Mask, Masks, make_masks_by_stride
from yolo3.arrays import Floats, SizeHW
from yolo3.decode import Head
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.model.layers import (
    Conv,
    FeatureShape,
    Layer,
    LayerConfigError,
    Reorg,
    Route,
    compute_output_shape,
    get_sources,
)

DARKNET_EPSILON = 1e-5
KERAS_EPSILON = 1e-3
MAX_LAYERS = 2000
MAX_HEADS = 5
MAX_INPUT_PIXELS = 2**25  # each needs about 500 bytes while the network runs
MAX_LAYER_VALUES = 2**31 - 1
MAX_WEIGHTS = 2**30

INPUT_NAME = "image"

# The arrays by Keras layer name, in Keras's order. A convolution has a kernel (h, w, in / groups, out) and
# may have a bias. A batch norm has scales, biases, means and variances.
Weights = dict[str, list[Floats]]
WeightShapes = dict[str, list[tuple[int, ...]]]


def get_conv_name(layer_index: int) -> str:
    """Return the key in `Weights` of the convolution at `layer_index`."""
    return f"conv_{layer_index}"


def get_norm_name(layer_index: int) -> str:
    """Return the key in `Weights` of the batch norm at `layer_index`."""
    return f"norm_{layer_index}"


def get_output_name(output_index: int) -> str:
    """Return the name of an output in an exported graph."""
    return f"head_{output_index}"


def count_weights(weight_shapes: WeightShapes) -> int:
    """Return the number of values in all arrays of `weight_shapes`."""
    return sum(math.prod(shape) for shapes in weight_shapes.values() for shape in shapes)


class LayerError(Yolo3Error):
    """The layer at `index` is invalid. The cfg reader maps `index` and the cfg `key` to a line number."""

    def __init__(self, index: int, cause: str, key: str | None = None) -> None:
        super().__init__(f"layer {index}: {cause}")
        self.index = index
        self.cause = cause
        self.key = key


@dataclass(frozen=True)
class Architecture:
    """A list of layers, validated for an input of `input_hw`. With no heads, it is a backbone."""

    layers: tuple[Layer, ...]
    input_hw: SizeHW = (416, 416)
    channels: int = 3
    epsilon: float = DARKNET_EPSILON  # of batch norm

    def __post_init__(self) -> None:
        if len(self.layers) > MAX_LAYERS:
            raise LayerError(MAX_LAYERS, f"the network is over the limit of {MAX_LAYERS} layers")
        self.compute_shapes(self.input_hw)
        self._validate_weight_count()
        self._validate_heads()

    @cached_property
    def head_indices(self) -> list[int]:
        return [index for index, layer in enumerate(self.layers) if isinstance(layer, Head)]

    @cached_property
    def conv_indices(self) -> list[int]:
        return [index for index, layer in enumerate(self.layers) if isinstance(layer, Conv)]

    @cached_property
    def heads(self) -> list[Head]:
        return [layer for layer in self.layers if isinstance(layer, Head)]

    @property
    def class_count(self) -> int:
        return self.heads[0].classes if self.heads else 0

    @property
    def anchor_count(self) -> int:
        return max((len(head.anchors) for head in self.heads), default=0)

    @cached_property
    def shapes(self) -> list[FeatureShape]:
        """Return each layer's output shape for an input of `input_hw`."""
        return self.compute_shapes(self.input_hw)

    @cached_property
    def stride(self) -> int:
        """Return the number of pixels that the sides of any other input size must be a multiple of."""
        return math.lcm(*(math.ceil(shape.stride) for shape in self.shapes))

    @cached_property
    def weight_shapes(self) -> WeightShapes:
        shapes: WeightShapes = {}
        for index, layer in enumerate(self.layers):
            if not isinstance(layer, Conv):
                continue
            input_channels = self.shapes[index - 1].channels if index else self.channels
            kernel_shape = (layer.size, layer.size, input_channels // layer.groups, layer.filters)
            if layer.batch_norm:
                shapes[get_conv_name(index)] = [kernel_shape]
                shapes[get_norm_name(index)] = [(layer.filters,)] * 4
            else:
                shapes[get_conv_name(index)] = [kernel_shape, (layer.filters,)]
        return shapes

    @property
    def parameter_count(self) -> int:
        return count_weights(self.weight_shapes)

    @property
    def requires_fixed_size(self) -> bool:
        """Return whether a built network takes only the input size that it was built for."""
        return any(isinstance(layer, Reorg) for layer in self.layers)

    @cached_property
    def supports_any_size(self) -> bool:
        """Return whether one built network takes every multiple of `stride`.

        That is false with a `Reorg`, and where unpadded convolutions rule out some sizes, which is rare.
        """
        try:
            for cell_count in (1, 2):
                self.compute_shapes((cell_count * self.stride, cell_count * self.stride))
        except LayerError:
            return False
        return not self.requires_fixed_size

    def check_input_size(self, input_hw: SizeHW) -> SizeHW:
        """Return `input_hw`, or raise if the network cannot be built for it."""
        height, width = input_hw
        if height * width > MAX_INPUT_PIXELS:
            raise Yolo3Error(f"an input of {width}x{height} is over the limit of {MAX_INPUT_PIXELS:,} pixels")
        if input_hw != self.input_hw and (min(input_hw) < 1 or height % self.stride or width % self.stride):
            raise Yolo3Error(
                f"the input size is {width}x{height}, but both must be positive multiples of {self.stride}"
            )
        self.compute_shapes(input_hw)
        return input_hw

    def compute_shapes(self, input_hw: SizeHW) -> list[FeatureShape]:
        """Return each layer's output shape for an input of `input_hw`, or raise `LayerError`."""
        shapes: list[FeatureShape] = []
        shape = FeatureShape(*input_hw, self.channels)
        for index, layer in enumerate(self.layers):
            self._validate_inputs(index)
            try:
                shape = compute_output_shape(layer, shape, [shapes[source] for source in get_sources(layer)])
            except LayerConfigError as error:
                raise LayerError(index, str(error), error.key) from None
            if shape.height * shape.width * shape.channels > MAX_LAYER_VALUES:
                raise LayerError(
                    index, f"its {shape} output is over the limit of {MAX_LAYER_VALUES:,} values"
                )
            shapes.append(shape)
        return shapes

    def get_input_indices(self, index: int) -> tuple[int, ...]:
        """Return the indices of all layers whose outputs the layer at `index` reads."""
        layer = self.layers[index]
        if isinstance(layer, Route) or index == 0:
            return get_sources(layer)
        return index - 1, *get_sources(layer)

    def make_even_masks(self) -> list[Mask]:
        """Return masks for the heads that use each anchor once, with the first anchors on the finest head."""
        strides = [self.shapes[index].stride for index in self.head_indices]
        return make_masks_by_stride(strides, [len(head.mask) for head in self.heads])

    def with_heads(self, heads: list[Head]) -> Architecture:
        """Return a copy in which `heads` replace the heads, in order."""
        replacements = dict(zip(self.head_indices, heads, strict=True))
        layers = tuple(replacements.get(index, layer) for index, layer in enumerate(self.layers))
        return replace(self, layers=layers)

    def with_anchors(self, anchors: Anchors) -> Architecture:
        """Return a copy in which every head's mask refers to `anchors`."""
        return self.with_heads([replace(head, anchors=anchors) for head in self.heads])

    def with_masks(self, masks: Masks) -> Architecture:
        """Return a copy with `masks`, each of which must be as long as the one that it replaces."""
        mask_sizes = [len(head.mask) for head in self.heads]
        if [len(mask) for mask in masks] != mask_sizes:
            expected = f"{len(mask_sizes)} masks, of {' and '.join(map(str, mask_sizes))} anchors"
            raise InvalidOptionError("masks", masks, expected)
        pairs = zip(self.heads, masks, strict=True)
        return self.with_heads([replace(head, mask=tuple(map(int, mask))) for head, mask in pairs])

    def _validate_inputs(self, index: int) -> None:
        for source in self.get_input_indices(index):
            if not 0 <= source < index:
                raise LayerError(index, f"refers to layer {source}, but only 0 to {index - 1} come before it")
            if isinstance(self.layers[source], Head):
                raise LayerError(
                    index, f"reads the output of a head (layer {source}), which is not supported"
                )

    def _validate_weight_count(self) -> None:
        weight_count = 0
        for index in self.conv_indices:
            kernel_shape = self.weight_shapes[get_conv_name(index)][0]
            weight_count += math.prod(kernel_shape)
            if weight_count > MAX_WEIGHTS:
                raise LayerError(index, f"the network is over the limit of {MAX_WEIGHTS:,} weights")

    def _validate_heads(self) -> None:
        for head_count, (index, head) in enumerate(zip(self.head_indices, self.heads, strict=True), 1):
            if head_count > MAX_HEADS:
                raise LayerError(index, f"the network is over the limit of {MAX_HEADS} heads")
            if head.classes != self.class_count:
                cause = f"classes={head.classes}, but the first head has {self.class_count}"
                raise LayerError(index, cause, key="classes")
