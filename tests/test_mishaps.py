"""Kills, failing writes, full disks and oversized input."""

import builtins
import errno
import hashlib
import io
import itertools
import os
import resource
import shutil
import struct
import subprocess
import tempfile
import threading
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from tests.support import squares
from tests.support.commands import YOLO3, make_environment, run_cli, wait_until
from tests.support.forks import fork_cli
from tests.support.servers import run_http_server
from yolo3 import YOLO
from yolo3._util.cache import get_cache_directory
from yolo3.demo.files import write_scenes
from yolo3.formats import ExternalGraph, open_model
from yolo3.formats.published import PUBLISHED_MODELS, PublishedModel, fetch_weights
from yolo3.training import Training

CREATING_FUNCTIONS = ("open", "mkdir", "replace", "rename")
REMOVING_FUNCTIONS = ("unlink", "rmdir")
MODEL_COMMANDS = {
    "a.keras": "convert {cfg} {weights} out/a.keras",
    "a.xml": "export --model {weights} --format openvino --output out/a.xml",
    "a": "export --model {weights} --format savedmodel --output out/a",
    "a.weights": "export --model {weights} --format darknet --output out/a.weights",
}
TRAIN_COMMAND = "train train.txt --model net.cfg --from-scratch --epochs 90 --out run"
DOWNLOAD_CONTENT = np.random.default_rng(0).bytes(2**22)
DOWNLOAD_PATH = Path("cache/models/yolov3.weights")


class KillState(NamedTuple):
    """What a kill just before a write point leaves on the disk."""

    next_function: str
    directory: Path  # A copy of the watched directory.
    contents: dict[Path, bytes]  # Of the files that are not temporary, by relative path.


@contextmanager
def intercept_writes(directory, on_write):
    """Call `on_write(function_name)` before each write point: each call that changes `directory`."""
    directory = Path(directory).absolute()
    lock = threading.RLock()
    is_in_callback = False

    def wrap_function(function, name):
        def call_function(path, *arguments, **options):
            nonlocal is_in_callback
            if is_write(name, path, arguments, options) and directory in resolve_ancestors(path):
                with lock:
                    if not is_in_callback:
                        is_in_callback = True
                        try:
                            on_write(name)
                        finally:
                            is_in_callback = False
            return function(path, *arguments, **options)

        return call_function

    with pytest.MonkeyPatch.context() as patch:
        for name in (*CREATING_FUNCTIONS, *REMOVING_FUNCTIONS):
            patch.setattr(os, name, wrap_function(getattr(os, name), name))
        for module in (io, builtins):
            patch.setattr(module, "open", wrap_function(module.open, "open"))
        yield


def resolve_ancestors(path):
    """Return `path` as an absolute path, and its parents."""
    absolute_path = Path(os.fsdecode(path)).absolute()
    return [absolute_path, *absolute_path.parents]


def is_write(function_name, path, arguments, options):
    if isinstance(path, int) or options.get("dir_fd") is not None:
        return False
    if function_name != "open":
        return True
    mode = arguments[0] if arguments else options.get("mode", "r")
    return bool(mode & (os.O_WRONLY | os.O_RDWR) if isinstance(mode, int) else set(mode) & set("wax+"))


@contextmanager
def record_kill_states(directory):
    """Yield a list that receives the state of `directory` at each write point, and at the end of the block.

    SIGKILL runs no clean-up, so a copy made at a write point equals what a kill there would leave. One run
    thus stands for a kill at every write point.
    """
    states = []

    def record_state(function_name):
        copy = Path(tempfile.mkdtemp(prefix="state-", dir="."))
        if Path(directory).exists():
            shutil.copytree(directory, copy, dirs_exist_ok=True)
        paths = [path.relative_to(copy) for path in copy.rglob("*") if path.is_file()]
        contents = {path: (copy / path).read_bytes() for path in paths if not is_temporary(path)}
        states.append(KillState(function_name, copy, contents))

    with intercept_writes(directory, record_state):
        yield states
    record_state("exit")


def is_temporary(relative_path):
    return any(name.startswith(".") or "partial" in name for name in relative_path.parts)


def assert_files_change_atomically(states, appended_names=()):
    """Check that only renames create or change files, so that no kill between write points truncates one."""
    for previous, current in itertools.pairwise(states):
        changed_paths = [
            path
            for path, content in current.contents.items()
            if content != previous.contents.get(path) and path.name not in appended_names
        ]
        assert not changed_paths or previous.next_function in ("replace", "rename"), changed_paths


def select_distinct_directories(states):
    """Return the last directory of each run of states with equal contents. It has the temporary files too."""
    return [[*group][-1].directory for _, group in itertools.groupby(states, lambda state: state.contents)]


def format_command(template, weights_path):
    return template.format(cfg=weights_path.with_suffix(".cfg"), weights=weights_path).split()


def assert_model_is_complete(path, square_weights):
    model = open_model(path)
    if isinstance(model, ExternalGraph):
        assert squares.get_boxes_by_name(YOLO(model).detect(squares.make_scene())) == squares.SCENE_BOXES
    else:
        np.testing.assert_equal(model.load().weights, open_model(square_weights).load().weights)


def publish_download(url):
    digest = hashlib.sha256(DOWNLOAD_CONTENT).hexdigest()
    return {"yolov3": PublishedModel(len(DOWNLOAD_CONTENT), digest, (f"{url}/weights",))}


def write_training_files():
    write_scenes(Path(), "train", 10, np.random.default_rng(0))
    Path("net.cfg").write_text(squares.CFG.replace("=128", "=32"))


@pytest.mark.slow
@pytest.mark.parametrize("file_name", MODEL_COMMANDS)
def test_kill_at_any_write_point_leaves_complete_model_or_none(square_weights, capfd, file_name):
    command = format_command(MODEL_COMMANDS[file_name], square_weights)
    with record_kill_states("out") as first_states:
        assert run_cli(capfd, *command).status == 0
    with record_kill_states("out") as replacing_states:
        assert run_cli(capfd, *command).status == 0

    assert not first_states[0].contents
    assert_files_change_atomically(first_states)
    assert_files_change_atomically(replacing_states)
    for directory in select_distinct_directories(first_states + replacing_states):
        if (directory / file_name).exists():
            assert_model_is_complete(directory / file_name, square_weights)
    if file_name == "a.keras":  # A single file is replaced in one step, so it is never missing.
        assert all(Path(file_name) in state.contents for state in replacing_states)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["a.keras", "a.xml", "a.weights"])
def test_error_at_any_write_point_is_reported_and_leaves_no_temporary_file(square_weights, capfd, file_name):
    command = format_command(MODEL_COMMANDS[file_name], square_weights)
    output_path = Path("out", file_name)

    def run_with_fault(fault_index):
        """Return the command's result, or None if it has no write point with this index."""
        call_indices = itertools.count()

        def inject_fault(function_name):
            if function_name in CREATING_FUNCTIONS and next(call_indices) == fault_index:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        shutil.rmtree("out", ignore_errors=True)
        with intercept_writes("out", inject_fault):
            result = run_cli(capfd, *command)
        return result if next(call_indices) > fault_index else None

    for fault_index in itertools.count():
        result = run_with_fault(fault_index)
        if result is None:
            break
        if result.status == 0:  # The failed call was not needed, as when a directory already exists.
            assert_model_is_complete(output_path, square_weights)
        else:
            assert result.status == 1
            assert "cannot be written: No space left" in result.stderr.splitlines()[-1]
            assert not output_path.exists()
        assert list(Path().rglob(".partial*")) == []
    assert fault_index >= 3


def test_kill_at_any_write_point_leaves_complete_download_or_none(monkeypatch):
    monkeypatch.setenv("YOLO3_CACHE", str(Path("cache").absolute()))
    with run_http_server({"/weights": DOWNLOAD_CONTENT}) as (url, _), record_kill_states("cache") as states:
        monkeypatch.setitem(PUBLISHED_MODELS, "yolov3", publish_download(url)["yolov3"])
        fetch_weights("yolov3")
    assert_files_change_atomically(states)
    downloads = {state.contents.get(DOWNLOAD_PATH.relative_to("cache")) for state in states}
    assert downloads == {None, DOWNLOAD_CONTENT}


@pytest.mark.slow
def test_sigkill_during_download_leaves_no_truncated_weights():
    is_killed = threading.Event()

    def send_first_half():
        yield DOWNLOAD_CONTENT[: len(DOWNLOAD_CONTENT) // 2]
        is_killed.wait(120)

    def has_received_data():
        return any(path.stat().st_size for path in Path("cache/models").glob("*"))

    with run_http_server({"/weights": send_first_half}) as (url, _):
        arguments = ["export", "--model", "yolov3", "--format", "darknet"]
        cache_directory = Path("cache").absolute()
        process = fork_cli(
            *arguments, cache_directory=cache_directory, published_models=publish_download(url)
        )
        try:
            wait_until(has_received_data)
        finally:
            process.kill()
            process.join()
            is_killed.set()
    assert process.exitcode < 0
    assert not DOWNLOAD_PATH.exists()


@pytest.mark.slow
def test_kill_at_any_write_point_leaves_resumable_run(capfd):
    write_training_files()
    with record_kill_states("run") as states:
        assert run_cli(capfd, *TRAIN_COMMAND.split()).status == 0
    assert_files_change_atomically(states, appended_names=["log.csv"])
    resumed_steps = set()
    for directory in select_distinct_directories(states):
        for path in directory.glob("[!.]*.keras"):
            assert open_model(path).load().weights
        if (directory / "recipe.json").exists():
            resumed_steps.add(Training.resume(directory).progress.step)
    assert resumed_steps == {0, 60, 90}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "convert {cfg} {weights} out/a.keras",
        "convert {cfg} {weights} out/a.h5",
        *(
            f"export --model {{weights}} --output out/a --format {name}"
            for name in ("openvino", "onnx", "litert", "savedmodel", "darknet")
        ),
        "detect a.png --model {weights} --output out/a.png --no-show",
        TRAIN_COMMAND,
    ],
)
def test_full_disk_is_reported_and_leaves_no_partial_file(command, square_weights):
    write_training_files()
    noise = np.random.default_rng(0).integers(0, 255, (64, 128, 3), np.uint8)
    Image.fromarray(noise).save("a.png")
    arguments = format_command(command, square_weights)
    process = fork_cli(*arguments, cache_directory=get_cache_directory(), max_file_bytes=8000)
    stderr = process.stderr.read()
    process.join()
    assert process.exitcode == 1, stderr
    assert "Traceback" not in stderr
    assert "cannot be written" in stderr.splitlines()[-1], stderr
    assert [*Path("out").glob("*"), *Path("run").glob("*.keras"), *Path().rglob(".partial*")] == []


def make_oversized_png():
    """Return a PNG whose header claims 30,000 by 30,000 pixels."""

    def encode_chunk(chunk_type, data):
        checksum = zlib.crc32(chunk_type + data)
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", checksum)

    header = encode_chunk(b"IHDR", struct.pack(">2I5B", 30_000, 30_000, 8, 2, 0, 0, 0))
    pixels = encode_chunk(b"IDAT", zlib.compress(bytes(10**6)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + encode_chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("command", "content", "expected_text"),
    [
        ("detect big.png --model {weights} --json -", make_oversized_png(), "limit of 268,435,456 pixels"),
        ("detect big.y4m --model {weights} --json -", b"YUV4MPEG2 W16000 H16800 F25:1\nFRAME\n", "big.y4m"),
        ("detect /dev/null --model {weights} --size 64000", b"", "limit of 33,554,432 pixels"),
        ("convert big.cfg {weights} a.h5", b"#" * 2**21, "limit of 1 MiB"),
        ("convert /dev/zero {weights} a.h5", b"", "limit of 1 MiB"),
        (
            "convert big.cfg {weights} a.h5",
            squares.CFG.replace("filters=3", "filters=999999").encode(),
            "values",
        ),
        (
            "convert big.cfg {weights} a.h5",
            b"[net]\nwidth=8\nheight=8\nchannels=3\n" + b"[conv]\nfilters=99999\n" * 2,
            "big.cfg:7: [conv] the network is over the limit of 1,073,741,824 weights",
        ),
    ],
    ids=["image", "video", "input", "cfg", "unbounded cfg", "layer", "weights"],
)
def test_oversized_input_is_rejected_within_2_gib_of_memory(square_weights, command, content, expected_text):
    arguments = format_command(command, square_weights)
    if content:
        Path(arguments[1]).write_bytes(content)
    result = subprocess.run(
        [*YOLO3, *arguments],
        capture_output=True,
        text=True,
        env=make_environment(OPENBLAS_NUM_THREADS=1),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
    )
    assert result.returncode == 1, result.stderr
    assert expected_text in result.stderr.splitlines()[-1]
