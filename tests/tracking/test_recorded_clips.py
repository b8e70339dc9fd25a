"""Tracking and counting with a published model, in recorded video."""

import csv
from pathlib import Path

import pytest
import xxhash

from yolo3 import YOLO, Line, Zone, detect_video

pytestmark = pytest.mark.slow

WEIGHTS = "darknet/yolov3-tiny.weights"


class CachingYOLO(YOLO):
    """Runs the network once for each input, so that a second pass over a video repeats no inference."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._results = {}

    def _infer(self, config, inputs, letterboxes, throughput):
        key = config.score, xxhash.xxh3_128_digest(inputs)
        if key not in self._results:
            self._results[key] = super()._infer(config, inputs, letterboxes, throughput)
        return self._results[key]


@pytest.fixture(scope="module")
def coco_detector(shared):
    return CachingYOLO(shared / WEIGHTS)


@pytest.fixture(scope="module")
def person_detector(shared):
    return CachingYOLO(shared / WEIGHTS, only="person")


@pytest.fixture(scope="module")
def stop_sign_detector(shared):
    return YOLO(shared / WEIGHTS, only="stop sign")


def read_event_types(path):
    return [row["event"] for row in csv.DictReader(Path(path).read_text().splitlines())]


@pytest.mark.parametrize("skip_still", [False, True])
def test_four_cars_get_four_ids(shared, coco_detector, skip_still):
    clip = shared / "videos/car-detection.mp4"
    track_counts = detect_video(coco_detector, clip, json_path="a.jsonl", track=True, skip_still=skip_still)
    assert track_counts.total() == 4  # Seen from above, the cars get other classes from this model.


@pytest.mark.parametrize("skip_still", [False, True])
def test_six_people_get_six_ids(shared, coco_detector, skip_still):
    clip = shared / "videos/one-by-one-person-detection.mp4"
    track_counts = detect_video(coco_detector, clip, json_path="a.jsonl", track=True, skip_still=skip_still)
    assert track_counts["person"] == 6


@pytest.mark.parametrize(("every", "max_error"), [(1, 2), (2, 4)])
def test_pets_crossings_match_the_ground_truth(shared, person_detector, every, max_error):
    line = Line("x", (384, 576), (384, 0))
    detect_video(person_detector, shared / "pets/s2l1.avi", events_path="a.csv", regions=[line], every=every)
    events = read_event_types("a.csv")
    assert abs(events.count("in") - 14) + abs(events.count("out") - 18) <= max_error


@pytest.mark.parametrize(
    ("name", "region", "anchor_point", "expected_events"),
    [
        ("thin-zone.mp4", Zone("band", [(330, 0), (350, 360)]), None, ["enter", "leave"]),
        ("size-change.mkv", Line("gate", (320, 360), (320, 0)), None, ["in"]),
        ("floor-zone.mp4", Zone("mat", [(240, 215), (400, 300)]), "bottom", ["enter", "leave"]),
        ("parked-hidden.mp4", Zone("drive", [(200, 60), (440, 300)]), None, ["enter"]),
        ("time-lapse.mp4", Zone("drive", [(200, 60), (440, 300)]), None, ["enter"]),
    ],
)
def test_stop_sign_is_counted_once(shared, stop_sign_detector, name, region, anchor_point, expected_events):
    clip = shared / "as-found/counting" / name
    track_counts = detect_video(
        stop_sign_detector, clip, events_path="a.csv", regions=[region], anchor_point=anchor_point
    )
    assert track_counts == {"stop sign": 1}
    assert read_event_types("a.csv") == expected_events
