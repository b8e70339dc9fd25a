"""Runs that are interrupted, and resuming them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.pipeline.helpers import (
    LINE,
    make_oscillating_frames,
    read_frame_indices,
    read_tree,
    write_images,
)
from tests.support.commands import count_rows, read_json_rows
from tests.support.squares import make_scene, save_scene
from tests.support.videos import TONE_START, make_square_frames, measure_tone_span, read_clip, write_clip
from yolo3 import detect_video
from yolo3._util.locks import lock_outputs
from yolo3._util.signals import Terminated
from yolo3.media.images import DecodedImage
from yolo3.media.sampling import Sampling
from yolo3.pipeline.journal import FrameRecord
from yolo3.pipeline.processor import DetectionProcessor
from yolo3.pipeline.resume import ResumeMismatchError, ResumeState
from yolo3.pipeline.sinks.row_sinks import RowFileSink
from yolo3.pipeline.sinks.streaming_file import StreamingFile
from yolo3.tracking.anonymize import BlurTracker


def get_total_lines(result):
    return [line for line in result.stdout.splitlines() if "tracked" in line]


def write_legacy_journal(*, is_live):
    """Replace the journal in the working directory with one of format 3, which has one frame."""
    [path] = Path().glob(".yolo3-job-*")
    header = ["0123456789abcdef", {"version of yolo3": 3}]
    record = ["a", "a.mp4", {"--json": 100}, False, 0, 0, is_live, False, 100, None, None, None, False, False]
    path.write_text(f"{json.dumps(header)}\n{json.dumps(record)}\n")
    return path


def test_resume_skips_finished_work_and_equals_an_uninterrupted_run(detect, interrupt_after, detected_images):
    write_images(20)
    write_clip("in/clip.mp4", make_square_frames(30))
    command = "in", "--track", "--json", "out/a.jsonl", "--labels", "out/labels", "--crops", "out/crops"
    expected_totals = get_total_lines(detect(*command))
    assert len(expected_totals) == 2
    Path("out").rename("expected")
    for row_count in (7, 25):
        interrupt_after(row_count)
        assert detect(*command, "--resume").status == 130
    detected_images.clear()
    assert get_total_lines(detect(*command, "--resume")) == expected_totals
    assert len(detected_images) == 50 - 32
    assert read_tree("out") == read_tree("expected")


def test_resume_of_a_finished_job_does_nothing(detect, detected_images):
    command = write_clip("a.mp4", make_square_frames(3)), "--json", "a.jsonl", "--resume"
    detect(*command)
    detected_images.clear()
    assert "already finished" in detect(*command).stderr
    assert detected_images == []


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.avi", "b.ts"])
def test_resumed_video_has_every_frame_and_its_audio(detect, interrupt_after, detected_images, name):
    clip = write_clip("a.mp4", make_square_frames(60), audio_codec="aac")
    command = clip, "--json", "a.jsonl", "--output", name
    interrupt_after(40)
    detect(*command)
    detected_images.clear()
    assert detect(*command, "--resume").status == 0
    assert len(detected_images) <= 22
    _, times, frames = read_clip(name)
    np.testing.assert_allclose(np.diff(times), [0.04] * 59, atol=0.002)
    red_cells = [int((frame[28, 8::16, 0] - frame[28, 8::16, 2].astype(int)).argmax()) for frame in frames]
    assert red_cells == [index % 8 for index in range(60)]
    np.testing.assert_allclose(measure_tone_span(name), (TONE_START, 2.4), atol=0.045)
    assert read_frame_indices("a.jsonl") == list(range(60))
    assert {path.name for path in Path().iterdir()} == {"a.jsonl", "a.mp4", name}


@pytest.mark.parametrize(
    "options", ["", "--every 2 --start 0.6", "--skip-still", "--blur --output out/b.mp4"]
)
@pytest.mark.parametrize("write_count", [20, 41])
def test_resumed_counts_and_events_equal_an_uninterrupted_run(detect, interrupt_after, options, write_count):
    clip = write_clip("a.mp4", make_oscillating_frames(50), times_ms=range(0, 10_000, 200))
    command = clip, *LINE, "--events", "out/a.csv", "--csv", "out/b.csv", *options.split()
    expected_totals = detect(*command).stdout.splitlines()[-2:]
    Path("out").rename("expected")
    interrupt_after(write_count)
    assert detect(*command).status == 130
    assert detect(*command, "--resume").stdout.splitlines()[-2:] == expected_totals
    assert count_rows("out/a.csv") > 3
    assert read_tree("out", "*.csv") == read_tree("expected", "*.csv")


def test_resumed_blur_equals_an_uninterrupted_run(detect, interrupt_after, monkeypatch):
    # Only the detection in the skipped frame 22 sees the blue square.
    frames = [
        make_scene(red=(index % 7, 1), **({"blue": (5, 3)} if index == 22 else {})) for index in range(60)
    ]
    command = (
        write_clip("a.mp4", frames),
        "--blur",
        "--every",
        15,
        "--json",
        "a.jsonl",
        "--output",
        "b.mp4",
    )
    boxes_by_time = {}
    get_boxes = BlurTracker.get_boxes

    def record_boxes(tracker, time, frame_hw):
        xyxy = get_boxes(tracker, time, frame_hw)
        boxes_by_time[time] = xyxy.tolist()
        return xyxy

    monkeypatch.setattr(BlurTracker, "get_boxes", record_boxes)
    detect(*command)
    expected_boxes = dict(boxes_by_time)
    interrupt_after(3)
    assert detect(*command).status == 130
    boxes_by_time.clear()
    assert detect(*command, "--resume").status == 0
    assert min(boxes_by_time) == 31 / 25
    assert boxes_by_time.items() <= expected_boxes.items()


def test_video_that_must_restart_gets_no_restored_session(yolo):
    """Its records stay in the journal if a live source's follow them."""
    processor = DetectionProcessor(yolo, Sampling(), track=True)
    image = DecodedImage(make_scene(), make_scene().shape[:2])
    observation = processor.create_session("a.mp4").observe(yolo.detect(make_scene()), image, None).to_json()
    records = [FrameRecord(stem, f"{stem}.mp4", {}, 0, observation=observation) for stem in "ab"]
    state = ResumeState(last_records={"b": records[1]})
    state.replay(records, processor, pytest.fail, pytest.fail)
    assert list(state.video_sessions) == ["b"]


def test_unfinished_rerun_keeps_the_finished_outputs(detect, interrupt_after):
    command = write_clip("a.mp4", make_square_frames(30)), "--json", "out/a.jsonl", "--output", "out/b.mp4"
    detect(*command)
    finished_files = read_tree("out")
    interrupt_after(10)
    assert "out/a.partial.jsonl" in detect(*command, "--only", "blue").stderr
    assert finished_files.items() < read_tree("out").items()
    assert count_rows("out/a.partial.jsonl") == len(read_clip("out/b.partial.mp4")[1]) == 10
    assert detect(*command, "--only", "blue", "--resume").status == 0
    assert read_tree("out").keys() == finished_files.keys()
    assert [row["detections"] for row in read_json_rows("out/a.jsonl")] == [[]] * 30


def test_late_error_keeps_the_rows_and_the_video(detect, monkeypatch):
    write = RowFileSink.write

    def write_while_the_user_saves(sink, result):
        if result.frame_index == 5:
            Path("labels/a_000020.jpg").write_text("user content")
        write(sink, result)

    monkeypatch.setattr(RowFileSink, "write", write_while_the_user_saves)
    clip = write_clip("a.mp4", make_square_frames(30))
    assert detect(clip, "--json", "a.jsonl", "--output", "b.mp4", "--labels", "labels").status == 1
    assert Path("labels/a_000020.jpg").read_text() == "user content"
    assert count_rows("a.jsonl") == 21
    assert len(read_clip("b.mp4")[1]) == 20


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("a.mp4 --score 0.5", "another --score"),
        ("a.mp4 --track --crops crops", "another --track and --crops"),
        ("a.mp4 --classes names.txt", "another --model"),
        ("other/a.mp4", "error: a.mp4: has changed"),
    ],
)
def test_resume_rejects_another_job(detect, interrupt_after, arguments, expected_text):
    Path("other").mkdir()
    Path("names.txt").write_text("a\nb\nc")
    shutil.copy(write_clip("a.mp4", make_square_frames(9)), "other")
    interrupt_after(4)
    detect("a.mp4", "--json", "a.jsonl")
    assert expected_text in detect(*arguments.split(), "--json", "a.jsonl", "--resume").stderr
    assert count_rows("a.jsonl") == 4
    assert detect("a.mp4", "--json", "a.jsonl", "--resume").status == 0
    assert count_rows("a.jsonl") == 9


def test_mismatch_error_lists_the_changed_options(yolo, interrupt_after):
    clip = write_clip("a.mp4", make_square_frames(3))
    interrupt_after(2)
    with pytest.raises(KeyboardInterrupt):
        detect_video(yolo, clip, json_path="a.jsonl", csv_path="a.csv")
    with pytest.raises(ResumeMismatchError) as raised:
        detect_video(yolo, clip, json_path="a.jsonl", every=2, resume=True)
    assert raised.value.changes == ["every", "csv"]


def test_journal_of_a_legacy_format_is_rejected_and_kept(detect, yolo, interrupt_after):
    interrupt_after(1)
    detect(write_clip("a.mp4", make_square_frames(3)), "--json", "a.jsonl")
    journal_path = write_legacy_journal(is_live=False)
    with pytest.raises(ResumeMismatchError) as raised:
        detect_video(yolo, "a.mp4", json_path="a.jsonl", resume=True)
    assert raised.value.changes == ["version"]
    assert journal_path.exists()


def test_camera_continues_despite_a_journal_of_a_legacy_format(detect, interrupt_after, scripted_cameras):
    interrupt_after(1)
    detect("0", "--json", "a.jsonl")
    write_legacy_journal(is_live=True)
    assert detect("0", "--json", "a.jsonl", "--resume").status == 0
    assert read_frame_indices("a.jsonl") == [0, *range(8)]


@pytest.mark.parametrize("is_output_deleted", [False, True])
def test_resume_adds_new_files_and_restores_deleted_rows(detect, interrupt_after, is_output_deleted):
    write_images(6)
    interrupt_after(3)
    detect("in", "--json", "a.jsonl")
    if is_output_deleted:
        Path("a.jsonl").unlink()
    save_scene(Path("in/new.png"))
    detect("in", "--json", "a.jsonl", "--resume")
    assert [Path(row["source"]).stem for row in read_json_rows("a.jsonl")] == [*"012345", "new"]


def test_stale_lock_file_is_removed(detect):
    command = write_clip("a.mp4", make_square_frames(30)), "--json", "out/a.jsonl", "--resume"
    assert detect(*command).status == 0
    finished_files = read_tree("out")
    with lock_outputs([Path("out/a.jsonl")], []):
        [lock_path] = Path("out").glob(".yolo3-lock-*")
    lock_path.touch()
    assert detect(*command).status == 0
    assert read_tree("out") == finished_files


def test_temporarily_missing_source_costs_no_row(detect, interrupt_after):
    command = save_scene(Path("a.png")), write_clip("b.mp4", make_square_frames(30)), "--json", "a.jsonl"
    interrupt_after(10)
    detect(*command)
    for options, expected_row_count in ((["--resume"], 10), ([], 31)):
        Path("b.mp4").rename("moved")
        assert detect(*command, *options).status == 1
        assert count_rows("a.jsonl") == expected_row_count
        Path("moved").rename("b.mp4")
        assert detect(*command, "--resume").status == 0
        assert count_rows("a.jsonl") == 31


def test_resume_rejects_a_changed_image_and_finishes_a_video_before_new_sources(detect, interrupt_after):
    write_images(1)
    write_clip("in/z.mp4", make_square_frames(30))
    command = "in", "--json", "a.jsonl", "--resume"
    interrupt_after(10)
    detect(*command)
    Path("in/0.png").rename("in/1.png")
    Image.fromarray(make_scene(2)).save("in/0.png")
    assert "0.png: has changed" in detect(*command).stderr
    shutil.copy("in/1.png", "in/0.png")
    assert detect(*command).status == 0
    assert read_frame_indices("a.jsonl") == [None, *range(30), None]


@pytest.mark.parametrize("path", ["labels/1.txt", "labels/a_000004.txt", "drawn/1.png", "drawn/a.mp4"])
def test_resume_restores_a_deleted_file(detect, interrupt_after, path):
    write_images(3)
    write_clip("in/a.mp4", make_square_frames(10))
    write_clip("in/b.mp4", make_square_frames(10))
    command = "in", "--json", "a.jsonl", "--labels", "labels", "--output", "drawn", "--resume"
    interrupt_after(18)
    detect(*command)
    Path(path).unlink()
    assert detect(*command).status == 0
    assert Path(path).exists()
    assert read_frame_indices("a.jsonl") == [None] * 3 + [*range(10)] * 2


@pytest.mark.parametrize("outputs", ["--json a.jsonl", "--json a.jsonl --labels labels"])
def test_blur_without_display_resumes_in_its_default_directory(detect, interrupt_after, outputs):
    command = write_clip("a.mp4", make_square_frames(30)), "--blur", *outputs.split(), "--resume"
    interrupt_after(10)
    assert [detect(*command).status for _ in ("interrupted", "resumed", "finished")] == [130, 0, 0]
    assert read_frame_indices("a.jsonl") == list(range(30))
    assert sorted(Path("detections").rglob("*")) == [Path("detections/001"), Path("detections/001/a.mp4")]
    assert len(read_clip("detections/001/a.mp4")[1]) == 30


def test_default_directory_resumes_as_an_explicit_output(detect, monkeypatch, detected_images):
    write_images(3)
    replace = Path.replace

    def replace_or_interrupt(path, target):
        if target.name == "2.png":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        assert detect("in").status == 130
    detected_images.clear()
    assert detect("in", "--output", "detections/001", "--resume").status == 0
    assert len(detected_images) == 1


def test_sigterm_while_files_are_committed_is_not_a_success(yolo, monkeypatch):
    def terminate(_):
        raise Terminated

    monkeypatch.setattr(StreamingFile, "_commit", terminate)
    with pytest.raises(Terminated):
        detect_video(yolo, write_clip("a.mp4", make_square_frames(3)), json_path="a.jsonl")
