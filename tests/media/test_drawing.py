"""Drawing boxes and labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from yolo3 import Detections
from yolo3.errors import InvalidFileError
from yolo3.media.drawing import Annotator, get_class_color

SMALL_BOX = [9, 9, 50, 50]
CENTER_BOX = [99, 99, 200, 200]


def draw_boxes(side, *boxes, class_names=("person", "dog"), annotator=None):
    """Return a white square image with `boxes`, each of the next class."""
    scores = np.full(len(boxes), 0.9, np.float32)
    detections = Detections(np.float32(boxes), scores, np.arange(len(boxes)), class_names)
    return (annotator or Annotator()).draw(np.full((side, side, 3), 255, np.uint8), detections)


def find_text_pixels(canvas):
    return np.maximum(np.maximum(canvas[..., 0], canvas[..., 1]), canvas[..., 2]) < 100


def measure_text_height(canvas):
    return np.count_nonzero(find_text_pixels(canvas).any(axis=1))


@pytest.mark.parametrize(("side", "min_height"), [(100, 8), (1000, 18), (5000, 90)])
def test_label_scales_with_the_image(side, min_height):
    assert measure_text_height(draw_boxes(side, [side / 4, side / 2, side / 2, side])) >= min_height


@pytest.mark.parametrize("box", [[0, 0, 50, 50], [290, 290, 300, 300]])
def test_label_is_not_clipped_at_the_image_edge(box):
    expected_pixel_count = find_text_pixels(draw_boxes(300, CENTER_BOX)).sum()
    assert find_text_pixels(draw_boxes(300, box)).sum() == expected_pixel_count > 0


def test_two_labels_on_one_box_do_not_overlap():
    single_height = measure_text_height(draw_boxes(300, CENTER_BOX))
    assert measure_text_height(draw_boxes(300, CENTER_BOX, CENTER_BOX)) >= 1.8 * single_height


def test_box_is_drawn_on_a_single_pixel_image():
    assert tuple(draw_boxes(1, [0, 0, 1, 1])[0, 0]) == get_class_color(0)


def test_box_without_a_track_id_is_drawn_in_gray():
    xyxy = np.float32([[10, 30, 40, 60], [60, 30, 90, 60]])
    detections = Detections.from_ground_truth(xyxy, np.zeros(2, int), ("dog",))
    tracked = replace(detections, track_ids=np.array([7, -1]))
    canvas = Annotator().draw(np.zeros((100, 100, 3), np.uint8), tracked)
    assert [tuple(canvas[59, x]) for x in (25, 75)] == [get_class_color(7), (200, 200, 200)]


def test_default_font_covers_accents_and_cyrillic(caplog):
    draw_boxes(99, SMALL_BOX, class_names=("café кот",))
    assert not caplog.records


def test_missing_glyph_warning_names_the_class_and_the_font_option(caplog):
    class_name = "猫 in a test of drawing"  # The warning appears once a process for each name.
    draw_boxes(99, SMALL_BOX, class_names=(class_name,))
    [record] = caplog.records
    assert class_name in record.args
    assert "`font_path`" in record.message


def test_font_path_changes_the_label():
    serif_annotator = Annotator(Annotator().font_path.with_name("DejaVuSerif.ttf"))
    assert not np.array_equal(draw_boxes(99, SMALL_BOX, annotator=serif_annotator), draw_boxes(99, SMALL_BOX))


def test_invalid_font_file_is_rejected():
    Path("invalid.ttf").write_text("no font")
    with pytest.raises(InvalidFileError) as raised:
        Annotator("invalid.ttf")
    assert raised.value.location.path == Path("invalid.ttf")
