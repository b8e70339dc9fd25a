"""The workspace: its stored format, its protection, and resuming one that a previous release wrote."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.commands import run_subprocess
from tests.support.releases import get_release_path
from tests.support.squares import get_boxes_by_name, make_scene
from yolo3 import YOLO
from yolo3.shrink import Comparison
from yolo3.shrink.latency import Latency
from yolo3.shrink.workspace import (
    CorruptWorkspaceError,
    Workspace,
    WorkspaceExistsError,
    WorkspaceMismatchError,
)
from yolo3.training.checkpoint import DirectoryInUseError

OUTPUT_PATH = Path("small.keras")
WORKSPACE_PATH = Path(".small.keras.unfinished")
SETTINGS = {"model": "ab", "data": [7], "only": [0], "val": None, "gpu_num": 1, "epochs": 2, "seed": 3}


@pytest.fixture
def state_path():
    """Leave a workspace with one finished round, and return the path of its state."""
    workspace = Workspace(OUTPUT_PATH, SETTINGS)
    with pytest.raises(KeyboardInterrupt), workspace.open(resume=False):
        workspace.begin_round(Latency(9, 2))
        workspace.next_run.last_path.touch()
        workspace.end_round(Comparison(0.5, 0.8, 1.0, 0.6, 2.0, 0.95, 0.9, 11, 12, 32))
        raise KeyboardInterrupt
    return WORKSPACE_PATH / "shrink.json"


def open_workspace(resume, **changes):
    with Workspace(OUTPUT_PATH, SETTINGS | changes).open(resume):
        pass


def test_state_keeps_its_keys(state_path):
    assert (WORKSPACE_PATH / "round-1/last.keras").exists()
    assert json.loads(state_path.read_text()) == {
        "settings": {
            "--model": "ab",
            "DATA": [7],
            "--only": [0],
            "--val": None,
            "--gpu_num": 1,
            "--epochs": 2,
            "--seed": 3,
        },
        "timings": [[9, 2]],
        "verdicts": [
            {
                "ap": 0.5,
                "ap50": 0.8,
                "loss": 1.0,
                "augmented_loss": 0.6,
                "standard_error": 2.0,
                "agreement": 0.95,
                "min_agreement": 0.9,
                "image_count": 11,
                "object_count": 12,
                "views_per_image": 32,
            }
        ],
    }


def test_existing_workspace_requires_resume(state_path):
    with pytest.raises(WorkspaceExistsError):
        open_workspace(resume=False)
    assert state_path.exists()


def test_resume_rejects_changed_settings(state_path):
    with pytest.raises(WorkspaceMismatchError) as raised:
        open_workspace(resume=True, data=[8], seed=4)
    assert raised.value.changed_settings == ["data", "seed"]
    assert state_path.exists()


def test_resume_rejects_corrupt_state(state_path):
    state_path.write_text("[]")
    with pytest.raises(CorruptWorkspaceError) as raised:
        open_workspace(resume=True)
    assert raised.value.location.path == state_path


def test_user_directory_with_the_workspace_name_is_not_modified(run_shrink, dataset_path):
    WORKSPACE_PATH.mkdir()
    (WORKSPACE_PATH / "notes.txt").write_text("user content")
    with pytest.raises(DirectoryInUseError):
        run_shrink(dataset_path, resume=True)
    assert (WORKSPACE_PATH / "notes.txt").read_text() == "user content"


# Interrupts a shrink of footage and one of labeled data, each after the first training step.
PREVIOUS_RELEASE_SCRIPT = """
from contextlib import suppress
from yolo3.shrink import shrink_model, timing

def interrupt_training(title, completed, total):
    if title.endswith("training"):
        raise KeyboardInterrupt

timing.Stopwatch.time = lambda _, network: timing.Timing(10, network.architecture.parameter_count / 1000)
for data, output in (("camera.mp4", "footage.keras"), ("data", "labeled.keras")):
    with suppress(KeyboardInterrupt):
        shrink_model("teacher.weights", data, output, speedup=5, epochs=1, on_progress=interrupt_training)
"""


@pytest.mark.slow
def test_workspaces_of_a_previous_release_resume(run_shrink, dataset_path, clip_path):
    release_path = get_release_path("6734424")
    result = run_subprocess(sys.executable, "-c", PREVIOUS_RELEASE_SCRIPT, PYTHONPATH=release_path)
    assert result.status == 0, result.stderr
    for data, output in ((clip_path, "footage.keras"), (dataset_path, "labeled.keras")):
        stages = []
        run_shrink(
            data,
            output=output,
            speedup=5,
            resume=True,
            on_progress=lambda *stage, to=stages: to.append(stage),
        )
        assert stages[0][:2] == ("Round 1, training", 2)  # no sampling, labeling, pruning or step is repeated
        assert sorted(get_boxes_by_name(YOLO(output).detect(make_scene()))) == ["blue", "red"]
