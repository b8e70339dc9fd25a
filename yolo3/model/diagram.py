"""A diagram of an architecture: a row for each layer, with arcs for shortcuts and routes."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Arc, Rectangle

from yolo3.decode import Head
from yolo3.media.charts import write_figure
from yolo3.model.architecture import Architecture
from yolo3.model.layers import Conv, Layer, MaxPool, Route, Shortcut, Upsample, get_sources

_ROW_INCHES = 0.24
_LAYER_COLORS = {
    Conv: "#cfe2f3",
    MaxPool: "#d9ead3",
    Upsample: "#fff2cc",
    Shortcut: "#ead1dc",
    Route: "#fce5cd",
    Head: "#f4a6a0",
}
_DEFAULT_LAYER_COLOR = "#e6e6e6"
_ROUTE_ARC_COLOR = "#d9822b"
_DEFAULT_ARC_COLOR = "#a64d79"


def draw_architecture(architecture: Architecture, title: str, path: Path) -> None:
    """Write a diagram of `architecture` to the image file at `path`."""
    with write_figure(path) as figure:
        _draw_layers(figure, architecture, title)


def _draw_layers(figure: Figure, architecture: Architecture, title: str) -> None:
    row_count = len(architecture.layers)
    figure.set_layout_engine("none")
    figure.set_size_inches(8, _ROW_INCHES * (row_count + 3))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.12, 1.5), ylim=(row_count + 0.5, -2.5))
    axes.axis("off")
    height, width = architecture.input_hw
    heading = (
        f"{title}: {width}x{height}x{architecture.channels} input, {architecture.parameter_count:,} weights"
    )
    axes.text(0, -1.3, heading, weight="bold")
    for index, (layer, shape) in enumerate(zip(architecture.layers, architecture.shapes, strict=True)):
        fill_color = _LAYER_COLORS.get(type(layer), _DEFAULT_LAYER_COLOR)
        axes.add_patch(Rectangle((0, index - 0.44), 1, 0.88, facecolor=fill_color))
        axes.text(-0.02, index, str(index), ha="right", va="center", size=8, color="gray")
        axes.text(0.02, index, _describe_layer(layer), va="center", size=8)
        axes.text(0.98, index, str(shape), ha="right", va="center", size=8)
        arc_color = _ROUTE_ARC_COLOR if isinstance(layer, Route) else _DEFAULT_ARC_COLOR
        for source in get_sources(layer):
            arc_height = index - source
            arc_width = 0.9 * (arc_height / row_count) ** 0.5
            center = (1, source + arc_height / 2)
            axes.add_patch(Arc(center, arc_width, arc_height, theta1=-90, theta2=90, color=arc_color))


def _describe_layer(layer: Layer) -> str:
    match layer:
        case Conv():
            return _describe_conv(layer)
        case MaxPool(size, stride):
            return f"MaxPool {size}x{size}, stride {stride}"
        case Head():
            sizes = ", ".join(f"{width:g}x{height:g}" for width, height in layer.masked_anchors)
            return f"Head, anchors {sizes}"
    sources = ", ".join(map(str, get_sources(layer)))
    return f"{type(layer).__name__} from {sources}" if sources else type(layer).__name__


def _describe_conv(conv: Conv) -> str:
    details = [f"Conv {conv.size}x{conv.size}", f"{conv.filters} filters"]
    if conv.stride > 1:
        details.append(f"stride {conv.stride}")
    if conv.groups > 1:
        details.append(f"{conv.groups} groups")
    if conv.dilation > 1:
        details.append(f"dilation {conv.dilation}")
    if conv.batch_norm:
        details.append("norm")
    return ", ".join([*details, conv.activation])
