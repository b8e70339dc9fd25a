"""Channel groups, and the removal of blocks, heads and pools."""

import numpy as np
import pytest

from tests.support.networks import make_network
from yolo3.engines import open_engine
from yolo3.model.architecture import get_norm_name
from yolo3.model.base import Model
from yolo3.model.layers import Conv
from yolo3.model.networks import BUILT_IN_NETWORKS
from yolo3.model.spec import YoloV3Spec
from yolo3.shrink.graph import (
    find_channel_groups,
    find_residual_blocks,
    remove_layers,
    replace_pools_with_strides,
)
from yolo3.training.pretrained import initialize_layer_weights


def create_random_model(name):
    architecture = BUILT_IN_NETWORKS[name]()
    rng = np.random.default_rng(0)
    weights = {
        layer_name: initialize_layer_weights(shapes, rng)
        for layer_name, shapes in architecture.weight_shapes.items()
    }
    return Model(YoloV3Spec(architecture, tuple(map(str, range(80))), "letterbox"), weights)


def compute_outputs(model, size_hw=(64, 64)):
    images = np.random.default_rng(1).integers(0, 256, (1, *size_hw, 3), np.uint8)
    return open_engine(model, "openvino", "f32").run(images)


@pytest.mark.parametrize("name", ["reorg", "groups"])
def test_inputs_of_reorg_and_grouped_convolutions_are_fixed(name):
    assert find_channel_groups(make_network(name)[0].spec.architecture).groups == []


@pytest.mark.parametrize(
    ("name", "expected_count"), [("yolov3", 23), ("yolo-fastest", 18), ("yolov3-tiny", 0)]
)
def test_residual_block_count(name, expected_count):
    assert len(find_residual_blocks(BUILT_IN_NETWORKS[name]())) == expected_count


def test_removing_blocks_equals_zeroing_their_branches():
    model = create_random_model("yolo-fastest")
    layers = model.architecture.layers
    blocks = find_residual_blocks(model.architecture)[1:11]  # includes adjacent blocks, and ends of stages
    smaller_model = remove_layers(model, blocks=blocks)
    assert len(smaller_model.architecture.layers) == len(layers) - sum(map(len, blocks))
    for block in blocks:
        last_conv_index = max(index for index in block if isinstance(layers[index], Conv))
        gammas = model.weights[get_norm_name(last_conv_index)][0]
        gammas[:] = 0
    for output, expected in zip(compute_outputs(smaller_model), compute_outputs(model), strict=True):
        np.testing.assert_allclose(output, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("position", "expected_conv_count"), [(0, 11), (1, 10)])
def test_removing_a_head_removes_its_branch_and_keeps_the_other_output(position, expected_conv_count):
    model = create_random_model("yolov3-tiny")
    smaller_model = remove_layers(model, head_indices=[model.architecture.head_indices[position]])
    assert len(smaller_model.architecture.conv_indices) == expected_conv_count
    [output] = compute_outputs(smaller_model)
    np.testing.assert_allclose(output, compute_outputs(model)[1 - position], atol=1e-5)


def test_strides_replace_the_first_two_pools_and_keep_the_grids():
    model = create_random_model("yolov3-tiny")
    strided_model = replace_pools_with_strides(model)
    first_layers = strided_model.architecture.layers[:3]
    assert [(layer.filters, layer.stride) for layer in first_layers] == [(16, 2), (32, 2), (64, 1)]
    expected_shapes = [output.shape for output in compute_outputs(model, (64, 96))]
    assert [output.shape for output in compute_outputs(strided_model, (64, 96))] == expected_shapes
    assert replace_pools_with_strides(strided_model) is strided_model
