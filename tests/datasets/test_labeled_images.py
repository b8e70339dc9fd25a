"""Finding the images that already have labels."""

from pathlib import Path

import pytest

from tests.support import label_exports
from tests.support.label_exports import LABEL_WRITERS, make_annotations, write_file, write_images
from yolo3.datasets.labeled_images import find_labeled_images

LABELED = make_annotations("p", 2)


def find_stems(directory, image_directory, is_ignored=lambda _: False):
    root = Path(image_directory)
    images = {path.relative_to(root).with_suffix("").as_posix(): path for path in root.rglob("*.png")}
    return set(find_labeled_images(Path(directory), images, is_ignored))


@pytest.mark.parametrize("write_labels", LABEL_WRITERS)
@pytest.mark.parametrize(
    ("image_directory", "label_directory", "output_directory"),
    [
        ("d", "d", "d"),
        ("photos", "d", "d"),
        ("d/images", "d/Annotations", "d/images"),
        ("d/images/train", "d/Annotations/train", "d/labels/train"),
    ],
)
def test_finds_labels_in_every_format(write_labels, image_directory, label_directory, output_directory):
    write_images(image_directory, [*LABELED, "unlabeled"])
    write_labels(label_directory, LABELED)
    assert find_stems(output_directory, image_directory) == set(LABELED)


def test_finds_sidecars_in_a_directory_of_any_name():
    write_images("d/photos", [*LABELED, "unlabeled"])
    label_exports.write_voc("d/checked", LABELED)
    assert find_stems("d", "d") == {"photos/p0", "photos/p1"}


@pytest.mark.parametrize(
    "write_labels", [label_exports.write_yolo, label_exports.write_voc, label_exports.write_coco]
)
def test_does_not_match_the_same_name_in_another_directory(write_labels):
    write_images("d/monday", LABELED)
    write_images("d/tuesday", LABELED)
    write_labels("d/monday", LABELED)
    assert find_stems("d", "d") == {"monday/p0", "monday/p1"}


def test_skips_ignored_files():
    label_exports.write_export(label_exports.write_yolo, "d", LABELED)
    assert find_stems("d", "d", lambda path: path.name == "p0.txt") == {"p1"}


def test_counts_a_malformed_sidecar():
    write_images("d", LABELED)
    write_file("d/p0.xml", "<annotation>")
    write_file("d/all.json", "{")
    assert find_stems("d", "d") == {"p0"}


def test_does_not_count_image_lists_or_metadata():
    write_images("d", LABELED)
    write_file("d/train.txt", "p0.png\np1.png")
    write_file("d/p0.json", '{"camera": "door"}')
    assert find_stems("d", "d") == set()


def test_returns_the_label_file_of_a_video_frame():
    label_exports.write_voc("d", {"clip_000001": []})
    frames = {"clip_000000": None, "clip_000001": None}
    expected = {"clip_000001": Path.cwd() / "d/clip_000001.xml"}
    assert find_labeled_images(Path("d"), frames, lambda _: False) == expected


def test_accepts_a_missing_directory():
    assert find_labeled_images(Path("missing"), {"a": None}, lambda _: False) == {}
