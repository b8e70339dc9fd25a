"""One network with every layer type, exported to each format."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from tests.support.networks import assert_outputs_match, make_combined_network
from yolo3 import YOLO
from yolo3.engines import open_engine
from yolo3.export import export_model
from yolo3.export.formats import EXPORT_FORMATS
from yolo3.formats import open_model
from yolo3.model.layers import ACTIVATIONS, Conv, Layer


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return make_combined_network(tmp_path_factory.mktemp("combined"))


def test_combined_network_has_every_layer_type_and_activation(network):
    layers = network.model.spec.architecture.layers
    assert {type(layer) for layer in layers} == set(get_args(Layer))
    assert {layer.activation for layer in layers if isinstance(layer, Conv)} == set(ACTIVATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_export_preserves_every_layer_type(network, format):
    exported = open_model(export_model(network.model, format, "out"))
    assert exported.spec == network.model.spec
    yolo = YOLO(exported, score=0, iou=1, precision="f32")
    assert_outputs_match(yolo.engine.run(network.images), network.expected_outputs)

    # The last head is YOLOv2's, whose scores also depend on the stored `softmax`.
    expected = YOLO(network.model, score=0, iou=1, precision="f32").detect(network.images[0])
    np.testing.assert_allclose(yolo.detect(network.images[0]).scores, expected.scores, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "openvino", "savedmodel"])
def test_export_with_free_input_size_preserves_layers(format):
    """[reorg] fixes the input size. Without it, these formats get a graph with dynamic shapes."""
    model, images, expected_outputs = make_combined_network(Path(), has_yolov2=False)
    engine = open_engine(open_model(export_model(model, format, "out")), precision="f32")
    assert_outputs_match(engine.run(images), expected_outputs)

    cropped_images = np.ascontiguousarray(images[:, :48, :36])
    cropped_outputs = open_engine(model, precision="f32").run(cropped_images)
    assert_outputs_match(engine.run(cropped_images), [output[0] for output in cropped_outputs])
