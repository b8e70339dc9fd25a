"""Blurring objects in images and video."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import read_json_rows
from tests.support.objects import make_detections
from tests.support.squares import make_scene
from tests.support.videos import read_clip, write_clip
from yolo3.tracking.anonymize import BlurTracker, blur_boxes

DETECTED_COLOR = (255, 0, 0)
MISSED_COLOR = (255, 255, 255)


def make_striped_square(column, color):
    """Return a scene with a square of `color` and fine black stripes, in `column` of row 1."""
    pixels = make_scene(4, red=(column, 1))
    pixels[64:128, 64 * column : 64 * (column + 1)] = color
    pixels[64:128:8, 64 * column : 64 * (column + 1)] = 0
    return pixels


def measure_sharpness(pixels, column):
    """Return the largest difference between vertical neighbors in the square in `column`."""
    return np.abs(np.diff(pixels[70:122, 64 * column + 32, 0].astype(int))).max()


def test_image_is_blurred_only_at_its_detections(detect):
    pixels = make_striped_square(2, DETECTED_COLOR)
    pixels[:, 320:] = make_striped_square(6, MISSED_COLOR)[:, 320:]
    Image.fromarray(pixels).save("a.png")
    detect("a.png", "--blur", "--output", "b.png", "--json", "a.jsonl")
    blurred = np.asarray(Image.open("b.png"))
    assert measure_sharpness(blurred, 2) < 30
    np.testing.assert_array_equal(blurred[:, 220:], pixels[:, 220:])
    assert len(read_json_rows("a.jsonl")[0]["detections"]) == 1


@pytest.mark.parametrize("every", [1, 4])
def test_missed_and_skipped_frames_near_a_detection_are_blurred(detect, every):
    missed_indices = [0, 1, 10, 11, 12, 13, *range(30, 70)]
    colors = [MISSED_COLOR if index in missed_indices else DETECTED_COLOR for index in range(70)]
    clip = write_clip(Path("a.mp4"), [make_striped_square(2, color) for color in colors])
    detect(clip, "--blur", "--every", every, "--output", "b.mp4")
    is_sharp = [measure_sharpness(frame, 2) > 60 for frame in read_clip("b.mp4")[2]]
    assert is_sharp[:40] == [False] * 40
    assert is_sharp[50:] == [True] * 20


def test_object_that_appears_only_between_two_results_is_blurred(detect):
    frames = [make_scene(4, blue=(7, 3))] * 90
    frames[40:50] = [make_striped_square(2, DETECTED_COLOR)] * 10
    detect(write_clip("a.mp4", frames), "--blur", "--every", 80, "--output", "b.mp4", "--json", "a.jsonl")
    assert max(measure_sharpness(frame, 2) for frame in read_clip("b.mp4")[2]) < 60
    assert [row["frame"] for row in read_json_rows("a.jsonl")] == [0, 80]


def test_boxes_are_interpolated_between_detections_and_grow_after_the_last():
    blur_tracker = BlurTracker()
    blur_tracker.update(make_detections((100, 0, 0.9, 0), (300, 200, 0.8, 0)), 0, None, (400, 400))
    blur_tracker.update(make_detections((120, 0, 0.9, 0)), 0.4, None, (400, 400))
    expected_xyxy = [[99, -6, 151, 46], [292, 192, 348, 248]]  # with margins of 15% and 20%
    np.testing.assert_allclose(blur_tracker.get_boxes(0.1, (400, 400)), expected_xyxy, atol=1e-3)


def test_boxes_are_scaled_to_a_new_frame_size():
    blur_tracker = BlurTracker()
    blur_tracker.update(make_detections((100, 50, 0.9, 0)), 0, None, (200, 400))
    np.testing.assert_allclose(blur_tracker.get_boxes(0, (600, 800)), [[188, 132, 292, 288]], atol=1e-3)


def test_boxes_may_lie_partly_or_wholly_outside_the_image():
    pixels = make_striped_square(0, DETECTED_COLOR)
    blurred = blur_boxes(pixels, np.float32([[-50, 60, 64, 130], [600, 0, 700, 9], [-9, -9, -1, -1]]))
    assert measure_sharpness(blurred, 0) < 30 < measure_sharpness(pixels, 0)
