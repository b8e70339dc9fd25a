"""Assigning ids to detections."""

import csv
import tracemalloc
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import read_json_rows
from tests.support.objects import make_detections, write_crossing_clip
from tests.support.squares import make_scene
from tests.support.videos import write_clip
from yolo3 import Detections, Tracker, detect_video
from yolo3.detections import NO_TRACK_ID


@given(st.integers(0, 1000))
def test_objects_keep_their_ids_through_crossings_jitter_and_gaps(seed):
    rng = np.random.default_rng(seed)
    tracker = Tracker()
    ids_by_score = defaultdict(set)
    starts = np.array([[0, 100], [400, 112], [200, 300], [0, 500]])
    speeds = np.array([[6, 0], [-6, 0], [0, 0], [14, 2]])  # The first two pass each other.
    scores = np.float32([0.9, 0.8, 0.7, 0.6])  # Each score identifies its object.
    for frame in range(60):
        positions_xy = starts + speeds * frame + rng.normal(0, 1, (4, 2))
        is_visible = (rng.random(4) > 0.15) | (frame < 3)
        objects = [(*positions_xy[index], scores[index], 0) for index in np.flatnonzero(is_visible)]
        tracked = tracker.update(make_detections(*objects), frame / 25)
        for score, track_id in zip(tracked.scores, tracked.track_ids, strict=True):
            if track_id != NO_TRACK_ID:
                ids_by_score[score].add(track_id)
    assert sorted(map(tuple, ids_by_score.values())) == [(1,), (2,), (3,), (4,)]
    assert tracker.counts == {"car": 4}


def test_weak_boxes_keep_a_track_alive_but_are_not_reported():
    tracker = Tracker()
    scores = [0.9] * 3 + [0.15] * 10 + [0.9]
    results = [
        tracker.update(make_detections((0, 0, score, 0), (200, 0, 0.15, 0)), time)
        for time, score in enumerate(scores)
    ]
    assert [result.track_ids.tolist() for result in results] == [[-1], [-1], [1]] + [[]] * 10 + [[1]]


def test_two_frame_detection_has_no_id_and_is_not_counted():
    tracker = Tracker()
    results = [tracker.update(make_detections((0, 0, 0.9, 0)), time) for time in (0, 0.04)]
    assert [result.to_dicts()[0]["track_id"] for result in results] == [None, None]
    assert tracker.counts == {}


def test_box_of_another_class_keeps_its_class_and_has_no_id():
    tracker = Tracker()
    results = [
        tracker.update(make_detections((0, 0, 0.9, int(index == 4))), index / 25) for index in range(6)
    ]
    rows = [(result.names[0], result.track_ids[0]) for result in results[3:]]
    assert rows == [("car", 1), ("truck", NO_TRACK_ID), ("car", 1)]


def test_second_label_has_the_id_if_it_has_the_track_class():
    tracker = Tracker()
    for index in range(3):
        tracker.update(make_detections((0, 0, 0.9, 0)), index / 25)
    tracked = tracker.update(make_detections((0, 0, 0.9, 1), (1, 0, 0.5, 0)), 3 / 25)
    assert list(zip(tracked.names, tracked.track_ids, strict=True)) == [("truck", NO_TRACK_ID), ("car", 1)]


BOXES = st.tuples(
    st.integers(0, 90), st.integers(0, 30), st.sampled_from([0.15, 0.4, 0.9]), st.integers(0, 1)
)
FRAMES = st.lists(
    st.tuples(st.sampled_from([0, 0.04, 0.5, 5, 700]), st.lists(BOXES, max_size=6)), max_size=20
)


def track_frames(tracker, frames):
    """Return the input and the output of `tracker` for each pair of an interval and boxes in `frames`."""
    times = np.cumsum([interval for interval, _ in frames])
    inputs = [make_detections(*boxes) for _, boxes in frames]
    return [(before, tracker.update(before, time)) for before, time in zip(inputs, times, strict=True)]


@given(FRAMES)
def test_tracking_only_adds_ids_to_the_detections_above_the_threshold(frames):
    for before, after in track_frames(Tracker(score=0.3), frames):
        assert list(after) == list(before[before.scores >= 0.3])


@given(FRAMES, st.sampled_from([None, 0.1, 30]))
def test_counts_equal_the_distinct_ids_of_each_class(frames, timeout):
    tracker = Tracker(timeout=timeout)
    rows = [row for _, tracked in track_frames(tracker, frames) for row in tracked.to_dicts()]
    pairs = {(row["track_id"], row["class_name"]) for row in rows if row["track_id"] is not None}
    assert Counter(name for _, name in pairs) == tracker.counts
    assert sorted(track_id for track_id, _ in pairs) == list(range(1, tracker.counts.total() + 1))


@given(FRAMES, st.booleans())
def test_ids_are_unique_within_a_frame(frames, reports_all):
    for _, tracked in track_frames(Tracker(reports_all=reports_all), frames):
        track_ids = tracked.track_ids[tracked.track_ids != NO_TRACK_ID].tolist()
        assert len(track_ids) == len(set(track_ids))


def test_crowd_keeps_its_ids_without_a_matrix_of_all_pairs():
    object_count = 3600
    grid_xy = 50 * np.indices((60, 60)).reshape(2, -1).T
    tracker = Tracker()
    tracemalloc.start()
    try:
        results = [
            tracker.update(make_detections(*((x + 3 * index, y, 0.9, 0) for x, y in grid_xy)), index / 25)
            for index in range(5)
        ]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results[-1].track_ids.tolist() == list(range(1, object_count + 1))
    assert peak_bytes < 4 * object_count**2


@pytest.mark.parametrize(("use_pixels", "expected_color"), [(True, "red"), (False, "blue")])
def test_colors_distinguish_two_objects_that_reverse_while_occluded(use_pixels, expected_color):
    tracker = Tracker()
    for frame in (*range(12), *range(29, 40)):
        red_x = 100 + 4 * min(frame, 40 - frame)
        blue_x = 360 - red_x
        pixels = np.full((80, 400, 3), 110, np.uint8)
        pixels[20:60, red_x : red_x + 40] = (255, 0, 0)
        pixels[20:60, blue_x : blue_x + 40] = (0, 0, 255)
        detections = make_detections((red_x, 20, 0.9, 0), (blue_x, 20, 0.8, 0))
        tracked = tracker.update(detections, frame / 10, pixels if use_pixels else None)
    colors_by_id = dict(zip(tracked.track_ids, ("red", "blue"), strict=True))
    assert colors_by_id[1] == expected_color


@pytest.mark.parametrize(("reports_all", "expected_ids"), [(False, [1, NO_TRACK_ID]), (True, [1, 2])])
def test_box_of_an_object_part_has_an_id_only_with_reports_all(reports_all, expected_ids):
    body_and_upper_half = Detections(
        np.float32([[0, 0, 40, 100], [0, 0, 40, 35]]), np.float32([0.9, 0.6]), np.zeros(2, int), ("person",)
    )
    tracker = Tracker(reports_all=reports_all)
    results = [tracker.update(body_and_upper_half, index / 25) for index in range(3)]
    assert results[-1].track_ids.tolist() == expected_ids


def write_two_object_clip():
    """Write a red square that moves, and a blue one that appears in frame 10."""
    frames = [
        make_scene(red=(index // 4, 1), **({"blue": (7, 3)} if index > 9 else {})) for index in range(24)
    ]
    return write_clip(Path("a.mp4"), frames)


def test_command_writes_track_ids_and_prints_their_counts(detect):
    result = detect(write_two_object_clip(), "--track", "--json", "a.jsonl", "--output", "b.mp4")
    detections = [detection for row in read_json_rows("a.jsonl") for detection in row["detections"]]
    pairs = {(detection["class_name"], detection["track_id"]) for detection in detections}
    assert pairs == {("red", None), ("red", 1), ("blue", None), ("blue", 2)}
    assert result.stdout.splitlines()[-1] == "a.mp4: tracked 1 blue, 1 red"


def test_detect_video_returns_the_track_counts(yolo):
    track_counts = detect_video(yolo, write_two_object_clip(), json_path="a.jsonl", track=True)
    assert track_counts == {"red": 1, "blue": 1}


@pytest.mark.parametrize("option", ["--track", "--line=64,64,64,0", "--zone=32,0,96,32"])
def test_csv_rows_differ_from_an_untracked_run_only_in_track_id(detect, option):
    clip = write_crossing_clip("a.mp4", ["red"] * 5 + ["blue", "red", "red"])
    detect(clip, "--only", "red,blue", "--csv", "plain.csv")
    detect(clip, "--only", "red,blue", "--csv", "tracked.csv", option)
    plain, tracked = (
        list(csv.DictReader(Path(name).read_text().splitlines())) for name in ("plain.csv", "tracked.csv")
    )
    assert [row | {"track_id": ""} for row in tracked] == plain
    assert [row["track_id"] for row in tracked] == ["", "", "1", "1", "1", "", "1", "1"]


def test_tracked_detections_round_trip_through_supervision():
    import supervision

    tracked = replace(make_detections((0, 0, 0.9, 1), (90, 0, 0.5, 0)), track_ids=np.array([1, NO_TRACK_ID]))
    converted = tracked.to_supervision()
    assert converted["class_name"].tolist() == ["truck", "car"]
    assert converted.tracker_id.tolist() == [1, -1]
    assert Detections.from_supervision(converted[::-1]).to_dicts() == tracked.to_dicts()
    assert Detections.from_supervision(supervision.Detections(tracked.xyxy), ["thing"]).names == ["thing"] * 2
    assert len(Detections.from_supervision(make_detections().to_supervision())) == 0
