"""Resuming after a kill at each point at which a run changes the disk.

No output is buffered, so a copy of the outputs during a run is what a kill at that moment would leave.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.pipeline.helpers import read_tree, write_images
from tests.support.videos import make_square_frames, read_clip, write_clip
from yolo3 import detect_video
from yolo3.pipeline.journal import Journal
from yolo3.pipeline.sinks.streaming_file import StreamingFile

FRAME_COUNT = 8
WRITE_POINTS = [
    (os, "setxattr"),
    (Path, "write_bytes"),
    (Path, "replace"),
    (Path, "unlink"),
    (Journal, "_open"),
    (Journal, "_write"),
    (Journal, "truncate"),
    (StreamingFile, "_write"),
    (StreamingFile, "reopen"),
]


class SnapshotRecorder:
    """Copies the directory `out` around each write, and in the middle of each write to a streaming file."""

    def __init__(self):
        self.directories = []
        self._root = Path(tempfile.mkdtemp(prefix="snapshots-", dir="."))
        self._states = set()
        self._is_copying = False

    @contextmanager
    def record(self):
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in WRITE_POINTS:
                patch.setattr(owner, name, self._add_snapshots(getattr(owner, name)))
            for owner in (Journal, StreamingFile):
                patch.setattr(owner, "_write", self._split_write(owner._write))
            yield

    def _add_snapshots(self, function):
        def call_between_snapshots(*arguments, **options):
            self._save_snapshot()
            value = function(*arguments, **options)
            self._save_snapshot()
            return value

        return call_between_snapshots

    def _split_write(self, write):
        def write_in_two_parts(file, data):
            write(file, data[: len(data) // 2])
            if isinstance(file, StreamingFile):  # It seeks to its position, so it writes the half again.
                write(file, data)
            else:
                write(file, data[len(data) // 2 :])

        return write_in_two_parts

    def _save_snapshot(self):
        if self._is_copying or not Path("out").exists():
            return
        files = read_tree("out")
        state = frozenset((path, content, read_attributes("out" / path)) for path, content in files.items())
        if state not in self._states:
            self._states.add(state)
            self._is_copying = True  # Copying sets attributes too.
            self.directories.append(shutil.copytree("out", self._root / str(len(self.directories))))
            self._is_copying = False


def read_attributes(path):
    return tuple(os.getxattr(path, name) for name in os.listxattr(path))


@pytest.fixture(params=["images", "video"])
def run_job(request, yolo):
    """Return a function that tracks a source, and writes rows and annotated files to `out`."""
    if request.param == "images":
        write_images(3)
    else:
        Path("in").mkdir()
        times_ms = range(0, 500 * FRAME_COUNT, 500)  # The video is flushed once a second.
        write_clip("in/a.mp4", make_square_frames(FRAME_COUNT), times_ms=times_ms, audio_codec="aac")
    return lambda **options: detect_video(
        yolo, "in", "out/drawn", json_path="out/a.jsonl", track=True, **options
    )


def read_comparable_outputs():
    """Return the files in `out`. A resumed video has other key frames, so it counts by its frame times."""
    files = read_tree("out")
    return files | {path: read_clip("out" / path)[1] for path in files if path.suffix == ".mp4"}


def record_snapshots(run_job, **options):
    recorder = SnapshotRecorder()
    with recorder.record():
        run_job(**options)
    assert len(recorder.directories) > 15
    return recorder.directories


def restore_snapshot(directory):
    shutil.rmtree("out")
    Path(directory).rename("out")


def assert_each_snapshot_resumes(run_job, snapshots, expected_outputs):
    for directory in snapshots:
        restore_snapshot(directory)
        run_job(resume=True)
        assert read_comparable_outputs() == expected_outputs, directory


@pytest.mark.slow
def test_first_run_resumes_after_a_kill_at_any_write(run_job):
    snapshots = record_snapshots(run_job)
    assert_each_snapshot_resumes(run_job, snapshots, read_comparable_outputs())


@pytest.mark.slow
def test_rerun_resumes_after_a_kill_at_any_write(run_job):
    run_job()
    expected_outputs = read_comparable_outputs()
    assert_each_snapshot_resumes(run_job, record_snapshots(run_job), expected_outputs)


@pytest.mark.slow
def test_resumed_run_resumes_after_a_kill_at_any_write(run_job):
    snapshots = record_snapshots(run_job)
    expected_outputs = read_comparable_outputs()
    restore_snapshot(snapshots[len(snapshots) // 2])
    assert_each_snapshot_resumes(run_job, record_snapshots(run_job, resume=True), expected_outputs)
