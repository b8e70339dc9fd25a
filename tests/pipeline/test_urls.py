"""One camera, stream, recording or image at a URL."""

import signal
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest

from tests.pipeline.helpers import make_fast_clock, read_frame_indices
from tests.support.commands import (
    YOLO3,
    count_rows,
    read_json_rows,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.servers import (
    TCP,
    UDP,
    pace_chunks,
    respond_once,
    run_http_server,
    run_rtsp_camera,
    stream_square_frames,
)
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from tests.support.videos import make_noise_frames, make_square_frames, read_clip, write_clip, write_mjpeg
from yolo3 import YOLO, detect_video
from yolo3.media.network_errors import INTERRUPTED_DOWNLOAD
from yolo3.media.video import VideoReadError
from yolo3.redaction import make_url_name

CHUNKED_HEADERS = {"Transfer-Encoding": "chunked"}
HLS_OPTIONS = {"hls_time": "0.8", "hls_list_size": "0"}
TS_PACKET_BYTES = 188


class FakeCapture:
    """Replaces OpenCV's camera. It sends 100 frames, and is then unplugged."""

    def __init__(self, number):
        self.remaining_count = 100 if number == 0 else 0

    def isOpened(self):
        return self.remaining_count > 0

    def get(self, _):
        return 30.0

    def read(self):
        time.sleep(0.002)
        self.remaining_count -= 1
        return self.remaining_count >= 0, make_scene()[..., ::-1].copy()

    def release(self):
        pass


@pytest.fixture(autouse=True)
def _shorten_timeouts(set_stream_timing):
    set_stream_timing(reconnect_timeout=0.5, recording_reconnect_timeout=0.5)


@pytest.fixture(scope="module")
def slow_yolo(square_weights):
    yolo = YOLO(square_weights)
    run_engine = yolo.engine.run
    yolo.engine.run = lambda *arguments, **options: time.sleep(0.08) or run_engine(*arguments, **options)
    return yolo


def stream_file(path, frame_count, speed=1):
    """Return the bytes of the clip at `path` in chunks, at `speed` times the pace at which it plays."""
    chunks = map(bytes, np.array_split(np.fromfile(path, np.uint8), frame_count))
    return pace_chunks(chunks, 1 / (25 * speed))


def encode_chunks(chunks):
    """Return `chunks` in HTTP's chunked encoding, without the empty chunk that ends a response."""
    return (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)


def read_transport_stream(frame_count):
    return write_clip(Path("a.ts"), make_square_frames(frame_count)).read_bytes()


def test_camera_drops_frames_for_a_slow_model(slow_yolo, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
    with pytest.raises(VideoReadError, match="stopped sending"):
        detect_video(slow_yolo, 0, "b.mp4", json_path="a.jsonl")
    rows = read_json_rows("a.jsonl")
    assert len(rows) < 100
    assert rows[-1]["frame"] == 99
    assert len(read_clip("b.mp4")[1]) == len(rows)
    assert get_boxes_by_name(rows[0]["detections"]) == SCENE_BOXES


def test_missing_camera_is_reported_without_driver_warnings(detect):
    result = detect("--input", "97", "--json", "a.jsonl")
    assert result.status == 1
    assert result.stderr.splitlines()[-1].startswith("error: camera 97: not found")
    assert "WARN" not in result.stderr


@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.flv", "a.mjpeg", "a.h264", "a.mp4"])
def test_recording_gives_every_frame_once_for_a_slow_model(slow_yolo, name, has_length):
    write_video = write_mjpeg if name == "a.mjpeg" else write_clip
    content = write_video(Path(name), make_square_frames(12)).read_bytes()
    with run_http_server({"/video": content if has_length else lambda: [content]}) as (url, _):
        detect_video(slow_yolo, f"{url}/video", json_path="a.jsonl")
    assert read_frame_indices("a.jsonl") == list(range(12))


def test_mp4_with_a_trailing_index_is_read_from_a_server_that_cannot_seek(yolo):
    content = write_clip(Path("a.mp4"), make_noise_frames(30)).read_bytes()
    with run_http_server({"/a.mp4": content}) as (url, _):
        detect_video(yolo, f"{url}/a.mp4", json_path="a.jsonl")
    assert read_frame_indices("a.jsonl") == list(range(30))


def test_recording_that_is_sent_in_real_time_is_not_replayed(yolo, set_stream_timing):
    set_stream_timing(reconnect_timeout=5)
    clip = write_clip(Path("a.ts"), make_square_frames(25))
    with run_http_server({"/video": lambda: stream_file(clip, 25)}) as (url, _):
        detect_video(yolo, f"{url}/video", json_path="a.jsonl")
    assert read_frame_indices("a.jsonl") == list(range(25))


def test_interrupted_download_is_an_error_and_replaces_nothing(detect):
    content = read_transport_stream(100)
    page = respond_once([content], [content[: 60 * TS_PACKET_BYTES]], [content])
    with run_http_server({"/a.ts": page}, {"Content-Length": len(content)}) as (url, _):
        command = f"{url}/a.ts", "--json", "a.jsonl"
        assert detect(*command).status == 0
        assert detect(*command).status == 1
        assert 0 < count_rows("a.partial.jsonl") < count_rows("a.jsonl") == 100
        assert detect(*command, "--resume").status == 0
    assert read_frame_indices("a.jsonl") == list(range(100))
    assert not Path("a.partial.jsonl").exists()


@pytest.mark.parametrize("name", ["a.flv", "a.ts"])
def test_live_stream_drops_frames_for_a_slow_model(slow_yolo, set_stream_timing, name):
    set_stream_timing(clock=make_fast_clock(4))
    options = {"flvflags": "no_duration_filesize"} if name == "a.flv" else {}
    clip = write_clip(Path(name), make_square_frames(100), audio_codec="aac", options=options)
    with (
        run_http_server({"/live": respond_once(stream_file(clip, 100, speed=4))}) as (url, _),
        pytest.raises(VideoReadError, match="come back"),
    ):
        detect_video(slow_yolo, f"{url}/live", "b.mp4", json_path="a.jsonl")
    assert count_rows("a.jsonl") == len(read_clip("b.mp4")[1]) < 80
    assert read_frame_indices("a.jsonl")[-1] == 99


def test_live_hls_keeps_every_frame_of_its_bursts(yolo, set_stream_timing):
    set_stream_timing(reconnect_timeout=5)
    write_clip("a.m3u8", make_square_frames(100), options=HLS_OPTIONS)
    start_time = time.monotonic()

    def get_playlist():
        segment_count = 2 + int((time.monotonic() - start_time) / 0.8)
        lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXT-X-MEDIA-SEQUENCE:0"]
        lines += [f"#EXTINF:0.8,\na{index}.ts" for index in range(min(segment_count, 5))]
        if segment_count > 5:
            lines.append("#EXT-X-ENDLIST")
        return ["".join(f"{line}\n" for line in lines).encode()]

    segments = {f"/{path.name}": path.read_bytes() for path in Path().glob("*.ts")}
    with run_http_server({"/a.m3u8": get_playlist, **segments}) as (url, _):
        detect_video(yolo, f"{url}/a.m3u8", json_path="a.jsonl")
    assert read_frame_indices("a.jsonl") == list(range(100))


@pytest.mark.parametrize(("frame_rate", "output"), [(5, "b.mp4"), (50, "b.mkv"), (50, "b.avi")])
def test_mjpeg_camera_is_timed_by_its_arrivals(yolo, frame_rate, output):
    probe_frame_count = 3  # FFmpeg takes these at once.
    page = respond_once(stream_square_frames(probe_frame_count + 2 * frame_rate + 1, frame_rate))
    with run_http_server({"/live": page}) as (url, _), pytest.raises(VideoReadError):
        detect_video(yolo, f"{url}/live", output)
    times = read_clip(output)[1]
    assert times[-1] - times[probe_frame_count] == pytest.approx(2, abs=0.3)


def test_dropped_stream_is_reconnected(detect, set_stream_timing):
    set_stream_timing(reconnect_timeout=1.5)
    first_clip = write_clip(Path("a.ts"), make_square_frames(25), audio_codec="aac")
    flipped_frames = (frame[::-1] for frame in make_square_frames(25))
    second_clip = write_clip(Path("b.ts"), flipped_frames, audio_codec="aac")
    page = respond_once(stream_file(first_clip, 25), [], [b"starting up"], stream_file(second_clip, 25))
    with run_http_server({"/live": page}) as (url, _):
        secret_url = url.replace("//", "//admin:hunter2@")
        result = detect(f"{secret_url}/live", "--json", "a.jsonl", "--output", "b.mp4")
    assert result.status == 1
    assert result.stderr.count("reconnecting") == 2
    assert "hunter2" not in result.stderr
    assert read_frame_indices("a.jsonl")[-1] == 49
    with av.open("b.mp4") as container:
        end_times = [(stream.start_time + stream.duration) * stream.time_base for stream in container.streams]
    assert min(end_times) > 1.8


@pytest.mark.parametrize(
    ("transports", "expected_transport"), [(UDP | TCP, "RTP/AVP/TCP"), (UDP, "RTP/AVP/UDP")]
)
def test_rtsp_prefers_tcp_and_writes_rows_at_once(yolo, square_weights, transports, expected_transport):
    with run_rtsp_camera(transports) as (url, setup_lines):
        if not url:
            pytest.skip("needs GStreamer's RTSP server")
        process = start_process(*YOLO3, "detect", url, "--model", square_weights, "--json", "a.jsonl")
        wait_until(lambda: count_rows("a.jsonl") > 5)
        process.send_signal(signal.SIGINT)
        assert wait_for_process(process, timeout=30).status == 130
        assert setup_lines.readline().startswith(expected_transport)
    assert read_json_rows("a.jsonl")[0]["detections"][0]["class_name"] == "red"


def test_camera_resumes_after_its_rows_and_in_a_second_video(detect):
    pages = {}
    with run_http_server(pages) as (url, _):
        for options in ([], ["--resume"]):
            pages["/live"] = respond_once(stream_square_frames(10, 20))
            detect(f"{url}/live", "--json", "a.jsonl", "--output", "b.mp4", *options)
    frame_indices = read_frame_indices("a.jsonl")
    assert frame_indices == sorted(set(frame_indices))
    assert frame_indices[-1] == 19
    assert len(read_clip("b.mp4")[1]) + len(read_clip("b-2.mp4")[1]) == len(frame_indices)


@pytest.mark.parametrize("path", ["/photo.jpg?size=1", "/snapshot.cgi"])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.heic", "a.tif"])
def test_image_url_gives_the_outputs_of_its_file(detect, name, path):
    pillow_heif.register_heif_opener()
    detect(save_scene(Path(name)), "--json", "file.jsonl", "--output", "file.png")
    content = Path(name).read_bytes()
    with run_http_server({"/photo.jpg": content, "/snapshot.cgi": lambda: [content]}) as (url, _):
        assert detect(url + path, "--json", "url.jsonl", "--output", "url.png").status == 0
    [file_row] = read_json_rows("file.jsonl")
    assert read_json_rows("url.jsonl") == [file_row | {"source": make_url_name(url + path)}]
    assert Path("url.png").read_bytes() == Path("file.png").read_bytes()


def test_web_page_is_reported_as_not_an_image(detect):
    with run_http_server({"/a.jpg": b"<html>Sign in</html>"}) as (url, _):
        assert f"error: {url}/a.jpg: not an image" in detect(f"{url}/a.jpg", "--json", "-").stderr


def test_error_for_a_truncated_download_names_its_url(detect):
    content = save_scene(Path("a.png")).read_bytes()
    with run_http_server({"/a.png": content[: len(content) // 2]}) as (url, _):
        error_line = detect(f"{url}/a.png", "--json", "-").stderr.splitlines()[-1]
    assert error_line.startswith(f"error: {url}/a.png: ")
    assert "/download" not in error_line


def test_stream_that_ends_cleanly_is_not_requested_again(detect, set_stream_timing):
    set_stream_timing(reconnect_timeout=5)
    page = respond_once([*encode_chunks([read_transport_stream(10)]), b"0\r\n\r\n"])
    with run_http_server({"/live": page}, CHUNKED_HEADERS) as (url, requested_paths):
        assert detect(f"{url}/live", "--json", "a.jsonl").status == 0
    assert requested_paths == ["/live"]


def test_ctrl_c_does_not_wait_for_a_lost_stream(square_weights, yolo):
    with run_http_server({"/live": respond_once(stream_square_frames(10, 20))}) as (url, _):
        options = "--model", square_weights, "--json", "a.jsonl"
        process = start_process(*YOLO3, "detect", f"{url}/live", *options)
        assert any("reconnecting" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert wait_for_process(process, timeout=30).status == 130


def test_password_of_concurrent_streams_reaches_no_output(detect, monkeypatch):
    monkeypatch.setattr("yolo3.pipeline.executors._ACTIVITY_TIMEOUT", 0.3)
    content = read_transport_stream(5)
    with run_http_server({"/live": lambda: [content]}) as (url, _):
        secret_url = url.replace("//", "//admin:hunter2@")
        result = detect(f"{secret_url}/live?token=hunter2", f"{secret_url}/gone", "--json", "a.jsonl")
    assert "404" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr + Path("a.jsonl").read_text()


def test_local_playlist_cannot_request_a_url(detect):
    with run_http_server({}) as (url, requested_paths):
        Path("a.m3u8").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}/a.ts\n#EXT-X-ENDLIST\n"
        )
        assert detect("a.m3u8", "--json", "a.jsonl").status == 1
    assert requested_paths == []


def test_interrupted_chunked_download_is_an_error(detect):
    content = read_transport_stream(100)[: 60 * TS_PACKET_BYTES]
    with run_http_server({"/a.ts": lambda: encode_chunks([content])}, CHUNKED_HEADERS) as (url, _):
        result = detect(f"{url}/a.ts", "--json", "a.jsonl")
    assert result.status == 1
    assert INTERRUPTED_DOWNLOAD in result.stderr


def test_dropped_chunked_camera_is_retried(yolo):
    page = respond_once(encode_chunks(stream_square_frames(10, 20)))
    with (
        run_http_server({"/live": page}, CHUNKED_HEADERS) as (url, requested_paths),
        pytest.raises(VideoReadError, match="did not come back"),
    ):
        detect_video(yolo, f"{url}/live", json_path="a.jsonl")
    assert len(requested_paths) > 1


@pytest.mark.parametrize("missing_name", ["a2.ts", "a4.ts"])
def test_missing_playlist_segment_is_reported(detect, missing_name):
    write_clip("a.m3u8", make_square_frames(100), options=HLS_OPTIONS)
    Path(missing_name).unlink()
    with run_http_server({f"/{path.name}": path.read_bytes() for path in Path().iterdir()}) as (url, _):
        result = detect(f"{url}/a.m3u8", "--json", "-")
    assert result.status == 1
    assert "only 3.2 s of 4.0 s" in result.stderr


def test_different_urls_have_different_outputs(detect):
    with run_http_server(dict.fromkeys(["/a.ts", "/v"], read_transport_stream(10))) as (url, _):
        for path in ("/a.ts", "/v?camera=1", "/v?camera=2"):
            detect(url + path, "--output", "out")
    assert len(list(Path("out").glob("*.mp4"))) == 3
