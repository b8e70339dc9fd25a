"""Tracking sessions, and the formats in which their observations, totals and events are stored."""

import base64
import json
import zlib

import numpy as np
import pytest

from tests.support.objects import CLASS_NAMES, make_detections
from yolo3 import Line, Zone
from yolo3.media.images import DecodedImage
from yolo3.tracking.counting import EVENT_COLUMNS, Event
from yolo3.tracking.session import Observation, TrackingConfig, TrackingSession

IMAGE = DecodedImage.from_pixels(np.random.default_rng(0).integers(0, 255, (200, 400, 3), np.uint8))
REGIONS = (Line("door", (200, 200), (200, 0)), Zone("yard", [(100, 0), (300, 200)]))


def create_session(*, track=True, blur=False):
    config = TrackingConfig(0.3, CLASS_NAMES, track, REGIONS if track else (), blur)
    return TrackingSession(config, "a.mp4")


def process_step(session, step):
    """Give `session` a car that moves 10 pixels a step. Return the observation, the rows and the events."""
    observation = session.observe(make_detections((10 * step, 80, 0.9, 0)), IMAGE, None)
    session.update_blur(observation)
    detections, events = session.update(observation)
    return observation, detections.to_dicts(), events


def test_event_has_the_stored_columns():
    expected = {
        "frame": 3,
        "time": 0.12,
        "event": "in",
        "name": "door",
        "track_id": 7,
        "class_name": "car",
        "clock": 1000.5,
    }
    assert list(Event(**expected).to_dict().items()) == list(expected.items())
    assert list(EVENT_COLUMNS) == list(expected)


def test_observation_has_the_stored_layout():
    features = base64.b64encode(zlib.compress(bytes(range(192)), 1)).decode()
    stored = [5, 0.2, [[1.0, 2.0, 3.0, 4.0]], [0.5], [1], features, [200, 400]]
    observation = Observation.from_json(stored, CLASS_NAMES)
    assert (observation.frame_index, observation.time, observation.frame_hw) == (5, 0.2, (200, 400))
    assert observation.detections.names == ["truck"]
    assert observation.features.tolist() == [list(range(192))]
    assert observation.to_json() == stored


def test_totals_have_the_stored_layout():
    session = create_session()
    for step in range(35):
        process_step(session, step)
    totals, _ = session.finish()
    assert json.loads(json.dumps(totals)) == [
        "a.mp4",
        {"car": 1},
        {"door": {"in": {"car": 1}, "out": {}}, "yard": {"enter": {"car": 1}, "leave": {"car": 1}}},
        {"yard": pytest.approx(19 / 25)},
    ]


def test_replayed_session_continues_like_the_original():
    original = create_session(blur=True)
    replayed = create_session(blur=True)
    for step in range(15):
        observation, _, _ = process_step(original, step)
        replayed.replay(json.loads(json.dumps(observation.to_json())))
    for step in range(15, 35):
        assert process_step(replayed, step)[1:] == process_step(original, step)[1:]
        replayed_xyxy = replayed.get_frame_blur_boxes(step / 25, IMAGE.full_hw)
        np.testing.assert_array_equal(replayed_xyxy, original.get_frame_blur_boxes(step / 25, IMAGE.full_hw))
    assert replayed.finish() == original.finish()


def test_weak_box_is_blurred_but_not_reported():
    session = create_session(track=False, blur=True)
    observation = session.observe(make_detections((100, 50, 0.15, 0), (200, 50, 0.05, 0)), IMAGE, None)
    np.testing.assert_allclose(session.get_image_blur_boxes(observation), [[94, 44, 146, 96]], atol=1e-3)
    assert len(session.update(observation)[0]) == 0


def test_region_outside_the_frame_is_reported_once():
    session = create_session()
    assert len(session.validate_regions((150, 150))) == 1
    assert session.validate_regions((150, 150)) == []
