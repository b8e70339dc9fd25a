"""Pairing images with label files, in the layouts that tools export and that users then mix and move."""

import logging
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import labels
from tests.support.label_exports import (
    CLASS_NAMES,
    LABEL_WRITERS,
    get_annotations,
    make_annotations,
    read_annotations,
    read_errors,
    read_unused_files,
    read_warnings,
    write_coco,
    write_export,
    write_file,
    write_images,
    write_keras,
    write_oid,
    write_voc,
    write_yolo,
)
from yolo3.datasets import DatasetReader, read_dataset
from yolo3.datasets.writers import write_dataset
from yolo3.options import LABEL_FORMATS

TRAIN = make_annotations("p", 4)
VAL = make_annotations("v", 2)
SPLITS = {"train": TRAIN, "val": VAL}


def format_image_list(prefix, stems):
    return "".join(f"{prefix}{stem}.png\n" for stem in stems)


def write_cvat_yolo(root, **subsets):
    for subset, annotations in subsets.items():
        write_export(write_yolo, f"{root}/obj_{subset}_data", annotations, class_list="../obj.names")
        write_file(f"{root}/{subset}.txt", format_image_list(f"data/obj_{subset}_data/", annotations))
    rows = [f"{subset} = data/{subset}.txt" for subset in subsets]
    write_file(f"{root}/obj.data", "\n".join([*rows, "names = data/obj.names"]))


def get_image_directories(dataset):
    return {sample.path.parent for sample in dataset.samples}


@pytest.mark.parametrize("write_labels", LABEL_WRITERS)
def test_split_directories_may_repeat_file_names(write_labels):
    val = {"p0": VAL["v1"], "p1": VAL["v0"]}
    write_export(write_labels, "d/train", TRAIN)
    write_export(write_labels, "d/valid", val)
    assert read_annotations("d") == {"train": TRAIN, "val": val}
    assert get_annotations(read_dataset("d", purpose="test")) == val
    assert sorted(read_dataset("d").class_names) == sorted(CLASS_NAMES)
    assert read_warnings("d") == ""


@pytest.mark.parametrize("write_labels", [writer for writer in LABEL_WRITERS if writer is not write_oid])
@pytest.mark.parametrize(
    ("label_directory", "image_directory"), [("annots", "images"), ("", "pics"), ("x/y", "z")]
)
def test_finds_images_in_another_directory(write_labels, label_directory, image_directory):
    write_images(f"d/{image_directory}", TRAIN)
    write_labels(f"d/{label_directory}", TRAIN)
    assert read_annotations("d") == {"train": TRAIN}
    shutil.move(f"d/{image_directory}", "photos")
    assert read_annotations("d", images="photos") == {"train": TRAIN}


def test_joins_the_rows_of_one_image():
    write_images("d", ["a"])
    file = write_file("d/x.txt", "a.png 1,1,9,9,0\na.png 20,20,40,40,0")
    assert len(read_annotations(file)["train"]["a"]) == 2


def test_unlabeled_image_is_background_only_among_labeled_images_or_in_a_background_directory():
    write_export(write_voc, "d/a", TRAIN)
    write_images("d/a", ["empty"])
    write_images("d/negatives", ["sky"])
    write_images("d/masks", ["mask"])
    assert read_annotations("d") == {"train": {**TRAIN, "empty": [], "sky": []}}
    assert list(read_unused_files("d")) == ["d/masks/mask.png"]
    assert "d/masks/mask.png" in read_warnings("d")


@pytest.mark.parametrize("data", ["d", "d/data", "d/data/obj.data"])
def test_reads_darknet_data_directory(data):
    write_export(write_yolo, "d/data/obj", TRAIN, class_list="../obj.names")
    write_export(write_yolo, "d/data/more", VAL, class_list=None)
    write_images("d/data/labels", ["65_0"])
    write_file("d/data/coco.names", "person\nbicycle")
    write_file("d/data/train.txt", format_image_list("data/obj/", TRAIN))
    write_file("d/data/test.txt", format_image_list("data/more/", VAL))
    write_file(
        "d/data/obj.data",
        "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names",
    )
    assert read_annotations(data) == SPLITS
    assert ("d/data/labels/65_0.png" in read_unused_files(data)) == Path(data).is_dir()


def test_reads_cvat_yolo_export():
    write_cvat_yolo("d", Train=TRAIN, Validation=VAL)
    assert read_annotations("d") == SPLITS
    assert read_annotations("d/Train.txt") == {"train": TRAIN}


def test_directory_name_overrides_the_single_subset_of_a_cvat_export():
    write_cvat_yolo("d/train", train=TRAIN)
    write_cvat_yolo("d/valid", train=VAL)
    assert read_annotations("d") == SPLITS


def test_reads_cvat_yolo_export_without_images():
    write_cvat_yolo("d", Train=TRAIN, Validation=VAL)
    Path("photos").mkdir()
    for image in Path("d").rglob("*.png"):
        shutil.move(image, "photos")
    assert read_annotations("d", images="photos") == SPLITS
    assert read_annotations("d/Train.txt", images="photos") == {"train": TRAIN}


def test_prefers_the_nearest_of_two_images_with_one_name():
    labels.write_voc_dataset()
    Path("voc/JPEGImages/a").mkdir()
    shutil.copy("voc/JPEGImages/empty.png", "voc/JPEGImages/a/b.png")
    labels.replace_text("voc/Annotations/b.xml", "old name.jpg", "b.png")
    labeled_images = [sample.path for sample in read_dataset("voc").samples if len(sample.xyxy)]
    assert labeled_images[1] == Path.cwd() / "voc/JPEGImages/b.png"


@pytest.mark.parametrize("prefix", ["/content/drive/x/", "C:\\data\\X\\", "../../x/"])
def test_path_resolves_to_its_longest_tail(prefix, caplog):
    write_images("d/a/x", TRAIN)
    write_images("d/b", TRAIN)
    with caplog.at_level(logging.INFO):
        dataset = read_dataset(write_keras("d", TRAIN, prefix=prefix))
    assert get_image_directories(dataset) == {Path.cwd() / "d/a/x"}
    assert "is found at d/a/x" in caplog.text


def test_rejects_an_ambiguous_path_without_the_hint_for_missing_images():
    write_images("d/a", TRAIN)
    write_images("d/b", TRAIN)
    (location, cause), *_ = read_errors(write_keras("d", TRAIN, prefix="/old/"))
    assert location == "d/_annotations.txt:1"
    assert all(path in cause for path in ("/old/p0.png", "d/a/p0.png", "d/b/p0.png"))
    assert "`images`" not in cause


def test_missing_image_does_not_resolve_to_the_same_name_elsewhere():
    write_images("d/a", TRAIN)
    write_images("d/b", TRAIN)
    Path("d/a/p1.png").unlink()
    [(location, cause)] = read_errors(write_keras("d", TRAIN, prefix="/old/a/"))
    assert location == "d/_annotations.txt:2"
    assert cause.startswith("/old/a/p1.png: no such file")


def test_missing_image_gets_the_hint_whatever_its_name():
    write_images("d", ["a"])
    [(_, cause)] = read_errors(write_file("d/x.txt", "a.png 1,1,9,9,0\ncould be a cat.png 1,1,9,9,0"))
    assert "`images`" in cause


@pytest.mark.parametrize("prefix", ["images/", "{cwd}/images/"])
def test_images_in_the_data_precede_those_in_the_working_directory(prefix):
    write_images("images", TRAIN)
    write_images("d/images", TRAIN)
    write_keras("d/lists", TRAIN, prefix=prefix.format(cwd=Path.cwd()))
    assert get_image_directories(read_dataset("d")) == {Path.cwd() / "d/images"}


def test_several_data_paths_share_an_image_directory():
    write_images("photos", TRAIN | VAL)
    write_voc("train", TRAIN)
    write_voc("val", VAL)
    assert read_annotations(["train", "val"], images="photos") == SPLITS


def test_shared_image_directory_serves_only_data_without_images():
    write_images("photos", TRAIN | VAL)
    write_voc("train", TRAIN)
    write_export(write_coco, "whole", TRAIN)
    samples = read_dataset(["whole", "train"], images="photos").samples
    assert [sample.path.parent.name for sample in samples] == ["whole"] * 4 + ["photos"] * 4


def test_skips_training_runs_and_link_cycles():
    write_export(write_voc, "d", TRAIN)
    write_file("d/logs/001/recipe.json", "{}")
    write_file("d/logs/001/val.txt", "../../p0.png 1,1,9,9,0")
    Path("d/again").symlink_to(".")
    assert read_annotations("d") == {"train": TRAIN}


UNUSUAL_NAMES = ("no", "traffic light", "café", "猫")
spans = st.lists(st.integers(8, 256), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.tuples(spans, spans).map(lambda xy: (xy[0][0] / 4, xy[1][0] / 4, xy[0][1] / 4, xy[1][1] / 4))
image_labels = st.lists(st.tuples(boxes, st.sampled_from(UNUSUAL_NAMES)), max_size=4)
exports = st.tuples(
    st.sampled_from(LABEL_WRITERS),
    st.sampled_from(["train", "val", "test"]),
    st.permutations(UNUSUAL_NAMES),
    st.lists(image_labels, min_size=1, max_size=3),
)


@settings(max_examples=40)
@given(st.lists(exports, min_size=1, max_size=4), st.sampled_from(LABEL_FORMATS))
def test_any_mix_of_formats_reads_back_and_converts(exports, format):
    root = Path(tempfile.mkdtemp(dir="."))
    expected = {}
    for index, (write_labels, split, class_names, label_lists) in enumerate(exports):
        label_lists = [[((1, 2, 9, 8), "no")], *label_lists]
        annotations = {f"s{index}-{number}": label_list for number, label_list in enumerate(label_lists)}
        write_export(write_labels, root / f"in/{split}/{index}", annotations, class_names=tuple(class_names))
        expected.setdefault(split, {}).update(annotations)
    assert read_annotations(root / "in") == expected
    write_dataset(DatasetReader(root / "in").read_splits(), root / "out", format)
    assert read_annotations(root / "out") == expected


SAMPLES_WITH_VALIDATION = [
    "cvat-yolo-two-subsets",
    "darknet-data-folder",
    "tensorflow-csv",
    "yaml-colab-paths",
    "yaml-project-prefix",
    "roboflow-coco-parent-class",
    "roboflow-keras-txt",
    "roboflow-darknet-labels",
]
SAMPLES_WITHOUT_VALIDATION = [
    "voc-and-yolo-mixed",
    "makesense-labels-txt",
    "yaml-no-valid-folder",
    "cvat-yolo-list/train.txt",
    "voc-annots-folder",
    "labelme-json",
    "decimal-commas",
    "oid-toolkit",
]


@pytest.mark.parametrize("name", [*SAMPLES_WITH_VALIDATION, *SAMPLES_WITHOUT_VALIDATION])
def test_box_counts_of_tool_exports(shared, name):
    splits = DatasetReader(shared / "as-found/labels" / name).read_splits()
    expected = {"train": 4, "val": 2} if name in SAMPLES_WITH_VALIDATION else {"train": 4}
    assert {split: dataset.count_boxes_per_class().sum() for split, dataset in splits.items()} == expected
