"""`--every`, `--start`, `--end` and `--skip-still`."""

from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import read_json_rows
from tests.support.squares import get_boxes_by_name, make_scene, save_scene
from tests.support.videos import make_square_frames, measure_tone_span, read_clip, write_clip
from yolo3 import detect_frames
from yolo3.media.read_options import ReadOptions
from yolo3.media.video_decoder import FfmpegVideo
from yolo3.pipeline.sources import SourceFinder

ENCODINGS = {
    "h264.mp4": ("libx264", {"bf": "3"}),
    "open-gop.mp4": ("libx264", {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
    "hevc.mkv": ("libx265", {"x265-params": "log-level=none:keyint=10"}),
    "h264.ts": ("libx264", {"bf": "2"}),
    "b-frames.avi": ("mpeg4", {"bf": "2"}),
    "vp9.webm": ("libvpx-vp9", {}),
    "mpeg2.mpg": ("mpeg2video", {"bf": "2"}),
}


def read_frames(path, start=0, end=None):
    """Return the index, the time and the pixels of each frame of `path` from `start` to `end` seconds."""
    [source] = SourceFinder().find(path)
    with closing(source.open_video(ReadOptions(start, end))) as video:
        return [(frame.index, frame.time, frame.pixels.tobytes()) for frame in video.read_frames()]


@pytest.fixture(scope="module", params=ENCODINGS)
def encoded_clip(request, tmp_path_factory):
    """Return the path of a clip in one of `ENCODINGS`, and all its frames."""
    path = tmp_path_factory.mktemp("clip") / request.param
    codec, options = ENCODINGS[request.param]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, {"g": "10", **options}, width=128, height=64)
        for pixels in make_square_frames(60):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path, read_frames(path)


@given(start_centiseconds=st.integers(1, 230), length_centiseconds=st.integers(5, 100))
def test_seek_gives_the_same_frames_as_reading_from_the_start(
    encoded_clip, start_centiseconds, length_centiseconds
):
    path, all_frames = encoded_clip
    start = Fraction(start_centiseconds, 100)
    end = start + Fraction(length_centiseconds, 100)
    expected_frames = [frame for frame in all_frames if start <= frame[1] < end]
    assert read_frames(path, float(start), float(end)) == expected_frames


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_frames_before_the_start_are_not_decoded(name, monkeypatch):
    decoded_frames = []
    get_frame_timing = FfmpegVideo._get_frame_timing

    def record_and_get_timing(video, frame, expected_time):
        decoded_frames.append(frame)
        return get_frame_timing(video, frame, expected_time)

    monkeypatch.setattr(FfmpegVideo, "_get_frame_timing", record_and_get_timing)
    frames = read_frames(write_clip(name, make_square_frames(300)), 11, 11.1)
    assert [index for index, _, _ in frames] == [275, 276, 277]
    assert len(decoded_frames) < 20


def test_rows_keep_their_indices_and_the_video_its_frame_rate_and_audio(detect):
    clip = write_clip("a.mp4", make_square_frames(100), audio_codec="aac")
    detect(clip, "--start", "0:01", "--end", 2, "--every", 10, "--json", "a.jsonl", "--output", "b.mp4")
    rows = read_json_rows("a.jsonl")
    assert [(row["frame"], row["time"]) for row in rows] == [(25, 1), (35, 1.4), (45, 1.8)]
    assert [get_boxes_by_name(row["detections"])["red"][0] for row in rows] == [16, 48, 80]
    np.testing.assert_allclose(read_clip("b.mp4")[1], np.arange(25) / 25, atol=0.03)
    np.testing.assert_allclose(measure_tone_span("b.mp4"), (0, 1), atol=0.1)


def test_still_frames_reuse_the_last_result(yolo, detected_images):
    noise = np.random.default_rng(0).integers(-6, 6, (60, 64, 128, 3))
    scenes = [make_scene(red=(index // 20, 1)) for index in range(60)]
    clip = write_clip("a.mp4", (scenes + noise).clip(0, 255).astype(np.uint8))
    boxes = [get_boxes_by_name(frame.detections) for frame in detect_frames(yolo, clip, skip_still=True)]
    assert [boxes_by_name["red"][0] for boxes_by_name in boxes] == [0] * 20 + [16] * 20 + [32] * 20
    assert len(detected_images) == 3


def test_slow_change_counts_as_motion(yolo):
    first_scene = make_scene(blue=(0, 0))
    difference = make_scene(blue=(0, 0), red=(4, 1)).astype(int) - first_scene
    frames = [(first_scene + fraction * difference).astype(np.uint8) for fraction in np.linspace(0, 1, 99)]
    *_, last_frame = detect_frames(yolo, write_clip("a.mp4", frames), skip_still=True)
    assert "red" in last_frame.detections.names


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("a.mp4 --every 0", "--every is 0"),
        ("a.mp4 --start 2 --end 1", "--end is 1"),
        ("a.mp4 --start 1:00", "a.mp4: it ends after 0.4 s"),
        ("a.mp4 --start 0.01 --end 0.02", "between --start and --end"),
        ("a.png --every 2", "error: --every"),
    ],
)
def test_invalid_sampling_is_reported(detect, arguments, expected_text):
    write_clip("a.mp4", make_square_frames(10))
    save_scene(Path("a.png"))
    result = detect(*arguments.split(), "--json", "a.jsonl")
    assert result.status == 1
    assert expected_text in result.stderr
