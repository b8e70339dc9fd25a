"""The layer types, as plain data with Darknet's semantics, and the output shape of each.

A layer reads the output of the previous one. `sources` are the indices of other layers before it.
Model files store these classes and their fields under the keys in `layer_json.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never

from yolo3.decode import Head

LEAKY_SLOPE = 0.1
ACTIVATIONS = ("leaky", "linear", "relu", "relu6", "logistic", "mish", "swish")

_POSITIVE_INTEGER_FIELDS = ("filters", "size", "stride", "groups", "dilation", "classes")
_MAX_FIELD_VALUE = 2**20


@dataclass(frozen=True)
class Conv:
    """A convolution, followed by either batch norm or a bias, and then by the activation."""

    filters: int
    size: int
    stride: int = 1
    padding: int = 0  # on every side, in units of the dilation
    activation: str = "leaky"
    batch_norm: bool = True
    groups: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class MaxPool:
    """Max pooling, padded so that only `stride` changes the size of the grid."""

    size: int
    stride: int


@dataclass(frozen=True)
class AvgPool:
    """Global average pooling, to a 1x1 grid."""


@dataclass(frozen=True)
class Upsample:
    """Nearest-neighbor upsampling by a factor of `stride`."""

    stride: int = 2


@dataclass(frozen=True)
class Reorg:
    """YOLOv2's passthrough layer, which trades resolution for channels.

    Darknet indexes the input's memory as if it had `stride` times the height and the width. So this is not
    a plain space-to-depth, and it mixes rows that are far apart.
    """

    stride: int = 2


@dataclass(frozen=True)
class Dropout:
    """Dropout, which is the identity outside training."""

    rate: float


@dataclass(frozen=True)
class Shortcut:
    """A residual connection. It adds each source, over as many channels as both operands have."""

    sources: tuple[int, ...]
    activation: str = "linear"


@dataclass(frozen=True)
class ScaleChannels:
    """Squeeze-and-excitation. It multiplies its one source by the previous layer's value for each channel."""

    sources: tuple[int, ...]
    activation: str = "linear"


@dataclass(frozen=True)
class Route:
    """A concatenation of one channel group of each source. Only this type ignores the previous layer."""

    sources: tuple[int, ...]
    groups: int = 1
    group_id: int = 0


Layer = Conv | MaxPool | AvgPool | Upsample | Reorg | Dropout | Shortcut | ScaleChannels | Route | Head


class FeatureShape(NamedTuple):
    """The shape of a layer's output for one image."""

    height: int
    width: int
    channels: int
    stride: float = 1  # input pixels per cell

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class LayerConfigError(ValueError):
    """A layer is invalid, or does not fit its input. `key` is the cfg key at fault, if it is only one."""

    def __init__(self, cause: str, key: str | None = None) -> None:
        super().__init__(cause)
        self.key = key


def get_sources(layer: Layer) -> tuple[int, ...]:
    """Return the indices of the layers that `layer` refers to explicitly."""
    return getattr(layer, "sources", ())


def compute_output_shape(
    layer: Layer, input_shape: FeatureShape, source_shapes: Sequence[FeatureShape]
) -> FeatureShape:
    """Return the output shape of `layer`, or raise `LayerConfigError` if it cannot take these inputs."""
    _validate_fields(layer)
    height, width, channels, input_stride = input_shape
    match layer:
        case Conv():
            return _compute_conv_shape(layer, input_shape)
        case MaxPool(stride=stride):
            return FeatureShape(
                math.ceil(height / stride), math.ceil(width / stride), channels, input_stride * stride
            )
        case AvgPool():
            return input_shape._replace(height=1, width=1)
        case Upsample(stride):
            return FeatureShape(height * stride, width * stride, channels, input_stride / stride)
        case Reorg(stride):
            _require(
                height % stride == 0 and width % stride == 0 and channels % stride**2 == 0,
                f"stride={stride} must divide the sides of its {input_shape} input, "
                "and its square the channel count",
                key="stride",
            )
            return FeatureShape(
                height // stride, width // stride, channels * stride**2, input_stride * stride
            )
        case Dropout(rate):
            _require(0 <= rate < 1, f"the probability is {rate}, but must be at least 0 and below 1")
            return input_shape
        case Shortcut():
            _require_same_grid([input_shape, *source_shapes])
            return input_shape
        case ScaleChannels():
            _require(
                len(source_shapes) == 1 and (height, width, channels) == (1, 1, source_shapes[0].channels),
                f"needs one source, and a 1x1 input with its channel count; the input is {input_shape}",
            )
            return source_shapes[0]
        case Route():
            return _compute_route_shape(layer, source_shapes)
        case Head():
            _validate_head(layer, channels)
            return input_shape
        case _:
            assert_never(layer)


def _validate_fields(layer: Layer) -> None:
    for name in _POSITIVE_INTEGER_FIELDS:
        value = getattr(layer, name, 1)
        _require(
            isinstance(value, int) and 1 <= value <= _MAX_FIELD_VALUE,
            f"{name}={value} is outside 1 to {_MAX_FIELD_VALUE}",
            key=name,
        )
    activation = getattr(layer, "activation", "linear")
    _require(
        activation in ACTIVATIONS,
        f"activation={activation} is not supported; use {', '.join(ACTIVATIONS)}",
        key="activation",
    )


def _compute_conv_shape(conv: Conv, input_shape: FeatureShape) -> FeatureShape:
    channels = input_shape.channels
    _require(
        channels % conv.groups == 0 and conv.filters % conv.groups == 0,
        f"groups={conv.groups} must divide the {channels} input channels and the {conv.filters} filters",
        key="groups",
    )
    _require(conv.padding >= 0, f"padding={conv.padding} is negative", key="padding")
    # Darknet sizes the output as if there were no dilation, which is correct only in this case.
    _require(conv.dilation == 1 or 2 * conv.padding + 1 == conv.size, "dilation needs pad=1 and an odd size")
    height, width = ((side + 2 * conv.padding - conv.size) // conv.stride + 1 for side in input_shape[:2])
    _require(min(height, width) >= 1, f"size={conv.size} is larger than its {input_shape} input", key="size")
    return FeatureShape(height, width, conv.filters, input_shape.stride * conv.stride)


def _compute_route_shape(route: Route, source_shapes: Sequence[FeatureShape]) -> FeatureShape:
    _require_same_grid(source_shapes)
    _require(
        0 <= route.group_id < route.groups,
        f"group_id={route.group_id}, but groups={route.groups} allows 0 to {route.groups - 1}",
        key="group_id",
    )
    _require(
        all(shape.channels % route.groups == 0 for shape in source_shapes),
        f"groups={route.groups} must divide the channel count of each source",
        key="groups",
    )
    return source_shapes[0]._replace(channels=sum(shape.channels for shape in source_shapes) // route.groups)


def _validate_head(head: Head, input_channels: int) -> None:
    _require(
        all(0 < side < math.inf for anchor in head.anchors for side in anchor), "anchors must be positive"
    )
    _require(0 < head.scale_xy < math.inf, f"scale_x_y={head.scale_xy} must be positive", key="scale_x_y")
    for index in head.mask:
        _require(
            0 <= index < len(head.anchors), f"mask has {index}, but there are {len(head.anchors)} anchors"
        )
    expected_channels = len(head.mask) * (5 + head.classes)
    _require(
        input_channels == expected_channels,
        f"{len(head.mask)} anchors and {head.classes} classes need filters={expected_channels} "
        f"in the previous layer, which has {input_channels}",
    )


def _require_same_grid(shapes: Sequence[FeatureShape]) -> None:
    operands = " and ".join(map(str, shapes)) or "nothing"
    _require(
        len({shape[:2] for shape in shapes}) == 1,
        f"joins {operands}, but they must have the same width and height",
    )


def _require(condition: bool, cause: str, key: str | None = None) -> None:
    if not condition:
        raise LayerConfigError(cause, key)
