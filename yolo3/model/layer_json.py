"""The JSON form of a layer in model files. Released files depend on every key here."""

from typing import Any, NamedTuple

from yolo3.decode import Head
from yolo3.model import layers
from yolo3.model.layers import Layer


class _LayerFormat(NamedTuple):
    layer_class: type[Layer]
    attributes: dict[str, str]  # by JSON key, in the stored order


# By the value of the key "type".
_LAYER_FORMATS = {
    "Conv": _LayerFormat(
        layers.Conv,
        {
            "filters": "filters",
            "size": "size",
            "stride": "stride",
            "padding": "padding",
            "activation": "activation",
            "batch_norm": "batch_norm",
            "groups": "groups",
            "dilation": "dilation",
        },
    ),
    "MaxPool": _LayerFormat(layers.MaxPool, {"size": "size", "stride": "stride"}),
    "AvgPool": _LayerFormat(layers.AvgPool, {}),
    "Upsample": _LayerFormat(layers.Upsample, {"stride": "stride"}),
    "Reorg": _LayerFormat(layers.Reorg, {"stride": "stride"}),
    "Dropout": _LayerFormat(layers.Dropout, {"rate": "rate"}),
    "Shortcut": _LayerFormat(layers.Shortcut, {"sources": "sources", "activation": "activation"}),
    "ScaleChannels": _LayerFormat(layers.ScaleChannels, {"sources": "sources", "activation": "activation"}),
    "Route": _LayerFormat(layers.Route, {"sources": "sources", "groups": "groups", "group_id": "group_id"}),
    "Head": _LayerFormat(
        Head,
        {
            "anchors": "anchors",
            "mask": "mask",
            "classes": "classes",
            "scale_xy": "scale_xy",
            "new_coords": "new_coords",
            "softmax": "softmax",
        },
    ),
}
_TYPE_NAMES = {layer_format.layer_class: name for name, layer_format in _LAYER_FORMATS.items()}


def serialize_layer(layer: Layer) -> dict[str, Any]:
    """Return `layer` as a JSON object."""
    type_name = _TYPE_NAMES[type(layer)]
    attributes = _LAYER_FORMATS[type_name].attributes
    record = {"type": type_name} | {key: getattr(layer, attribute) for key, attribute in attributes.items()}
    if isinstance(layer, Head) and not layer.softmax:
        del record["softmax"]  # readers of format versions 1 and 2 reject this key
    return record


def deserialize_layer(record: dict[str, Any]) -> Layer:
    """Return the layer that the JSON object `record` describes. An unknown type or key raises `KeyError`."""
    layer_class, attributes = _LAYER_FORMATS[record["type"]]
    return layer_class(**{attributes[key]: _to_tuples(record[key]) for key in record if key != "type"})


def get_min_format_version(layer: Layer) -> int:
    """Return the first format version that can describe `layer`."""
    match layer:
        case layers.Reorg() | Head(softmax=True):
            return 3
    return 3 if getattr(layer, "activation", None) == "relu6" else 1


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value
