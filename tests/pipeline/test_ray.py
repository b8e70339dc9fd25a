"""`--ray`. Each slow test starts Ray, on loopback only, which takes some seconds."""

import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.pipeline.helpers import LINE
from tests.support.commands import (
    ROOT,
    YOLO3,
    count_rows,
    read_json_rows,
    run_subprocess,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.objects import write_crossing_clip
from tests.support.servers import run_http_server
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, save_scene
from tests.support.videos import make_square_frames, read_clip, write_clip

# Python runs this in each process. A worker dies on `always.png`, and the first time on `once.png`.
# It blocks on `gate.png` until the file `released` exists.
WORKER_HOOK = """
import os, sys, time

def hook(event, arguments):
    if event == "open" and "default_worker" in sys.argv[0]:
        name = os.path.basename(str(arguments[0]))
        if name == "once.png" and not os.path.exists("died"):
            os.mkdir("died")
            os._exit(1)
        if name == "always.png":
            os._exit(1)
        if name == "gate.png":
            os.makedirs(f"blocked/{os.getpid()}", exist_ok=True)
            while not os.path.exists("released"):
                time.sleep(0.05)

sys.addaudithook(hook)
"""
# It prints the head's address, kills the second node after a line of input, and ends with its input.
TWO_NODES_SCRIPT = """
import sys
from contextlib import suppress
from unittest import mock
from ray.cluster_utils import Cluster
import psutil  # Ray brings it.

with mock.patch("ray._private.node.Node.start_api_server"):  # It would query the clouds' metadata addresses.
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    second = cluster.add_node(num_cpus=1)
print("address", cluster.address, flush=True)
sys.stdin.readline()
workers = psutil.Process(second.all_processes["raylet"][0].process.pid).children()
cluster.remove_node(second, allow_graceful=False)
for worker in workers:
    with suppress(psutil.NoSuchProcess):
        worker.kill()
print("killed", flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(autouse=True)
def _isolate_home(tmp_path_factory, monkeypatch):
    """Give Ray another home directory, since it stores a token there."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def command(square_weights, yolo):
    return *YOLO3, "detect", "--model", square_weights


@pytest.fixture
def hooked_path():
    """Return a PYTHONPATH with which Ray's workers run `WORKER_HOOK`."""
    Path("sitecustomize.py").write_text(WORKER_HOOK)
    return os.pathsep.join(map(str, [ROOT, Path.cwd()]))


@pytest.fixture
def gated_archive(detect):
    """Write clips and two image sequences that block a worker to `in`, and return the expected rows."""
    for directory in ("in/1", "in/2"):
        for name in ("a", "gate", "z"):
            save_scene(Path(directory, f"{name}.png"))
    write_clip("in/0.mp4", make_square_frames(30))
    for number in (3, 4):
        shutil.copy("in/0.mp4", f"in/{number}.mp4")
    detect("in", "--track", "--json", "expected.jsonl")
    return Path("expected.jsonl").read_bytes()


@pytest.mark.slow
def test_outputs_equal_those_of_one_process_and_ray_stays_on_loopback(command, detect):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    for number in range(3):
        save_scene(Path(f"in/images/{number}.png"))
        write_crossing_clip(f"in/{number}.mp4")
    write_clip("in/3.mp4", make_square_frames(2, color="blue"))
    Path("in/1b.mp4").write_text("not a video")
    outputs = "--json out/a.jsonl --csv out/a.csv --events out/b.csv --output out/drawn"
    options = "in", *LINE, *outputs.split()
    expected_stdout = detect(*options).stdout
    Path("out").rename("expected")
    strace = "strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", "trace"
    result = run_subprocess(*strace, *command, *options, "--ray", "local")
    assert (result.status, result.stdout) == (1, expected_stdout)
    assert "error: in/1b.mp4" in result.stderr
    assert "in/2.mp4: 8 frames" in result.stderr
    for name in ("a.jsonl", "a.csv", "b.csv", "drawn/images/2.png"):
        assert Path("out", name).read_bytes() == Path("expected", name).read_bytes()
    assert len(read_clip("out/drawn/2.mp4")[1]) == 8
    hosts = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(.+?)"', Path("trace").read_text()))
    assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
def test_dead_worker_is_replaced_and_a_file_that_keeps_killing_workers_is_skipped(command, hooked_path):
    paths = [save_scene(Path(f"{name}.png")) for name in ("a", "once", "always", "b")]
    result = run_subprocess(*command, *paths, "--json", "a.jsonl", "--ray", "local", PYTHONPATH=hooked_path)
    assert result.status == 1
    assert "error: always.png: skipped" in result.stderr
    assert [row["source"] for row in read_json_rows("a.jsonl")] == ["a.png", "once.png", "b.png"]


@pytest.mark.slow
def test_resume_continues_after_the_last_written_file(command, hooked_path, gated_archive):
    command = *command, "in", "--track", "--json", "a.jsonl", "--ray", "local"
    process = start_process(*command, PYTHONPATH=hooked_path)
    try:
        wait_until(lambda: count_rows("a.jsonl"), timeout=120)
    finally:
        process.send_signal(signal.SIGINT)
    assert wait_for_process(process).status == 130
    assert count_rows("a.jsonl") == 30
    assert "Resuming, with 1 of 9" in run_subprocess(*command, "--resume").stderr
    assert Path("a.jsonl").read_bytes() == gated_archive


@pytest.mark.slow
def test_no_row_is_lost_or_doubled_when_one_of_two_nodes_is_killed(
    command, hooked_path, gated_archive, monkeypatch
):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    nodes = start_process(sys.executable, "-c", TWO_NODES_SCRIPT, PYTHONPATH=hooked_path)
    try:
        address = next(line.split()[1] for line in nodes.stdout if line.startswith("address"))
        process = start_process(*command, "in", "--track", "--json", "a.jsonl", "--ray", address)
        wait_until(lambda: len(list(Path().glob("blocked/*"))) == 2, timeout=120)  # one on each node
        print(file=nodes.stdin, flush=True)
        next(line for line in nodes.stdout if line.startswith("killed"))
        Path("released").touch()
        result = wait_for_process(process)
    finally:
        wait_for_process(nodes)
    assert result.status == 0
    assert "another takes over" in result.stderr
    assert Path("a.jsonl").read_bytes() == gated_archive


@pytest.fixture(scope="module")
def uv_run_directories(tmp_path_factory, square_weights, yolo):
    """Run under `uv run` with more threads than cores, and yield the working directory and Ray's."""
    directory = tmp_path_factory.mktemp("uv-run")
    save_scene(directory / "a.png")
    uv_run = find_uv_bin(), "run", "--no-project", "--offline", "--directory", directory
    options = "a.png", "--json", "a.jsonl", "--ray", "local", "--threads", os.cpu_count() + 2
    with tempfile.TemporaryDirectory() as ray_directory:  # The paths of Ray's sockets must be short.
        variables = {"RAY_TMPDIR": ray_directory, "HOME": tmp_path_factory.mktemp("home")}
        result = run_subprocess(*uv_run, *YOLO3, "detect", "--model", square_weights, *options, **variables)
        assert result.status == 0, result.stderr
        yield directory, Path(ray_directory)


@pytest.mark.slow
def test_more_threads_than_local_cores_completes(uv_run_directories):
    directory, _ = uv_run_directories
    [row] = read_json_rows(directory / "a.jsonl")
    assert get_boxes_by_name(row["detections"]) == SCENE_BOXES


@pytest.mark.slow
def test_working_directory_is_not_packaged_under_uv_run(uv_run_directories):
    _, ray_directory = uv_run_directories
    assert list(ray_directory.rglob("raylet.out"))
    assert not list(ray_directory.rglob("_ray_pkg_*"))


@pytest.mark.parametrize(
    ("source", "address", "expected_text"),
    [
        ("a.png", "{closed}", "cannot connect to the Ray head node at {closed}"),
        ("a.png", "head", "HOST:PORT"),
        ("rtsp://{closed}/a", "local", "--ray is for files"),
    ],
)
def test_invalid_arguments_are_rejected_before_ray_starts(detect, source, address, expected_text):
    save_scene(Path("a.png"))
    with run_http_server({}) as (url, _):
        closed = url.removeprefix("http://")
    result = detect(source.format(closed=closed), "--json", "a.jsonl", "--ray", address.format(closed=closed))
    assert result.status == 1
    assert expected_text.format(closed=closed) in result.stderr
