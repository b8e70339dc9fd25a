"""Behavior on GPUs, CPUs and operating systems that the tests can only simulate."""

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, run_subprocess
from tests.support.squares import save_scene
from yolo3 import Yolo3Error
from yolo3.engines.selection import resolve_training_precision
from yolo3.runtime import cpu, cuda
from yolo3.runtime.openvino import get_cpu_precisions, ov
from yolo3.training import Cluster
from yolo3.yolov3.task import YoloV3Task

# JAX discovers this module as it does its real plugin, and fails to start it.
BROKEN_JAX_PLUGIN = """
def initialize():
    from jax._src import xla_bridge

    def start():
        raise RuntimeError("the driver is too old")

    xla_bridge.register_backend_factory("broken_cuda", start, priority=500, fail_quietly=False)
"""
CLI_WITH_FAKE_CUDNN = """
import sys, yolo3.cli, yolo3.runtime.cuda
yolo3.runtime.cuda.is_installed = lambda: True
sys.exit(yolo3.cli.main())
"""
SLOW_SHUTDOWN_SCRIPT = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("working", flush=True)
    for _ in range(600):  # A signal that arrives just before a sleep does not shorten it.
        time.sleep(0.1)
except KeyboardInterrupt:
    time.sleep(1)
    print("saved")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_jax_plugin", "options", "failing_backend"),
    [
        (False, "", "tensorflow"),  # as with PyTorch's cuDNN
        (True, "", "jax"),
        (True, "--engine keras", "jax"),
        (True, "--engine keras --gpu_num 0", None),
    ],
)
def test_broken_gpu_falls_back_to_cpu_with_one_warning(
    square_weights, tmp_path, has_jax_plugin, options, failing_backend
):
    if has_jax_plugin:
        Path("jax_cuda12_plugin.py").touch()
        Path("jax_plugins").mkdir()
        Path("jax_plugins/broken.py").write_text(BROKEN_JAX_PLUGIN)
    arguments = ["detect", save_scene(Path("a.png")), "--model", square_weights, "--json", "-"]
    result = run_subprocess(
        sys.executable,
        "-c",
        CLI_WITH_FAKE_CUDNN,
        *arguments,
        *options.split(),
        PYTHONPATH=f"{ROOT}:{tmp_path}",
        CUDA_VISIBLE_DEVICES=None,
    )
    assert result.status == 0, result.stderr
    assert '"red"' in result.stdout
    if failing_backend:
        assert result.stderr.count(f"Using the CPU, since {failing_backend} fails on the GPU") == 1
    else:
        assert "Using the CPU" not in result.stderr


def test_gpu_memory_growth_is_enabled_unless_user_sets_it(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "user value")
    cuda.prepare_for_keras()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "user value"


def test_gpu_compilations_are_cached(monkeypatch):
    monkeypatch.setattr(os, "environ", {"YOLO3_CACHE": "cache"})
    monkeypatch.setattr(cuda, "count_gpus", lambda: 1)
    monkeypatch.setattr(cuda, "_has_jax_plugin", lambda: True)
    monkeypatch.setattr(cuda, "_get_gpu_backend", lambda: "jax")
    cuda.prepare_for_keras()
    assert Path("cache/compiled").samefile(os.environ["JAX_COMPILATION_CACHE_DIR"])


@pytest.mark.parametrize(("gpu_num", "expected"), [(0, "yolo-fastest-xl"), (1, "yolov3")])
def test_default_pretrained_model_depends_on_gpu_use(monkeypatch, gpu_num, expected):
    monkeypatch.setattr(cuda, "count_gpus", lambda: 1)
    assert YoloV3Task().get_default_model(gpu_num) == expected


def test_workers_on_one_machine_claim_different_gpus(monkeypatch):
    monkeypatch.setattr(cuda, "count_gpus", lambda: 5)
    workers = [Cluster(2, "127.0.0.1:9", 3, rank) for rank in range(3)]
    assert [worker.claim_gpus() for worker in workers[:2]] == [[0, 1], [2, 3]]
    with pytest.raises(Yolo3Error, match="5 GPUs"):
        workers[2].claim_gpus()


def test_worker_that_needs_all_gpus_claims_none(monkeypatch):
    monkeypatch.setattr(cuda, "count_gpus", lambda: 5)
    assert Cluster(5, "127.0.0.1:9", 2, 1).claim_gpus() is None


@pytest.mark.parametrize(
    ("machine", "capabilities", "extensions", "inference_precision", "training_precision"),
    [
        ("x86_64", ["BF16", "FP32", "FP16"], ["X86_V3", "X86_V4"], "bf16", "bf16"),
        ("x86_64", ["BF16", "FP32"], ["AVX2", "AVX512_SKX"], "bf16", "bf16"),
        ("AMD64", ["BF16", "FP32", "FP16"], ["X86_V3"], "bf16", "f32"),
        ("x86_64", ["FP32"], ["X86_V3", "X86_V4"], "f32", "f32"),
        ("aarch64", ["FP32", "FP16"], ["ASIMD"], "f16", "f32"),
        ("aarch64", ["FP32"], ["ASIMD"], "f32", "f32"),
    ],
)
def test_default_precisions(
    monkeypatch, machine, capabilities, extensions, inference_precision, training_precision
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(ov.Core, "get_property", lambda *_: capabilities)
    monkeypatch.setattr(cpu, "_list_simd_extensions", lambda: extensions)
    assert get_cpu_precisions(ov.Core())[0] == inference_precision
    assert resolve_training_precision("auto", gpu_num=0) == training_precision


def test_launcher_waits_for_child_after_ctrl_c():
    """On Windows, run.py cannot replace itself with the command, so it runs the command as a child."""
    command = [sys.executable, "-c", SLOW_SHUTDOWN_SCRIPT]
    program = f"import run, sys; sys.exit(run.wait_for_command({command!r}))"
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "saved\n"
    assert process.returncode == 0
