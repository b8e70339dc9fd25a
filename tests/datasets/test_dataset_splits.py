"""The split of each image, and the split that each purpose reads."""

import logging
from pathlib import Path

import pytest

from tests.support import labels
from tests.support.label_exports import (
    get_annotations,
    make_annotations,
    read_annotations,
    read_unused_files,
    read_warnings,
    write_coco,
    write_csv,
    write_export,
    write_file,
    write_images,
    write_voc,
    write_yolo,
)
from yolo3.datasets import DatasetReader, read_dataset
from yolo3.datasets.loader import MissingSplitError
from yolo3.datasets.splits import infer_split

TRAIN = make_annotations("p", 4)
VAL = make_annotations("v", 2)
SPLITS = {"train": TRAIN, "val": VAL}


def write_ultralytics(root, config_text, **annotations_by_directory):
    for directory, annotations in annotations_by_directory.items():
        write_images(f"{root}/{directory}/images", annotations)
        write_yolo(f"{root}/{directory}/labels", annotations, class_list=None)
    return write_file(f"{root}/data.yaml", f"{config_text}\nnames: [brick, ball]")


def write_voc_lists(root, **stems_by_list):
    for name, stems in stems_by_list.items():
        write_file(f"{root}/ImageSets/Main/{name}.txt", "\n".join(stems))


def get_stems(dataset):
    return [sample.path.stem for sample in dataset.samples]


def has_validation_split(data):
    return "val" in DatasetReader(data).read_splits()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("images/val2017", "val"),
        ("obj_Validation_data", "val"),
        ("test_rig/train", "train"),
        ("train/Test tube", "train"),
        ("valid/obj_train_data", "val"),
        ("ValImages", "val"),
        ("covid_test_kits", None),
        ("contest/interval", None),
    ],
)
def test_infers_the_split_of_a_path(path, expected):
    assert infer_split(path.split("/")) == expected


def test_cvat_subsets_define_the_splits():
    write_images("d/images/Train", ["a"])
    write_images("d/images/Validation", ["a"])
    image = '<image name="a.png" subset="{}"><box label="{}" xtl="1" ytl="2" xbr="9" ybr="8"/></image>'
    write_file(
        "d/annotations.xml",
        f"<annotations>{image.format('Train', 'x')}{image.format('Validation', 'y')}</annotations>",
    )
    assert read_annotations("d") == {
        "train": {"a": [((1, 2, 9, 8), "x")]},
        "val": {"a": [((1, 2, 9, 8), "y")]},
    }


@pytest.fixture
def _voc_without_test_list():
    write_images("d/JPEGImages", TRAIN | VAL)
    write_voc("d/Annotations", TRAIN | VAL)
    write_voc_lists("d", train=TRAIN, val=VAL, trainval=TRAIN | VAL)


@pytest.mark.usefixtures("_voc_without_test_list")
class TestVocWithoutTestList:
    def test_does_not_train_on_trainval(self):
        assert read_annotations("d") == SPLITS

    def test_evaluates_val(self, caplog):
        with caplog.at_level(logging.INFO):
            assert get_annotations(read_dataset("d", purpose="test")) == VAL
        assert "Reading the val split of d" in caplog.text

    def test_lists_exclude_only_images_in_the_listed_label_format(self):
        write_images("d/JPEGImages", ["new", "unlisted"])
        write_voc("d/Annotations", {"unlisted": []})
        write_yolo("d/labels", {"new": TRAIN["p0"]})
        assert "new" in read_annotations("d")["train"]
        assert "leave them out" in read_unused_files("d")["d/JPEGImages/unlisted.png"]


def test_voc_with_a_test_list_trains_on_trainval_and_evaluates_test():
    root = labels.write_voc_dataset()
    write_voc_lists(root, trainval=["a 1", "empty"], test=["b"], red_train=["b  1", "empty -1"])
    assert get_stems(read_dataset(root)) == ["a 1", "empty"]
    assert get_stems(read_dataset(root, purpose="test")) == ["b"]


def test_voc_class_list_omits_images_without_the_class():
    root = labels.write_voc_dataset()
    write_voc_lists(root, red_train=["b  1", "empty -1"])
    assert get_stems(read_dataset(root / "ImageSets/Main/red_train.txt")) == ["b"]


def test_voc_validates_on_val_and_not_on_test():
    root = labels.write_voc_dataset()
    write_voc_lists(root, train=["a 1"], val=["b"], test=["empty"])
    assert has_validation_split(root)
    assert get_stems(read_dataset(root, purpose="val")) == ["b"]


def test_voc_directory_for_each_split():
    labels.write_voc_dataset(Path("export/train"))
    labels.write_voc_dataset(Path("export/valid"))
    assert has_validation_split("export")
    assert {sample.path.parts[-3] for sample in read_dataset("export", purpose="val").samples} == {"valid"}


def test_config_or_directory_names_define_a_validation_split():
    config = labels.write_data_yaml_dataset()
    assert has_validation_split(config)
    config.unlink()
    assert has_validation_split(config.parent)
    assert read_dataset(config.parent, purpose="val").samples[0].path.parent.name == "val"


def test_flat_directory_has_no_validation_split():
    assert not has_validation_split(labels.write_yolo_dataset())


@pytest.mark.parametrize("prefix", ["/content/datasets/toys-1/", "toys-1/", "../", "C:\\Users\\me\\"])
@pytest.mark.parametrize("key", ["val", "validation"])
def test_reads_data_yaml_from_another_machine(prefix, key):
    config_text = f"train: {prefix}train/images\n{key}: {prefix}valid/images"
    config = write_ultralytics("d", config_text, train=TRAIN, valid=VAL)
    assert read_annotations("d") == read_annotations(config) == SPLITS


def test_missing_split_is_not_taken_from_another_dataset(caplog):
    write_ultralytics("d", "train: ../train/images\nval: ../valid/images", train=TRAIN)
    write_ultralytics("other_valid", "", valid=VAL)
    write_ultralytics(".", "", valid=VAL)
    assert read_annotations("d") == {"train": TRAIN}
    assert "d/data.yaml:2: valid/images is not found" in caplog.text


def test_missing_validation_path_is_a_warning_whatever_its_name(caplog):
    config = write_ultralytics("d", "train: train/images\nval: could be added", train=TRAIN)
    assert read_annotations(config) == {"train": TRAIN}
    assert "d/data.yaml:2: " in caplog.text


def test_evaluation_does_not_fall_back_to_the_training_split_of_a_config():
    config = labels.write_data_yaml_dataset()
    labels.replace_text(config, "val: images/val", "")
    with pytest.raises(MissingSplitError) as error:
        read_dataset(config, purpose="test")
    assert error.value.splits == ("val", "test")


def test_label_file_names_define_the_splits_of_one_image_directory():
    write_images("d/images", TRAIN | VAL)
    train_file = write_csv("d/data", TRAIN, file_name="train_labels.csv")
    val_file = write_csv("d/data", VAL, file_name="val_labels.csv")
    assert read_annotations("d") == read_annotations([train_file, val_file]) == SPLITS
    assert read_annotations(val_file) == {"train": VAL}
    assert read_warnings("d") == ""


def test_evaluation_of_several_data_paths_skips_training_data():
    train_file = write_export(write_coco, "d/train", TRAIN)
    val_file = write_export(write_coco, "d/valid", VAL)
    write_export(write_voc, "older", make_annotations("o", 2))
    assert read_annotations([train_file, val_file]) == SPLITS
    for data in (["d", "older"], [train_file, val_file], ["older", "d/valid"]):
        assert get_annotations(read_dataset(data, purpose="test")) == VAL


def test_evaluation_rejects_a_validation_path_without_labels():
    write_export(write_voc, "train", TRAIN)
    write_images("val", VAL)
    with pytest.raises(MissingSplitError) as error:
        read_dataset(["train", "val"], purpose="test")
    assert "val/v0.png" in str(error.value)


@pytest.mark.parametrize("row", ["{} ", "{} 1 1 1", "images/{}.jpg"])
def test_lists_of_stems_or_outdated_names_define_the_splits(row):
    val = {"my photo": VAL["v0"]}
    write_images("d/images", TRAIN | val)
    write_voc("d/xmls", TRAIN | val)
    write_file("d/train.txt", "\n".join(map(row.format, TRAIN)))
    write_file("d/val.txt", row.format("my photo"))
    assert read_annotations("d") == {"train": TRAIN, "val": val}


def test_error_in_the_training_split_does_not_affect_evaluation():
    write_export(write_coco, "d/train", TRAIN).write_text("{")
    write_export(write_coco, "d/valid", VAL)
    assert get_annotations(read_dataset("d", purpose="test")) == VAL
