"""Exports: round trips between the formats, and what other tools' importers require."""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support import label_exports
from tests.support.label_exports import (
    CLASS_NAMES,
    make_annotations,
    read_annotations,
    write_export,
    write_file,
    write_images,
)
from yolo3.datasets import Dataset, DatasetReader, Sample, read_dataset
from yolo3.datasets.writers import FORMATS_WITH_IGNORE_FLAGS, write_dataset
from yolo3.options import LABEL_FORMATS


def convert_dataset(splits, *formats):
    for format in formats:
        directory = Path(tempfile.mkdtemp(dir="."), "export")
        write_dataset(splits, directory, format)
        splits = DatasetReader(directory).read_splits()
    return splits


def get_content(splits):
    return {
        split: (
            dataset.class_names,
            {
                sample.path.name: (sample.size_hw, sample.xyxy.tolist(), sample.class_ids.tolist())
                for sample in dataset.samples
            },
        )
        for split, dataset in splits.items()
    }


def make_splits(class_names, images, size_hw=(64, 96)):
    """Return datasets by split. `images` maps a stem to its split and its boxes in 1/100 pixel."""
    samples = {}
    for stem, (split, boxes) in images.items():
        path = Path(tempfile.mkdtemp(dir="."), f"{stem}.png")
        Image.new("L", size_hw[::-1]).save(path)
        xyxy = np.float32([[edge / 100 for edge in box] for box, _ in boxes]).reshape(-1, 4)
        class_ids = np.array([class_id % len(class_names) for _, class_id in boxes], np.intp)
        samples.setdefault(split, []).append(
            Sample.from_boxes(path, size_hw, xyxy, class_ids, np.zeros(len(boxes), bool))
        )
    return {split: Dataset(Path(), members, tuple(class_names)) for split, members in samples.items()}


spans = st.lists(st.integers(200, 6400), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.tuples(spans, spans).map(lambda xy: (xy[0][0], xy[1][0], xy[0][1], xy[1][1]))
images = st.tuples(
    st.sampled_from(["train", "val", "test"]), st.lists(st.tuples(boxes, st.integers(0, 9)), max_size=3)
)
class_names = st.sampled_from(
    ["no", "None", "null", "7", "#1", "a: b", "x<&>y", "traffic light", "{x}"]
) | st.text("abé猫#-,'\"1. ", min_size=1, max_size=5).map(str.strip).filter(bool)
stems = st.sampled_from(["train", "val", "data", "1", "#1"]) | st.text(
    "abé猫#%&,-1()", min_size=1, max_size=5
)


@pytest.mark.parametrize("formats", list(itertools.permutations(LABEL_FORMATS, 2)), ids="-".join)
@settings(max_examples=12)
@given(
    st.lists(class_names, min_size=1, max_size=6, unique=True),
    st.dictionaries(stems, images, min_size=1, max_size=5),
)
@example(["z", "None", "a"], {"#1": ("val", [((200, 200, 900, 900), 2)]), "#2": ("train", [])})
@example(["#z", "#a"], {"#1": ("train", []), "b": ("train", [])})
def test_round_trip_is_lossless(formats, class_names, images):
    splits = make_splits(class_names, images)
    assert get_content(convert_dataset(splits, *formats)) == get_content(splits)


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_round_trip_keeps_images_with_unportable_names(format):
    stems = [
        "a b",
        "a_b",
        "A_B",
        "'q'",
        "x\\y",
        "\x01",
        "a.jpg",
        "a",
        "classes",
        "yolo3-sheet",
        ".hidden",
        "# 1",
    ]
    splits = make_splits(
        CLASS_NAMES, {stem: ("train", [((200, 200, 900 + n, 900), 0)]) for n, stem in enumerate(stems)}
    )
    _, actual = get_content(convert_dataset(splits, format))["train"]
    _, expected = get_content(splits)["train"]
    assert sorted(actual.values()) == sorted(expected.values())


def test_round_trip_keeps_precision_in_a_wide_image():
    boxes = [((left, 200, left + 1237, 900), 0) for left in range(200, 2_900_000, 100_003)]
    splits = make_splits(CLASS_NAMES, {"a": ("train", boxes)}, size_hw=(10, 30_000))
    assert get_content(convert_dataset(splits, "yolo")) == get_content(splits)


@pytest.mark.parametrize("formats", [FORMATS_WITH_IGNORE_FLAGS, FORMATS_WITH_IGNORE_FLAGS[::-1]])
def test_round_trip_keeps_crowd_and_difficult_flags(formats):
    splits = make_splits(CLASS_NAMES, {"a": ("train", [((200, 200, 900, 900), 0)] * 3)})
    splits["train"].samples[0].crowd[1] = True
    splits["train"].samples[0].difficult[2] = True
    [sample] = convert_dataset(splits, *formats)["train"].samples
    assert sample.crowd.tolist() == [False, True, False]
    assert sample.difficult.tolist() == [False, False, True]


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_round_trip_keeps_unnamed_class_ids(format):
    write_images("d", ["a"])
    write_file("d/a.txt", "10 .5 .5 .5 .5\n2 .5 .5 .2 .2")
    dataset = convert_dataset(DatasetReader("d").read_splits(), format)["train"]
    assert dataset.prepare_for_evaluation(tuple("abcdefghijkl"), "the model").samples[
        0
    ].class_ids.tolist() == [10, 2]


def test_other_voc_datasets_keep_alphabetical_class_ids():
    write_images("d/JPEGImages", make_annotations("p", 2))
    label_exports.write_voc("d/Annotations", make_annotations("p", 2))
    write_file("d/classes.txt", "brick\nball")
    assert read_dataset("d").class_names == ("ball", "brick")


@pytest.mark.parametrize("rows", ["#a.png 1,2,9,8,0\n#gone.png 1,2,9,8,0", "# a comment\n#a.png 1,2,9,8,0"])
def test_a_row_with_a_hash_is_data_only_if_its_image_exists(rows):
    write_images("d", ["#a", "gone"])
    assert read_annotations(write_file("d/boxes.txt", rows)) == {"train": {"#a": [((1, 2, 9, 8), "0")]}}


@pytest.fixture(params=[("train",), ("train", "val"), ("train", "test")], ids="-".join)
def splits(request):
    for split in request.param:
        write_export(label_exports.write_yolo, f"d/{split}", make_annotations(split, 12))
    return DatasetReader("d").read_splits()


def list_images(root, value):
    path = root / value
    return sorted(path.iterdir()) if path.is_dir() else [root / row for row in path.read_text().splitlines()]


def test_data_yaml_has_only_the_keys_that_cvat_and_ultralytics_accept(splits):
    write_dataset(splits, Path("out"), "yolo")
    assert yaml.safe_load(Path("out/data.yaml").read_text()).keys() == {"train", "val", "names", *splits}


def test_data_yaml_lists_each_image_once(splits):
    root = Path("out")
    write_dataset(splits, root, "yolo")
    fields = yaml.safe_load((root / "data.yaml").read_text())
    members = [list_images(root, value) for key, value in fields.items() if key != "names"]
    assert all(members)
    assert sorted(itertools.chain(*members)) == sorted(root.rglob("*.png"))


def test_each_yolo_split_has_the_layout_of_label_studio_and_labelimg(splits):
    write_dataset(splits, Path("out"), "yolo")
    for split, dataset in splits.items():
        root = Path("out", split)
        stems = {sample.path.stem for sample in dataset.samples}
        assert {path.stem for path in (root / "images").iterdir()} == stems
        assert {path.stem for path in (root / "labels").iterdir()} == {*stems, "classes"}
        assert (
            (root / "classes.txt").read_text() == (root / "labels/classes.txt").read_text() == "brick\nball\n"
        )


def test_coco_has_the_fields_that_cvat_requires(splits):
    write_dataset(splits, Path("out"), "coco")
    document = json.loads(Path("out/annotations/instances_train.json").read_text())
    assert document.keys() == {"info", "licenses", "images", "categories", "annotations"}
    assert [annotation["segmentation"] for annotation in document["annotations"]] == [[]] * 12
