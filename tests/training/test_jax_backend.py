"""Inference and the model tests on Keras's JAX backend, which several devices need."""

import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, YOLO3, read_json_rows, run_subprocess
from tests.support.squares import get_boxes_by_name
from tests.support.videos import make_square_frames, write_clip

pytestmark = pytest.mark.slow

KERAS_TEST_FILES = [
    "model/test_builder.py",
    "model/test_loss.py",
    "engines/test_keras_engine.py",
    "yolov1/test_loss.py",
    "fcn/test_network.py",
]


@pytest.fixture
def detect_command(square_weights):
    clip_path = write_clip(Path("a.mp4"), make_square_frames(7))
    return [*YOLO3, "detect", clip_path, "--model", square_weights, "--gpu_num", 2, "--json", "a.jsonl"]


def test_detect_runs_on_two_devices(detect_command):
    result = run_subprocess(*detect_command, JAX_NUM_CPU_DEVICES=2)
    assert "on keras" in result.stderr, result.stderr
    left_edges = [get_boxes_by_name(row["detections"])["red"][0] for row in read_json_rows("a.jsonl")]
    assert left_edges == list(range(0, 112, 16))


def test_detect_rejects_more_devices_than_exist(detect_command):
    result = run_subprocess(*detect_command)
    assert result.status == 1
    assert "--gpu_num is 2" in result.stderr
    assert "no GPU" in result.stderr


def test_model_and_loss_tests_pass_on_jax():
    paths = [ROOT / "tests" / name for name in KERAS_TEST_FILES]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not openvino", *paths]
    # Eager JAX compiles every operation, and optimizing those takes far longer than running them.
    result = run_subprocess(*command, KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS=1)
    assert result.status == 0, result.stdout[-4000:] + result.stderr[-4000:]
