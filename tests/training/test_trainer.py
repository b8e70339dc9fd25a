"""Runs from their first step to their last, and the files that they write."""

import io
import json
import zipfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.commands import run_cli
from tests.support.training import (
    NO_GEOMETRIC_AUGMENTATION,
    make_job,
    make_train_arguments,
    read_log,
    take_steps,
    write_training_files,
)
from yolo3 import YOLO, Yolo3Error
from yolo3.cli import main
from yolo3.evaluation import evaluate
from yolo3.formats import open_model
from yolo3.training import RECIPES, Job, Recipe, Training, schedule
from yolo3.training.trainer import DivergenceError


@pytest.fixture(scope="module")
def few_scenes(tmp_path_factory):
    """Return training files with 16 training images."""
    return write_training_files(tmp_path_factory.mktemp("scenes"), image_count=18)


@pytest.fixture(scope="module")
def finished_run(scenes, tmp_path_factory):
    """Run the train command for 70 steps, and return its working directory, run directory and output."""
    working_directory = tmp_path_factory.mktemp("project")
    options = ["--epochs", 14, "--tensorboard", "--no-flip", "--set", "zoom=0.1"]
    arguments = make_train_arguments(scenes, *options, cfg_name="small.cfg")
    with (
        chdir(working_directory),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
    ):
        assert main(list(map(str, arguments))) == 0
    return SimpleNamespace(
        working_directory=working_directory,
        path=working_directory / "logs/001",
        arguments=arguments,
        stdout=stdout.getvalue(),
        stderr=stderr.getvalue(),
    )


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_recipe_overfits_training_data(few_scenes, recipe_name):
    """Overfitting is quick. The test of the demo command covers generalization."""
    settings = {"epochs": 80, "lr": 0.005, **NO_GEOMETRIC_AUGMENTATION}
    training = Training.start(make_job(few_scenes, "small.cfg", RECIPES[recipe_name], **settings))
    best = YOLO(training.run())
    assert evaluate(YOLO(training.directory.last_path), training.train).ap50 > 0.7
    assert (best.score, best.agnostic_nms) == evaluate(best, training.val).find_best_defaults()


def test_command_prints_split_sizes_and_best_model(finished_run):
    assert ["Images", "36", "4"] in [line.split() for line in finished_run.stderr.splitlines()]
    assert "Best: logs/001/best.keras" in finished_run.stdout


def test_run_directory_has_documented_files(finished_run):
    assert sorted(path.name for path in finished_run.path.glob("[!.]*")) == [
        "batch.jpg", "best.keras", "classes.txt", "curves.png", "last.keras", "log.csv", "recipe.json",
        "report.html", "tensorboard", "val.txt",
    ]  # fmt: skip


def test_recipe_json_stores_explicit_and_resolved_settings(finished_run):
    recipe = json.loads((finished_run.path / "recipe.json").read_text())["job"]["recipe"]
    assert (recipe["flip"], recipe["zoom"], recipe["size_hw"]) == (False, 0.1, [96, 96])


def test_log_has_row_for_each_validation(finished_run):
    assert [row["epoch"] for row in read_log(finished_run.path)] == ["12", "14"]


def test_log_columns_are_stable(finished_run):
    header = (finished_run.path / "log.csv").read_text().splitlines()[0]
    assert header == "epoch,step,seconds,data_wait_seconds,lr,box_loss,objectness_loss,classes_loss,ap,ap50"


def test_tensorboard_has_event_for_each_validation(finished_run):
    import tensorflow as tf

    [events_path] = (finished_run.path / "tensorboard").iterdir()
    events = [tf.compat.v1.Event.FromString(x.numpy()) for x in tf.data.TFRecordDataset(str(events_path))]
    assert [event.step for event in events for value in event.summary.value if value.tag == "ap"] == [60, 70]


@pytest.mark.parametrize("file_name", ["best.keras", "last.keras"])
def test_checkpoint_loads_in_plain_keras_as_float32(finished_run, file_name):
    from yolo3.runtime.backend import keras

    network = keras.saving.load_model(finished_run.path / file_name)
    assert {layer.dtype_policy.name for layer in network.layers} == {"float32"}


def test_best_model_has_best_logged_ap(finished_run):
    best_ap = max(float(row["ap"]) for row in read_log(finished_run.path))
    evaluation = evaluate(YOLO(finished_run.path / "best.keras"), finished_run.path / "val.txt")
    assert evaluation.ap == pytest.approx(best_ap, abs=0.03)


def test_checkpoint_layout_is_stable(finished_run):
    """Runs of earlier releases must resume. If this fails, they need a migration."""
    with zipfile.ZipFile(finished_run.path / "last.keras") as archive:
        assert json.loads(archive.read("training/progress.json")).keys() == {"step", "seconds", "history"}
        state = list(np.load(io.BytesIO(archive.read("training/state.npz"))).values())
    # The step count and the learning rate, then the momentum and the velocity of each trainable array.
    assert [array.shape for array in state[:6]] == [(), (), (3, 3, 3, 16), (3, 3, 3, 16), (16,), (16,)]
    assert state[0] == 70
    assert state[2].min() < 0
    assert state[3].min() >= 0
    assert len(state) == 48


def test_command_refuses_to_overwrite_run(finished_run, capfd):
    result = run_cli(capfd, *finished_run.arguments, "--out", finished_run.path)
    assert result.status == 1
    assert "never overwritten; --resume" in result.stderr


def test_command_refuses_to_resume_with_other_setting(finished_run, capfd, monkeypatch):
    monkeypatch.chdir(finished_run.working_directory)
    result = run_cli(capfd, "train", "--resume", "--lr", 0.5)
    assert result.status == 1
    assert "--lr was 0.002, not 0.5" in result.stderr


def test_command_resumes_with_original_options(finished_run, capfd, monkeypatch):
    monkeypatch.chdir(finished_run.working_directory)
    assert run_cli(capfd, *finished_run.arguments, "--resume").status == 0


def test_frozen_layers_do_not_change(scenes, finished_run):
    initial_path = finished_run.path / "best.keras"
    job = Job(scenes / "train.txt", model=initial_path, recipe=Recipe(epochs=1, freeze=2))
    before, after = (open_model(path).load().weights for path in (initial_path, Training.start(job).run()))
    unchanged = [name for name in before if all(map(np.array_equal, before[name], after[name], strict=True))]
    assert unchanged == ["conv_0", "norm_0", "conv_1", "norm_1"]


def test_out_of_memory_error_names_batch_option(scenes, monkeypatch):
    import tensorflow as tf

    from yolo3.runtime.backend import keras

    def raise_out_of_memory(*_, **__):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(keras.Model, "train_on_batch", raise_out_of_memory)
    with pytest.raises(Yolo3Error, match="`batch`"):
        Training.start(make_job(scenes)).run()


def test_divergence_ends_run_and_keeps_last_checkpoint(scenes, monkeypatch):
    monkeypatch.setattr(schedule, "compute_learning_rate", lambda _, step, __: 1e-3 if step < 62 else 1e30)
    with pytest.raises(DivergenceError, match=r"`lr=0.0002`.*last.keras") as raised:
        Training.start(make_job(scenes, epochs=20)).run()
    assert raised.value.checkpoint_step == 60
    assert Training.resume().progress.step == 60


def test_log_that_cannot_be_replaced_does_not_end_run(scenes, monkeypatch, caplog):
    """Windows denies the rename while Excel has the file open."""
    replace_file = Path.replace

    def deny_replacing_log(path, target):
        if target.name == "log.csv":
            raise PermissionError(13, "Access is denied", str(path))
        return replace_file(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", deny_replacing_log)
        assert Training.start(make_job(scenes, epochs=1), "run").run().exists()
    assert "open in another program" in caplog.text
    Training.resume("run").run()
    assert len(read_log("run")) == 1


def test_time_limit_determines_step_count_across_resumes(scenes):
    def use_step_clock(training):
        training.clock = lambda: 2 * training.progress.step  # each step takes 2 seconds
        return training

    take_steps(use_step_clock(Training.start(make_job(scenes, minutes=1), "run")), 12)
    for _ in range(2):  # the second has no steps left
        use_step_clock(Training.resume("run")).run()
    [row] = read_log("run")
    assert 25 <= int(row["step"]) <= 30
    assert float(row["lr"]) < Recipe().peak_lr / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "precision", "epochs"), [("yolov3", "auto", 1), ("yolov3-tiny", "f16", 4)]
)
def test_gradients_reach_all_layers_of_built_in_network(few_scenes, network, precision, epochs):
    job = make_job(few_scenes, epochs=epochs, batch=16, size_hw=(64, 64))  # f16 may skip its first updates
    weights = (
        open_model(Training.start(replace(job, model=network, precision=precision)).run()).load().weights
    )
    # Beta starts at 0 and has no weight decay, so only a gradient changes it.
    untrained = [name for name, arrays in weights.items() if name.startswith("norm") and not arrays[1].any()]
    assert untrained == []
