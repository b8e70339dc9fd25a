"""The data loader as users' own Keras loops use it."""

import itertools
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import ROOT, run_cli
from tests.support.training import NO_GEOMETRIC_AUGMENTATION
from yolo3.datasets import read_dataset
from yolo3.demo.files import write_scenes
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.model import preprocess_true_boxes
from yolo3.training import Recipe
from yolo3.yolov3 import YoloV3DataLoader

ANCHORS = [(4 * size, 5 * size) for size in range(1, 10)]
INPUT_HW = (96, 128)
RECIPE = Recipe(batch=4, epochs=10)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read_dataset(write_scenes(tmp_path_factory.mktemp("scenes"), "train", 8, np.random.default_rng(0)))


def load_batches(dataset, count, recipe=RECIPE, anchors=ANCHORS, first_step=0):
    data_loader = YoloV3DataLoader.from_anchors(dataset, anchors, INPUT_HW, recipe)
    with closing(data_loader.generate_keras_batches(first_step)) as batches:
        return list(itertools.islice(batches, count))


def test_batch_has_documented_shapes_and_range(dataset):
    [(images, targets)] = load_batches(dataset, 1)
    assert (images.shape, images.dtype) == ((4, 96, 128, 3), np.float32)
    assert 0 <= images.min() < 0.5 < images.max() <= 1
    assert [target.shape for target in targets] == [(4, 3, 4, 3, 9), (4, 6, 8, 3, 9), (4, 12, 16, 3, 9)]


@pytest.mark.parametrize("anchor_count", [6, 9])
def test_targets_match_preprocess_true_boxes(dataset, anchor_count):
    anchors = ANCHORS[:anchor_count]
    recipe = replace(RECIPE, **NO_GEOMETRIC_AUGMENTATION)  # so that no box is cropped to an ignored region
    [(_, targets)] = load_batches(dataset, 1, recipe, anchors)
    data_loader = YoloV3DataLoader.from_anchors(dataset, anchors, INPUT_HW, recipe)
    for index in range(recipe.batch):
        example = data_loader.get_example(0, index)
        true_boxes = np.column_stack([example.xyxy, example.class_ids])[None]
        expected = preprocess_true_boxes(true_boxes, INPUT_HW, anchors, len(dataset.class_names))
        assert any(target.any() for target in expected)
        np.testing.assert_equal([target[index, None] for target in targets], expected)


def test_batches_depend_only_on_seed_and_step(dataset):
    batches = load_batches(dataset, 4)
    np.testing.assert_equal(load_batches(dataset, 1, first_step=3), batches[3:])
    [(other_images, _)] = load_batches(dataset, 1, replace(RECIPE, seed=1))
    assert not np.array_equal(other_images, batches[0][0])


def test_batches_continue_after_last_epoch(dataset):
    assert len(load_batches(dataset, 5, replace(RECIPE, epochs=1))) == 5


@pytest.mark.parametrize(
    ("anchors", "recipe", "expected_name"), [(ANCHORS[:5], RECIPE, "anchors"), (ANCHORS, Recipe(), "epochs")]
)
def test_invalid_argument_is_rejected(dataset, anchors, recipe, expected_name):
    with pytest.raises(InvalidOptionError) as raised:
        YoloV3DataLoader.from_anchors(dataset, anchors, INPUT_HW, recipe)
    assert raised.value.name == expected_name


def test_empty_dataset_is_rejected(dataset):
    with pytest.raises(Yolo3Error, match="no boxes"):
        YoloV3DataLoader.from_anchors(replace(dataset, samples=[]), ANCHORS, INPUT_HW, RECIPE)


def test_documented_training_loop_lowers_loss_and_saves_usable_model(capfd):
    write_scenes(Path(), "train", 8, np.random.default_rng(0))
    Path("anchors.txt").write_text(run_cli(capfd, "anchors", "train.txt", "--count", 6, "--size", 64).stdout)
    section = (ROOT / "docs/training.md").read_text().partition("## Your own training loop")[2]
    code = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    for documented, smaller in (("(416, 416)", "(64, 64)"), ("epochs=50", "epochs=8")):
        assert documented in code
        code = code.replace(documented, smaller)
    from yolo3.runtime.backend import keras

    keras.utils.set_random_seed(0)
    namespace = {}
    exec(code, namespace)
    losses = namespace["history"].history["loss"]
    assert losses[-1] < 0.7 * losses[0]
    assert len(namespace["detections"].class_names) == 4
