"""Counting through the pipeline: frame sizes, options and live sources."""

import csv
import math
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tests.support.commands import read_json_rows
from tests.support.objects import write_crossing_clip
from tests.support.servers import respond_once, run_http_server, stream_mjpeg
from tests.support.squares import get_boxes_by_name, make_scene
from tests.support.videos import encode_jpeg, read_clip, write_clip
from yolo3 import Line, Tally, detect_frames, detect_video
from yolo3.errors import InvalidOptionError, UnusedOptionError
from yolo3.media.sampling import Sampling
from yolo3.pipeline.processor import DetectionProcessor

GATE = Line("gate", (80, 64), (80, 0))


def read_events(path="events.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def write_resized_clip(frames):
    """Write Motion JPEG at 5 frames a second, in which each frame has its own size."""
    with av.open("resized.mkv", "w") as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream("mjpeg", 5, width=width, height=height, pix_fmt="yuvj420p")
        for index, pixels in enumerate(frames):
            packet = av.Packet(encode_jpeg(pixels))
            packet.stream = stream
            packet.time_base = Fraction(1, 5)
            packet.pts = packet.dts = index
            packet.duration = 1
            container.mux(packet)
    return Path("resized.mkv")


def write_resized_crossing(first_scale, second_scale):
    """Write a red square that moves right, in frames whose size changes at frame 3."""
    return write_resized_clip(
        [make_scene(first_scale if step < 3 else second_scale, red=(step, 1)) for step in range(8)]
    )


@pytest.mark.parametrize(("first_scale", "second_scale"), [(1, 2), (4, 1)])
def test_points_refer_to_the_first_frame_size(yolo, first_scale, second_scale):
    line = Line("gate", *(np.multiply(point, first_scale) for point in GATE.points))
    clip = write_resized_crossing(first_scale, second_scale)
    assert detect_video(yolo, clip, events_path="events.csv", regions=[line]) == {"red": 1}
    assert [(event["event"], event["frame"]) for event in read_events()] == [("in", "5")]


def test_tally_in_python_follows_a_change_of_frame_size(yolo):
    tally = Tally([GATE])
    frames = detect_frames(yolo, write_resized_crossing(1, 2), track=True)
    events = [event for frame in frames for event in tally.update(frame.detections, frame.time, frame.index)]
    assert [(event.event, event.frame) for event in events] == [("in", 5)]


def test_images_of_different_sizes_are_one_video(yolo):
    Path("images").mkdir()
    for step in range(8):
        Image.fromarray(make_scene(1 + step % 3, red=(step, 1))).save(f"images/{step}.png")
    assert detect_video(yolo, "images", events_path="events.csv", regions=[GATE]) == {"red": 1}
    assert [(event["event"], event["frame"]) for event in read_events()] == [("in", "5")]


def test_line_is_drawn_in_one_position_at_every_frame_size(yolo):
    detect_video(yolo, write_resized_crossing(1, 2), "drawn.mp4", regions=[GATE], show=False)
    for pixels in read_clip("drawn.mp4")[2]:
        assert np.abs(pixels[56].astype(int) - 110).sum(axis=1).argmax() == pytest.approx(80, abs=2)


def test_skip_still_detects_again_at_a_new_frame_size(yolo):
    clip = write_resized_clip([make_scene(2, red=(2, 1))] * 3 + [make_scene(4, red=(2, 1))] * 3)
    boxes = [
        get_boxes_by_name(frame.detections)["red"] for frame in detect_frames(yolo, clip, skip_still=True)
    ]
    assert boxes == [[64, 32, 96, 64]] * 3 + [[128, 64, 192, 128]] * 3


@pytest.mark.parametrize(("options", "expected_event_count"), [([], 0), (["--anchor-point", "bottom"], 2)])
def test_anchor_point_flag_sets_the_counted_position(detect, options, expected_event_count):
    detect(write_crossing_clip("a.mp4"), "--zone", "32,28,96,40", "--events", "events.csv", *options)
    assert len(read_events()) == expected_event_count


@pytest.mark.parametrize(
    ("options", "expected_ids"), [([], {None, 1}), (["--track-timeout", "2"], {None, 1, 2})]
)
def test_track_timeout_flag_expires_a_track(detect, options, expected_ids):
    frames = [make_scene(**{color: (2, 1)}) for color in ["red"] * 4 + ["blue"] * 12 + ["red"] * 4]
    clip = write_clip("a.mp4", frames, times_ms=range(0, 10_000, 500))
    detect(clip, "--track", "--only", "red", "--json", "a.jsonl", *options)
    assert {box["track_id"] for row in read_json_rows("a.jsonl") for box in row["detections"]} == expected_ids


@pytest.mark.parametrize(
    ("name", "value", "other_options"),
    [
        ("anchor_point", "top", {"regions": [GATE]}),
        ("track_timeout", 0, {"track": True}),
        ("track_timeout", math.inf, {"track": True}),
        ("track_timeout", "5", {"track": True}),
    ],
)
def test_invalid_option_is_rejected(yolo, name, value, other_options):
    with pytest.raises(InvalidOptionError) as raised:
        detect_video(
            yolo, write_crossing_clip("a.mp4"), "b.mp4", show=False, **{name: value}, **other_options
        )
    assert (raised.value.name, raised.value.value) == (name, value)


@pytest.mark.parametrize(
    ("name", "value", "other_options"),
    [
        ("anchor_point", "bottom", {"track": True}),
        ("anchor_point", "center", {}),
        ("track_timeout", 5, {}),
        ("track_timeout", 5, {"blur": True}),
    ],
)
def test_option_without_effect_is_rejected(yolo, name, value, other_options):
    with pytest.raises(UnusedOptionError) as raised:
        detect_video(
            yolo, write_crossing_clip("a.mp4"), "b.mp4", show=False, **{name: value}, **other_options
        )
    assert raised.value.name == name


def test_options_are_among_the_settings_that_a_resumed_run_must_keep(yolo):
    default = DetectionProcessor(yolo, Sampling(), regions=[GATE])
    explicit = DetectionProcessor(yolo, Sampling(), regions=[GATE], anchor_point="bottom", track_timeout=9)
    changes = {name: value for name, value in explicit.settings.items() if default.settings[name] != value}
    assert changes == {"anchor_point": "bottom", "track_timeout": 9}


def test_live_event_has_the_clock_of_its_frame(detect):
    with run_http_server({"/camera": respond_once(stream_mjpeg([make_scene(red=(2, 1))] * 40, 20))}) as (
        url,
        _,
    ):
        options = "--zone", "0,0,128,64", "--end", 1.5, "--events", "events.csv", "--json", "a.jsonl"
        detect(f"{url}/camera", *options)
    [event] = read_events()
    assert event["clock"] == read_json_rows("a.jsonl")[0]["clock"]
    assert datetime.fromisoformat(event["clock"]).utcoffset() is not None


def test_file_event_has_no_clock(yolo):
    detect_video(yolo, write_crossing_clip("a.mp4"), events_path="events.csv", regions=[GATE])
    assert {event["clock"] for event in read_events()} == {""}
