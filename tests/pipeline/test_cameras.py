"""Several live sources at once."""

import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.pipeline.helpers import LINE, make_oscillating_frames
from tests.support.commands import (
    YOLO3,
    count_rows,
    read_json_rows,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.servers import respond_once, run_http_server, stream_mjpeg, stream_square_frames
from tests.support.squares import make_scene
from tests.support.videos import make_square_frames, read_clip, write_clip
from yolo3 import YOLO, Yolo3Error, detect_video
from yolo3.pipeline import executors
from yolo3.pipeline.executors import CameraExecutor


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch, set_stream_timing):
    set_stream_timing()
    monkeypatch.setattr(executors, "_RETRY_INTERVAL", 0.1)
    monkeypatch.setattr(executors, "_ACTIVITY_TIMEOUT", 1)


def count_rows_by_camera():
    return Counter(row["source"].rpartition("/")[2] for row in read_json_rows("a.jsonl"))


def test_slow_model_is_shared_equally_whatever_the_frame_rates(square_weights):
    yolo = YOLO(square_weights)
    run_engine = yolo.engine.run
    yolo.engine.run = lambda *arguments, **options: time.sleep(0.1) or run_engine(*arguments, **options)
    pages = {f"/{rate}": respond_once(stream_square_frames(3 * rate, rate)) for rate in (15, 25, 50, 100)}
    with run_http_server(pages) as (url, _), pytest.raises(Yolo3Error, match="did not come back"):
        detect_video(yolo, [url + path for path in pages], json_path="a.jsonl")
    row_counts = count_rows_by_camera()
    assert len(row_counts) == 4
    assert min(row_counts.values()) > 0.6 * max(row_counts.values())


def test_cameras_and_a_file_have_separate_videos_tracks_and_totals(detect):
    write_clip("clip.mp4", make_square_frames(20))
    pages = {path: respond_once(stream_square_frames(20, 20)) for path in ("/a", "/b")}
    with run_http_server(pages) as (url, _):
        sources = f"{url}/a", f"{url}/b", "clip.mp4"
        result = detect(*sources, "--track", "--json", "a.jsonl", "--output", "out")
    assert result.stdout.count(": tracked ") == 3
    video_frame_counts = [len(read_clip(path)[1]) for path in Path("out").glob("*.mp4")]
    assert sorted(video_frame_counts) == sorted(count_rows_by_camera().values())
    assert count_rows_by_camera()["clip.mp4"] == 20
    for source in sources:
        rows = [row for row in read_json_rows("a.jsonl") if row["source"] == source]
        track_ids = {detection["track_id"] for row in rows for detection in row["detections"]}
        assert min(track_ids - {None}) == 1
        assert ("clock" in rows[0]) == (source != "clip.mp4")


def test_cameras_that_are_down_are_retried_while_another_is_active(detect):
    def delay_last_response(*responses):
        """Send the last of `responses` only after 2 s of the steady camera, which is past every timeout."""
        early_page = respond_once(*responses[:-1])
        late_page = respond_once(responses[-1])
        return lambda: late_page() if is_late.is_set() else early_page()

    def stream_steadily():
        for index, chunk in enumerate(stream_square_frames(100, 25)):
            if index == 50:
                is_late.set()
            yield chunk

    is_late = threading.Event()
    pages = {
        "/steady": respond_once(stream_steadily()),
        "/late": delay_last_response(stream_square_frames(10, 10)),
        "/dropped": delay_last_response(stream_square_frames(10, 10), stream_square_frames(10, 10, "blue")),
    }
    with run_http_server(pages) as (url, _):
        detect(*(url + path for path in pages), "--json", "a.jsonl")
    row_counts = count_rows_by_camera()
    assert row_counts["late"] > 5
    assert row_counts["dropped"] > 12


def test_stalled_camera_blocks_neither_the_others_nor_ctrl_c(square_weights, yolo):
    is_test_over = threading.Event()

    def stream_and_stall():
        yield from stream_square_frames(10, 20)
        is_test_over.wait(60)

    pages = {"/stalled": stream_and_stall, "/steady": lambda: stream_square_frames(2000, 25)}
    with run_http_server(pages) as (url, _):
        options = "--model", square_weights, "--track", "--json", "a.jsonl"
        process = start_process(*YOLO3, "detect", f"{url}/stalled", f"{url}/steady", *options)
        wait_until(lambda: count_rows("a.jsonl") > 60)
        process.send_signal(signal.SIGINT)
        result = wait_for_process(process, timeout=30)
        is_test_over.set()
    assert result.status == 130
    assert result.stdout.count(": tracked ") == 2
    assert 0 < count_rows_by_camera()["stalled"] <= 10


def test_recordings_at_urls_are_processed_in_order(detect):
    content = write_clip(Path("a.mkv"), make_square_frames(30)).read_bytes()
    with run_http_server(dict.fromkeys(["/a", "/b"], content)) as (url, _):
        assert detect(f"{url}/a", f"{url}/b", "--json", "a.jsonl").status == 0
    assert [row["source"][-1] for row in read_json_rows("a.jsonl")] == ["a"] * 30 + ["b"] * 30


def test_resume_keeps_camera_events_and_the_counts_of_a_concurrent_file(detect, monkeypatch):
    clip = write_clip("clip.mp4", make_oscillating_frames(300), times_ms=range(0, 60_000, 200))
    options = *LINE, "--zone", "0,40,128,64", "--events"
    expected_totals = detect(clip, *options, "expected.csv").stdout.splitlines()[-3:]
    mark_active = CameraExecutor.mark_active
    frame_counts = Counter()

    def interrupt_at_frame_150(executor, source):
        frame_counts[source.name] += 1
        if source.name == clip and frame_counts[clip] == 150:
            wait_until(lambda: min(frame_counts[name] for name in cameras) >= 40)
            raise KeyboardInterrupt
        mark_active(executor, source)

    def stream_visit():
        """Show an object that leaves the zone, which is not certain before the run stops."""
        return stream_mjpeg([make_scene(blue=(1, 3))] * 8 + [make_scene(green=(0, 0))] * 400, 20)

    pages = {"/a": stream_visit, "/b": stream_visit}
    with run_http_server(pages) as (url, _):
        cameras = f"{url}/a", f"{url}/b"
        command = *cameras, clip, *options, "a.csv"
        with monkeypatch.context() as patch:
            patch.setattr(CameraExecutor, "mark_active", interrupt_at_frame_150)
            assert detect(*command).status == 130
        interrupted_text = Path("a.csv").read_text()
        pages |= {path: respond_once(stream_square_frames(9, 20)) for path in pages}
        assert "\n".join(expected_totals) in detect(*command, "--resume").stdout
    assert interrupted_text.count(",leave,") == 2
    resumed_text = Path("a.csv").read_text()
    assert resumed_text.startswith(interrupted_text)
    clip_rows = [row for row in resumed_text.splitlines() if row.startswith(clip)]
    assert clip_rows == Path("expected.csv").read_text().splitlines()[1:]
