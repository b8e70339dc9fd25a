"""Shapes whose meaning depends on more than their coordinates: poses, rotated boxes and masks."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.label_exports import write_file, write_images
from yolo3.datasets import read_dataset
from yolo3.datasets.annotations import Label
from yolo3.datasets.parsers.yolo import parse_rows
from yolo3.datasets.validation import InvalidLabelsError

BOX = [24, 16, 72, 48]
AMBIGUOUS_ROW = "0 .5 .5 .5 .5 .25 .25 0 .75 .75 1"
MASK = {"counts": [1, 2], "size": [64, 96]}


@pytest.fixture(autouse=True)
def _write_image(_enter_empty_directory):
    write_images("d", ["a"])


def read_boxes():
    return read_dataset("d").samples[0].xyxy.tolist()


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("0 .5 .75 .25 .5 .125 .625 0 .75 .25 1", [0, 32, 48, 64]),
        ("0 0 0 .5 0 1 0 1 1 0 1", [0, 0, 96, 64]),
        ("0 .25 .25 .5 .25 .75 .5 1 .75 .75 1 .5 1 0 .75 .125 0", [0, 0, 96, 64]),
        ("0 .5 .5 .5 .5" + " .4 .4 1 0 0 0" * 2, BOX),
        ("0 .5 .5 .5 .5 .9 .9 2 .1 .1 1", BOX),
        ("0 .5 .5 .5 .5" + " .4 .4 1" * 17, BOX),
    ],
)
def test_distinguishes_border_polygons_from_poses(row, expected):
    write_file("d/a.txt", row)
    assert read_boxes() == [expected]


def test_rejects_an_ambiguous_row():
    write_file("d/a.txt", AMBIGUOUS_ROW)
    with pytest.raises(InvalidLabelsError):
        read_boxes()


@pytest.mark.parametrize(("setting", "expected"), [("kpt_shape: [2, 3]", BOX), ("", [0, 16, 72, 64])])
def test_data_yaml_decides_an_ambiguous_row(setting, expected):
    write_file("d/a.txt", AMBIGUOUS_ROW)
    write_file("d/data.yaml", f"train: .\nnames: [x]\n{setting}")
    assert read_boxes() == [expected]


@pytest.mark.parametrize(
    ("other_row", "expected"),
    [("0 .5 .5 .2 .2 .5 .5 2 0 0 0", BOX), ("0 .1 .1 .2 .1 .2 .2", [0, 16, 72, 64])],
)
def test_other_rows_decide_an_ambiguous_row(other_row, expected):
    write_file("d/a.txt", f"{AMBIGUOUS_ROW}\n{other_row}")
    assert read_boxes()[0] == expected


coordinates = st.sampled_from([0, 1]) | st.integers(0, 100).map(lambda percent: percent / 100)


@given(st.lists(st.tuples(coordinates, coordinates), min_size=5, max_size=5))
def test_a_five_point_polygon_is_never_read_as_a_pose(points):
    xs, ys = zip(*points, strict=True)
    [label] = parse_rows([(None, "0 " + " ".join(f"{x} {y}" for x, y in points))], None)
    assert not isinstance(label, Label) or label.xyxy == (min(xs), min(ys), max(xs), max(ys))


def read_coco_annotation(**fields):
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "x"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [28, 27, 40, 10], **fields}],
    }
    write_file("d/instances_default.json", json.dumps(document))
    return read_dataset("d").samples[0]


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (0, [28, 27, 68, 37]),
        (90, [43, 12, 53, 52]),
        (-270, [43, 12, 53, 52]),
        (30, [28.18, 17.67, 67.82, 46.33]),
    ],
)
def test_applies_cvat_coco_rotation(degrees, expected):
    sample = read_coco_annotation(segmentation=[], attributes={"occluded": False, "rotation": degrees})
    assert sample.xyxy[0].tolist() == pytest.approx(expected)


def test_cvat_coco_rotation_is_already_applied_to_a_mask():
    sample = read_coco_annotation(
        segmentation=MASK, iscrowd=1, attributes={"occluded": False, "rotation": 90}
    )
    assert sample.xyxy.tolist() == [[28, 27, 68, 37]]


def test_applies_cvat_voc_rotation():
    box = "<bndbox><xmin>28</xmin><ymin>27</ymin><xmax>68</xmax><ymax>37</ymax></bndbox>"
    attributes = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    write_file("d/a.xml", f"<annotation><object><name>x</name>{box}{attributes}</object></annotation>")
    assert read_boxes() == [[43, 12, 53, 52]]


@pytest.mark.parametrize(
    ("fields", "is_crowd"),
    [
        ({"segmentation": MASK, "attributes": {"occluded": False}}, False),
        ({"segmentation": MASK}, True),
        ({"segmentation": [], "attributes": {"occluded": False}}, True),
    ],
)
def test_only_cvat_masks_override_iscrowd(fields, is_crowd):
    assert read_coco_annotation(iscrowd=1, **fields).crowd.tolist() == [is_crowd]
