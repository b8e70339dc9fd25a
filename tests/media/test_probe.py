"""What `open_source` returns, and how its options and read errors reach the caller."""

import logging
import pickle
import sys
import threading
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest

from tests.support.commands import run_subprocess
from tests.support.media_servers import count_frames, run_rtsp_server
from tests.support.servers import respond_once, run_http_server, stream_square_frames
from tests.support.squares import save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3.media.demuxer import UnknownMediaFormatError
from yolo3.media.probe import ImageFile, NotAVideoError, open_source, open_video
from yolo3.media.read_options import ReadOptions, StreamTiming
from yolo3.media.video import LiveStream, VideoReadError
from yolo3.media.video_file import VideoFile

FRAME_COUNT = 40
NO_RECONNECT = StreamTiming(reconnect_timeout=0, recording_reconnect_timeout=0, retry_interval=0)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "a.mp4"
    return write_clip(path, make_square_frames(FRAME_COUNT), options={"movflags": "faststart"})


@pytest.fixture(scope="module")
def transport_stream(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "a.ts", make_square_frames(FRAME_COUNT)).read_bytes()


@pytest.fixture
def truncated_clip(clip):
    content = clip.read_bytes()
    path = Path("truncated.mp4")
    path.write_bytes(content[: len(content) * 3 // 4])
    return path


@pytest.mark.parametrize("name", ["a.png", "no-suffix"])
def test_local_image_is_an_image_file_that_closing_keeps(name):
    path = save_scene(Path(name), format="PNG")
    with closing(open_source(path)) as source:
        assert isinstance(source, ImageFile)
        assert source.path == path
    assert path.exists()


def test_remote_image_is_a_copy_that_closing_deletes():
    content = save_scene(Path("a.png")).read_bytes()
    with run_http_server({"/latest": content}) as (url, _), closing(open_source(f"{url}/latest")) as source:
        assert isinstance(source, ImageFile)
        assert source.path.read_bytes() == content
    assert not source.path.parent.exists()


def test_video_with_a_known_end_is_a_video_file(clip):
    with run_http_server({"/a.mp4": clip.read_bytes()}) as (url, _):
        for uri in (clip, f"{url}/a.mp4"):
            with closing(open_source(uri)) as source:
                assert isinstance(source, VideoFile)
                assert source.frame_count == FRAME_COUNT


def test_response_without_a_length_is_a_live_stream_from_one_request():
    with (
        run_http_server({"/camera": respond_once(stream_square_frames(20, 500))}) as (url, requested_paths),
        closing(open_source(f"{url}/camera")) as source,
    ):
        assert isinstance(source, LiveStream)
    assert requested_paths == ["/camera"]


def test_default_name_has_no_login(clip):
    with (
        run_http_server({"/a.mp4": clip.read_bytes()}) as (url, _),
        closing(open_video(url.replace("//", "//admin:secret@") + "/a.mp4")) as video,
    ):
        assert video.name == f"{url}/a.mp4"


def test_open_video_rejects_an_image():
    with pytest.raises(NotAVideoError):
        open_video(save_scene(Path("a.png")))


def test_unknown_format_is_rejected():
    Path("a.mp4").write_bytes(bytes(1000))
    with pytest.raises(UnknownMediaFormatError):
        open_source(Path("a.mp4"))


def test_opening_an_image_imports_neither_pyav_nor_requests():
    script = (
        "import pathlib, sys; from yolo3.media.probe import open_source; open_source(pathlib.Path('a.png'));"
        "print({'av', 'requests'} & sys.modules.keys())"
    )
    save_scene(Path("a.png"))
    assert run_subprocess(sys.executable, "-c", script).stdout.strip() == "set()"


def test_start_and_end_select_frames_at_exact_times(clip):
    with closing(open_video(clip, ReadOptions(start=0.2, end=0.4))) as video:
        frames = [(frame.index, frame.time) for frame in video.read_frames()]
    assert frames == [(index, Fraction(index, 25)) for index in range(5, 10)]


def test_min_size_reduces_pixels_but_not_full_pixels(clip):
    with closing(open_video(clip, ReadOptions(get_min_size=lambda full_hw, pixel_aspect: (16, 32)))) as video:
        frame = next(video.read_frames())
        assert frame.pixels.shape == (16, 32, 3)
        assert frame.to_full_pixels().shape == (*frame.full_hw, 3) == (64, 128, 3)


def test_thread_count_function_is_called_when_decoding_starts(clip):
    thread_counts = [1]
    with closing(open_video(clip, ReadOptions(thread_count=thread_counts.pop))) as video:
        assert thread_counts == [1]
        next(video.read_frames())
    assert thread_counts == []


def test_read_error_is_raised_after_the_readable_frames(truncated_clip):
    indices = []
    with closing(open_video(truncated_clip, name="gate")) as video, pytest.raises(VideoReadError) as raised:
        for frame in video.read_frames():
            indices.append(frame.index)
    assert FRAME_COUNT // 4 < len(indices) < FRAME_COUNT
    assert indices == list(range(len(indices)))
    assert str(raised.value) == f"gate: {raised.value.cause}"


def test_skip_to_leaves_a_read_error_to_read_frames(truncated_clip):
    with closing(open_video(truncated_clip)) as video:
        assert len(list(video.skip_to(FRAME_COUNT))) < FRAME_COUNT
        with pytest.raises(VideoReadError):
            next(video.read_frames())


def test_read_error_keeps_its_cause_when_pickled():
    assert pickle.loads(pickle.dumps(VideoReadError("gate", "truncated"))).cause == "truncated"


def test_dropped_stream_is_an_error_after_the_reconnect_timeout(transport_stream):
    with run_rtsp_server(transport_stream) as (url, _):
        frame_count, cause = count_frames(f"{url}/stream", timing=NO_RECONNECT)
    assert 0 < frame_count <= FRAME_COUNT
    assert cause is not None


def test_should_reconnect_extends_the_reconnect_timeout(transport_stream):
    responses = [False, True]
    options = ReadOptions(should_reconnect=responses.pop, timing=NO_RECONNECT)
    with (
        run_rtsp_server(transport_stream) as (url, _),
        closing(open_video(f"{url}/stream", options)) as video,
        pytest.raises(VideoReadError),
    ):
        for frame in video.read_frames():
            last_index = frame.index
    assert last_index >= FRAME_COUNT  # Only a second connection gives that many.
    assert responses == []


def test_cancel_during_reconnection_ends_a_stream_without_an_error(transport_stream):
    def cancel_and_retry():
        video.cancel()
        return True

    options = ReadOptions(should_reconnect=cancel_and_retry, timing=NO_RECONNECT)
    with (
        run_rtsp_server(transport_stream) as (url, _),
        closing(open_video(f"{url}/stream", options)) as video,
    ):
        assert 0 < len(list(video.read_frames())) <= FRAME_COUNT


def test_drop_after_the_end_time_is_not_an_error(transport_stream, caplog):
    is_reconnecting = threading.Event()

    def record_reconnection():
        is_reconnecting.set()
        return True

    timing = replace(NO_RECONNECT, retry_interval=600)
    options = ReadOptions(end=0.4, should_reconnect=record_reconnection, timing=timing)
    with (
        run_rtsp_server(transport_stream) as (url, _),
        closing(open_video(f"{url}/stream", options)) as video,
    ):
        frames = video.read_frames()
        next(frames)
        assert is_reconnecting.wait(60)
        assert all(frame.time < 0.4 for frame in frames)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


@pytest.mark.parametrize(("seconds_per_reading", "expected_is_live"), [(0, False), (1, True)])
def test_stream_is_live_unless_it_arrives_faster_than_its_clock(seconds_per_reading, expected_is_live):
    readings = iter(range(10**6))
    timing = replace(NO_RECONNECT, clock=lambda: seconds_per_reading * next(readings))
    with (
        run_http_server({"/camera": respond_once(stream_square_frames(20, 500))}) as (url, _),
        closing(open_video(f"{url}/camera", ReadOptions(timing=timing))) as video,
    ):
        frame = next(video.read_frames())
        assert video.is_live == expected_is_live
        assert (frame.clock is not None) == expected_is_live
