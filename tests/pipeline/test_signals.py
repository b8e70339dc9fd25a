"""Real processes that get a signal, lose their reader, or fill the disk."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.pipeline.helpers import read_frame_indices, read_tree, write_images
from tests.support.commands import (
    YOLO3,
    count_rows,
    read_json_rows,
    run_subprocess,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.squares import make_scene
from tests.support.videos import make_square_frames, read_clip, write_clip

FRAME_COUNT = 1000
# Writes beyond the size limit in the first argument fail as on a full disk.
SIZE_LIMIT_SCRIPT = """
import resource, sys
from yolo3.cli import main

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "a.mp4"
    return write_clip(path, make_square_frames(FRAME_COUNT), audio_codec="aac")


@pytest.fixture
def start_detect(square_weights, yolo):
    return lambda *arguments: start_process(*YOLO3, "detect", *arguments, "--model", square_weights)


def kill_after_rows(process, path, row_count):
    wait_until(lambda: count_rows(path) > row_count)
    process.kill()
    assert wait_for_process(process).status == -signal.SIGKILL


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stop_signal_leaves_usable_outputs(start_detect, long_clip, signal_number):
    process = start_detect(long_clip, "--output", "b.mp4", "--json", "a.jsonl", "--crops", "crops")
    wait_until(Path("crops/red/a_000020_0.jpg").exists)
    process.send_signal(signal_number)
    result = wait_for_process(process, timeout=60)
    assert result.status == (-signal.SIGTERM if signal_number == signal.SIGTERM else 130)
    assert "Traceback" not in result.stderr
    assert 20 <= len(read_clip("b.mp4")[1]) < FRAME_COUNT
    assert 20 <= len(read_json_rows("a.jsonl")) < FRAME_COUNT
    assert not list(Path().rglob(".partial*"))


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.avi", "b.ts"])
def test_video_of_a_killed_run_plays_up_to_its_last_seconds(start_detect, long_clip, name):
    kill_after_rows(start_detect(long_clip, "--json", "a.jsonl", "--output", name), "a.jsonl", 200)
    assert len(read_clip(name)[1]) > len(read_json_rows("a.jsonl")) - 2 * 25


@pytest.mark.slow
@pytest.mark.parametrize("source_kind", ["images", "video"])
def test_job_that_is_killed_twice_loses_no_row_and_doubles_none(detect, start_detect, long_clip, source_kind):
    write_images(300)
    sources = ["in"] if source_kind == "images" else [long_clip, "--end", 12]
    command = *sources, "--track", "--json", "out/a.jsonl", "--output", "out/drawn"
    assert detect(*command).status == 0
    Path("out").rename("expected")
    for row_count in (60, 120):
        kill_after_rows(start_detect(*command, "--resume"), "out/a.jsonl", row_count)
    assert detect(*command, "--resume").status == 0
    files = read_tree("out")
    expected_files = read_tree("expected")
    assert files.keys() == expected_files.keys()
    assert [path for path in files if path.suffix != ".mp4" and files[path] != expected_files[path]] == []
    if source_kind == "video":
        assert len(read_clip("out/drawn/a.mp4")[1]) == 300


def test_closed_pipe_keeps_the_finished_video(detect, start_detect, long_clip):
    options = "--output", "b.mp4", "--json", "-"
    detect(long_clip, "--end", 1, *options)
    finished_video = Path("b.mp4").read_bytes()
    process = start_detect(long_clip, *options)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == 1
    assert Path("b.mp4").read_bytes() == finished_video


def test_two_runs_cannot_write_one_file(detect, start_detect, long_clip):
    command = long_clip, "--json", "a.jsonl"
    first_process = start_detect(*command)
    wait_until(lambda: count_rows("a.jsonl"))
    first_process.send_signal(signal.SIGSTOP)
    results = [detect(*command, *options) for options in ([], ["--resume"])]
    first_process.send_signal(signal.SIGCONT)
    assert wait_for_process(first_process).status == 0
    assert ["another run is writing" in result.stderr for result in results] == [True, True]
    assert read_frame_indices("a.jsonl") == list(range(FRAME_COUNT))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "max_file_bytes"),
    [("--json out/a.jsonl", 20_000), ("--json out/a.jsonl --output out/b.mp4", 60_000)],
)
def test_job_resumes_after_a_full_disk(detect, square_weights, outputs, max_file_bytes):
    noise = np.random.default_rng(0).integers(90, 130, (400, 64, 128, 3), np.uint8)
    command = write_clip("a.mp4", np.maximum(noise, make_scene())), *outputs.split()
    limited_program = sys.executable, "-c", SIZE_LIMIT_SCRIPT, max_file_bytes
    result = run_subprocess(*limited_program, "detect", *command, "--model", square_weights)
    assert "cannot be written: File too large" in result.stderr.splitlines()[-1]
    assert 25 < len(read_json_rows("out/a.jsonl")) < 400
    assert detect(*command, "--resume").status == 0
    assert read_frame_indices("out/a.jsonl") == list(range(400))
