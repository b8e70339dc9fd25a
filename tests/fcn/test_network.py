"""The FCN's layers and loss."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from yolo3 import Yolo3Error
from yolo3.fcn import MaxUnpooling2D
from yolo3.fcn.loss import compute_loss_terms
from yolo3.fcn.spec import DECODERS, FcnSpec, extract_backbone
from yolo3.fcn.task import make_bilinear_kernel
from yolo3.model.networks import build_yolov3, build_yolov3_tiny
from yolo3.runtime.backend import keras

LOGITS = np.log(np.float32([[[[0.8, 0.1, 0.1], [0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]]]))  # 3 pixels, 3 classes


def create_spec(build_network, decoder="fcn8s"):
    return FcnSpec(extract_backbone(build_network()), ("a", "b", "c"), "letterbox", decoder)


def compute_terms(class_ids):
    return [float(term) for term in compute_loss_terms([LOGITS], [np.uint8([[class_ids]])])]


@settings(max_examples=20)
@given(arrays(np.float32, (2, 4, 6, 3), elements=st.integers(-2, 2)))  # few values, for many ties
def test_unpooling_matches_reference_loop(pool_input):
    values = np.arange(1, 37, dtype=np.float32).reshape(2, 2, 3, 3)
    expected = np.zeros_like(pool_input)
    for (image, row, column, channel), value in np.ndenumerate(values):
        window = np.s_[image, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2, channel]
        expected[window][divmod(pool_input[window].argmax(), 2)] = value
    np.testing.assert_equal(np.asarray(MaxUnpooling2D()([values, pool_input])), expected)


@pytest.mark.parametrize("factor", [2, 8])
def test_bilinear_kernel_matches_opencv_resize(factor):
    scores = np.random.default_rng(0).random((5, 6, 3), np.float32)
    upsampled = keras.ops.conv_transpose(scores[None], make_bilinear_kernel(2 * factor, 3), factor, "same")
    expected = cv2.resize(scores, None, fx=factor, fy=factor)
    interior = np.s_[factor:-factor, factor:-factor]
    np.testing.assert_allclose(np.asarray(upsampled)[0][interior], expected[interior], atol=1e-5)


@pytest.mark.parametrize("decoder", DECODERS)
def test_decoder_gives_logits_for_every_pixel(decoder):
    spec = create_spec(build_yolov3_tiny, decoder)
    weights = {
        name: [np.ones(shape, np.float32) for shape in shapes] for name, shapes in spec.weight_shapes.items()
    }
    assert tuple(spec.to_keras(weights)(np.zeros((2, 32, 64, 3))).shape) == (2, 32, 64, 3)


@pytest.mark.parametrize("decoder", DECODERS)
def test_spec_survives_json_round_trip(decoder):
    spec = create_spec(build_yolov3_tiny, decoder)
    assert FcnSpec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize(
    ("build_network", "expected"),
    [(build_yolov3_tiny, {32: 13, 16: 8, 8: 6}), (build_yolov3, {32: 79, 16: 61, 8: 36})],
)
def test_skip_connections_read_last_layer_of_each_stride(build_network, expected):
    assert create_spec(build_network).decoder_layout.skip_indices == expected


def test_unpooling_rejects_backbone_without_pools():
    with pytest.raises(Yolo3Error, match="five 2x2 max-pools"):
        create_spec(build_yolov3, "unpool")


def test_loss_matches_manual_calculation():
    cross_entropy, iou_loss = compute_terms([0, 1, 255])
    assert cross_entropy == pytest.approx(-np.log(0.8 * 0.25) / 2, abs=1e-5)
    assert iou_loss == pytest.approx(1 - (0.8 / 2.5 + 0.25 / 2.1) / 2, abs=1e-5)  # each union has 1 added


def test_cross_entropy_weights_rare_class_higher():
    common_weight = 3.006**-0.5
    rare_weight = 2.006**-0.5
    log_likelihood = common_weight * np.log(0.8 * 0.5) + rare_weight * np.log(0.8)
    assert compute_terms([0, 0, 2])[0] == pytest.approx(-log_likelihood / (2 * common_weight + rare_weight))


def test_loss_is_zero_if_all_pixels_are_ignored():
    assert compute_terms([3, 255, 255]) == [0, 0]
