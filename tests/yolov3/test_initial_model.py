"""The weights and the anchors that a run starts from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support import labels
from tests.support.darknet import write_weights
from tests.support.legacy import write_keras2_file
from yolo3.datasets import read_dataset
from yolo3.errors import InvalidFileError, InvalidOptionError
from yolo3.formats import open_model
from yolo3.model.networks import build_darknet53, build_yolov3_tiny
from yolo3.training import Job, Recipe
from yolo3.yolov3.task import YoloV3Task


@pytest.fixture
def create_model():
    """Write a dataset to plain/, and return a function that resolves a job and its initial model for it."""
    data_path = labels.write_keras_dataset()

    def create(model, **options):
        return YoloV3Task().create_model(
            Job(data_path, model=model, **options), read_dataset(data_path), None
        )

    return create


@pytest.fixture
def backbone_path():
    architecture = build_yolov3_tiny()
    backbone = replace(architecture, layers=architecture.layers[:15])
    return write_weights(Path("yolov3-tiny.conv.15"), [np.full(backbone.parameter_count, 0.5)])


def test_known_classes_keep_their_weights(create_model, square_weights):
    Path("plain/classes.txt").write_text("Blue\nnew\nred\n")
    _, model = create_model(square_weights)
    assert model.spec.class_names == ("Blue", "new", "red")
    old_arrays = open_model(square_weights).load().weights["conv_1"]
    for old, new in zip(old_arrays, model.weights["conv_1"], strict=True):
        np.testing.assert_equal(new[..., [4, 5, 7]], old[..., [4, 7, 5]])
        assert not np.array_equal(new[..., 6], old[..., 6])


@pytest.mark.parametrize(
    ("size_hw", "from_scratch", "expected_anchor"),
    [
        (None, False, (16, 16)),
        ((192, 192), False, (16, 16)),  # an IoU of 0.44 is enough for pretrained heads
        ((192, 192), True, (24, 24)),
        ((512, 512), False, (64, 63)),  # the median, in input pixels
    ],
)
def test_anchors_are_refitted_only_if_iou_is_low(
    create_model, square_weights, size_hw, from_scratch, expected_anchor
):
    _, model = create_model(square_weights, recipe=Recipe(size_hw=size_hw), from_scratch=from_scratch)
    assert model.architecture.heads[0].anchors == (expected_anchor,)


def test_every_anchor_of_anchor_file_is_used(create_model):
    Path("anchors.txt").write_text("6,6, 1,1, 2,2, 3,3, 4,4, 5,5")
    _, model = create_model("yolov3-tiny", from_scratch=True, anchors="anchors.txt")
    assert [head.masked_anchors[:, 0].tolist() for head in model.architecture.heads] == [[4, 5, 6], [1, 2, 3]]


def test_darknet_backbone_initializes_its_network(create_model, backbone_path):
    job, model = create_model(backbone_path)
    assert len(model.architecture.heads) == 2
    assert job.recipe.freeze == 2
    assert (model.weights["conv_14"][0] == 0.5).all()
    assert not (model.weights["conv_18"][0] == 0.5).any()


def test_truncated_backbone_is_rejected(create_model, backbone_path):
    backbone_path.write_bytes(backbone_path.read_bytes()[:-400])
    with pytest.raises(InvalidFileError, match="truncated") as raised:
        create_model(backbone_path)
    assert raised.value.location.path == backbone_path


@pytest.mark.parametrize(("architecture", "head_count"), [(build_yolov3_tiny(7), 2), (build_darknet53(), 3)])
def test_keras_yolo3_weights_need_no_anchor_or_class_file(create_model, architecture, head_count):
    Path("model_data").mkdir()
    Path(write_keras2_file(architecture)).rename("model_data/yolo_weights.h5")
    _, model = create_model(YoloV3Task().get_default_model(0))
    assert len(model.architecture.heads) == head_count
    assert model.architecture.epsilon == 0.001
    assert model.weights["conv_0"][0].min() == 1


def test_random_weights_are_not_frozen_by_default(create_model):
    job, _ = create_model("yolov3-tiny.cfg", from_scratch=True)
    assert job.recipe.freeze == 0


def test_freezing_random_weights_is_rejected(create_model):
    with pytest.raises(InvalidOptionError, match="at most 0") as raised:
        create_model("yolov3-tiny", from_scratch=True, recipe=Recipe(freeze=3))
    assert (raised.value.name, raised.value.value) == ("freeze", 3)
