"""KITTI, WIDER FACE and Edge Impulse, in the layouts that they are distributed in."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import label_exports
from tests.support.label_exports import (
    make_annotations,
    read_annotations,
    read_errors,
    write_export,
    write_file,
    write_images,
)
from tests.support.labels import replace_text
from yolo3 import Detections
from yolo3.datasets import DatasetReader, read_dataset
from yolo3.datasets.labeled_images import find_labeled_images
from yolo3.datasets.loader import NoLabeledImagesError
from yolo3.datasets.validation import InvalidLabelsError
from yolo3.evaluation.matching import FALSE_POSITIVE, IGNORED, match_detections

BOX = (24, 16, 72, 48)
KITTI = make_annotations("00000", 3)
CALIBRATION = (
    "P0: 7.0e+02 0.0e+00 4.8e+01 0.0e+00 0.0e+00 7.0e+02 3.2e+01 0.0e+00 0.0e+00 0.0e+00 1.0e+00 0.0e+00"
)
DONT_CARE = "DontCare -1 -1 -10 50 34 90 60 -1 -1 -1 -1000 -1000 -1000 -10\n"


def write_kitti_download(directory_template="d/{split}/{name}"):
    def get_directory(split, name):
        return directory_template.format(split=split, name=name)

    label_exports.write_kitti(get_directory("training", "label_2"), KITTI)
    for split in ("training", "testing"):
        write_images(get_directory(split, "image_2"), KITTI)
        write_images(get_directory(split, "image_3"), KITTI)
        for stem in KITTI:
            write_file(f"{get_directory(split, 'calib')}/{stem}.txt", CALIBRATION)
            write_file(
                f"{get_directory(split, 'planes')}/{stem}.txt",
                "# Plane\nWidth 4\nHeight 1\n-0.007 -0.9 -0.01 1.68",
            )
            write_file(f"{get_directory(split, 'velodyne')}/{stem}.bin", "")


def get_image_directories(data):
    return {
        sample.path.parts[-3:-1]
        for split in DatasetReader(data).read_splits().values()
        for sample in split.samples
    }


@pytest.mark.parametrize("data", ["d", "d/training", "d/training/label_2", "d/training/image_2"])
def test_kitti_reads_only_the_left_camera_labels(data):
    write_kitti_download()
    assert read_annotations(data) == {"train": KITTI}
    assert get_image_directories(data) == {("training", "image_2")}


def test_kitti_reads_separately_extracted_archives():
    write_kitti_download("d/data_object_{name}/{split}/{name}")
    assert read_annotations("d") == {"train": KITTI}
    assert get_image_directories("d") == {("training", "image_2")}


def test_kitti_image_sets_define_the_splits():
    write_kitti_download()
    first, second, third = KITTI
    for split, stems in {"train": [first, second], "val": [third], "trainval": KITTI, "test": KITTI}.items():
        write_file(f"d/ImageSets/{split}.txt", "\n".join(stems))
    assert read_annotations("d") == {
        "train": {first: KITTI[first], second: KITTI[second]},
        "val": {third: KITTI[third]},
    }
    assert get_image_directories("d") == {("training", "image_2")}


def test_kitti_labels_count_as_existing_labels():
    write_kitti_download()
    write_images("d/training/image_2", ["new"])
    write_file("d/training/calib/new.txt", CALIBRATION)
    images = {path.stem: path for path in Path("d/training/image_2").iterdir()}
    assert find_labeled_images(Path("d/training/image_2"), images, lambda _: False).keys() == KITTI.keys()


@pytest.mark.parametrize("row", [CALIBRATION, "car 0.93 24 16 72 48", "pose 1 0 0 0 24 16 72 48"])
def test_other_rows_of_numbers_are_not_named_boxes(row):
    write_images("d", ["a"])
    write_file("d/a.txt", row)
    with pytest.raises(InvalidLabelsError):
        read_annotations("d")


def test_kitti_reports_a_short_row():
    write_export(label_exports.write_kitti, "d", {"a": [(BOX, "Car"), (BOX, "Van")]})
    replace_text("d/a.txt", "Car 0.00 0", "Car")
    assert [location for location, _ in read_errors("d")] == ["d/a.txt:1"]


@pytest.fixture
def dont_care_dataset():
    write_export(label_exports.write_kitti, "d", {"a": [((1, 1, 9, 9), "Car"), ((10, 1, 19, 9), "Van")]})
    write_file("d/a.txt", Path("d/a.txt").read_text() + DONT_CARE)
    return read_dataset("d")


def test_dont_care_is_an_ignore_region_without_a_class(dont_care_dataset):
    assert dont_care_dataset.class_names == ("Car", "Van")
    assert dont_care_dataset.samples[0].valid_mask.tolist() == [True, True, False]


def test_dont_care_survives_dropping_a_class(dont_care_dataset):
    [sample] = read_dataset("d", classes=write_file("names", "Van")).samples
    assert sample.xyxy[sample.ignore_mask].tolist() == [[50, 34, 90, 60]]


def test_dont_care_ignores_detections_of_every_class(dont_care_dataset):
    names = ("Van", "Car")
    xyxy = np.float32([[55, 40, 65, 50], [55, 40, 65, 50], [25, 40, 35, 50]])
    detections = Detections.from_ground_truth(xyxy, np.array([0, 1, 1]), names)
    [sample] = dont_care_dataset.prepare_for_evaluation(names, "the model").samples
    assert match_detections(sample, detections).tolist() == [IGNORED, IGNORED, FALSE_POSITIVE]


FACES = {"train": {"empty": [], "a": [(BOX, "face"), ((1, 2, 9, 8), "face")]}, "val": {"b": [(BOX, "face")]}}
TRAIN_FACES = "d/wider_face_split/wider_face_train_bbx_gt.txt"


@pytest.fixture
def _wider_face():
    for split, data in FACES.items():
        write_images(f"d/WIDER_{split}/images/0--Yard", data)
        file = f"wider_face_{split}_bbx_gt.txt"
        label_exports.write_wider_face("d/wider_face_split", data, file_name=file, prefix="0--Yard/")
    write_images("d/WIDER_test/images/0--Yard", ["c"])
    write_file("d/wider_face_split/wider_face_test_filelist.txt", "0--Yard/c.png\n0--Yard/not_downloaded.png")
    write_file("d/wider_face_split/wider_face_train.mat", "")


@pytest.mark.usefixtures("_wider_face")
class TestWiderFace:
    def test_reads_the_labeled_splits(self):
        assert read_annotations("d") == FACES

    def test_reads_one_ground_truth_file(self):
        assert read_annotations(TRAIN_FACES) == {"train": FACES["train"]}

    def test_accepts_no_placeholder_row_after_a_count_of_zero(self):
        replace_text(TRAIN_FACES, "0 0 0 0 0 0 0 0 0 0 \n", "")
        assert read_annotations("d") == FACES

    def test_invalid_faces_are_difficult(self):
        replace_text(TRAIN_FACES, "1 2 8 6 0 0 0 0", "1 2 8 6 2 0 0 1")
        assert read_dataset("d").samples[1].difficult.tolist() == [False, True]

    @pytest.mark.parametrize("width", [0, -2])
    def test_drops_a_face_without_area(self, width):
        replace_text(TRAIN_FACES, "1 2 8 6", f"1 2 {width} 6")
        assert read_annotations("d")["train"]["a"] == [(BOX, "face")]

    def test_reports_a_wrong_face_count(self):
        replace_text(TRAIN_FACES, "\n2\n", "\n3\n")
        assert [location for location, _ in read_errors("d")] == [f"{TRAIN_FACES}:5"]


TRAIN = make_annotations("p", 2)
TEST = make_annotations("t", 1)


def test_edge_impulse_reads_an_export_with_both_label_files():
    records = []
    for category, data in {"training": TRAIN, "testing": TEST}.items():
        write_export(label_exports.write_edge_impulse, f"d/{category}", data)
        info = label_exports.write_edge_impulse_info(f"d/{category}", data, category=category)
        records += [
            file | {"path": f"{category}/{file['path']}"} for file in json.loads(info.read_text())["files"]
        ]
    write_file("d/info.labels", json.dumps({"version": 1, "files": records}))
    assert read_annotations("d") == {"train": TRAIN, "test": TEST}


def test_edge_impulse_category_sets_the_split():
    write_export(label_exports.write_edge_impulse_info, "d", TEST, category="testing")
    assert read_annotations("d") == {"test": TEST}


def test_edge_impulse_file_can_be_the_data():
    assert read_annotations(write_export(label_exports.write_edge_impulse, "d", TRAIN)) == {"train": TRAIN}


def test_edge_impulse_reports_the_line_of_an_invalid_box():
    file = write_export(label_exports.write_edge_impulse, "d", TRAIN)
    replace_text(file, '"x": 9', '"x": null')
    line = file.read_text().splitlines().index('  "p1.png": [') + 1
    assert [location for location, _ in read_errors("d")] == [f"{file}:{line}: p1.png"]


def test_edge_impulse_reports_a_file_that_is_not_json():
    write_export(label_exports.write_edge_impulse, "d/training", TRAIN).write_text("brick")
    write_export(label_exports.write_edge_impulse, "d/testing", TEST)
    with pytest.raises(InvalidLabelsError):
        read_annotations("d")


def test_edge_impulse_classification_is_not_read_as_background():
    write_images("d", ["a"])
    write_file(
        "d/info.labels",
        json.dumps({"files": [{"path": "a.png", "label": {"type": "label", "label": "cat"}}]}),
    )
    with pytest.raises(NoLabeledImagesError):
        read_annotations("d")


@pytest.mark.parametrize(
    ("name", "images", "expected"),
    [
        ("kitti-with-calib", None, {"train": 3}),
        ("wider-face", None, {"train": 2, "val": 1}),
        ("edge-impulse", None, {"train": 2, "test": 1}),
        ("zip-export", None, {"train": 2, "val": 1}),
        ("zip-export/bricks.zip", None, {"train": 2, "val": 1}),
        ("label-studio-yolo/export", "label-studio-yolo/photos", {"train": 3}),
        ("label-studio-json", None, {"train": 3}),
        ("cvat-coco-masks", None, {"train": 1}),
    ],
)
def test_box_counts_of_shared_samples(shared, name, images, expected):
    root = shared / "as-found/labels"
    splits = DatasetReader(root / name, images=images and root / images).read_splits()
    assert {split: dataset.count_boxes_per_class().sum() for split, dataset in splits.items()} == expected
