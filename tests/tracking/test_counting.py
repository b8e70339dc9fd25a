"""Counting at lines and in zones."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import count_rows
from tests.support.objects import make_detections, write_crossing_clip
from tests.support.squares import save_scene
from tests.support.videos import read_clip
from yolo3 import Line, Tally, Tracker, Yolo3Error, Zone, detect_video
from yolo3.detections import NO_TRACK_ID
from yolo3.tracking.regions import InvalidRegionError

DOOR = Line("door", (200, 400), (200, 0))  # It points up the image, so "in" is to the right.
YARD = Zone("yard", [(100, 0), (300, 0), (300, 400), (100, 400)])


def count_path(tally, centers, frame_rate=10):
    """Return the events of one object that is at `centers`, where None is a frame without it."""
    events = []
    for index, xy in enumerate(centers):
        boxes = make_detections((xy[0] - 20, xy[1] - 20, 0.9, 0)) if xy else make_detections()
        events += tally.update(replace(boxes, track_ids=np.ones(len(boxes), int)), index / frame_rate)
    return events + tally.finish()


def make_path(xs, y=100):
    return [(x, y) for x in xs]


def test_event_has_the_frame_and_the_time_of_the_crossing():
    tally = Tally([DOOR])
    events = count_path(tally, make_path([*range(161, 240, 4), *range(239, 160, -4)]))
    assert events == [(10, 1.0, "in", "door", 1, "car", None), (30, 3.0, "out", "door", 1, "car", None)]
    assert tally.counts == {"door": {"in": {"car": 1}, "out": {"car": 1}}}


@given(st.lists(st.integers(191, 209), max_size=50), st.booleans())
def test_jitter_on_a_line_counts_only_if_the_object_continues(jitter_xs, continues):
    events = count_path(Tally([DOOR]), make_path([150, 160, 170, *jitter_xs, 250 if continues else 150]))
    assert [event.event for event in events] == (["in"] if continues else [])


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 399)), max_size=40))
def test_events_alternate_and_match_the_zone_time_for_any_path(path):
    tally = Tally([DOOR, YARD])
    events = count_path(tally, [*make_path([0] * 3), *path, (400, 100)])
    door_events = [event for event in events if event.name == "door"]
    yard_events = [event for event in events if event.name == "yard"]
    assert [event.event for event in door_events] == ["in", "out"] * (len(door_events) // 2) + ["in"]
    assert [event.event for event in yard_events] == ["enter", "leave"] * (len(yard_events) // 2)
    signed_times = (event.time if event.event == "leave" else -event.time for event in yard_events)
    assert tally.seconds["yard"] == pytest.approx(sum(signed_times))


def test_path_around_the_end_of_a_line_is_not_counted():
    events = count_path(
        Tally([DOOR]), [*make_path(range(150, 260, 10), y=450), *make_path(range(250, 140, -10), y=350)]
    )
    assert [event.event for event in events] == ["out"]


def test_two_frame_detection_is_not_counted():
    assert count_path(Tally([DOOR, YARD]), make_path([150, 250])) == []


def test_object_lost_in_a_zone_leaves_at_its_last_detection():
    tally = Tally([YARD])
    events = count_path(tally, make_path([200] * 21) + [None] * 50)
    assert [(event.event, event.time) for event in events] == [("enter", 0), ("leave", 2)]
    assert tally.seconds == {"yard": 2}


def test_object_in_a_zone_at_the_end_has_no_leave_event():
    tally = Tally([YARD])
    assert [event.event for event in count_path(tally, make_path([200] * 21))] == ["enter"]
    assert tally.seconds == {"yard": 2}


def test_crossing_during_a_long_run_of_weak_boxes_is_counted():
    tracker = Tracker()
    tally = Tally([DOOR, YARD])
    events = []
    for frame in range(70):
        tracked = tracker.update(
            make_detections((110 + 2 * frame, 80, 0.2 if 5 < frame < 60 else 0.9, 0)), frame / 10
        )
        events += tally.update(tracked, frame / 10, followed=tracker.followed)
    assert [event.event for event in events] == ["enter", "in"]


def count_tracked(tally, frames):
    """Return the events of `frames`, each a list of boxes, through a `Tracker` at 10 frames a second."""
    tracker = Tracker()
    events = []
    for index, boxes in enumerate(frames):
        events += tally.update(
            tracker.update(make_detections(*boxes), index / 10), index / 10, clock=1000 + index
        )
    return events + tally.finish()


def test_crossing_before_the_track_has_an_id_is_counted():
    events = count_tracked(Tally([DOOR]), [[(x, 80, 0.9, 0)] for x in (165, 185, 205, 225)])
    assert [(event.frame, event.event, event.track_id) for event in events] == [(1, "in", 1)]


def test_crossing_under_another_class_is_counted_under_the_track_class():
    frames = [[(100 + 10 * index, 80, 0.9, int(index > 3))] for index in range(15)]
    assert [(event.event, event.class_name) for event in count_tracked(Tally([DOOR]), frames)] == [
        ("in", "car")
    ]


def test_event_clock_is_that_of_the_crossing_frame():
    [event] = count_tracked(Tally([DOOR]), [[(161 + 2 * index, 80, 0.9, 0)] for index in range(30)])
    assert (event.frame, event.clock) == (10, 1010)


def test_detections_without_an_id_are_ignored():
    tally = Tally([YARD])
    for index in range(5):
        tally.update(
            replace(make_detections((180, 80, 0.9, 0)), track_ids=np.array([NO_TRACK_ID])), index / 10
        )
    assert tally.counts == {"yard": {"enter": {}, "leave": {}}}


BAND = Zone("band", [(200, 0), (204, 200)])
DIAMOND = Zone("diamond", [(200, 100), (205, 90), (210, 100), (205, 110)])
FORK = Zone("fork", [(200, 0), (264, 0), (264, 200), (260, 200), (260, 9), (204, 9), (204, 200), (200, 200)])


@pytest.mark.parametrize(
    ("zone", "path", "visit_count"),
    [
        (BAND, make_path([90, 130, 170, 230, 270]), 1),
        (BAND, make_path([270, 250, 230, 170, 100, 230]), 2),
        (BAND, make_path([130, 150, 170, 198, 206, 198, 206, 198, 230]), 1),  # jitter across the band
        (BAND, make_path([90, 130, 170, 230, 270], y=210), 0),  # past its end
        (BAND, make_path([90, 130, 170, 230, 270], y=200), 0),  # make_path its edge
        (DIAMOND, make_path([90, 130, 170, 230, 270]), 1),  # through two corners
        (DIAMOND, make_path([90, 130, 170, 230, 270], y=90), 0),  # touching one corner
        (FORK, make_path([90, 130, 170, 300]), 2),
        (FORK, make_path([90, 130, 202, 262, 300]), 2),  # from inside to inside, across a gap
    ],
)
def test_zone_between_two_frames_is_visited(zone, path, visit_count):
    assert [event.event for event in count_path(Tally([zone]), path)] == ["enter", "leave"] * visit_count


@pytest.mark.parametrize(
    ("anchor_point", "expected_events"), [("center", []), ("bottom", ["enter", "leave"])]
)
def test_anchor_point_decides_the_position(anchor_point, expected_events):
    tally = Tally([Zone("mat", [(100, 110), (300, 130)])], anchor_point)
    assert [event.event for event in count_path(tally, make_path(range(0, 400, 20)))] == expected_events


def test_bottom_anchor_on_the_frame_edge_is_inside_a_zone_that_ends_there():
    events = count_path(Tally([YARD], "bottom"), make_path([200] * 5, y=380))
    assert [event.event for event in events] == ["enter"]


def test_tally_rejects_detections_without_track_ids():
    with pytest.raises(Yolo3Error, match="Tracker"):
        Tally([DOOR]).update(make_detections(), 0)


@pytest.mark.parametrize(
    ("region_type", "arguments"),
    [
        (Line, [(0.5, 0), (0.5, 1)]),
        (Line, [(5, 5), (5, 5)]),
        (Zone, [[(0, 0), (9, 9), (18, 18)]]),
        (Zone, [[(10, 10), (60, 10), (10, 40), (50, 45)]]),
    ],
    ids=["fractions", "zero length", "zero area", "self-intersecting"],
)
def test_region_with_invalid_points_is_rejected(region_type, arguments):
    with pytest.raises(InvalidRegionError) as raised:
        region_type("gate", *arguments)
    assert raised.value.name == "gate"


def read_csv_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_source_with_a_line_outside_it_is_reported_and_still_processed(detect):
    sources = save_scene(Path("a.png")), write_crossing_clip("a.mp4")
    result = detect(*sources, "--line", "gate=640,0,640,480", "--json", "a.jsonl")
    assert result.status == 1
    assert result.stderr.count("'gate'") == 2
    assert count_rows("a.jsonl") == 9


@pytest.mark.parametrize(("every", "expected_warning_count"), [(2, 0), (25, 1)])
def test_interval_too_long_for_tracking_gives_a_warning(yolo, caplog, every, expected_warning_count):
    detect_video(yolo, write_crossing_clip("a.mp4"), json_path="a.jsonl", track=True, every=every)
    assert sum("`every" in message for message in caplog.messages) == expected_warning_count


@pytest.fixture
def counted_clip(detect):
    """Run the command with a line and a zone on a.mp4, to a.csv and b.mp4, and return its result."""
    regions = "--line", "door=64,64,64,0", "--zone", "32,0,96,32"
    return detect(write_crossing_clip("a.mp4"), *regions, "--events", "a.csv", "--output", "b.mp4")


def test_command_writes_events(counted_clip):
    header, *rows = read_csv_rows("a.csv")
    assert header == ["source", "frame", "time", "event", "name", "track_id", "class_name", "clock"]
    assert sorted((*row[:5], row[6]) for row in rows) == [
        ("a.mp4", "2", "0.4", "enter", "zone1", "red"),
        ("a.mp4", "4", "0.8", "in", "door", "red"),
        ("a.mp4", "4", "0.8", "out", "door", "green"),
        ("a.mp4", "6", "1.2", "leave", "zone1", "red"),
    ]


def test_command_prints_totals(counted_clip):
    assert counted_clip.stdout.splitlines()[-2:] == [
        "  door: 1 in (1 red), 1 out (1 green)",
        "  zone1: 1 enter (1 red), 1 leave (1 red), 0.8 s inside, 0.8 s a visit",
    ]


def test_command_draws_the_line(counted_clip):
    first_frame = read_clip("b.mp4")[2][0]
    assert np.abs(first_frame[40, 62:66].astype(int) - 110).max() > 50


def test_detect_video_writes_the_same_events_as_the_command(counted_clip, yolo):
    zone = Zone("zone1", [(32, 0), (96, 0), (96, 32), (32, 32)])
    detect_video(yolo, "a.mp4", events_path="b.csv", regions=[Line("door", (64, 64), (64, 0)), zone])
    assert read_csv_rows("b.csv") == read_csv_rows("a.csv")


def test_group_counts_an_object_that_changes_class_at_the_line(detect):
    clip = write_crossing_clip("a.mp4", ["red"] * 3 + ["blue"] * 5)
    result = detect(clip, "--line", "64,32,64,0", "--group", "square=red,blue", "--events", "a.csv")
    assert result.stdout.splitlines()[-1] == "  line1: 1 in (1 square), 0 out"


def test_events_file_without_events_has_a_header(detect):
    detect(write_crossing_clip("a.mp4"), "--line", "0,40,128,40", "--events", "a.csv")
    assert len(read_csv_rows("a.csv")) == 1


def test_names_are_escaped_against_spreadsheet_formulas(detect):
    Path("names.txt").write_text('=1+1\n@a,"b"\nblue')
    options = "--classes", "names.txt", "--line", "+door=64,64,64,0", "--events", "a.csv", "--csv", "b.csv"
    detect(write_crossing_clip("=cmd.mp4"), *options)
    names = {"'=1+1", '\'@a,"b"'}
    assert {(row[0], row[4], row[6]) for row in read_csv_rows("a.csv")[1:]} == {
        ("'=cmd.mp4", "'+door", name) for name in names
    }
    assert {(row[0], row[3]) for row in read_csv_rows("b.csv")[1:]} == {("'=cmd.mp4", name) for name in names}


@pytest.mark.parametrize(
    ("options", "expected_mentions"),
    [
        ("--line 0.5,0,0.5,1", ["'line1'", "fractions"]),
        ("--line 5,5,5,5", ["'line1'", "same"]),
        ("--line 640,0,640,480", ["'line1'", "128x64"]),
        ("--zone 0,0,9,9,18,18", ["'zone1'", "corners"]),
        ("--zone 10,10,60,10,10,40,50,45", ["'zone1'", "order"]),
        ("--zone 120,80,150,80,150,50", ["'zone1'", "128x64"]),
        ("--line 0,5,9,5 --events b.json", ["b.json", ".csv"]),
        ("--line a=0,5,9,5 --zone a=0,0,9,9", ["'a'"]),
        ("--events b.csv", ["--events", "--line", "--zone"]),
        ("--json b.csv", ["--csv", "b.csv"]),
        ("--group a=red --group b=red,blue", ["'red'", "'a'", "'b'"]),
        ("--group a=redd", ["'redd'", "'red'"]),
        ("--events - --csv - --line 0,5,9,5", ["--events", "--csv"]),
    ],
)
def test_command_names_the_invalid_option_or_region(detect, options, expected_mentions):
    result = detect(write_crossing_clip("a.mp4"), *options.split())
    assert result.status == 1
    for mention in expected_mentions:
        assert mention in result.stderr
