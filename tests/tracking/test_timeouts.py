"""How long an undetected object keeps its id."""

import pickle

import numpy as np
import pytest

from tests.support.objects import make_detections
from yolo3 import Detections, Line, Tally, Tracker, Zone
from yolo3.tracking.anonymize import BlurTracker

PARKED = [(100, 100, 0.9, 0)]
LOT = Zone("lot", [(50, 50), (250, 250)])


def track_frames(frames, interval=0.2, timeout=None, regions=(LOT,)):
    """Return the number of ids and the events of `frames`, each a list of boxes or `Detections`."""
    tracker = Tracker(timeout=timeout)
    tally = Tally(regions)
    events = []
    for index, boxes in enumerate(frames):
        detections = boxes if isinstance(boxes, Detections) else make_detections(*boxes)
        events += tally.update(tracker.update(detections, index * interval), index * interval)
    return tracker.counts.total(), [(event.event, event.frame) for event in events + tally.finish()]


def move_between(start_x, end_x):
    return [[(x, 100, 0.9, 0)] for x in range(start_x, end_x, 5)]


@pytest.mark.parametrize(
    ("occluded_seconds", "timeout", "expected_id_count"),
    [(6, None, 1), (590, None, 1), (610, None, 2), (3, 2, 2), (6, 5, 2), (6, 10, 1), (610, 900, 1)],
)
def test_stationary_object_keeps_its_id_until_the_timeout(occluded_seconds, timeout, expected_id_count):
    frames = [PARKED] * 5 + [[]] * 2 * occluded_seconds + [PARKED] * 5
    id_count, events = track_frames(frames, 0.5, timeout)
    assert id_count == expected_id_count
    assert [name for name, _ in events].count("enter") == expected_id_count


def test_object_that_parks_is_stationary():
    assert track_frames(move_between(0, 100) + [PARKED] * 25 + [[]] * 100 + [PARKED] * 5)[0] == 1


def test_gradually_occluded_and_revealed_object_is_stationary():
    def crop_box(left, right):
        return Detections(
            np.float32([[left, 100, right, 140]]), np.float32([0.9]), np.zeros(1, int), ("car",)
        )

    occluding = [crop_box(left, 140) for left in range(100, 126, 2)]
    revealing = [crop_box(100, right) for right in range(114, 141, 2)]
    assert track_frames([PARKED] * 10 + occluding + [[]] * 100 + revealing)[0] == 1


def test_object_that_departs_is_not_stationary():
    assert track_frames([PARKED] * 20 + move_between(100, 200) + [[]] * 30 + [PARKED] * 5)[0] == 2


@pytest.mark.parametrize("other_box", [(160, 100, 0.9, 0), (100, 100, 0.9, 1)])
def test_box_elsewhere_or_of_another_class_does_not_resume_a_stationary_track(other_box):
    assert track_frames([PARKED] * 5 + [[]] * 30 + [[other_box]] * 5)[0] == 2


@pytest.mark.parametrize(("second_color", "expected_id_count"), [((255, 0, 0), 1), ((0, 0, 255), 2)])
def test_stationary_track_resumes_only_with_its_colors(second_color, expected_id_count):
    tracker = Tracker()
    pixels = np.full((200, 200, 3), 110, np.uint8)
    for index, color in enumerate([(255, 0, 0)] * 5 + [None] * 30 + [second_color] * 5):
        pixels[100:140, 100:140] = color or 110
        tracker.update(make_detections(*PARKED) if color else make_detections(), index / 5, pixels)
    assert tracker.counts.total() == expected_id_count


def test_stationary_object_that_never_returns_leaves_at_its_last_detection():
    assert track_frames([PARKED] * 5 + [[]] * 30) == (1, [("enter", 0), ("leave", 4)])


@pytest.mark.parametrize(
    ("occluded_seconds", "timeout", "expected_id_count"), [(3, None, 1), (6, None, 2), (3, 2, 2), (6, 10, 1)]
)
def test_moving_object_keeps_its_id_until_the_timeout(occluded_seconds, timeout, expected_id_count):
    frames = move_between(0, 400)
    frames[20 : 20 + 5 * occluded_seconds] = [[]] * 5 * occluded_seconds
    assert track_frames(frames, timeout=timeout)[0] == expected_id_count


def test_long_timeout_applies_to_a_moving_object_that_stops_while_occluded():
    assert track_frames(move_between(0, 100) + [[]] * 300 + [[(190, 100, 0.9, 0)]] * 5, timeout=90)[0] == 1


@pytest.mark.parametrize("interval", [5, 60, 86_400])
@pytest.mark.parametrize("timeout", [None, 2])
def test_time_lapse_keeps_a_stationary_object(interval, timeout):
    assert track_frames([PARKED] * 10, interval, timeout) == (1, [("enter", 0)])


@pytest.mark.parametrize("interval", [5, 3600])
def test_time_lapse_counts_a_slow_object_that_is_missed_once(interval):
    frames = move_between(100, 200)
    frames[6] = []
    assert track_frames(frames, interval, regions=[Line("x", (172, 400), (172, 0))]) == (1, [("in", 11)])


@pytest.mark.parametrize("interval", [1, 2, 3.4, 3.5, 4])
def test_slow_object_is_tracked_at_intervals_around_the_timeout(interval):
    assert track_frames(move_between(100, 200), interval) == (1, [("enter", 0)])


def test_gap_in_a_video_keeps_stationary_objects_and_ends_moving_ones():
    tracker = Tracker()
    for index in range(40):
        time = index / 10 + (3600 if index >= 20 else 0)
        x = 300 + 10 * index + (100 if index >= 20 else 0)
        tracked = tracker.update(make_detections(*PARKED, (x, 300, 0.8, 0)), time)
    assert tracked.track_ids.tolist() == [1, 3]


def test_state_size_is_bounded_as_tracks_start_and_expire():
    tracker = Tracker()
    tally = Tally([Zone("all", [(0, 0), (200_000, 400)])])
    blur_tracker = BlurTracker()
    state_sizes = []
    for index in range(400):
        stationary = (2000 * (index // 4), 100, 0.9, 0)  # Each lasts four frames.
        false_positive = (2000 * (index * 37 % 97), 3000, 0.5, 1)
        detections = make_detections(stationary, false_positive)
        time = 10 * index
        tally.update(tracker.update(detections, time), time)
        blur_tracker.update(detections, time, None, (4000, 200_000))
        blur_tracker.get_boxes(time, (4000, 200_000))
        if index % 200 == 199:
            state_sizes.append(len(pickle.dumps((tracker, tally, blur_tracker))))
    assert tracker.counts == {"car": 100}
    assert state_sizes[1] < 1.05 * state_sizes[0]
