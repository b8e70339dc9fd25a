"""Class lists, the merging of classes by name, and their mapping to a model's classes."""

from pathlib import Path

import pytest

from tests.support import labels
from tests.support.label_exports import (
    CLASS_NAMES,
    get_annotations,
    make_annotations,
    read_annotations,
    read_warnings,
    write_export,
    write_file,
    write_images,
    write_keras,
    write_voc,
    write_yolo,
)
from yolo3 import Yolo3Error
from yolo3.class_names import COCO
from yolo3.datasets import read_dataset
from yolo3.errors import InvalidFileError, SourceLocation

TRAIN = make_annotations("p", 4)
NESTED = {"x": [((1, 1, 9, 9), "fish")], "y": [((1, 1, 9, 9), "ball")]}


@pytest.mark.parametrize(
    "name", ["labels.txt", "_darknet.labels", "obj.names", "toys.names", "../classes.txt"]
)
def test_finds_a_class_list_by_name(name):
    write_images("d/images", TRAIN)
    write_yolo("d/labels", TRAIN, class_list=name)
    assert read_annotations("d") == read_annotations("d/images") == {"train": TRAIN}


@pytest.mark.parametrize("directory", ["", "labels/", "labels/val/"])
@pytest.mark.parametrize("data", ["yolo", "yolo/images/val", "yolo/labels/val", "yolo/nameless.yaml"])
def test_finds_a_class_list_at_any_level(directory, data):
    labels.write_yolo_dataset(split="val")
    Path("yolo/classes.txt").rename(f"yolo/{directory}classes.txt")
    write_file("yolo/nameless.yaml", "valid: images/val")
    assert get_annotations(read_dataset(data, purpose="test")) == labels.ANNOTATIONS


def test_label_file_may_have_the_name_of_a_class_list():
    write_export(write_keras, "d", TRAIN).rename("d/labels.txt")
    assert read_annotations("d") == {"train": TRAIN}


def test_classes_merge_by_name_across_formats():
    first, second, third = (make_annotations(prefix, 2) for prefix in "abc")
    write_export(write_voc, "d/train/old", first)
    write_export(write_yolo, "d/train/old", second)
    write_export(write_yolo, "d/train/new", third, class_names=CLASS_NAMES[::-1])
    expected = {"train": first | second | third}
    assert read_annotations("d") == read_annotations(["d/train/old", "d/train/new"]) == expected
    assert read_annotations("d", classes=write_file("names", "\n".join(CLASS_NAMES))) == expected


def test_classes_option_renames_class_ids():
    write_export(write_yolo, "d", TRAIN)
    [(_, class_name)] = read_annotations("d", classes=write_file("names", "Stein\nBall 2"))["train"]["p1"]
    assert class_name == "Ball 2"


def test_rejects_unnamed_ids_beside_named_classes():
    write_export(write_voc, "d/a", TRAIN)
    write_export(write_yolo, "d/b", make_annotations("v", 2), class_list=None)
    with pytest.raises(InvalidFileError) as error:
        read_annotations("d")
    assert error.value.location == SourceLocation(Path.cwd() / "d/b/v1.txt", 1)
    assert "no class list" in error.value.cause


def test_names_that_differ_in_case_merge_only_through_the_classes_option():
    write_export(write_voc, "d", {**TRAIN, "x": [((1, 1, 9, 9), "Ball")]})
    assert "'Ball' and 'ball'" in read_warnings("d")
    [(_, class_name)] = read_annotations("d", classes=write_file("names", "brick\nball"))["train"]["x"]
    assert class_name == "ball"


@pytest.fixture
def _nested_class_list():
    write_images("d/train/images", TRAIN)
    write_yolo("d/train/labels", TRAIN, class_list=None)
    write_file("d/data.yaml", "train: train/images\nnames: [brick, ball]")
    write_export(write_yolo, "d/train/images/more", NESTED, class_names=("ball", "fish"))


@pytest.mark.usefixtures("_nested_class_list")
class TestNestedClassList:
    def test_precedes_the_config(self):
        assert read_annotations("d") == {"train": TRAIN | NESTED}

    def test_classes_option_selects_by_name(self):
        assert read_annotations("d", classes=write_file("names", "brick\nball"))[
            "train"
        ] == TRAIN | NESTED | {"x": []}

    def test_classes_option_cannot_rename_two_different_lists(self):
        with pytest.raises(Yolo3Error, match="`classes` cannot rename"):
            read_annotations("d", classes=write_file("names", "one\ntwo"))


def test_maps_class_names_in_any_spelling_and_drops_unknown_classes():
    data = labels.write_keras_dataset()
    write_file("plain/classes.txt", "couch\nunicorn\nTV\n")
    dataset = read_dataset(data).prepare_for_evaluation(COCO, "the model")
    assert [class_name for _, class_name in get_annotations(dataset)["a 1"]] == ["sofa", "tvmonitor"]
    assert dataset.warning_counts == {"boxes dropped, since the model has no class 'unicorn'": 1}


def test_rejects_a_model_with_none_of_the_classes():
    data = labels.write_keras_dataset()
    write_file("plain/classes.txt", "couch\nunicorn\nTV\n")
    with pytest.raises(InvalidFileError, match="none of its classes") as error:
        read_dataset(data).prepare_for_evaluation(labels.CLASS_NAMES, "the model")
    assert error.value.location.path == data


def test_unnamed_ids_are_those_of_the_model():
    data = labels.write_keras_dataset()
    Path("plain/classes.txt").unlink()
    dataset = read_dataset(data).prepare_for_evaluation(labels.CLASS_NAMES, "the model")
    assert get_annotations(dataset) == labels.ANNOTATIONS


@pytest.mark.parametrize(
    ("file_name", "text"),
    [("a.txt", "0 .5 .5 .5 .5\n5 .5 .5 .2 .2"), ("x.txt", "a.png 1,1,9,9,0\na.png 20,20,40,40,5")],
)
def test_unnamed_id_beyond_the_model_is_reported_at_its_line(file_name, text):
    write_images("d", ["a"])
    file = write_file(f"d/{file_name}", text)
    with pytest.raises(InvalidFileError, match="class id 5, but the model has 0 to 1") as error:
        read_dataset("d").prepare_for_evaluation(("x", "y"), "the model")
    assert error.value.location == SourceLocation(file, 2)
