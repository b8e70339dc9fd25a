"""A trained model stores the score threshold and the NMS mode that did best in validation."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import run_cli
from tests.support.squares import make_scene
from yolo3 import YOLO, Detections
from yolo3.datasets import read_dataset
from yolo3.evaluation import Evaluation, evaluate
from yolo3.export import export_model
from yolo3.formats import open_model, save_model

BOX = [32, 16, 48, 32]


@pytest.fixture
def save_with_defaults(square_weights):
    """Return a function that saves a model which finds the square in a.png red at 0.99 and green at 0.5."""
    model = open_model(square_weights).load()
    model.weights["conv_1"][1][6] = 0
    Image.fromarray(make_scene(red=(2, 1))).save("a.png")
    Path("val.txt").write_text("a.png 32,16,48,32,0")
    Path("classes.txt").write_text("red\ngreen\nblue")

    def save(**defaults):
        save_model(model.with_spec(replace(model.spec, **defaults)), "a.keras")
        return "a.keras"

    return save


@pytest.mark.parametrize(
    ("defaults", "override"),
    [({"score": 0.6}, ["--score", 0.3]), ({"agnostic_nms": True}, ["--no-agnostic-nms"])],
)
def test_stored_defaults_apply_unless_overridden(save_with_defaults, capfd, defaults, override):
    model_path = save_with_defaults(**defaults)

    def detect_class_names(*options):
        result = run_cli(capfd, "detect", "a.png", "--model", model_path, "--json", "-", *options)
        return [detection["class_name"] for detection in json.loads(result.stdout)["detections"]]

    assert YOLO(model_path).detect("a.png").names == ["red"]
    assert detect_class_names() == ["red"]
    assert detect_class_names(*override) == ["red", "green"]


def test_evaluation_ignores_stored_defaults(save_with_defaults):
    model_path = save_with_defaults(score=0.6, agnostic_nms=True)
    assert evaluate(YOLO(model_path), "val.txt").detections[0].names == ["red", "green"]
    assert evaluate(YOLO(model_path, agnostic_nms=True), "val.txt").detections[0].names == ["red"]


def test_darknet_export_prints_stored_defaults(save_with_defaults, capfd):
    model_path = save_with_defaults(score=0.6, agnostic_nms=True)
    result = run_cli(capfd, "export", "--model", model_path, "--format", "darknet")
    assert "--score 0.6 --agnostic-nms" in result.stderr


def test_export_option_overrides_stored_default(save_with_defaults, capfd):
    model_path = save_with_defaults(score=0.6, agnostic_nms=True)
    assert (
        run_cli(capfd, "export", "--model", model_path, "--format", "openvino", "--no-agnostic-nms").status
        == 0
    )
    assert YOLO("a.xml", score=0.3).detect("a.png").names == ["red", "green"]


@pytest.mark.slow
@pytest.mark.parametrize(("defaults", "count"), [({}, 2), ({"score": 0.6}, 1), ({"agnostic_nms": True}, 1)])
def test_export_keeps_stored_defaults(save_with_defaults, defaults, count):
    from yolo3.export import onnx_format

    path = export_model(save_with_defaults(**defaults), "onnx", "a", nms=True)
    images = np.float32(np.vstack([make_scene(red=(2, 1)), np.zeros_like(make_scene())])[None] / 255)
    assert len(onnx_format.load_runner(path)(images)["scores"]) == count
    assert len(YOLO(path).detect("a.png")) == count


@pytest.mark.usefixtures("save_with_defaults")
@pytest.mark.parametrize(
    ("labels", "expected_agnostic_nms"), [("32,16,48,32,0", True), ("32,16,48,32,0 32,16,48,32,1", False)]
)
def test_agnostic_nms_is_chosen_unless_boxes_have_two_classes(labels, expected_agnostic_nms):
    Path("val.txt").write_text(f"a.png {labels}")
    dataset = read_dataset("val.txt")
    xyxy = np.float32([BOX, BOX, [0, 0, 9, 9]])
    detections = Detections(xyxy, np.float32([0.6, 0.6, 0.4]), np.array([0, 1, 2]), dataset.class_names)
    score, agnostic_nms = Evaluation(dataset, [detections]).find_best_defaults()
    assert agnostic_nms == expected_agnostic_nms
    assert 0.4 < score <= 0.6
