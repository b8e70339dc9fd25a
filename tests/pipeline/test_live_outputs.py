"""The outputs of a live source are never replaced."""

import itertools
import os
import shutil
import signal
import threading
from datetime import datetime
from pathlib import Path

import pytest

from tests.pipeline.helpers import (
    CAMERA_FRAME_COUNT,
    LINE,
    ScriptedCamera,
    make_fast_clock,
    read_csv_rows,
    read_frame_indices,
    read_tree,
)
from tests.support.commands import (
    YOLO3,
    count_rows,
    read_json_rows,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.servers import pace_chunks, respond_once, run_http_server, stream_square_frames
from tests.support.videos import make_square_frames, read_clip, write_clip
from yolo3 import detect_video
from yolo3._util import output_records
from yolo3._util.overwriting import LiveOutputError, OverwritePolicy, ProtectedFileError
from yolo3.pipeline.journal import FrameRecord, Journal
from yolo3.pipeline.sources import Source

pytestmark = pytest.mark.usefixtures("scripted_cameras")

ALL_OUTPUTS = (
    *("--json", "out/a.jsonl", "--csv", "out/a.csv", "--events", "out/events.csv"),
    *("--output", "out/a.mp4", "--labels", "out/labels", "--crops", "out/crops"),
)


@pytest.fixture
def interrupt_once(monkeypatch):
    """Stop the next run after the sinks have written frame 6, and before the journal has its record."""
    append = Journal.append

    def drop_final_record(journal, record):
        monkeypatch.setattr(Journal, "append", append)

    def append_or_interrupt(journal, record):
        if isinstance(record, FrameRecord) and record.frame_index == 6:
            monkeypatch.setattr(Journal, "append", drop_final_record)
            raise KeyboardInterrupt
        append(journal, record)

    monkeypatch.setattr(Journal, "append", append_or_interrupt)


def read_outputs():
    return read_tree("out", "[!.]*")


def assert_nothing_lost(previous_outputs):
    outputs = read_outputs()
    for path, previous_content in previous_outputs.items():
        is_row_file = path.suffix in (".jsonl", ".csv")
        content = outputs[path][: len(previous_content)] if is_row_file else outputs[path]
        assert content == previous_content, path


@pytest.mark.parametrize("options", [[], ["--resume"], ["--overwrite"], ["--score", "0.5", "--resume"]])
def test_rerun_appends_rows_and_starts_new_files(detect, options):
    assert detect("0", *LINE, *ALL_OUTPUTS).status == 0
    previous_outputs = read_outputs()
    assert detect("0", *LINE, *ALL_OUTPUTS, *options).status == 0
    assert_nothing_lost(previous_outputs)
    assert read_frame_indices("out/a.jsonl") == list(range(2 * CAMERA_FRAME_COUNT))
    assert len(read_csv_rows("out/a.csv")) == 2 * CAMERA_FRAME_COUNT
    assert [row["event"] for row in read_csv_rows("out/events.csv")] == ["in", "in"]
    assert [len(read_clip(f"out/{name}.mp4")[1]) for name in ("a", "a-2")] == [CAMERA_FRAME_COUNT] * 2
    assert len(list(Path("out/crops/red").iterdir())) == 2 * CAMERA_FRAME_COUNT
    assert len(list(Path("out/labels").glob("*.jpg"))) == 2 * CAMERA_FRAME_COUNT


@pytest.mark.parametrize(
    "options",
    [[*LINE], [*LINE, "--resume"], ["--line", "48,64,48,0", "--resume"]],
    ids=["restart", "resume", "moved line"],
)
def test_interrupted_run_loses_nothing(detect, interrupt_once, options):
    assert detect("0", *LINE, *ALL_OUTPUTS).status == 130
    previous_outputs = read_outputs()
    assert detect("0", *options, *ALL_OUTPUTS).status == 0
    assert_nothing_lost(previous_outputs)
    assert read_frame_indices("out/a.jsonl") == list(range(7 + CAMERA_FRAME_COUNT))


def test_resume_keeps_rows_though_another_output_was_deleted(detect, interrupt_once):
    detect("0", *LINE, *ALL_OUTPUTS)
    shutil.rmtree("out/labels")
    previous_outputs = read_outputs()
    assert detect("0", *LINE, *ALL_OUTPUTS, "--resume").status == 0
    assert_nothing_lost(previous_outputs)


def test_resume_records_a_camera_again_while_another_source_is_missing(detect):
    for _ in range(2):
        assert detect("0", "missing.mp4", "--json", "a.jsonl", "--resume").status == 1
    assert count_rows("a.jsonl") == 2 * CAMERA_FRAME_COUNT


def test_file_job_keeps_live_outputs(detect):
    detect("0", *LINE, *ALL_OUTPUTS)
    previous_outputs = read_outputs()
    clip = write_clip("camera0.mp4", make_square_frames(3))
    assert detect(clip, *LINE, *ALL_OUTPUTS, "--overwrite").status == 0
    assert_nothing_lost(previous_outputs)
    assert count_rows("out/a.jsonl") == CAMERA_FRAME_COUNT + 3


def test_camera_keeps_outputs_of_file_job(detect):
    detect(write_clip("clip.mp4", make_square_frames(3)), *LINE, *ALL_OUTPUTS)
    previous_outputs = read_outputs()
    assert detect("0", *LINE, *ALL_OUTPUTS).status == 0
    assert_nothing_lost(previous_outputs)


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_outputs_without_records_are_kept(detect, options):
    detect("0", *LINE, *ALL_OUTPUTS)
    Path("out").rename("original")
    shutil.copytree("original", "out", copy_function=shutil.copyfile)
    previous_outputs = read_outputs()
    assert detect("0", *LINE, *ALL_OUTPUTS, *options).status == 0
    assert_nothing_lost(previous_outputs)


@pytest.mark.parametrize("option", ["--json", "--csv"])
@pytest.mark.parametrize(("removed_bytes", "lost_row_count"), [("line break", 0), (50, 1)])
def test_appending_repairs_last_line(detect, option, removed_bytes, lost_row_count):
    detect("0", option, "rows")
    content = Path("rows").read_bytes()
    Path("rows").write_bytes(content.rstrip() if removed_bytes == "line break" else content[:-removed_bytes])
    assert detect("0", option, "rows").status == 0
    rows = read_json_rows("rows") if option == "--json" else read_csv_rows("rows")
    expected_indices = [*range(CAMERA_FRAME_COUNT - lost_row_count), *range(CAMERA_FRAME_COUNT)]
    assert [int(row["frame"]) for row in rows] == expected_indices


def test_live_rows_in_another_format_are_protected(yolo):
    detect_video(yolo, 0, json_path="rows")
    content = Path("rows").read_bytes()
    with pytest.raises(ProtectedFileError) as raised:
        detect_video(yolo, 0, csv_path="rows", overwrite=True)
    assert raised.value.path == Path("rows")
    assert Path("rows").read_bytes() == content


def test_event_has_clock_of_its_frame(detect):
    detect("0", *LINE, "--events", "events.csv", "--json", "a.jsonl")
    [event] = read_csv_rows("events.csv")
    assert list(event)[-1] == "clock"
    assert event["clock"] == read_json_rows("a.jsonl")[int(event["frame"])]["clock"]
    assert datetime.fromisoformat(event["clock"]).utcoffset() is not None


def test_http_camera_restart_keeps_rows_and_video(detect, set_stream_timing):
    set_stream_timing()
    pages = {}
    with run_http_server(pages) as (url, _):
        command = f"{url}/live", "--json", "out/a.jsonl", "--output", "out/videos"
        pages["/live"] = respond_once(stream_square_frames(10, 20))
        detect(*command)
        previous_outputs = read_outputs()
        previous_row_count = count_rows("out/a.jsonl")
        pages["/live"] = respond_once(stream_square_frames(10, 20))
        detect(*command)
    assert_nothing_lost(previous_outputs)
    assert count_rows("out/a.jsonl") > previous_row_count > 0
    assert len(list(Path("out/videos").glob("*.mp4"))) == 2


def test_download_with_stated_length_is_replaced(detect):
    content = write_clip(Path("a.mkv"), make_square_frames(5)).read_bytes()
    with run_http_server({"/a.mkv": content}) as (url, _):
        for _ in range(2):
            assert detect(f"{url}/a.mkv", "--json", "out/a.jsonl", "--output", "out").status == 0
    assert sorted(read_outputs()) == [Path("a.jsonl"), Path("a.mp4")]
    assert count_rows("out/a.jsonl") == 5


def test_sigterm_ends_a_camera_with_status_zero(square_weights):
    with run_http_server({"/live": lambda: stream_square_frames(3000, 25)}) as (url, _):
        outputs = "--json", "a.jsonl", "--output", "a.mp4"
        process = start_process(*YOLO3, "detect", f"{url}/live", "--model", square_weights, *outputs)
        wait_until(lambda: count_rows("a.jsonl") > 10)
        process.send_signal(signal.SIGTERM)
        assert wait_for_process(process, timeout=60).status == 0
    assert len(read_clip("a.mp4")[1]) == count_rows("a.jsonl")


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_stream_without_a_clock_is_kept(detect, monkeypatch, request, is_interrupted):
    if is_interrupted:
        request.getfixturevalue("interrupt_once")
    monkeypatch.setattr(Source, "open", lambda source, options: ScriptedCamera(has_clock=False))
    with run_http_server({}) as (url, _):
        command = f"{url}/live.ts", *LINE, *ALL_OUTPUTS, "--resume"
        assert detect(*command).status == (130 if is_interrupted else 0)
        previous_outputs = read_outputs()
        previous_row_count = count_rows("out/a.jsonl")
        assert detect(*command).status == 0
    assert_nothing_lost(previous_outputs)
    assert count_rows("out/a.jsonl") == previous_row_count + CAMERA_FRAME_COUNT


def test_other_commands_cannot_replace_live_rows(detect):
    detect("0", "--json", "a.jsonl")
    with pytest.raises(LiveOutputError):
        OverwritePolicy("eval", overwrite=True).register_outputs(Path("a.jsonl"))


def test_restart_does_not_read_previous_videos(detect, monkeypatch):
    detect("0", "--output", "out")
    read_paths = []
    compute_digest = output_records.compute_digest

    def record_and_compute(path, **options):
        read_paths.append(path)
        return compute_digest(path, **options)

    monkeypatch.setattr(output_records, "compute_digest", record_and_compute)
    assert detect("0", "--output", "out").status == 0
    assert read_paths == []


@pytest.mark.parametrize(
    ("options", "expected_new_videos"), [([], set()), (["--blur", "--output", "a.mp4"], {Path("a.mp4")})]
)
def test_resume_with_other_options_leaves_default_directory(
    detect, interrupt_once, options, expected_new_videos
):
    detect("0", "--blur", "--json", "a.jsonl")
    previous_videos = set(Path().rglob("*.mp4"))
    assert detect("0", "--json", "a.jsonl", "--resume", *options).status == 0
    assert set(Path().rglob("*.mp4")) - previous_videos == expected_new_videos


def test_camera_that_sends_its_buffer_first_gets_a_clock(detect, set_stream_timing):
    set_stream_timing(clock=make_fast_clock(2))
    content = write_clip(Path("a.ts"), make_square_frames(500)).read_bytes()
    buffer_size = len(content) * 17 // 20  # 17 s come at once, and 3 s in real time.
    chunks = map(bytes, itertools.batched(content[buffer_size:], len(content) // 500, strict=False))
    page = respond_once(itertools.chain([content[:buffer_size]], pace_chunks(chunks, 1 / 50)))
    with run_http_server({"/live": page}) as (url, _):
        detect(f"{url}/live", "--json", "a.jsonl")
    rows = read_json_rows("a.jsonl")
    assert len(rows) == 500
    assert "clock" in rows[-1]


def test_pipe_keeps_previous_outputs(detect):
    def detect_in_pipe(frame_count):
        content = write_clip(Path("a.ts"), make_square_frames(frame_count)).read_bytes()
        threading.Thread(target=Path("pipe.ts").write_bytes, args=[content], daemon=True).start()
        assert detect("pipe.ts", *LINE, *ALL_OUTPUTS).status == 0

    os.mkfifo("pipe.ts")
    detect_in_pipe(30)
    previous_outputs = read_outputs()
    detect_in_pipe(20)
    assert_nothing_lost(previous_outputs)
    assert count_rows("out/a.jsonl") == 50


def test_events_without_clock_column_are_migrated_and_continued(detect):
    header = "source,frame,time,event,name,track_id,class_name"
    Path("events.csv").write_text(f'{header}\r\n0,4,0.8,out,"a,b",7,red\r\n', newline="")
    assert detect("0", *LINE, "--events", "events.csv").status == 0
    old_event, new_event = read_csv_rows("events.csv")
    assert list(old_event) == [*header.split(","), "clock"]
    assert list(old_event.values()) == ["0", "4", "0.8", "out", "a,b", "7", "red", ""]
    assert (new_event["event"], bool(new_event["clock"])) == ("in", True)


def test_csv_saved_by_a_spreadsheet_is_continued(detect):
    detect("0", "--csv", "a.csv")
    content = b"\xef\xbb\xbf" + Path("a.csv").read_bytes().replace(b"\r\n", b"\n")
    Path("a.csv").unlink()
    Path("a.csv").write_bytes(content)
    assert detect("0", "--csv", "a.csv").status == 0
    assert Path("a.csv").read_bytes().startswith(content)
    assert len(read_csv_rows("a.csv")) == 2 * CAMERA_FRAME_COUNT
