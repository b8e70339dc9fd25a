"""Segmentation datasets: their splits, and the validation of their masks."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.label_exports import HEIGHT, WIDTH, write_file, write_images
from yolo3.datasets.masks import MASK_IGNORE_INDEX, has_validation_split, read_mask, read_segmentation_dataset
from yolo3.datasets.validation import InvalidLabelsError
from yolo3.errors import InvalidFileError, SourceLocation


def write_masked_directories(*names):
    write_file("d/classes.txt", "ground\nbrick")
    for name in names:
        write_images(f"d/images/{name}", ["a"])
        Path(f"d/masks/{name}").mkdir(parents=True)
        Image.fromarray(np.eye(HEIGHT, WIDTH, dtype=np.uint8)).save(f"d/masks/{name}/a.png")


def read_directory_names(purpose, data="d"):
    return [sample.path.parent.name for sample in read_segmentation_dataset(data, None, purpose).samples]


@pytest.mark.parametrize(
    ("train", "val", "unused"),
    [
        (["train2017"], ["val2017"], ["test2017"]),
        (["Training"], ["Validation"], []),
        (["train_set"], ["val_set"], []),
        (["train2014", "train2017"], ["val2017"], ["trainval2017"]),
        (["train"], ["val"], ["train_extra"]),
    ],
)
def test_directory_names_define_the_splits(train, val, unused):
    write_masked_directories(*train, *val, *unused)
    assert read_directory_names("train") == train
    assert read_directory_names("val") == val
    assert has_validation_split("d")


def test_test_split_is_used_for_evaluation_but_not_validation():
    write_masked_directories("train2017", "test2017")
    assert read_directory_names("val") == ["test2017"]
    assert not has_validation_split("d")


def test_training_does_not_fall_back_to_the_validation_split():
    write_masked_directories("val2017")
    with pytest.raises(InvalidFileError):
        read_directory_names("train")


def test_other_directories_are_one_split():
    write_masked_directories("street", "test_rig")
    assert read_directory_names("train") == ["street", "test_rig"]


def test_reads_a_zip_archive():
    write_masked_directories("train2017", "val2017")
    archive = shutil.make_archive("masks", "zip", ".", "d")
    assert read_directory_names("val", archive) == ["val2017"]
    assert has_validation_split(archive)


def test_evaluation_does_not_fall_back_to_the_training_split():
    write_masked_directories("training")
    assert read_directory_names("train") == ["training"]
    with pytest.raises(InvalidFileError) as error:
        read_directory_names("val")
    assert error.value.location.path == Path("d/images")
    assert "val/" in error.value.cause


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "I;16"])
def test_reads_class_ids_in_any_image_mode(mode):
    class_ids = np.uint8([[0, 1, 2, 11]])
    image = (
        Image.fromarray(class_ids.astype(np.uint16))
        if mode == "I;16"
        else Image.fromarray(class_ids).convert(mode)
    )
    if mode == "P":
        image.putpalette(bytes(range(255, 0, -1)))
    image.save("a.png")
    assert read_mask(Path("a.png"), 3).tolist() == [[0, 1, 2, 255]]
    assert MASK_IGNORE_INDEX == 255


def test_reports_all_invalid_masks_together():
    write_masked_directories("a", "b", "c", "d")
    Path("d/masks/a/a.png").unlink()
    Image.new("L", (9, 9)).save("d/masks/b/a.png")
    Image.new("RGB", (WIDTH, HEIGHT), "red").save("d/masks/c/a.png")
    with pytest.raises(InvalidLabelsError) as raised:
        read_directory_names("train")
    missing, resized, colored = raised.value.errors
    assert [error.location.path for error in raised.value.errors] == [
        Path(f"d/masks/{name}/a.png") for name in "abc"
    ]
    assert "no such" in missing.cause
    assert "9x9" in resized.cause
    assert "colors" in colored.cause


def test_rejects_class_ids_that_differ_from_the_model():
    write_masked_directories("val")
    with pytest.raises(InvalidFileError) as error:
        read_segmentation_dataset("d", ("brick", "ground"), "val")
    assert error.value.location == SourceLocation(Path("d/classes.txt"), 1)
    assert "id 0 here, but 1" in error.value.cause


def test_reads_camvid(shared):
    train = read_segmentation_dataset(shared / "camvid", None, "train")
    assert len(train) == 367
    assert len(train.pixel_counts) == 11
    assert train.pixel_counts.all()
    assert len(read_segmentation_dataset(shared / "camvid", None, "val")) == 101


def test_reads_a_named_split_for_any_purpose(shared):
    assert len(read_segmentation_dataset(shared / "camvid/images/train", None, "val")) == 367
