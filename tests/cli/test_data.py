"""`yolo3 data`, and reading the labels that `detect --labels` writes."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO

from tests.support import label_exports
from tests.support.commands import run_cli
from tests.support.label_exports import (
    get_annotations,
    make_annotations,
    read_annotations,
    write_export,
    write_file,
)
from tests.support.squares import save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3 import YOLO, Detections
from yolo3.training import Job
from yolo3.training.detection import read_detection_splits

TRAIN = make_annotations("p", 6)
VAL = make_annotations("v", 2)


@pytest.fixture
def dataset():
    """A dataset in the directory d, with VOC training labels and YOLO validation labels."""
    write_export(label_exports.write_voc, "d/train", TRAIN)
    write_export(label_exports.write_yolo, "d/valid", VAL)


@pytest.fixture
def run_data(dataset, capfd):
    return lambda *arguments: run_cli(capfd, "data", *arguments)


def copy_into_training_split(source_stem, stem):
    shutil.copy(f"{source_stem}.png", f"d/train/{stem}.png")
    label_exports.write_voc("d/train", {stem: VAL["v0"]})


def test_json_has_statistics_and_sheet_is_written(run_data):
    copy_into_training_split("d/valid/v0", "copy")
    statistics = json.loads(run_data("d", "--json", "-").stdout)
    assert statistics["classes"] == ["brick", "ball"]
    assert [(split["pictures"], split["boxes"]) for split in statistics["parts"].values()] == [(7, 7), (2, 2)]
    assert statistics["box_sizes"]["median"] == [33, 25]
    assert [copy["path"] for copy in statistics["duplicates"][0]] == ["d/train/copy.png", "d/valid/v0.png"]
    assert Image.open("yolo3-sheet.jpg").width > 1000


def test_messages_in_json_name_flags(run_data):
    label_path = Path("d/train/p0.xml")
    label_path.write_text(label_path.read_text().replace("brick", "Brick").replace("ball", "Ball"))
    statistics = json.loads(run_data("d/train", "--json", "-").stdout)
    [warning] = statistics["parts"]["train"]["notes"]
    assert "--classes" in warning


def test_summary_of_1000_classes_fits_24_lines(run_data):
    write_file("d/valid/classes.txt", "\n".join(["brick", "ball", *(f"class {i}" for i in range(998))]))
    result = run_data("d")
    assert "(990 more)" in result.stdout
    assert len((result.stdout + result.stderr).splitlines()) <= 24


def test_output_merges_datasets_keeps_splits_and_replaces_previous_output(run_data):
    write_export(label_exports.write_csv, "more", {"p0": VAL["v1"]})
    for label_format in ("yolo", "coco"):
        assert run_data("d", "more", "--output", "out", "--format", label_format).status == 0
        assert read_annotations("out") == {"train": {**TRAIN, "p0-2": VAL["v1"]}, "val": VAL}
    assert len(COCO("out/annotations/instances_train.json").anns) == 7


def test_output_with_added_file_needs_overwrite(run_data):
    assert run_data("d", "--output", "out").status == 0
    write_file("out/notes.md", "user content")
    result = run_data("d", "--output", "out")
    assert result.status == 1
    assert "--overwrite" in result.stderr
    assert Path("out/notes.md").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--output d --overwrite", "d: this is an input"),
        ("--output . --overwrite", "working directory"),
        ("--output out --json out/a.json", "out/a.json: "),
        ("--format coco", "--format has no effect without --output"),
    ],
)
def test_invalid_output_is_rejected(run_data, arguments, expected_text):
    result = run_data("d", *arguments.split())
    assert result.status == 1
    assert expected_text in result.stderr


def test_training_split_excludes_duplicates_of_validation_and_test_images(dataset):
    write_export(label_exports.write_voc, "d/test", make_annotations("t", 1))
    copy_into_training_split("d/test/t0", "copy")
    copy_into_training_split("d/valid/v0", "resaved")
    Image.open("d/valid/v0.png").save("d/train/resaved.png", compress_level=0)
    train, val = read_detection_splits(Job("d"))
    assert get_annotations(train) == TRAIN
    assert get_annotations(val) == VAL
    assert "d/train/copy.png, d/train/resaved.png" in "".join(train.format_warnings())


def test_validation_data_equal_to_training_data_is_split_instead(dataset):
    train, val = read_detection_splits(Job("d/train", val="d/train"))
    assert (len(train), len(val)) == (4, 2)


def test_labels_from_detect_form_dataset_with_one_label_per_object(detect, monkeypatch):
    predict_batch = YOLO._predict_batch

    def add_second_class(detections):
        doubled = detections[[*range(len(detections))] * 2]
        doubled.class_ids[len(detections) :] = 1
        return Detections(doubled.xyxy, doubled.scores, doubled.class_ids, doubled.class_names)

    def predict_two_classes(*arguments, **options):
        return [add_second_class(detections) for detections in predict_batch(*arguments, **options)]

    monkeypatch.setattr(YOLO, "_predict_batch", predict_two_classes)
    save_scene(Path("in/a.png"))
    write_clip("in/b.mp4", make_square_frames(2))
    assert detect("in", "--labels", "labels").status == 0
    annotations = read_annotations("labels", images="in")["train"]
    class_names = {stem: sorted(name for _, name in boxes) for stem, boxes in annotations.items()}
    assert class_names == {"a": ["blue", "red"], "b_000000": ["red"], "b_000001": ["red"]}
