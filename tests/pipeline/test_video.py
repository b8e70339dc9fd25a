"""Video files in, and rows and annotated video out."""

import sys
import threading
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.pipeline.helpers import read_csv_rows, read_frame_indices, repeat_clip
from tests.support.commands import count_rows, read_json_rows, run_subprocess
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from tests.support.videos import (
    TONE_START,
    make_square_frames,
    measure_tone_span,
    read_clip,
    write_clip,
    write_planes,
)
from yolo3 import YOLO, Yolo3Error, detect_frames, detect_video
from yolo3.media import video_decoder
from yolo3.media.probe import open_video
from yolo3.media.read_options import ReadOptions
from yolo3.media.video import VideoReadError

COLOR = (200, 120, 90)
COLOR_TAGS = [{}, {"colorspace": 1}, {"colorspace": 1, "color_range": 2}]
WIDE_PIXEL_TAGS = {"sample_aspect_ratio": Fraction(2)}
# It prints the peak memory, which getrusage would confuse with the parent process's.
PEAK_MEMORY_SCRIPT = """
import sys, yolo3.cli

yolo3.cli.main(sys.argv[1:])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def test_every_frame_has_the_boxes_of_the_same_still_image(yolo):
    detect_video(yolo, write_clip("a.mp4", make_square_frames(60)), json_path="a.jsonl")
    rows = read_json_rows("a.jsonl")
    assert read_frame_indices("a.jsonl") == list(range(60))
    expected_boxes = [get_boxes_by_name(yolo.detect(pixels)) for pixels in make_square_frames(60)]
    assert [get_boxes_by_name(row["detections"]) for row in rows] == expected_boxes
    assert rows[59]["time"] == 2.36


@pytest.mark.parametrize("tags", COLOR_TAGS)
def test_output_keeps_the_colors_of_any_color_space(yolo, tags):
    detect_video(yolo, write_clip("a.mp4", [np.full((64, 64, 3), COLOR, np.uint8)], tags=tags), "b.mp4")
    np.testing.assert_allclose(read_clip("b.mp4")[2][0][32, 32], COLOR, atol=4)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turn_count", range(4))
def test_rotation_metadata_is_applied(yolo, turn_count, mirror):
    stored_pixels = np.rot90(np.fliplr(make_scene()) if mirror else make_scene(), -turn_count)
    clip = write_clip("a.mp4", [stored_pixels] * 2, rotation=90 * turn_count, mirror=mirror)
    detect_video(yolo, clip, "b.mp4", json_path="a.jsonl")
    assert get_boxes_by_name(read_json_rows("a.jsonl")[1]["detections"]) == SCENE_BOXES
    assert read_clip("b.mp4")[2][0].shape == (64, 128, 3)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.MOV"])
def test_variable_frame_rate_is_kept(yolo, name):
    times_ms = [0, 33, 50, 400, 410, 1000, 1040, 1080]
    detect_video(yolo, write_clip("a.mkv", make_square_frames(8), times_ms=times_ms), name)
    codec, times, _ = read_clip(name)
    assert codec == "h264"
    assert [round(1000 * time) for time in times] == times_ms


@pytest.mark.parametrize(
    ("source", "audio_codec", "output"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.mp4", "aac", "b.mkv"),
        ("a.mp4", "aac", "b.avi"),
        ("a.mp4", "aac", "b.ts"),
        ("a.mp4", "aac", "b.m4v"),
        ("a.ts", "aac", "b.mp4"),
        ("a.mkv", "libopus", "b.mov"),
        ("a.mov", "pcm_s16le", "b.mp4"),
    ],
)
def test_audio_stays_synchronized(yolo, source, audio_codec, output):
    detect_video(yolo, write_clip(source, make_square_frames(25), audio_codec=audio_codec), output)
    np.testing.assert_allclose(measure_tone_span(output), (TONE_START, 1), atol=0.045)
    assert len(read_clip(output)[1]) == 25


@pytest.mark.parametrize("audio_rate", [8000, 44_100])
@pytest.mark.parametrize("suffix", [".mp4", ".m4v", ".mov", ".mkv", ".avi", ".ts"])
def test_mp3_is_written_to_every_container(yolo, audio_rate, suffix):
    clip = write_clip("a.mkv", make_square_frames(25), audio_codec="mp3", audio_rate=audio_rate)
    detect_video(yolo, clip, f"b{suffix}")
    start, end = measure_tone_span(f"b{suffix}")
    assert end - start == pytest.approx(1 - TONE_START, abs=0.16)  # two packets at 8 kHz


def test_odd_size_is_padded_in_the_video_but_not_in_the_rows(yolo):
    detect_video(yolo, write_clip("a.mp4", [make_scene()[:63, :127]] * 3), "b.mp4", json_path="a.jsonl")
    assert [(row["width"], row["height"]) for row in read_json_rows("a.jsonl")] == [(127, 63)] * 3
    assert [frame.shape for frame in read_clip("b.mp4")[2]] == [(64, 128, 3)] * 3


@pytest.mark.parametrize("output", ["b.mp4", "b.avi"])
def test_concatenated_recordings_play_in_sequence(yolo, output):
    clip = write_clip(Path("a.ts"), make_square_frames(25), audio_codec="aac")
    clip.write_bytes(clip.read_bytes() * 2)
    with suppress(VideoReadError):  # The boundary may be reported as corrupt.
        detect_video(yolo, clip, output)
    times = read_clip(output)[1]
    np.testing.assert_allclose([times[-1] - times[0], measure_tone_span(output)[1]], [1.96, 2], atol=0.1)


def test_raw_stream_without_timestamps_gets_increasing_times(yolo):
    detect_video(yolo, write_clip("a.h264", make_square_frames(5)), "b.mp4")
    times = read_clip("b.mp4")[1]
    assert len(times) == 5
    assert np.all(np.diff(times) > 0)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_truncated_file_gives_its_frames_and_an_error(yolo, name, options):
    content = write_clip(Path(name), make_square_frames(200, 2), options=options).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(VideoReadError, match=f"{name}: .*truncated"):
        detect_video(yolo, name, "b.mp4", json_path="a.jsonl")
    assert 50 < count_rows("a.jsonl") == len(read_clip("b.mp4")[1]) < 200


def test_detect_frames_raises_a_read_error_after_the_readable_frames(yolo):
    content = write_clip(Path("a.mkv"), make_square_frames(200)).read_bytes()
    Path("a.mkv").write_bytes(content[: len(content) * 2 // 3])
    expected_indices = []
    with closing(open_video(Path("a.mkv"))) as video, pytest.raises(VideoReadError):
        expected_indices.extend(frame.index for frame in video.read_frames())
    indices = []
    with pytest.raises(VideoReadError):
        indices.extend(frame.index for frame in detect_frames(yolo, "a.mkv"))
    assert indices == expected_indices != []


def test_file_that_is_truncated_before_its_index_writes_nothing(yolo):
    content = write_clip(Path("a.mp4"), make_square_frames(50)).read_bytes()
    Path("a.mp4").write_bytes(content[: len(content) // 2])
    with pytest.raises(Yolo3Error, match=r"a\.mp4: .*truncated"):
        detect_video(yolo, "a.mp4", "b.mp4", json_path="a.jsonl")
    assert [path.name for path in Path().iterdir()] == ["a.mp4"]


@pytest.mark.slow
def test_memory_stays_flat_over_a_long_video(yolo, square_weights):
    write_clip("unit.mp4", make_square_frames(200, 4), audio_codec="aac")
    peaks = []
    for frame_count in (600, 6000):
        clip = repeat_clip("unit.mp4", f"{frame_count}.mp4", frame_count // 200, seconds=8)
        arguments = "detect", clip, "--model", square_weights, "--output", "b.mp4", "--json", "a.jsonl"
        result = run_subprocess(sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments)
        peaks.append(int(result.stdout.split()[-1]))
        assert count_rows("a.jsonl") == frame_count
    assert peaks[1] < 1.1 * peaks[0]


def test_real_rotated_clip_is_upright_with_its_audio(shared):
    yolo = YOLO(shared / "darknet/yolov3-tiny.weights")
    detect_video(yolo, shared / "videos/highway_rotated.mp4", "b.mp4", json_path="a.jsonl")
    detections = read_json_rows("a.jsonl")[0]["detections"]
    assert [detection["class_name"] for detection in detections] == ["car", "car"]
    with av.open("b.mp4") as container:
        video = container.streams.video[0]
        assert (video.codec_context.width, video.frames, video.average_rate) == (640, 38, 25)
        assert len(container.streams.audio) == 1


@pytest.mark.parametrize("tile", [False, 128])
def test_non_square_pixels_reach_the_network_in_their_display_shape(square_weights, tile):
    yolo = YOLO(square_weights, tile=tile)
    clip = write_clip("a.mp4", [make_scene(2)[:, ::2]] * 2, tags=WIDE_PIXEL_TAGS)
    detect_video(yolo, clip, "b.mp4", json_path="a.jsonl")
    row = read_json_rows("a.jsonl")[0]
    assert (row["width"], row["height"]) == (128, 128)
    boxes = np.multiply([detection["box"] for detection in row["detections"]], [2, 1, 2, 1])
    expected_boxes = yolo.detect(make_scene(2)).xyxy
    np.testing.assert_allclose(sorted(boxes.tolist()), sorted(expected_boxes.tolist()), atol=0.1)
    with av.open("b.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == 2


def test_crops_have_square_pixels(detect):
    detect(write_clip("a.mp4", [make_scene()[:, ::2]], tags=WIDE_PIXEL_TAGS), "--crops", "out")
    assert Image.open(next(Path("out/red").iterdir())).size == (16, 16)


@pytest.mark.parametrize(("transfer", "white_level"), [(18, 0.75), (16, 0.58)], ids=["HLG", "PQ"])
def test_hdr_reference_white_becomes_white(yolo, transfer, white_level):
    planes = np.full((3, 64, 64), 512, np.uint16)
    planes[0] = 64 + 876 * white_level  # The levels are those of BT.2408.
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    detect_video(yolo, write_planes("a.mkv", planes, "yuv444p10le", **tags), "b.mp4")
    assert read_clip("b.mp4")[2][0].min() > 240


def test_ycgco_is_converted(yolo):
    red, green, blue = make_scene().transpose(2, 0, 1) / 4
    planes = [red + 2 * green + blue, 2 * green - red - blue + 127.4, 2 * (red - blue) + 127.6]
    clip = write_planes("a.mkv", np.uint8(np.rint(planes)), "yuv444p", colorspace=8, color_range=2)
    detect_video(yolo, clip, "b.mp4", json_path="a.jsonl")
    assert get_boxes_by_name(read_json_rows("a.jsonl")[0]["detections"]) == SCENE_BOXES


def test_unsupported_color_matrix_is_reported_and_other_sources_continue(detect):
    unsupported_clip = write_planes("a.mkv", np.zeros((3, 64, 64), np.uint8), "yuv444p", colorspace=14)
    result = detect(unsupported_clip, write_clip("b.mp4", make_square_frames(2)), "--json", "a.jsonl")
    assert "a.mkv: its color matrix" in result.stderr
    assert [row["source"] for row in read_json_rows("a.jsonl")] == ["b.mp4"] * 2


@pytest.mark.parametrize("turn_count", [0, 1])
def test_large_frame_is_downscaled_for_the_network_and_drawn_at_full_size(yolo, turn_count, monkeypatch):
    converted_sides = []
    convert_to_rgb = video_decoder.convert_to_rgb

    def record_and_convert(frame, reformatter):
        converted_sides.append(max(frame.width, frame.height))
        return convert_to_rgb(frame, reformatter)

    monkeypatch.setattr(video_decoder, "convert_to_rgb", record_and_convert)
    clip = write_clip("a.mp4", [np.rot90(make_scene(4), -turn_count)] * 2, rotation=90 * turn_count)
    detect_video(yolo, clip, json_path="plain.jsonl")
    assert converted_sides == [128, 128]
    detect_video(yolo, clip, "b.mp4", json_path="drawn.jsonl")
    rows = read_json_rows("plain.jsonl")
    assert read_json_rows("drawn.jsonl") == rows
    assert get_boxes_by_name(rows[1]["detections"]) == get_boxes_by_name(yolo.detect(make_scene(4)))
    assert read_clip("b.mp4")[2][0].shape == (256, 512, 3)


@pytest.mark.parametrize("tags", COLOR_TAGS)
def test_downscaled_frame_keeps_its_colors(tags):
    clip = write_clip(Path("a.mp4"), [np.full((250, 330, 3), COLOR, np.uint8)], tags=tags)
    with closing(open_video(clip, ReadOptions(get_min_size=lambda *_: (31, 41)))) as video:
        [frame] = video.read_frames()
    assert frame.full_hw == (250, 330)
    np.testing.assert_allclose(frame.pixels, np.full((31, 41, 3), COLOR), atol=4)


def test_detect_frames_yields_frames_and_stops_its_threads_with_the_loop(yolo):
    clip = write_clip("a.mp4", make_square_frames(60, scale=8))
    thread_count = threading.active_count()
    for frame in detect_frames(yolo, clip, every=2, track=True):
        if frame.index == 4:
            break
    assert (frame.time, frame.clock, frame.pixels.shape) == (0.16, None, (512, 1024, 3))
    assert get_boxes_by_name(frame.detections) == {"red": [512, 128, 640, 256]}
    assert threading.active_count() == thread_count


def test_detect_frames_rejects_an_image(yolo):
    with pytest.raises(Yolo3Error, match="not one video"):
        detect_frames(yolo, save_scene(Path("a.png")))


def test_csv_has_a_row_for_each_detection(detect):
    detect(write_clip("a.mp4", make_square_frames(2)), save_scene(Path("b.png")), "--csv", "a.csv")
    rows = [
        (row["source"], row["frame"], row["time"], row["class_name"], round(float(row["x1"])))
        for row in read_csv_rows("a.csv")
    ]
    assert sorted(rows) == [
        ("a.mp4", "0", "0.0", "red", 0),
        ("a.mp4", "1", "0.04", "red", 16),
        ("b.png", "", "", "blue", 96),
        ("b.png", "", "", "red", 32),
    ]


def test_terminal_gets_a_summary_instead_of_each_change(detect, monkeypatch):
    clip = write_clip("a.mp4", [make_scene(red=(1, 1)), make_scene(), make_scene(blue=(1, 1))])
    assert len(detect(clip, "--json", "a.jsonl").stdout.splitlines()) == 3
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert detect(clip, "--json", "a.jsonl").stdout == "a.mp4: at most 1 blue, 1 red in one frame\n"
