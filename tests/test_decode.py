"""Decoding of logits into boxes."""

import numpy as np
import pytest

from yolo3 import Letterbox, Yolo3Error
from yolo3.decode import Candidates, Head, decode_candidates, finalize_boxes
from yolo3.model import yolo_eval, yolo_head
from yolo3.model.networks import TINY_ANCHORS


@pytest.fixture
def golden(shared):
    """Return the recorded inputs and outputs of keras-yolo3's functions."""
    return np.load(shared / "golden/keras-yolo3-functions.npz")


def make_background_logits(row_count, column_count):
    """Return the output of a head with one anchor and two classes, for an image with no objects."""
    logits = np.zeros((row_count, column_count, 7), np.float32)
    logits[..., 4:] = -20
    return logits


def decode_output(logits, *, agnostic=False):
    size_hw = (32 * logits.shape[0], 32 * logits.shape[1])
    head = Head(((20, 10),), (0,), 2)
    input_boxes = decode_candidates([Candidates.from_output(logits, head, 0.3)], [head], size_hw, 0.3)
    return finalize_boxes(input_boxes, Letterbox.stretch(size_hw, size_hw), 0.45, agnostic=agnostic)


@pytest.mark.parametrize("namespace", ["numpy", "keras"])
def test_yolo_head_matches_keras_yolo3(golden, namespace):
    from yolo3.runtime.backend import keras

    xp = np if namespace == "numpy" else keras.ops
    arrays = yolo_head(golden["feats0"], golden["anchors"][6:], 3, golden["input_shape"], xp=xp)
    for array, key in zip(arrays, ["box_xy", "box_wh", "box_confidence", "box_class_probs"], strict=True):
        np.testing.assert_allclose(np.asarray(array), golden[key], rtol=1e-5, atol=1e-6)


def test_yolo_eval_matches_keras_yolo3(golden):
    outputs = [golden[f"feats{level}"][:1] for level in range(3)]
    xyxy, scores, class_ids = yolo_eval(outputs, golden["anchors"], 3, golden["image_shape"], 1000, 0.7, 0.45)
    order = np.argsort(-golden["scores"])
    expected_xyxy = golden["boxes"][order][:, [1, 0, 3, 2]].clip(0, [640, 480, 640, 480])
    np.testing.assert_allclose(xyxy, expected_xyxy, atol=0.01)
    np.testing.assert_allclose(scores, golden["scores"][order], atol=1e-6)
    assert class_ids.tolist() == golden["classes"][order].tolist()


@pytest.fixture
def two_label_logits():
    logits = make_background_logits(2, 3)
    logits[1, 2, 4:] = 20, 0, 2
    return logits


def test_box_is_reported_for_every_class_above_threshold(two_label_logits):
    xyxy, scores, class_ids = decode_output(two_label_logits)
    np.testing.assert_allclose(xyxy, [[70, 43, 90, 53]] * 2, atol=1e-4)
    np.testing.assert_allclose(scores, [0.8808, 0.5], atol=1e-4)
    assert class_ids.tolist() == [1, 0]


def test_agnostic_nms_keeps_only_best_class(two_label_logits):
    _, _, class_ids = decode_output(two_label_logits, agnostic=True)
    assert class_ids.tolist() == [1]


def test_box_count_is_unlimited():
    logits = make_background_logits(40, 40)
    logits[..., 4:6] = 20
    xyxy, _, _ = decode_output(logits)
    assert len(xyxy) == 1600


def test_extreme_logits_give_finite_box_inside_image():
    logits = make_background_logits(2, 2)
    logits[0, 0] = -500, 500, 500, 500, 500, 500, -500
    with np.errstate(over="raise", invalid="raise"):
        xyxy, _, _ = decode_output(logits)
    assert xyxy.tolist() == [[0, 0, 64, 64]]


def test_max_boxes_limits_each_class():
    cell_logits = np.tile([0, 0, -3, -3, 3, 3, 3], 3)
    outputs = [np.full((1, side, side, 21), cell_logits, np.float32) for side in (2, 4)]
    _, _, class_ids = yolo_eval(outputs, TINY_ANCHORS, 2, (64, 64), max_boxes=5)
    assert np.bincount(class_ids).tolist() == [5, 5]


def test_yolo_eval_rejects_batch():
    with pytest.raises(Yolo3Error, match="batch of 2"):
        yolo_eval([np.zeros((2, 1, 1, 18))] * 2, TINY_ANCHORS, 1, (32, 32))
