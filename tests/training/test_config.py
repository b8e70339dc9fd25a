"""The settings of a run, and the keys under which its files store them."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run_cli
from tests.support.training import make_job, make_train_arguments
from yolo3.errors import InvalidOptionError, UnusedOptionError, Yolo3Error
from yolo3.training import Job, Recipe, Training
from yolo3.training.checkpoint import Progress


def test_job_keys_are_stable():
    expected = (
        "data val images model classes anchors from_scratch precision tensorboard recipe task width backbone "
        "decoder skip_bad learns_val_part"
    )
    assert list(Job().to_dict()) == expected.split()
    assert [field.name for field in fields(Job)] == expected.split()


def test_recipe_keys_are_stable():
    expected = (
        "size_hw rectangular crop fine_head epochs minutes batch seed lr warmup final_lr weight_decay freeze "
        "bias_priors iou_weight soft_objectness ignore_iou anchor_iou neighbours mosaic mosaic_until focus "
        "zoom stretch shift hue saturation brightness flip flip_vertical quarter_turns rotate"
    )
    assert list(Job().to_dict()["recipe"]) == expected.split()
    assert [field.name for field in fields(Recipe)] == expected.split()


def test_progress_keys_are_stable():
    progress = Progress(step=1, seconds=2, history=[{"ap": 3}], planned_steps=4, pending_row={"lr": 5})
    stored = {"step": 1, "seconds": 2, "history": [{"ap": 3}], "planned": 4, "unscored": {"lr": 5}}
    assert progress.to_dict() == stored
    assert Progress.from_dict(stored) == progress


def test_job_survives_json_round_trip():
    job = Job(["a.txt", "b.txt"], task="detect", recipe=Recipe(size_hw=(64, 96), lr=0.1))
    assert Job.from_dict(json.loads(json.dumps(job.to_dict()))) == job


def test_recipe_accepts_numpy_numbers(scenes):
    Training.start(
        make_job(scenes, epochs=np.int64(2), lr=np.float32(0.5), size_hw=np.array([64, 96])), "run"
    )
    recipe = Training.resume("run").job.recipe
    assert (recipe.epochs, recipe.lr, recipe.size_hw) == (2, 0.5, (64, 96))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("epochs", 0, "an integer of 1 or more"),
        ("epochs", 1.5, "an integer of 1 or more"),
        ("mosaic", 2, "a number from 0 to 1"),
        ("lr", float("inf"), "a number of 1e-12 or more"),
        ("flip", 1, "true or false"),
    ],
)
def test_recipe_rejects_invalid_value(name, value, expected):
    with pytest.raises(InvalidOptionError) as raised:
        Recipe(**{name: value})
    assert (raised.value.name, raised.value.value, raised.value.expected) == (name, value, expected)


def test_recipe_rejects_both_minutes_and_epochs():
    with pytest.raises(Yolo3Error, match="`minutes` and `epochs`"):
        Recipe(minutes=1, epochs=3)


def test_defaults_fill_only_unset_fields():
    assert Recipe(freeze=0).with_defaults(freeze=2, epochs=5) == Recipe(freeze=0, epochs=5)


def test_default_epochs_do_not_apply_under_time_limit():
    assert Recipe(minutes=1).with_defaults(epochs=5).epochs is None


def test_task_rejects_setting_of_another_task():
    with pytest.raises(UnusedOptionError) as raised:
        Training.start(Job(model="yolov3-tiny", from_scratch=True, width=0.5))
    assert raised.value.name == "width"


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ("--epochs 0", "--epochs is 0"),
        ("--set mosaic=2", "mosaic is 2"),
        ("--set flip=1", "true or false"),
        ("--size 100", "multiples of 16"),
        ("--val missing.txt", "missing.txt: no such file"),
        ("--resume", "logs: holds no run"),
    ],
)
def test_invalid_option_creates_no_run_directory(scenes, capfd, options, expected_text):
    result = run_cli(capfd, *make_train_arguments(scenes, *options.split()))
    assert result.status == 1, result.stderr
    assert expected_text in result.stderr
    assert list(Path().iterdir()) == []
