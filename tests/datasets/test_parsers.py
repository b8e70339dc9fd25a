"""The variants of each label format, unsupported formats, and the addition of a format."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import yolo3
from tests.support import label_exports
from tests.support.label_exports import (
    make_annotations,
    read_annotations,
    read_errors,
    read_warnings,
    write_export,
    write_file,
    write_images,
)
from tests.support.labels import replace_text
from yolo3 import Yolo3Error
from yolo3.datasets import read_dataset, warning_keys

BOX = (24, 16, 72, 48)
TRAIN = make_annotations("p", 2)


@pytest.fixture(autouse=True)
def _write_image(_enter_empty_directory):
    write_images("d", ["a"])


def read_boxes():
    return [box for box, _ in read_annotations("d")["train"]["a"]]


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("a.txt", "0 0,5 0,5 0,5 0,5"),
        ("a.txt", "0, 0.5, 0.5, 0.5, 0.5"),
        ("a.txt", "0 .5 .5 .5 .5" + " .45 .45 2" * 17),
        ("a.txt", "0 .5 .5 .5 .5 .4 .4 2 0 0 0"),
        ("a.png.txt", "0 .25 .25 .75 .25 .75 .75 .5 .7 .25 .75 .3 .5"),
        ("x.csv", "Boxes\n\nImage;Label;X min;Y min;X max;Y max\na.png;ball;24,0;16,0;72;48\n;;;;;"),
        ("x.csv", 'xmin,xmax,ymin,ymax,name,filename\n24,72,16,48,"a, b",a'),
        ("x.csv", "/old/a.png,24,16,72,48,ball"),
        ("x.csv", "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nball,24,16,48,32,a.png"),
        ("x.txt", "a.png,24,16,72,48,ball"),
        ("a.json", json.dumps({"shapes": [{"label": "x", "points": [[24, 16], [72, 20], [30, 48]]}]})),
    ],
)
def test_parses_each_notation_of_a_box(file_name, text):
    write_file(f"d/{file_name}", text)
    assert read_boxes() == [BOX]


def test_pose_without_visibility_flags_needs_kpt_shape():
    write_file("d/a.txt", "0 .5 .5 .5 .5" + " .45 .45" * 12)
    [(location, cause)] = read_errors("d")
    assert location == "d/a.txt:1"
    assert "kpt_shape" in cause
    write_file("d/data.yaml", "train: .\nkpt_shape: [12, 2]\nnames: [tiger]")
    assert read_boxes() == [BOX]


def test_labelme_circle_has_a_box_and_line_is_skipped():
    shapes = [
        {"label": "x", "points": [[40, 30], [43, 34]], "shape_type": shape_type}
        for shape_type in ("circle", "line")
    ]
    write_file("d/a.json", json.dumps({"shapes": shapes}))
    assert read_boxes() == [(35, 25, 45, 35)]
    assert read_dataset("d").warning_counts == {warning_keys.SHAPES_WITHOUT_BOX: 1}
    assert f"{warning_keys.SHAPES_WITHOUT_BOX}: 1" in read_warnings("d")


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="x" xtl="32" ytl="8" xbr="64" ybr="56" rotation="90"/>',
        '<polygon label="x" points="24,16;72,20;30,48"/>',
        '<ellipse label="x" cx="48" cy="32" rx="24" ry="16"/>',
        '<mask label="x" left="24" top="16" width="48" height="32" rle="1"/>',
    ],
)
def test_cvat_shape_gives_its_enclosing_box(shape):
    write_file(
        "d/annotations.xml",
        f'<annotations><image name="a.png">{shape}<tag label="day"/></image></annotations>',
    )
    assert read_boxes() == [BOX]


def test_cvat_track_labels_the_frames_in_which_it_is_visible():
    write_images("v/images", ["frame_000007", "frame_000008"], ".PNG")
    box = '<box frame="{}" outside="{}" xtl="24" ytl="16" xbr="72" ybr="48"/>'
    write_file(
        "v/annotations.xml",
        f'<annotations><track label="x">{box.format(7, 0)}{box.format(8, 1)}</track></annotations>',
    )
    assert read_annotations("v") == {"train": {"frame_000007": [(BOX, "x")]}}


@pytest.mark.parametrize(
    ("file_name", "text", "format_name"),
    [
        ("a.txt", "0 1 Car 0 0 -1.5 24 16 72 48 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5", "KITTI tracking"),
        ("a.txt", "1 2 30 2 30 40 1 40 plane 0", "DOTA"),
        ("a.txt", "684,8,273,116,0,0,0,0", "VisDrone"),
        ("a.json", '{"objects": [{"classTitle": "x"}]}', "Supervisely"),
        ("via.json", '{"a.png1": {"regions": []}}', "VIA"),
        ("train.record", "", "TFRecord"),
        ("x.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,x,0,1,0,1,0", "Open Images"),
        ("x.csv", "file,x,y,w,h\na.png,1,1,9,9", "CSV without the columns"),
    ],
)
class TestUnsupportedFormat:
    def test_error_names_the_format(self, file_name, text, format_name):
        write_file(f"d/{file_name}", text)
        with pytest.raises(Yolo3Error, match=format_name):
            read_dataset("d")

    def test_its_images_are_not_background(self, file_name, text, format_name):
        write_file(f"d/{file_name}", text)
        write_export(label_exports.write_voc, "d", TRAIN)
        assert read_annotations("d", skip_bad=True) == {"train": TRAIN}
        assert format_name in read_warnings("d", skip_bad=True)


@pytest.mark.parametrize(
    ("write_labels", "file_name", "value", "position"),
    [
        (label_exports.write_csv, "_annotations.csv", "42", "3"),
        (label_exports.write_cvat, "annotations.xml", "42", "3"),
        (label_exports.write_coco, "_annotations.coco.json", "33", "40: annotations[1]"),
        (label_exports.write_labelme, "p1.json", "42", "1: shapes[0]"),
        (label_exports.write_voc, "p1.xml", "42", "2"),
        (label_exports.write_keras, "_annotations.txt", "42", "2"),
    ],
)
def test_invalid_box_is_reported_at_its_line(write_labels, file_name, value, position):
    write_export(write_labels, "e", TRAIN)
    replace_text(f"e/{file_name}", value, "4200")
    [(location, cause)] = read_errors("e")
    assert location == f"e/{file_name}:{position}"
    assert "mostly outside" in cause


def test_invalid_first_row_does_not_hide_the_format():
    write_file("d/_annotations.txt", "My labels\na.png 24,16,72,48,0")
    assert [location for location, _ in read_errors("d")] == ["d/_annotations.txt:1"]
    assert read_annotations("d", skip_bad=True) == {"train": {"a": [(BOX, "0")]}}


NEW_PARSER = """
from yolo3.datasets.annotations import ImageRecord, Label, LabelFile

def parse(file):
    labels = []
    for location, row in file.per_image_rows:
        class_name, *edges = row.split("|")
        labels.append(Label(location, list(map(float, edges)), class_name))
    return LabelFile([ImageRecord(None, "", labels)], is_per_image=True)
"""
READ_SCRIPT = """
from yolo3.datasets import read_dataset

dataset = read_dataset("d")
print(*dataset.class_names, *dataset.samples[0].xyxy[0])
"""


def test_new_format_needs_only_a_module_and_a_table_row():
    shutil.copytree(Path(yolo3.__file__).parent, "yolo3")  # `python -c` imports this copy.
    write_file("yolo3/datasets/parsers/pipes.py", NEW_PARSER)
    table_file = "yolo3/datasets/parsers/__init__.py"
    replace_text(table_file, "    coco,\n", "    coco,\n    pipes,\n")
    row = 'LabelParser(pipes.parse, (".pipes",), is_sidecar=True),'
    replace_text(table_file, "\nPARSERS = (", f"\nPARSERS = ({row}")
    write_file("d/a.pipes", "ball|24|16|72|48")
    output = subprocess.check_output([sys.executable, "-c", READ_SCRIPT], text=True)
    assert output.split() == ["ball", "24.0", "16.0", "72.0", "48.0"]
