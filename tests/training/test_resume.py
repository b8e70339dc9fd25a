"""Interrupting a run, and resuming it."""

import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import (
    ROOT,
    YOLO3,
    run_cli,
    run_subprocess,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.training import (
    make_job,
    make_train_arguments,
    read_flat_weights,
    read_log,
    take_steps,
    write_training_files,
)
from yolo3._util.files import MissingFileError
from yolo3.errors import InvalidFileError
from yolo3.media.images import read_image
from yolo3.training import Job, Recipe, Training
from yolo3.training.checkpoint import RunLockedError
from yolo3.training.resume import (
    DataChangedError,
    DataNotFoundError,
    SettingsChangedError,
    reject_changed_settings,
)
from yolo3.yolov3.task import YoloV3Task

KILL_WHILE_SAVING = """
import os, pathlib, signal, sys
from yolo3.cli import main

replace_file = pathlib.Path.replace

def kill_before_rename(path, target):
    if target.name == "last.keras":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace_file(path, target)

pathlib.Path.replace = kill_before_rename
sys.exit(main())
"""
INTERRUPT_DURING_STEP_70 = """
import signal, sys
from yolo3.cli import main
from yolo3.training.schedule import Schedule

record_step = Schedule.record_step

def interrupt_and_record(schedule):
    if schedule._progress.step == 69:
        signal.raise_signal(signal.SIGINT)
    record_step(schedule)

Schedule.record_step = interrupt_and_record
sys.exit(main())
"""


@pytest.fixture(scope="module")
def reference_run(scenes, tmp_path_factory):
    """Return the directory of an uninterrupted run of 15 steps."""
    return Training.start(make_job(scenes, epochs=3), tmp_path_factory.mktemp("reference")).run().parent


def assert_same_weights(model_path, expected_path):
    np.testing.assert_allclose(read_flat_weights(model_path), read_flat_weights(expected_path), atol=1e-5)


def test_resumed_run_matches_uninterrupted_run(scenes, reference_run):
    take_steps(Training.start(make_job(scenes, epochs=3), "run"), 7)
    training = Training.resume("run")
    assert training.progress.step == 7
    training.run()
    assert_same_weights("run/last.keras", reference_run / "last.keras")


def test_validation_error_loses_no_step(scenes, reference_run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(YoloV3Task, "validate_model", lambda *_: 1 / 0)
        Training.start(make_job(scenes, epochs=3), "run").run()
    training = Training.resume("run")
    assert training.progress.step == 15
    assert_same_weights(training.run(), reference_run / "best.keras")
    [row] = read_log("run")
    [expected_row] = read_log(reference_run)
    assert float(row["box_loss"]) == pytest.approx(float(expected_row["box_loss"]), rel=1e-3)


def test_unreadable_image_loses_no_step(scenes):
    training = Training.start(make_job(scenes, epochs=3), "run")
    get_batch = training.data_loader.get_batch

    def fail_from_step_7(step, indices):
        return get_batch(step, indices) if step < 7 else read_image(Path("missing.jpg"))

    training.data_loader.get_batch = fail_from_step_7
    with pytest.raises(MissingFileError):
        training.run()
    assert Training.resume("run").progress.step == 7


def test_run_in_progress_cannot_be_resumed(scenes):
    steps = Training.start(make_job(scenes, epochs=3), "run").steps()
    next(steps)
    with pytest.raises(RunLockedError):
        Training.resume("run").run()
    steps.close()


def test_resume_rejects_changed_labels():
    Training.start(make_job(write_training_files(Path(), image_count=4)))
    Path("train.txt").write_text(Path("train.txt").read_text().replace("\n", " 1,1,9,9,0\n", 1))
    with pytest.raises(DataChangedError):
        Training.resume()


def test_resume_rejects_run_of_later_version(scenes):
    settings_path = Training.start(make_job(scenes)).directory.settings_path
    settings_path.write_text(settings_path.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(InvalidFileError) as raised:
        Training.resume()
    assert raised.value.location.path == settings_path


def test_changed_settings_are_rejected():
    with pytest.raises(SettingsChangedError) as raised:
        reject_changed_settings(Job(model="a.cfg"), Job(model="b.cfg", recipe=Recipe(batch=4)))
    assert raised.value.changes == {"model": ("a.cfg", "b.cfg"), "batch": (8, 4)}


def test_paths_and_precision_may_change():
    saved = Job("old/a.txt", model="C:\\old\\a.cfg", precision="f16")
    reject_changed_settings(saved, Job("new/b.txt", model="new/a.cfg", precision="f32"))


def test_run_resumes_after_it_and_its_data_have_moved(scenes, capfd, monkeypatch):
    shutil.copytree(scenes, "project/data")
    with monkeypatch.context() as patch:
        patch.chdir("project")
        take_steps(Training.start(make_job(Path("data"), epochs=1)), 1)

    Path("project").rename("moved")
    assert Training.resume("moved/logs/001").job.data == os.fspath(Path("moved/data/train.txt").absolute())

    Path("moved/data").rename("elsewhere")
    with pytest.raises(DataNotFoundError) as raised:
        Training.resume("moved/logs/001")
    assert raised.value.path == Path("moved/data/train.txt").absolute()
    assert "DATA" in run_cli(capfd, "train", "--resume", "--out", "moved/logs/001").stderr

    result = run_cli(capfd, *make_train_arguments(Path("elsewhere"), "--resume", "--out", "moved/logs/001"))
    assert result.status == 0, result.stderr
    assert "from step 1" in result.stderr
    assert Training.resume("moved/logs/001").progress.step == 5


def test_run_resumes_in_another_precision(scenes):
    take_steps(Training.start(replace(make_job(scenes, epochs=1), precision="f32"), "run"), 1)

    training = Training.resume("run", precision="f16")
    assert (training.progress.step, training.job.precision) == (1, "f16")
    take_steps(training, 1)

    training = Training.resume("run")
    assert training.progress.step == 2
    assert training.job.precision != "f16"  # no CPU trains well in it
    training.run()
    _, (update_count, _, momentum, *_) = training.directory.read_training_state()
    assert update_count >= 4  # f16 skips an update whose gradients overflow
    assert momentum.shape == (3, 3, 3, 4)


@pytest.mark.slow
def test_run_survives_kills_and_ctrl_c(scenes):
    run_path = Path("logs/001")
    process = start_process(
        sys.executable, ROOT / "train.py", *make_train_arguments(scenes, "--epochs", 36)[1:]
    )
    wait_until((run_path / "recipe.json").exists)
    process.kill()
    wait_for_process(process)

    result = run_subprocess(sys.executable, "-c", KILL_WHILE_SAVING, "train", "--resume")
    assert result.status == -signal.SIGKILL, result.stderr
    assert list(run_path.glob(".partial-*.keras"))

    result = run_subprocess(sys.executable, "-c", INTERRUPT_DURING_STEP_70, "train", "--resume")
    assert result.status == 130, result.stderr
    assert "yolo3 train --resume --out logs/001" in result.stderr

    result = run_subprocess(*YOLO3, "train", "--resume")
    assert result.status == 0, result.stderr
    assert "from step 70" in result.stderr
    assert "WARNING" not in result.stderr
    assert [int(row["step"]) for row in read_log(run_path)] == [60, 120, 180]
    assert not list(run_path.glob(".partial*"))
