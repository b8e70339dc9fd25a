"""The built-in networks, layer for layer as in Darknet's cfgs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from yolo3.anchors import Anchors, make_default_masks, make_even_masks, to_anchors
from yolo3.decode import Head
from yolo3.model.architecture import Architecture
from yolo3.model.layers import Conv, Dropout, Layer, MaxPool, Route, Shortcut, Upsample

YOLO_ANCHORS: Anchors = (
    (10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326),
)  # fmt: skip
TINY_ANCHORS: Anchors = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
FASTEST_ANCHORS: Anchors = ((12, 18), (37, 49), (52, 132), (115, 73), (119, 199), (242, 238))

_FINE_HEAD_FILTERS = 64
_MIN_HEAD_STRIDE = 8


class _FastestStage(NamedTuple):
    """A stage of Yolo-Fastest: one bottleneck that changes the shape, then residual bottlenecks."""

    stride: int
    filters: int
    entry_expansion: int  # the filters inside the first bottleneck
    block_expansion: int  # the filters inside each residual bottleneck
    block_count: int


_FASTEST_STAGES = (
    _FastestStage(1, 4, 8, 8, 1),
    _FastestStage(2, 8, 24, 32, 2),
    _FastestStage(2, 8, 32, 48, 2),
    _FastestStage(1, 16, 48, 96, 4),
    _FastestStage(2, 24, 96, 136, 4),
    _FastestStage(2, 48, 136, 224, 5),
)


class LayerList:
    """A list of layers under construction. Each method returns the new layer's index."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []

    def add(self, layer: Layer) -> int:
        self.layers.append(layer)
        return len(self.layers) - 1

    def add_conv(self, filters: int, size: int, stride: int = 1) -> int:
        """Add a padded convolution with batch norm and a leaky ReLU."""
        return self.add(Conv(filters, size, stride, padding=size // 2))

    def add_route(self, *sources: int) -> int:
        return self.add(Route(sources))


def build_darknet53() -> Architecture:
    """Return YOLOv3's backbone, with no heads."""
    net = LayerList()
    _add_darknet53(net)
    return Architecture(tuple(net.layers))


def build_yolov3(
    class_count: int = 80, anchors: Anchors = YOLO_ANCHORS, *, spp: bool = False
) -> Architecture:
    """Return YOLOv3, with heads at strides 32, 16 and 8. `spp` adds spatial pyramid pooling."""
    coarse_head, medium_head, fine_head = make_heads(3, anchors, class_count)
    net = LayerList()
    stride_8_features, stride_16_features = _add_darknet53(net)

    features = _add_neck(net, 512, spp)
    net.add_conv(1024, 3)
    _add_head(net, coarse_head)

    _add_upsampling_merge(net, features, stride_16_features, 256)
    features = _add_neck(net, 256)
    net.add_conv(512, 3)
    _add_head(net, medium_head)

    _add_upsampling_merge(net, features, stride_8_features, 128)
    _add_neck(net, 128)
    net.add_conv(256, 3)
    _add_head(net, fine_head)
    return Architecture(tuple(net.layers), (608, 608) if spp else (416, 416))


def build_yolov3_spp(class_count: int = 80, anchors: Anchors = YOLO_ANCHORS) -> Architecture:
    """Return YOLOv3 with spatial pyramid pooling before its first head."""
    return build_yolov3(class_count, anchors, spp=True)


def build_yolov3_tiny(class_count: int = 80, anchors: Anchors = TINY_ANCHORS) -> Architecture:
    """Return YOLOv3-tiny, with heads at strides 32 and 16."""
    coarse_head, fine_head = make_heads(2, anchors, class_count)
    net = LayerList()
    for filters in (16, 32, 64, 128):
        net.add_conv(filters, 3)
        net.add(MaxPool(2, stride=2))
    stride_16_features = net.add_conv(256, 3)
    net.add(MaxPool(2, stride=2))
    net.add_conv(512, 3)
    net.add(MaxPool(2, stride=1))
    net.add_conv(1024, 3)

    features = net.add_conv(256, 1)
    net.add_conv(512, 3)
    _add_head(net, coarse_head)

    _add_upsampling_merge(net, features, stride_16_features, 128)
    net.add_conv(256, 3)
    _add_head(net, fine_head)
    return Architecture(tuple(net.layers))


def build_yolo_fastest(*, xl: bool = False) -> Architecture:
    """Return Yolo-Fastest 1.1, by dog-qiuqiu. With `xl`, the backbone is twice as wide."""
    width = 2 if xl else 1
    dropout_rate = 0.2 if xl else 0.15
    coarse_head, fine_head = (Head(FASTEST_ANCHORS, mask, 80) for mask in make_even_masks(2, 3))
    net = LayerList()
    net.add_conv(8 * width, 3, stride=2)
    stage_outputs = []
    for stage in _FASTEST_STAGES:
        skip = _add_bottleneck(net, stage.entry_expansion * width, stage.filters * width, stage.stride)
        for _ in range(stage.block_count):
            _add_bottleneck(net, stage.block_expansion * width, stage.filters * width)
            net.add(Dropout(dropout_rate))
            skip = net.add(Shortcut((skip,)))
        stage_outputs.append(skip)

    _add_pyramid_pooling(net, stage_outputs[-1], (3, 5, 9))
    features = net.add_conv(96, 1)
    _add_separable_head(net, 96, coarse_head)

    net.add_route(features)
    net.add_route(net.add(Upsample(2)), stage_outputs[-2])
    _add_separable_head(net, 96 + 24 * width, fine_head)
    return Architecture(tuple(net.layers), (320, 320))


BUILT_IN_NETWORKS: dict[str, Callable[[], Architecture]] = {
    "yolov3": build_yolov3,
    "yolov3-spp": build_yolov3_spp,
    "yolov3-tiny": build_yolov3_tiny,
    "yolo-fastest": build_yolo_fastest,
    "yolo-fastest-xl": lambda: build_yolo_fastest(xl=True),
    "darknet53": build_darknet53,
}


def make_heads(head_count: int, anchors: Anchors, class_count: int) -> list[Head]:
    """Return heads, coarsest first, that divide `anchors` among them as keras-yolo3 does."""
    masks = make_default_masks(head_count, len(anchors) // head_count)
    return [Head(anchors, mask, class_count) for mask in masks]


def make_placeholder_anchors(anchor_count: int) -> Anchors:
    """Return anchors for a network whose real ones are unknown. The layers depend only on their count."""
    return ((1, 1),) * anchor_count


def find_fine_head_source(network: Architecture) -> int | None:
    """Return the index of the backbone's last layer at half the finest head's stride.

    Return None if there is no such layer, or if that stride is below the minimum for a head.
    """
    stride = min(network.shapes[index].stride for index in network.head_indices) / 2
    if stride < _MIN_HEAD_STRIDE:
        return None
    backbone_indices = range(network.head_indices[0])
    return max((index for index in backbone_indices if network.shapes[index].stride == stride), default=None)


def add_fine_head(network: Architecture) -> Architecture:
    """Return `network` with another, lightweight head at half the stride of its finest one.

    The new anchors are half the size of that head's. If `find_fine_head_source` finds no layer for the new
    head to read, `network` is returned unchanged.
    """
    source = find_fine_head_source(network)
    if source is None:
        return network
    finest_index = min(network.head_indices, key=lambda index: network.shapes[index].stride)
    finest_head = network.heads[network.head_indices.index(finest_index)]
    old_anchors = finest_head.anchors
    anchors = old_anchors + to_anchors(finest_head.masked_anchors / 2)

    net = LayerList()
    net.layers += network.layers
    _add_upsampling_merge(net, finest_index - 2, source, _FINE_HEAD_FILTERS)
    net.add_conv(_FINE_HEAD_FILTERS, 1)
    for _ in range(2):
        net.add(Conv(_FINE_HEAD_FILTERS, 3, padding=1, groups=_FINE_HEAD_FILTERS))
        net.add_conv(_FINE_HEAD_FILTERS, 1)
    _add_head(net, replace(finest_head, anchors=anchors, mask=tuple(range(len(old_anchors), len(anchors)))))
    network = replace(network, layers=tuple(net.layers))
    return network.with_heads(
        [replace(head, anchors=anchors) if head.anchors == old_anchors else head for head in network.heads]
    )


def _add_darknet53(net: LayerList) -> tuple[int, int]:
    """Add Darknet-53, which ends at stride 32, and return the indices of its features at strides 8 and 16."""
    net.add_conv(32, 3)
    _add_residual_stage(net, 64, block_count=1)
    _add_residual_stage(net, 128, block_count=2)
    stride_8_features = _add_residual_stage(net, 256, block_count=8)
    stride_16_features = _add_residual_stage(net, 512, block_count=8)
    _add_residual_stage(net, 1024, block_count=4)
    return stride_8_features, stride_16_features


def _add_residual_stage(net: LayerList, filters: int, block_count: int) -> int:
    skip = net.add_conv(filters, 3, stride=2)
    for _ in range(block_count):
        net.add_conv(filters // 2, 1)
        net.add_conv(filters, 3)
        skip = net.add(Shortcut((skip,)))
    return skip


def _add_neck(net: LayerList, filters: int, spp: bool = False) -> int:
    net.add_conv(filters, 1)
    net.add_conv(2 * filters, 3)
    features = net.add_conv(filters, 1)
    if spp:
        _add_pyramid_pooling(net, features, (5, 9, 13))
        net.add_conv(filters, 1)
    net.add_conv(2 * filters, 3)
    return net.add_conv(filters, 1)


def _add_pyramid_pooling(net: LayerList, features: int, pool_sizes: tuple[int, ...]) -> None:
    pooled = [net.add(MaxPool(pool_sizes[0], stride=1))]
    for size in pool_sizes[1:]:
        net.add_route(features)
        pooled.append(net.add(MaxPool(size, stride=1)))
    net.add_route(*reversed(pooled), features)


def _add_upsampling_merge(net: LayerList, coarse_features: int, fine_features: int, filters: int) -> None:
    """Reduce `coarse_features` to `filters` channels, upsample them, and concatenate `fine_features`."""
    net.add_route(coarse_features)
    net.add_conv(filters, 1)
    net.add_route(net.add(Upsample(2)), fine_features)


def _add_bottleneck(net: LayerList, expanded_filters: int, filters: int, stride: int = 1) -> int:
    net.add_conv(expanded_filters, 1)
    return _add_separable_conv(net, expanded_filters, filters, 3, stride)


def _add_separable_conv(net: LayerList, input_channels: int, filters: int, size: int, stride: int = 1) -> int:
    net.add(Conv(input_channels, size, stride, size // 2, groups=input_channels))
    return net.add(Conv(filters, 1, activation="linear"))


def _add_separable_head(net: LayerList, filters: int, head: Head) -> None:
    for _ in range(2):
        _add_separable_conv(net, filters, filters, 5)
    _add_head(net, head)


def _add_head(net: LayerList, head: Head) -> None:
    net.add(Conv(len(head.mask) * (5 + head.classes), 1, activation="linear", batch_norm=False))
    net.add(head)
