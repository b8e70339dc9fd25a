"""Building an FCN as an OpenVINO graph. Inside the graph, tensors are (B, C, H, W)."""

from typing import Any

from yolo3.fcn.decoders import UNPOOL, UPSAMPLING_FACTORS, FcnDecoder
from yolo3.model.architecture import KERAS_EPSILON, Weights
from yolo3.model.layers import Conv
from yolo3.model.openvino_builder import GraphBuilder, Node, make_constant, to_channels_last
from yolo3.runtime.openvino import ops

_SLICE_END = 2**31 - 1  # clamped to the axis's length


def build_openvino_model(decoder: FcnDecoder, weights: Weights) -> Any:
    """Return the backbone and `decoder` as one graph with (B, H, W, C) logits. This empties `weights`."""
    graph = GraphBuilder(decoder.backbone, weights)
    add_decoder = _add_unpooling_decoder if decoder.name == UNPOOL else _add_skip_decoder
    return graph.build_model([to_channels_last(add_decoder(decoder, graph))])


def _add_skip_decoder(decoder: FcnDecoder, graph: GraphBuilder) -> Node:
    x = None
    for stride, factor in UPSAMPLING_FACTORS.items():
        if stride in decoder.skip_indices:
            skip = graph.features[decoder.skip_indices[stride]]
            scores = _add_score_conv(decoder, graph, skip, f"score_{stride}", kernel_size=1)
            x = scores if x is None else ops.add(x, scores)
        [kernel] = graph.pop_weights(f"upsample_score_{stride}")
        filters = make_constant(kernel.transpose(3, 2, 0, 1))
        padding = [factor // 2] * 2
        x = ops.convolution_backprop_data(x, filters, [factor] * 2, pads_begin=padding, pads_end=padding)
    return x


def _add_unpooling_decoder(decoder: FcnDecoder, graph: GraphBuilder) -> Node:
    x = graph.features[-1]
    for stride, index in decoder.skip_indices.items():
        conv = Conv(decoder.backbone.shapes[index].channels, 3, padding=1)
        x = graph.convolve(x, conv, f"decode_{stride}", f"norm_decode_{stride}", KERAS_EPSILON)
        x = _add_max_unpooling(x, graph.features[index])
    return _add_score_conv(decoder, graph, x, "score_1", kernel_size=3)


def _add_score_conv(decoder: FcnDecoder, graph: GraphBuilder, x: Node, name: str, kernel_size: int) -> Node:
    conv = Conv(decoder.class_count, kernel_size, 1, kernel_size // 2, "linear", batch_norm=False)
    return graph.convolve(x, conv, name, "", 0)


def _add_max_unpooling(values: Node, pool_input: Node) -> Node:
    """Add the operators that compute `MaxUnpooling2D`."""
    corners = [
        ops.slice(pool_input, [row, column], [_SLICE_END] * 2, [2, 2], [2, 3])
        for row in (0, 1)
        for column in (0, 1)
    ]
    maximum = ops.maximum(ops.maximum(*corners[:2]), ops.maximum(*corners[2:]))
    outputs = []
    for corner in corners:
        outputs.append(ops.multiply(values, ops.convert(ops.greater_equal(corner, maximum), "f32")))
        values = ops.subtract(values, outputs[-1])  # so that a later, equal maximum gets 0
    return ops.depth_to_space(ops.concat(outputs, 1), "blocks_first", 2)
