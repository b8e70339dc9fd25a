"""The locations of labels, and paths in messages."""

from pathlib import Path

import pytest

from tests.support import label_exports
from tests.support.label_exports import make_annotations, write_export
from yolo3.datasets import read_dataset
from yolo3.datasets.locations import shorten_paths
from yolo3.errors import SourceLocation


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{cwd}/a.txt:1: could be {cwd}/b.jpg or '{cwd}/c.jpg'", "a.txt:1: could be b.jpg or 'c.jpg'"),
        ("/backup{cwd}/a.txt", "/backup{cwd}/a.txt"),
        ("{cwd}/copy{cwd}/a.txt", "copy{cwd}/a.txt"),
        ("{cwd}-old/a.txt", "{cwd}-old/a.txt"),
    ],
)
def test_shortens_only_the_start_of_a_path(text, expected):
    assert shorten_paths(text.format(cwd=Path.cwd())) == expected.format(cwd=Path.cwd())


def test_does_not_split_a_path_object_at_a_space():
    path = Path(f"/my backup {Path.cwd()}/a.txt")
    assert shorten_paths(path) == str(path)


@pytest.mark.parametrize(
    ("write_labels", "file_name", "image_position", "box_position"),
    [
        (label_exports.write_yolo, "p1.txt", (1, None), (1, None)),
        (label_exports.write_voc, "p1.xml", (1, None), (2, None)),
        (label_exports.write_labelme, "p1.json", (None, None), (1, "shapes[0]")),
        (label_exports.write_coco, "_annotations.coco.json", (7, "images[1]"), (40, "annotations[1]")),
        (label_exports.write_edge_impulse, "bounding_boxes.labels", (14, "p1.png"), (14, "p1.png")),
    ],
)
def test_sample_has_the_locations_of_its_labels(write_labels, file_name, image_position, box_position):
    write_export(write_labels, "d", make_annotations("p", 2))
    sample = read_dataset("d").samples[1]
    path = Path.cwd() / "d" / file_name
    assert sample.get_location() == SourceLocation(path, *image_position)
    assert sample.get_location(0) == SourceLocation(path, *box_position)


def test_background_sample_has_no_location():
    write_export(label_exports.write_voc, "d", make_annotations("p", 1))
    label_exports.write_images("d", ["sky"])
    assert read_dataset("d").samples[1].get_location() is None
