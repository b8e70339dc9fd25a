"""Images that several label files describe."""

from pathlib import Path

import pytest

from tests.support import label_exports
from tests.support.label_exports import make_annotations, read_annotations, write_export, write_images
from tests.support.labels import replace_text
from yolo3.datasets.validation import InvalidLabelsError

BRICK = ((10, 12, 40, 44), "brick")
BALL = ((56, 20, 86, 52), "ball")


@pytest.mark.parametrize(
    "write_other", [label_exports.write_yolo, label_exports.write_coco, label_exports.write_labelme]
)
@pytest.mark.parametrize(
    "other_labels",
    [
        [],
        [BRICK],
        [BRICK, BALL, ((1, 1, 9, 9), "ball")],
        [BRICK, ((58, 20, 86, 52), "ball")],
        [BRICK, (BALL[0], "brick")],
    ],
    ids=["empty", "fewer", "more", "shifted", "other class"],
)
def test_disagreeing_files_are_an_error(write_other, other_labels):
    write_export(label_exports.write_voc, "d", {"a": [BRICK, BALL]})
    write_other("d", {"a": other_labels})
    with pytest.raises(InvalidLabelsError) as error:
        read_annotations("d")
    [(image, *files)] = error.value.conflicts
    assert image == Path.cwd() / "d/a.png"
    assert len(set(files)) == 2
    assert Path.cwd() / "d/a.xml" in files
    assert all(file.name in str(error.value) for file in files)


@pytest.mark.parametrize("class_list", ["classes.txt", None])
def test_files_that_differ_by_rounding_are_read_once(class_list):
    labels = [BRICK, ((60, 20, 62, 22), "ball")]
    write_export(label_exports.write_voc, "d", {"a": labels})
    shifted = [([edge - 1 for edge in box], name) for box, name in reversed(labels)]
    label_exports.write_yolo("d", {"a": shifted}, class_list=class_list)
    assert read_annotations("d") == {"train": {"a": labels}}


def test_a_conversion_may_omit_difficult_boxes():
    write_export(label_exports.write_voc, "d", {"a": [BRICK, BALL]})
    replace_text("d/a.xml", "<name>ball</name>", "<name>ball</name><difficult>1</difficult>")
    label_exports.write_yolo("d", {"a": [BRICK]})
    assert read_annotations("d") == {"train": {"a": [BRICK, BALL]}}


def test_a_file_is_compared_only_on_its_listed_classes():
    data = {"a": [BRICK, BALL], "b": [BALL]}
    write_export(label_exports.write_coco, "d", data, file_name="instances.json")
    label_exports.write_coco("d", {"a": [BRICK], "b": []}, class_names=("brick",), file_name="keypoints.json")
    assert read_annotations("d") == {"train": data}


def test_files_of_different_classes_are_joined():
    write_export(label_exports.write_voc, "d", {"a": [BRICK]})
    label_exports.write_yolo("d", {"a": [BALL]})
    assert read_annotations("d") == {"train": {"a": [BRICK, BALL]}}


def test_one_object_under_two_names_is_an_error():
    write_images("d", ["a"])
    for name in ("dog", "cat"):
        label_exports.write_coco(
            "d", {"a": [(BRICK[0], name)]}, class_names=(name,), file_name=f"{name}.json"
        )
    with pytest.raises(InvalidLabelsError) as error:
        read_annotations("d")
    assert len(error.value.conflicts) == 1


def test_skip_bad_omits_the_image():
    data = make_annotations("p", 2)
    write_export(label_exports.write_voc, "d", data)
    label_exports.write_yolo("d", {"p0": [BRICK]})
    assert read_annotations("d", skip_bad=True) == {"train": {"p1": data["p1"]}}
