"""Reads the network in a Keras 2 or Keras 3 file from its configuration, as data and without running it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from yolo3.errors import Yolo3Error
from yolo3.model.architecture import Architecture, get_conv_name, get_norm_name
from yolo3.model.layers import LEAKY_SLOPE, Conv, Dropout, Layer, MaxPool, Route, Shortcut, Upsample
from yolo3.model.networks import LayerList

_INPUT_INDEX = -1  # the image, which comes before layer 0
_CONV_CLASSES = ("Conv2D", "DepthwiseConv2D")
_NORM_CLASSES = ("BatchNormalization", "SyncBatchNormalization", "CustomBatchNormalization")
# Darknet's names, by Keras's.
_ACTIVATIONS = {
    "linear": "linear",
    "relu": "relu",
    "relu6": "relu6",
    "mish": "mish",
    "swish": "swish",
    "silu": "swish",
    "sigmoid": "logistic",
}
_MIN_HEAD_FILTERS = 6  # one anchor and one class


class KerasNode(NamedTuple):
    """One call of a Keras layer."""

    class_name: str
    config: dict[str, Any]
    inputs: list[str]  # the names of other nodes


class TracedNetwork(NamedTuple):
    """A network with a placeholder for each head, since no Keras file holds anchors or classes."""

    architecture: Architecture
    head_conv_indices: list[int]  # coarsest first; each is followed by its head's placeholder
    stored_names: dict[str, str]  # the name in the file of each layer with weights


def flatten_graph(graph: dict[str, Any]) -> dict[str, KerasNode]:
    """Return the nodes of `graph` and of its nested models, by name. A layer's second call is `name@1`."""
    models_and_convs = [
        layer
        for layer in graph["layers"]
        if "layers" in layer["config"] or layer["class_name"] in _CONV_CLASSES
    ]
    if len(models_and_convs) == 1:
        [layer] = models_and_convs
        if len(layer["inbound_nodes"]) > 1 and "layers" in layer["config"]:
            return flatten_graph(layer["config"])  # a multi-GPU model calls the network once for each GPU
    nodes: dict[str, KerasNode] = {}
    _add_nodes(graph, None, nodes)
    return nodes


def trace_network(nodes: dict[str, KerasNode]) -> TracedNetwork:
    """Translate `nodes` up to the last convolutions. What follows them reshapes, decodes or is a loss."""
    last_convs = _find_last_convs(nodes)
    if not last_convs:
        raise Yolo3Error("its network has no convolutions")
    if not all(_is_head_conv(nodes[name]) for name in last_convs):
        return _trace_backbone(nodes)
    # The first pass finds the heads' strides, and the second puts the heads in order.
    unordered = _Tracer(nodes).trace(last_convs)
    strides = {
        name: unordered.architecture.shapes[index].stride
        for name, index in zip(last_convs, unordered.head_conv_indices, strict=True)
    }
    traced = _Tracer(nodes).trace(sorted(last_convs, key=lambda name: -strides[name]))
    norm_names = {name for name, node in nodes.items() if node.class_name in _NORM_CLASSES}
    if untraced_norms := norm_names - set(traced.stored_names.values()):
        raise Yolo3Error(
            f"layer {min(untraced_norms)} follows a head, which in Darknet is a bare convolution"
        )
    return traced


def _trace_backbone(nodes: dict[str, KerasNode]) -> TracedNetwork:
    consumed_names = {source for node in nodes.values() for source in node.inputs}
    outputs = [name for name in nodes if name not in consumed_names]
    if len(outputs) > 1:
        raise Yolo3Error("its outputs are not YOLO's heads, which are convolutions with a bias")
    return _Tracer(nodes).trace(outputs)._replace(head_conv_indices=[])


def _add_nodes(graph: dict[str, Any], inputs: list[str] | None, nodes: dict[str, KerasNode]) -> list[str]:
    """Add the layers of `graph` to `nodes`, and return the names of its outputs.

    `inputs` names the nodes that a nested model is called on. Keras lists a layer after those that it reads.
    """
    input_layer_names = [name for name, *_ in _iter_references(graph.get("input_layers"))]
    # The nodes behind each name that is not a node itself: a nested model, or an input layer of this one.
    aliases = {name: [source] for name, source in zip(input_layer_names, inputs or [], strict=False)}
    calls = {layer["name"]: layer["inbound_nodes"] or [[]] for layer in graph["layers"]}

    def get_node_name(name: str, call_index: int) -> str:
        return f"{name}@{call_index}" if call_index and len(calls[name]) > 1 else name

    def resolve_references(references: Any) -> list[str]:
        return [
            aliases[name][output_index] if name in aliases else get_node_name(name, call_index)
            for name, call_index, output_index in _iter_references(references)
        ]

    for layer in graph["layers"]:
        name = layer["name"]
        config = layer["config"]
        if (name in nodes and name not in aliases) or ("layers" in config and len(calls[name]) > 1):
            raise Yolo3Error(f"it has {name} twice, which is not supported")
        if "output_layers" in config:
            aliases[name] = _add_nodes(config, resolve_references(calls[name]), nodes)
        elif name not in aliases:
            for call_index, call in enumerate(calls[name]):
                node = KerasNode(layer["class_name"], config, resolve_references(call))
                nodes[get_node_name(name, call_index)] = node
    return resolve_references(graph["output_layers"])


def _iter_references(value: Any) -> Iterator[tuple[str, int, int]]:
    """Yield each layer name, call index and output index in `value`, however Keras has nested them."""
    match value:
        case [str(name), int(call_index), int(output_index), *keywords]:
            yield name, call_index, output_index
            yield from _iter_references(keywords)
        case list():
            for item in value:
                yield from _iter_references(item)
        case dict():
            yield from _iter_references([value[key] for key in sorted(value)])


def _find_last_convs(nodes: dict[str, KerasNode]) -> list[str]:
    """Return the names of the convolutions that no other convolution depends on."""
    conv_names = [name for name, node in nodes.items() if node.class_name in _CONV_CLASSES]
    ancestors = set()
    pending = [source for name in conv_names for source in nodes[name].inputs]
    while pending:
        name = pending.pop()
        if name not in ancestors:
            ancestors.add(name)
            pending += nodes[name].inputs
    return [name for name in conv_names if name not in ancestors]


def _is_head_conv(node: KerasNode) -> bool:
    config = node.config
    is_plain = node.class_name == "Conv2D" and config["use_bias"] and config["activation"] == "linear"
    return is_plain and config["filters"] >= _MIN_HEAD_FILTERS


class _Tracer:
    """Translates nodes to layers. A depth-first walk from each output visits them in Darknet's order."""

    def __init__(self, nodes: dict[str, KerasNode]) -> None:
        self._nodes = nodes
        self._consumer_counts = Counter(source for node in nodes.values() for source in node.inputs)
        self._net = LayerList()
        self._layer_indices: dict[str, int] = {}  # by node name
        self._stored_names: dict[str, str] = {}
        self._output_channels: list[int] = []  # by layer index
        self._architecture_fields: dict[str, Any] = {}

    def trace(self, output_names: list[str]) -> TracedNetwork:
        output_indices = []
        for name in output_names:
            index = self._translate_with_ancestors(name)
            output_indices.append(index)
            if _is_head_conv(self._nodes[name]):
                self._add_after(index, Dropout(0))  # the head's placeholder
        architecture = Architecture(tuple(self._net.layers), **self._architecture_fields)
        return TracedNetwork(architecture, output_indices, self._stored_names)

    def _translate_with_ancestors(self, name: str) -> int:
        # This is iterative, since a network can be deeper than Python's recursion limit.
        stack = [name]
        while stack:
            current = stack[-1]
            untranslated = [
                source for source in self._nodes[current].inputs if source not in self._layer_indices
            ]
            if untranslated:
                stack.append(untranslated[0])
                if len(stack) > len(self._nodes):
                    raise Yolo3Error("its layers form a cycle")
                continue
            stack.pop()
            if current not in self._layer_indices:
                self._layer_indices[current] = self._translate_node(current)
        return self._layer_indices[name]

    def _translate_node(self, name: str) -> int:
        """Add or update the layer for the node `name`, and return the index of the layer with its output."""
        class_name, config, inputs = self._nodes[name]
        sources = [self._layer_indices[source] for source in inputs]
        is_padded = any(self._nodes[source].class_name == "ZeroPadding2D" for source in inputs)
        if is_padded and class_name not in _CONV_CLASSES:
            raise _make_padding_error(name)
        if class_name in _NORM_CLASSES:
            return self._fuse_norm(name, sources[0])
        activation = _get_activation_of_layer(class_name, config)
        if activation and self._can_fuse(name, (*_CONV_CLASSES, *_NORM_CLASSES, "Add")):
            return self._update_layer(sources[0], activation=activation)
        match class_name, config:
            case "InputLayer", {"batch_input_shape": [_, *input_hw, channels]} | {
                "batch_shape": [_, *input_hw, channels]
            }:
                self._architecture_fields["channels"] = channels
                if all(input_hw):
                    self._architecture_fields["input_hw"] = tuple(input_hw)
                return _INPUT_INDEX
            case "ZeroPadding2D" | "Identity" | "Dropout" | "SpatialDropout2D" | "DropBlock2D", _:
                return sources[0]
            case "Conv2D" | "DepthwiseConv2D", {"dilation_rate": [1, 1]} if _get_activation(config):
                index = self._add_after(sources[0], self._translate_conv(name, sources[0]))
                self._stored_names[get_conv_name(index)] = name
                return index
            case "MaxPooling2D", {"padding": padding, "pool_size": [size, _], "strides": [stride, _]} if (
                _is_darknet_pool(padding, size, stride)
            ):
                return self._add_after(sources[0], MaxPool(size, stride))
            case "UpSampling2D", {"size": [stride, _]} if config.get("interpolation", "nearest") == "nearest":
                return self._add_after(sources[0], Upsample(stride))
            case "Add", _:
                *shortcut_sources, last_source = sorted(sources)
                return self._add_after(last_source, Shortcut(tuple(shortcut_sources)))
            case "Concatenate", _ if config.get("axis", -1) in (-1, 3):
                return self._add(Route(tuple(sources)))
            # YOLOv4-tiny's channel split. The function is not run, since its arguments say what it does.
            case "Lambda", {"arguments": {"groups": int(groups), "group_id": int(group_id)}}:
                return self._add(Route(tuple(sources), groups, group_id))
        raise Yolo3Error(f"layer {name} is a {class_name} that has no counterpart among Darknet's layers")

    def _fuse_norm(self, name: str, conv_index: int) -> int:
        if self._can_fuse(name, _CONV_CLASSES):
            epsilon = self._nodes[name].config["epsilon"]
            if self._architecture_fields.setdefault("epsilon", epsilon) == epsilon:
                self._stored_names[get_norm_name(conv_index)] = name
                return self._update_layer(conv_index, batch_norm=True)
        raise Yolo3Error(f"layer {name} does not follow a convolution, or has a different epsilon")

    def _translate_conv(self, name: str, source: int) -> Conv:
        class_name, config, [input_name] = self._nodes[name]
        input_node = self._nodes[input_name]
        zero_padding = input_node.config["padding"] if input_node.class_name == "ZeroPadding2D" else None
        size, kernel_width = config["kernel_size"]
        stride, stride_x = config["strides"]
        geometry = _translate_padding(size, stride, config["padding"] == "same", zero_padding)
        if geometry is None or size != kernel_width or stride != stride_x:
            raise _make_padding_error(name)
        size, padding = geometry
        if class_name == "Conv2D":
            groups = config.get("groups", 1)
            filters = config["filters"]
        else:
            groups = self._get_channels(source)
            filters = groups * config["depth_multiplier"]
        activation = str(_get_activation(config))
        return Conv(filters, size, stride, padding, activation, batch_norm=False, groups=groups)

    def _add_after(self, source: int, layer: Layer) -> int:
        """Add `layer` so that it reads the layer `source`, with a route if that is not the last one."""
        if source != len(self._net.layers) - 1:
            self._add(Route((source,)))
        return self._add(layer)

    def _add(self, layer: Layer) -> int:
        match layer:
            case Conv():
                channels = layer.filters
            case Route():
                channels = sum(map(self._get_channels, layer.sources)) // layer.groups
            case _:
                channels = self._get_channels(len(self._output_channels) - 1)
        self._output_channels.append(channels)
        return self._net.add(layer)

    def _get_channels(self, index: int) -> int:
        return (
            self._architecture_fields["channels"] if index == _INPUT_INDEX else self._output_channels[index]
        )

    def _update_layer(self, index: int, **changes: Any) -> int:
        self._net.layers[index] = replace(self._net.layers[index], **changes)
        return index

    def _can_fuse(self, name: str, source_classes: tuple[str, ...]) -> bool:
        """Return whether the node `name` can become part of its input's layer.

        That input must be of `source_classes`, have no activation yet, and have no other consumer.
        """
        [source] = self._nodes[name].inputs
        index = self._layer_indices[source]
        is_linear = index != _INPUT_INDEX and getattr(self._net.layers[index], "activation", None) == "linear"
        return (
            is_linear
            and self._consumer_counts[source] == 1
            and self._nodes[source].class_name in source_classes
        )


def _translate_padding(
    size: int, stride: int, has_same_padding: bool, zero_padding: list[list[int]] | None
) -> tuple[int, int] | None:
    """Return the kernel size and symmetric padding of the equivalent Darknet convolution, or None.

    `zero_padding` is that of a `ZeroPadding2D` before the Keras convolution.
    """
    if not (has_same_padding or zero_padding):
        return size, 0
    if size % 2 == 0 or (has_same_padding and zero_padding):
        return None
    half = size // 2
    if stride == 2 and size > 1 and (has_same_padding or zero_padding == [[half - 1, half]] * 2):
        # MobileNet pads less before than after. So does a larger kernel that starts with zeros.
        return size + 2, half + 1
    if has_same_padding:
        return (size, half) if size == 1 or stride == 1 else None
    # At stride 2 and an even input size, the last row and column of Darknet's padding are never read.
    if zero_padding == [[half, half]] * 2 or (stride == 2 and zero_padding == [[half, half - 1]] * 2):
        return size, half
    return None


def _make_padding_error(layer_name: str) -> Yolo3Error:
    return Yolo3Error(f"layer {layer_name} has padding that Darknet's layers cannot express")


def _is_darknet_pool(padding: str, size: int, stride: int) -> bool:
    """Return whether Keras's max pooling with these settings has the same windows as Darknet's."""
    return size == stride == 2 or (padding == "same" and (stride == 1 or size == 2))


def _get_activation(config: dict[str, Any]) -> str | None:
    """Return Darknet's name for the activation in `config`, or None if it has no such activation."""
    return _ACTIVATIONS.get(str(config["activation"]))


def _get_activation_of_layer(class_name: str, config: dict[str, Any]) -> str | None:
    """Return Darknet's name for a layer that is only an activation, or None for any other layer."""
    slope = config.get("alpha", config.get("negative_slope", 0))
    match class_name:
        case "Activation":
            return _get_activation(config)
        case "LeakyReLU" if math.isclose(slope, LEAKY_SLOPE, rel_tol=1e-6):
            return "leaky"
        case "ReLU" if not slope and not config.get("threshold"):
            return {None: "relu", 6: "relu6"}.get(config.get("max_value"))
        case "Mish" | "SiLU":  # the custom layers of keras-yolo3's forks
            return _ACTIVATIONS[class_name.lower()]
    return None
