"""Exports to Darknet: a cfg, its weights and the class names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, assert_never

from yolo3.arrays import Floats
from yolo3.decode import Head
from yolo3.export.request import ExportRequest, Runner
from yolo3.formats import darknet_weights
from yolo3.formats.darknet import ALEXEYAB_VERSION, PJREDDIE_VERSION, open_darknet
from yolo3.formats.lists import format_class_names
from yolo3.model import layers
from yolo3.model.architecture import get_output_name
from yolo3.model.spec import ModelSpec

# A section's name and its values by key. A key at its default is None and is omitted, since the parsers of
# older Darknets reject some keys.
_Section = tuple[str, dict[str, Any]]


def write_export(request: ExportRequest, network: Any, path: Path) -> None:
    model = request.model.load()
    version = PJREDDIE_VERSION if model.spec.resize == "letterbox" else ALEXEYAB_VERSION
    darknet_weights.write_weights(path, model.architecture, model.weights, version)
    path.with_suffix(".cfg").write_bytes(f"# Exported by yolo3.\n{format_cfg(model.spec)}".encode())
    path.with_suffix(".names").write_bytes(format_class_names(model.spec.class_names).encode())


def load_runner(path: Path) -> Runner:
    """Return a runner that uses yolo3's own Darknet reader, since Darknet itself is not a dependency."""
    network = open_darknet(path.with_suffix(".cfg"), path).to_keras()
    from yolo3.runtime.backend import keras

    def run_network(images: Floats) -> dict[str, Any]:
        outputs = keras.tree.flatten(network(images))
        return {get_output_name(index): output for index, output in enumerate(outputs)}

    return run_network


def format_cfg(spec: ModelSpec) -> str:
    """Return the text of the cfg for `spec`."""
    lines = []
    for name, values in _iter_sections(spec):
        lines += ["", f"[{name}]"]
        lines += [f"{key}={_format_value(value)}" for key, value in values.items() if value is not None]
    return "".join(f"{line}\n" for line in lines)


def _iter_sections(spec: ModelSpec) -> Iterator[_Section]:
    architecture = spec.architecture
    height, width = architecture.input_hw
    net = {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": architecture.channels}
    yield "net", net | {"letter_box": 1 if spec.resize == "letterbox" else None}
    # With new_coords, Darknet applies a head's sigmoid in the layer before it.
    heads = zip(architecture.head_indices, architecture.heads, strict=True)
    sigmoid_indices = {index - 1 for index, head in heads if head.new_coords}
    for index, layer in enumerate(architecture.layers):
        name, values = _make_section(layer, index, architecture.shapes[index].stride)
        if index in sigmoid_indices:
            values["activation"] = "logistic"
        yield name, values


def _make_section(layer: layers.Layer, index: int, output_stride: float) -> _Section:
    relative_sources = [source - index for source in layers.get_sources(layer)]
    match layer:
        case layers.Conv():
            padding = {"pad": 1} if layer.padding == layer.size // 2 else {"padding": layer.padding}
            return "convolutional", {
                "batch_normalize": 1 if layer.batch_norm else None,
                "filters": layer.filters,
                "size": layer.size,
                "stride": layer.stride,
                **padding,
                "groups": _drop_if_one(layer.groups),
                "dilation": _drop_if_one(layer.dilation),
                "activation": layer.activation,
            }
        case layers.MaxPool(size, stride):
            return "maxpool", {"size": size, "stride": stride}
        case layers.AvgPool():
            return "avgpool", {}
        case layers.Upsample(stride):
            return "upsample", {"stride": stride}
        case layers.Reorg(stride):
            return "reorg", {"stride": stride}
        case layers.Dropout(rate):
            return "dropout", {"probability": rate}
        case layers.Shortcut():
            return "shortcut", {"from": relative_sources, "activation": layer.activation}
        case layers.ScaleChannels():
            return "scale_channels", {"from": relative_sources, "activation": layer.activation}
        case layers.Route(_, groups, group_id):
            grouping = {"groups": groups, "group_id": group_id} if groups > 1 else {}
            return "route", {"layers": relative_sources, **grouping}
        case Head(softmax=True):
            anchors_in_cells = [
                side / output_stride for anchor in layer.mask for side in layer.anchors[anchor]
            ]
            return "region", {
                "anchors": anchors_in_cells,
                "classes": layer.classes,
                "num": len(layer.mask),
                "softmax": 1,
            }
        case Head():
            return "yolo", {
                "mask": layer.mask,
                "anchors": layer.anchors,
                "classes": layer.classes,
                "num": len(layer.anchors),
                "scale_x_y": _drop_if_one(layer.scale_xy),
                "new_coords": 1 if layer.new_coords else None,
            }
        case _:
            assert_never(layer)


def _drop_if_one(value: float) -> float | None:
    return None if value == 1 else value


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    return str(value).removesuffix(".0")
