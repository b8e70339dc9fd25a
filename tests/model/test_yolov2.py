"""YOLOv2's [region] head, end to end. [reorg] and the exports of both are tested with the other layers."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.darknet import format_cfg, run_with_random_weights, write_weights
from tests.support.networks import make_conv, make_pool
from yolo3 import YOLO, Yolo3Error
from yolo3.errors import InvalidFileError
from yolo3.export import export_model
from yolo3.fcn.spec import FcnSpec
from yolo3.formats import open_model, save_model

ANCHORS = np.array([[0.5, 0.75], [1.25, 1.0]])  # in cells of 8 pixels
SECTIONS = [
    ("net", {"width": 48, "height": 32, "channels": 3}),
    make_conv(8, stride=2),
    make_pool(2, 2),
    ("reorg", {"stride": 2}),
    make_conv(16, 1, "linear", batch_normalize=0),
    ("region", {"anchors": "0.5,0.75, 1.25,1", "num": 2, "classes": 3, "softmax": 1, "coords": 4}),
]
IMAGE = np.random.default_rng(1).integers(0, 256, (32, 48, 3), np.uint8)


@pytest.fixture(autouse=True)
def logits(_enter_empty_directory):
    """Write v2.cfg and v2.weights, and return their reference logits for `IMAGE`, as (H, W, A, 5 + C)."""
    [output], arrays = run_with_random_weights(SECTIONS, IMAGE / 255, np.random.default_rng(0))
    Path("v2.cfg").write_text(format_cfg(SECTIONS))
    write_weights(Path("v2.weights"), arrays)
    return output.reshape(4, 6, 2, 8)


def assert_top_detections_match(path, logits, **options):
    sigmoids = 1 / (1 + np.exp(-logits))
    exponentials = np.exp(logits[..., 5:])
    scores = sigmoids[..., 4:5] * exponentials / exponentials.sum(-1, keepdims=True)
    row, column, anchor, class_id = np.unravel_index(np.argsort(-scores, axis=None)[:10], scores.shape)
    centers = 8 * (sigmoids[row, column, anchor, :2] + np.stack([column, row], -1))
    half_sizes = 4 * np.exp(logits[row, column, anchor, 2:4]) * ANCHORS[anchor]
    expected_xyxy = np.hstack([centers - half_sizes, centers + half_sizes]).clip(0, [48, 32] * 2)

    detections = YOLO(path, score=0, iou=1, precision="f32", **options).detect(IMAGE)[:10]
    np.testing.assert_equal(detections.class_ids, class_id)
    np.testing.assert_allclose(detections.scores, scores[row, column, anchor, class_id], atol=1e-4)
    np.testing.assert_allclose(detections.xyxy, expected_xyxy, atol=0.01)


@pytest.mark.parametrize("engine", ["openvino", "keras"])
def test_region_head_uses_softmax_and_anchors_in_cells(logits, engine):
    assert_top_detections_match("v2.weights", logits, engine=engine)


def test_region_head_is_saved_in_format_version_3(logits):
    save_model(open_model("v2.weights"), "v2.keras")
    assert_top_detections_match("v2.keras", logits)
    assert json.loads(open_model("v2.keras").spec.to_json())["format_version"] == 3


def test_region_head_round_trips_through_cfg(logits):
    assert_top_detections_match(export_model("v2.weights", "darknet", "out"), logits)


def test_reorg_network_accepts_another_fixed_size():
    assert len(YOLO("v2.weights", model_image_size=64, score=0, iou=1).detect(IMAGE)) > 4 * 6 * 2 * 3


def test_reorg_network_rejects_variable_size():
    with pytest.raises(InvalidFileError, match="one input size"):
        YOLO("v2.weights", model_image_size=(None, None))


def test_region_head_rejects_anchor_file_in_cells():
    Path("anchors.txt").write_text("0.5,0.75, 1.25,1")
    with pytest.raises(InvalidFileError, match=r"in cells.*by 8") as caught:
        YOLO("v2.weights", "anchors.txt")
    assert caught.value.location.path == Path("anchors.txt")


def test_reorg_network_is_rejected_as_segmentation_backbone():
    with pytest.raises(Yolo3Error, match=r"\[reorg\]"):
        FcnSpec(open_model("v2.weights").spec.architecture, ("a", "b"), "letterbox")
