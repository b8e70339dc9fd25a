"""The OpenVINO engine: its imports, side effects, threads, signals and forks."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import YOLO3, run_subprocess
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from yolo3 import YOLO

FREE_ON_ANOTHER_THREAD_SCRIPT = """
import gc, signal, sys, threading
from tests.support.squares import make_scene
from yolo3 import YOLO

detectors = [YOLO(sys.argv[1])]
detectors[0].detect(make_scene())
thread = threading.Thread(target=lambda: (detectors.clear(), gc.collect()))
thread.start()
thread.join()
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""
FORK_SCRIPT = """
import multiprocessing, os, signal, sys
from tests.support.squares import make_scene
from yolo3 import YOLO

def count_detections(_):
    images = [make_scene(), make_scene().transpose(1, 0, 2)] * 3
    return len(yolo.detect(make_scene())) + sum(map(len, yolo.detect_many(images)))

signal.alarm(100)
for yolo in YOLO(sys.argv[1]), YOLO(sys.argv[1]):  # The first is freed, and may leave idle threads.
    count_detections(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(count_detections, range(4)), count_detections(0), flush=True)
if not os.fork():  # like a web server's worker, which frees the detector and exits normally
    signal.alarm(30)
    count_detections(0)
    del yolo
    sys.exit()
print(os.wait()[1])
"""


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO3_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def command(square_weights):
    return [*YOLO3, "detect", save_scene(Path("a.png")), "--model", square_weights, "--json", "-"]


def assert_scene_detected(result):
    assert result.status == 0, result.stderr
    assert get_boxes_by_name(json.loads(result.stdout)["detections"]) == SCENE_BOXES


def test_detect_works_with_unwritable_home_directory(command, tmp_path):
    (tmp_path / "home").touch()  # Not even root can create anything below a file.
    (tmp_path / "tmp").mkdir()
    result = run_subprocess(
        *command, HOME=tmp_path / "home", TMPDIR=tmp_path / "tmp", YOLO3_CACHE=None, XDG_CACHE_HOME=None
    )
    assert_scene_detected(result)


def test_detect_imports_neither_tensorflow_nor_keras(command):
    result = run_subprocess(sys.executable, "-X", "importtime", *command[1:])
    assert_scene_detected(result)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert modules & {"openvino", "tensorflow", "keras"} == {"openvino"}


@pytest.mark.parametrize("engine", ["openvino", "keras"])
def test_first_run_prints_no_library_logs_and_opens_no_connection(command, tmp_path, engine):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    home = tmp_path / "home"
    home.mkdir()
    tracer = ["strace", "-f", "--seccomp-bpf", "-o", "calls", "-e", "trace=connect,sendto,sendmmsg,execve"]
    result = run_subprocess(*tracer, *command, "--engine", engine, HOME=home)
    assert_scene_detected(result)
    assert "execve" in Path("calls").read_text()
    assert "AF_INET" not in Path("calls").read_text()
    assert not (home / "intel").exists()  # where OpenVINO stores its telemetry id
    first_words = {line.split()[0] for line in result.stderr.splitlines()}
    assert first_words <= {"Class", "Resize", "Detecting"}  # of yolo3's own messages


def test_signal_is_handled_after_another_thread_frees_engine(square_weights):
    result = run_subprocess(sys.executable, "-c", FREE_ON_ANOTHER_THREAD_SCRIPT, square_weights)
    assert (result.status, result.stdout) == (0, "handled\n")


def test_used_engine_works_in_forked_process(square_weights):
    assert (
        run_subprocess(sys.executable, "-c", FORK_SCRIPT, square_weights).stdout == "[14, 14, 14, 14] 14\n0\n"
    )


def test_threads_limits_inference_threads(square_weights):
    yolo = YOLO(square_weights, threads=1)
    assert list(map(get_boxes_by_name, yolo.detect_many([make_scene()] * 3))) == [SCENE_BOXES] * 3
    assert yolo.engine.concurrency == 1
    assert yolo.engine._compiled_by_throughput[True]._model.get_property("INFERENCE_NUM_THREADS") == 1
