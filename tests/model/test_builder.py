"""Both engines and both file formats against an independent implementation of Darknet's forward pass."""

import numpy as np
import pytest

from tests.support.networks import NETWORKS, assert_outputs_match, make_combined_network, make_network
from yolo3 import YOLO
from yolo3.engines import open_engine
from yolo3.formats import open_model, save_model
from yolo3.model import darknet_body, tiny_yolo_body
from yolo3.runtime.backend import keras


@pytest.fixture(scope="module", params=[True, False], ids=["fixed size", "any size"])
def combined_network(request, tmp_path_factory):
    return make_combined_network(tmp_path_factory.mktemp("combined"), has_yolov2=request.param)


@pytest.fixture(scope="module", params=[".keras", ".h5"])
def saved_path(request, combined_network, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / f"model{request.param}"
    save_model(combined_network.model, path)
    return path


@pytest.mark.parametrize("engine", ["keras", "openvino"])
@pytest.mark.parametrize("name", NETWORKS)
def test_engine_matches_darknet_reference(name, engine):
    model, images, expected_outputs = make_network(name)
    assert_outputs_match(open_engine(model, engine, "f32").run(images), expected_outputs)


def test_saved_file_round_trips_spec_and_weights(combined_network, saved_path):
    reopened = open_model(saved_path)
    assert reopened.spec == combined_network.model.spec
    np.testing.assert_equal(reopened.load().weights, combined_network.model.load().weights)


def test_saved_file_loads_in_plain_keras_in_float32(combined_network, saved_path):
    network = keras.saving.load_model(saved_path, compile=False)
    images = np.float32(combined_network.images / 255).repeat(2, axis=0)
    assert_outputs_match(network(images), combined_network.expected_outputs)
    assert {layer.dtype_policy.name for layer in network.layers} == {"float32"}


def test_single_channel_network_gets_grayscale_input():
    model, images, [logits] = make_network("activations", channels=1)
    detections = YOLO(model, score=0, iou=1, precision="f32").detect(images[0].repeat(3, axis=-1))
    expected_scores = np.prod(1 / (1 + np.exp(-logits[..., 4:])), axis=-1)
    np.testing.assert_allclose(detections.scores, np.sort(expected_scores, axis=None)[::-1], atol=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_keras_half_precision_is_close_and_returns_float32(precision):
    model, images, [expected] = make_network("routes")
    [output] = open_engine(model, "keras", precision).run(images)
    assert output.dtype == np.float32
    assert 1e-4 < np.abs(output[0] - expected).max() < 0.1


def test_darknet_body_output_shape():
    assert darknet_body(keras.Input((64, 96, 3))).shape == (None, 2, 3, 1024)


def test_tiny_yolo_body_output_shapes():
    assert tiny_yolo_body(keras.Input((64, 96, 3)), 4, 2).output_shape == [(None, 2, 3, 28), (None, 4, 6, 28)]
