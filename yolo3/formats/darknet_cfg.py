"""Reads a Darknet cfg as an architecture. The defaults are those of AlexeyAB's parser."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from yolo3.anchors import to_anchors
from yolo3.decode import Head
from yolo3.errors import InvalidFileError
from yolo3.formats.cfg_sections import CfgSection, read_sections
from yolo3.model.architecture import Architecture, LayerError
from yolo3.model.layers import (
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

# Keys that affect only training, scheduling or NMS. So do all the keys of [net] that are not read here.
_IGNORED_KEYS = {
    "angle", "assisted_excitation", "beta_nms", "burnin_update", "clip", "cls_normalizer",
    "counters_per_class", "delta_normalizer", "dont_update", "dot", "dropblock", "dropblock_size_abs",
    "dropblock_size_rel", "focal_loss", "grad_centr", "ignore_thresh", "iou_loss", "iou_normalizer",
    "iou_thresh", "iou_thresh_kind", "jitter", "label_smooth_eps", "learning_rate", "map", "max", "max_delta",
    "nms_kind", "obj_normalizer", "objectness_smooth", "onlyforward", "random", "resize", "show_details",
    "smooth", "stopbackward", "stream", "train_only_bn", "truth_thresh", "uc_normalizer", "wait_stream",
    "absolute", "bias_match", "class_scale", "coord_scale", "mask_scale", "noobject_scale", "object_scale",
    "rescore", "thresh",
}  # fmt: skip
# The keys of unsupported features, each with the value that disables the feature.
_DISABLING_VALUES = {
    "antialiasing": "0", "bin_output": "0", "binary": "0", "coordconv": "0", "dontload": "0",
    "dontloadscales": "0", "flipped": "0", "maxpool_depth": "0", "maxpool_zero_nonmax": "0",
    "out_channels": "1", "reverse": "0", "rotate": "0", "scale": "1", "scale_wh": "0", "stretch": "0",
    "stretch_sway": "0", "sway": "0", "weights_normalization": "none", "weights_type": "none",
    "xnor": "0",
}  # fmt: skip


class DarknetCfg(NamedTuple):
    architecture: Architecture
    letter_box: bool = False  # the key of that name in [net]


def read_cfg(path: Path) -> DarknetCfg:
    """Read the cfg at `path`. Anything unsupported raises `InvalidFileError` with its line number."""
    sections = read_sections(path)
    if len(sections) < 2 or sections[0].name not in ("net", "network"):
        raise InvalidFileError(path, "a Darknet cfg starts with [net], and has layers after it")
    net, *layer_sections = sections
    height, width, channels = (_read_positive_int(net, key) for key in ("height", "width", "channels"))
    layers = tuple(_read_layer(section, index) for index, section in enumerate(layer_sections))
    try:
        architecture = _convert_heads(Architecture(layers, (height, width), channels))
    except LayerError as error:
        raise layer_sections[error.index].make_error(error.cause, error.key) from None
    return DarknetCfg(architecture, bool(net.get_int("letter_box", 0)))


def _read_layer(section: CfgSection, index: int) -> Layer:
    if section.name not in _LAYER_READERS:
        raise section.make_error("is not a supported layer type")
    layer = _LAYER_READERS[section.name](section, index)
    for key in section.get_unread_keys():
        value = section.get_text(key)
        if key not in _IGNORED_KEYS and _DISABLING_VALUES.get(key) != value.removesuffix(".0"):
            raise section.make_error(f"{key}={value[:40]} is not supported", key)
    return layer


def _read_conv(section: CfgSection, _index: int) -> Conv:
    # Every key is read before it is used, since an unread one counts as unsupported.
    size = section.get_int("size", 1)
    padding = section.get_int("padding", 0)
    dilation = section.get_int("dilation", 1)
    batch_norm_flags = [section.get_int(key, 0) for key in ("batch_normalize", "cbn")]
    return Conv(
        filters=section.get_int("filters", 1),
        size=size,
        stride=_read_stride(section),
        padding=size // 2 if section.get_int("pad", 0) else padding,
        activation=section.get_text("activation", "logistic"),
        batch_norm=any(batch_norm_flags),
        groups=section.get_int("groups", 1),
        dilation=dilation if size > 1 else 1,
    )


def _read_max_pool(section: CfgSection, _index: int) -> MaxPool:
    size = section.get_int("size", section.get_int("stride", 1))
    section.get_text("pad", "")  # some cfgs have it, and Darknet ignores it
    padding = section.get_int("padding", size - 1)
    if padding != size - 1:
        raise section.make_error(f"padding={padding} is not supported; only size - 1 is", "padding")
    return MaxPool(size, _read_stride(section))


def _read_yolo_head(section: CfgSection, _index: int) -> Head:
    sides = section.get_numbers("anchors", float)
    anchor_count = section.get_int("num", len(sides) // 2)
    if not 0 < 2 * anchor_count <= len(sides):
        raise section.make_error(
            f"num={anchor_count} needs {2 * anchor_count} numbers in anchors, which has {len(sides)}",
            "anchors",
        )
    return Head(
        anchors=to_anchors(sides[: 2 * anchor_count]),
        mask=tuple(section.get_numbers("mask", int, ",".join(map(str, range(anchor_count))))),
        classes=section.get_int("classes", 20),
        scale_xy=section.get_number("scale_x_y", float, 1.0),
        new_coords=bool(section.get_int("new_coords", 0)),
    )


def _read_region_head(section: CfgSection, index: int) -> Head:
    """Return YOLOv2's head. Its anchors are in cells until `_convert_heads` scales them."""
    for key, expected, default in (("softmax", 1, 0), ("coords", 4, 4)):
        value = section.get_int(key, default)
        if value != expected:
            raise section.make_error(f"{key}={value} is not supported; only {expected} is", key)
    return replace(_read_yolo_head(section, index), softmax=True)


def _read_route(section: CfgSection, index: int) -> Route:
    sources = _read_sources(section, "layers", index)
    return Route(sources, section.get_int("groups", 1), section.get_int("group_id", 0))


def _read_shortcut(section: CfgSection, index: int) -> Shortcut:
    return Shortcut(_read_sources(section, "from", index), section.get_text("activation", "linear"))


def _read_scale_channels(section: CfgSection, index: int) -> ScaleChannels:
    return ScaleChannels(_read_sources(section, "from", index), section.get_text("activation", "linear"))


# By section name. A reader takes the section and the layer's index.
_LAYER_READERS: dict[str, Callable[[CfgSection, int], Layer]] = {
    **dict.fromkeys(["convolutional", "conv"], _read_conv),
    **dict.fromkeys(["maxpool", "max"], _read_max_pool),
    **dict.fromkeys(["avgpool", "avg"], lambda *_: AvgPool()),
    "upsample": lambda section, _: Upsample(section.get_int("stride", 2)),
    "dropout": lambda section, _: Dropout(section.get_number("probability", float, 0.2)),
    "route": _read_route,
    "shortcut": _read_shortcut,
    "scale_channels": _read_scale_channels,
    "reorg": lambda section, _: Reorg(section.get_int("stride", 1)),
    "yolo": _read_yolo_head,
    "region": _read_region_head,
}


def _read_sources(section: CfgSection, key: str, index: int) -> tuple[int, ...]:
    """Return the layer indices under `key`. A negative one counts back from `index`."""
    return tuple(index + source if source < 0 else source for source in section.get_numbers(key, int))


def _read_stride(section: CfgSection) -> int:
    stride = section.get_int("stride", 1)
    stride_x = section.get_int("stride_x", stride)
    stride_y = section.get_int("stride_y", stride)
    if stride_x != stride_y:
        raise section.make_error(f"stride_x={stride_x} with stride_y={stride_y} is not supported", "stride_x")
    return stride_x


def _read_positive_int(section: CfgSection, key: str) -> int:
    value = section.get_int(key)
    if value < 1:
        raise section.make_error(f"{key}={value} must be positive", key)
    return value


def _convert_heads(architecture: Architecture) -> Architecture:
    """Convert Darknet's heads to `Head`'s conventions: anchors in pixels, and logits as the input.

    [region] has its anchors in cells. With new_coords, Darknet applies the sigmoid in the previous layer.
    """
    layers = list(architecture.layers)
    for index, head in zip(architecture.head_indices, architecture.heads, strict=True):
        if head.softmax:
            stride = architecture.shapes[index].stride
            anchors = tuple((width * stride, height * stride) for width, height in head.anchors)
            layers[index] = replace(head, anchors=anchors)
        if head.new_coords:
            conv = layers[index - 1]
            later_indices = range(index + 1, len(layers))
            is_shared = any(index - 1 in architecture.get_input_indices(later) for later in later_indices)
            if not isinstance(conv, Conv) or conv.activation != "logistic" or is_shared:
                cause = "new_coords=1 needs its own convolution before it, with activation=logistic"
                raise LayerError(index, cause, key="new_coords")
            layers[index - 1] = replace(conv, activation="linear")
    return replace(architecture, layers=tuple(layers))
