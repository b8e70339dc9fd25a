"""`Model`, which is in memory, in the places that also take a model on disk."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene
from yolo3 import YOLO, Yolo3Error
from yolo3.formats import open_model, save_model
from yolo3.model.base import Model


@pytest.fixture
def model(square_weights):
    return open_model(square_weights).load()


@pytest.mark.parametrize("engine", ["openvino", "keras"])
def test_model_detects_and_keeps_its_weights(model, engine):
    assert get_boxes_by_name(YOLO(model, engine=engine).detect(make_scene())) == SCENE_BOXES
    assert model.weights.keys() == model.spec.weight_shapes.keys()


def test_model_round_trips_through_file(model):
    save_model(model, "model.keras")
    reloaded = open_model("model.keras").load()
    assert reloaded.spec == model.spec
    np.testing.assert_equal(reloaded.weights, model.weights)


def test_open_model_applies_class_names_to_model(model):
    Path("names.txt").write_text("a\nb\nc\n")
    renamed = open_model(model, classes_path="names.txt")
    assert isinstance(renamed, Model)
    assert renamed.spec.class_names == ("a", "b", "c")


def test_fingerprint_depends_on_weights(model, square_weights):
    fingerprint = model.compute_fingerprint()
    assert open_model(square_weights).load().compute_fingerprint() == fingerprint
    model.weights["conv_1"][1][0] += 1
    assert model.compute_fingerprint() != fingerprint


def test_model_with_nan_weights_is_not_saved(model):
    model.weights["conv_1"][1][0] = np.nan
    with pytest.raises(Yolo3Error, match="conv_1"):
        save_model(model, "model.keras")
    assert not Path("model.keras").exists()
