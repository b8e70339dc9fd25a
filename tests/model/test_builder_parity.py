"""Every layer type and family is built twice, in Keras and in OpenVINO. The outputs must agree."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo3.decode import Head
from yolo3.fcn.spec import DECODERS, FcnSpec, extract_backbone
from yolo3.model import layers, networks
from yolo3.model.architecture import Architecture
from yolo3.model.layers import Conv
from yolo3.model.spec import YoloV3Spec
from yolo3.runtime.backend import keras
from yolo3.runtime.openvino import ov
from yolo3.yolov1.spec import create_yolov1_spec

STEM = Conv(6, 1, activation="linear"), Conv(18, 1, activation="linear"), Conv(36, 1, activation="linear")
SMALL_INTEGERS = st.integers(1, 3)
ACTIVATIONS = st.sampled_from(layers.ACTIVATIONS)
SOURCES = st.lists(st.integers(0, 2), min_size=1, max_size=3).map(tuple)


@st.composite
def generate_conv(draw):
    size = draw(st.integers(1, 5))
    groups = draw(st.sampled_from([1, 3, 36]))
    dilation = draw(SMALL_INTEGERS) if size % 2 else 1
    padding = draw(st.integers(0, 2)) if dilation == 1 else size // 2
    activation = draw(ACTIVATIONS)
    batch_norm = draw(st.booleans())
    filters = groups * draw(SMALL_INTEGERS)
    return Conv(filters, size, draw(SMALL_INTEGERS), padding, activation, batch_norm, groups, dilation)


@st.composite
def generate_route(draw):
    groups = draw(SMALL_INTEGERS)
    return layers.Route(draw(SOURCES), groups, draw(st.integers(0, groups - 1)))


# For each layer type, a strategy for the layers that follow the stem.
LAYER_STRATEGIES = {
    Conv: st.tuples(generate_conv()),
    layers.MaxPool: st.tuples(st.builds(layers.MaxPool, st.integers(1, 6), SMALL_INTEGERS)),
    layers.AvgPool: st.just((layers.AvgPool(),)),
    layers.Upsample: st.tuples(st.builds(layers.Upsample, SMALL_INTEGERS)),
    layers.Reorg: st.tuples(st.builds(layers.Reorg, SMALL_INTEGERS)),
    layers.Dropout: st.tuples(st.builds(layers.Dropout, st.floats(0, 0.9))),
    layers.Shortcut: st.tuples(st.just(Conv(18, 1)), st.builds(layers.Shortcut, SOURCES, ACTIVATIONS)),
    layers.ScaleChannels: st.tuples(
        st.just(layers.AvgPool()), st.builds(layers.ScaleChannels, st.just((2,)), ACTIVATIONS)
    ),
    layers.Route: st.tuples(generate_route()),
    Head: st.just((Head(((9, 9),), (0,), 31),)),
}


def make_random_array(shape, rng):
    if len(shape) == 1:
        return np.float32(rng.uniform(0.5, 1.5, shape) * 0.3)
    return np.float32(rng.normal(0, 2 / np.sqrt(np.prod(shape[:-1])), shape))


def assert_builders_agree(spec, input_hw):
    rng = np.random.default_rng(0)
    weights = {
        name: [make_random_array(shape, rng) for shape in shapes]
        for name, shapes in spec.weight_shapes.items()
    }
    images = rng.random((2, *input_hw, 3), np.float32)
    [expected] = map(np.asarray, keras.tree.flatten(spec.to_keras(weights)(images)))
    compiled = ov.Core().compile_model(spec.to_openvino(weights), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(compiled(images)[0], expected, atol=1e-4 * np.abs(expected).max())
    assert expected.std() > 0


@pytest.mark.parametrize("layer_class", get_args(layers.Layer))
@settings(max_examples=15)
@given(data=st.data())
def test_builders_agree_on_layer(layer_class, data):
    sides = SMALL_INTEGERS.map(lambda count: 6 * count) if layer_class is layers.Reorg else st.integers(5, 14)
    last_layers = data.draw(LAYER_STRATEGIES[layer_class])
    architecture = Architecture((*STEM, *last_layers), data.draw(st.tuples(sides, sides)))
    class_names = tuple(map(str, range(architecture.class_count)))
    assert_builders_agree(YoloV3Spec(architecture, class_names, "stretch"), architecture.input_hw)


@pytest.mark.parametrize("decoder", DECODERS)
def test_builders_agree_on_segmentation_decoder(decoder):
    spec = FcnSpec(extract_backbone(networks.build_yolov3_tiny()), ("a", "b", "c"), "letterbox", decoder)
    assert_builders_agree(spec, (32, 64))


def test_builders_agree_on_yolov1():
    assert_builders_agree(create_yolov1_spec(("a", "b"), 1 / 32, (128, 128)), (128, 128))
