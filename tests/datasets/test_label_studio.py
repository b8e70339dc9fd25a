"""Label Studio's JSON, and the names that it gives uploaded images."""

import base64
import json
from pathlib import Path

import pytest

from tests.support import label_exports
from tests.support.label_exports import make_label_studio_result, read_annotations, write_file, write_images
from yolo3.datasets.labeled_images import find_labeled_images
from yolo3.datasets.validation import InvalidLabelsError

BOX = (24, 16, 72, 48)
LABELS = [(BOX, "ball")]
RESULT = make_label_studio_result(BOX, "ball")
OTHER_RESULT = make_label_studio_result((1, 2, 9, 8), "brick")
SIZE = {"original_width": 96, "original_height": 64}


def read_tasks(*tasks):
    write_images("d/photos", ["a b", "other"])
    write_file("d/export.json", json.dumps(tasks))
    return read_annotations("d")["train"]


def make_task(*results, image="a b.png"):
    return {"data": {"image": image}, "annotations": [{"result": results}]}


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/1/3f9a01bc-a_b.png",
        "/data/upload/1/3f9a01bc-a%20b.png",
        "/data/local-files/?d=photos/a%20b.png",
        "/data/local-files/?d=C%3A%5Cphotos%5Ca%20b.png",
        "/storage-data/uploaded/?filepath=upload/1/3f9a01bc-a_b.png",
        "s3://bucket/photos/a b.png",
        "https://user:secret@example.com/photos/a%20b.png?signature=x/y",
        "/tasks/1/resolve/?fileuri=" + base64.urlsafe_b64encode(b"gs://bucket/a b.png").decode(),
    ],
)
def test_finds_the_image_of_each_url_form(url):
    assert read_tasks(make_task(RESULT, image=url)) == {"a b": LABELS}


def test_error_omits_url_credentials():
    with pytest.raises(InvalidLabelsError) as error:
        read_tasks(make_task(RESULT, image="https://user:secret@example.com/missing.png?signature=secret"))
    assert "secret" not in str(error.value)


def test_finds_the_image_under_another_key():
    task = make_task(RESULT) | {"data": {"note": "blurry", "photo": "a b.png"}}
    assert read_tasks(task) == {"a b": LABELS}


@pytest.mark.parametrize(
    "value",
    [
        {"x": 75, "y": 25, "width": 100 / 3, "height": 75, "rotation": 90, "rectanglelabels": ["ball"]},
        {"x": 75, "y": 75, "width": 50, "height": 50, "rotation": 180, "rectanglelabels": ["ball"]},
        {"points": [[25, 25], [75, 30], [40, 75]], "polygonlabels": ["ball"]},
        {"x": 50, "y": 50, "radiusX": 50 / 3, "radiusY": 37.5, "rotation": 270, "ellipselabels": ["ball"]},
    ],
)
def test_reads_the_enclosing_box(value):
    assert read_tasks(make_task(SIZE | {"value": value})) == {"a b": LABELS}


@pytest.mark.parametrize("class_key", ["labels", "choices"])
def test_joins_a_shape_and_its_class_by_id(class_key):
    geometry = {"x": 25, "y": 25, "width": 50, "height": 50}
    results = {"id": "r", "value": geometry}, {"id": "r", "value": geometry | {class_key: ["ball"]}}
    assert read_tasks(make_task(*results)) == {"a b": LABELS}


def test_skips_results_without_a_box():
    keypoint = {"value": {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]}}
    others = keypoint, {"value": {"choices": ["day"]}}, {"type": "relation", "from_id": "a", "to_id": "b"}
    assert read_tasks(make_task(RESULT, *others)) == {"a b": LABELS}


@pytest.mark.parametrize(
    "value",
    [
        {"format": "rle", "rle": [0, 1], "brushlabels": ["ball"]},
        {"x": 25, "y": 25, "width": 50, "height": 50},
        {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 30, "rectanglelabels": ["ball"]},
    ],
    ids=["brush", "no class", "rotation without a size"],
)
def test_rejects_a_region_that_it_cannot_convert(value):
    with pytest.raises(InvalidLabelsError):
        read_tasks(make_task({"value": value}))


@pytest.mark.parametrize(
    ("selected", "other"),
    [
        ({}, {"was_cancelled": True}),
        ({"updated_at": "2026-02-01"}, {"updated_at": "2026-01-01"}),
        ({"ground_truth": True}, {"updated_at": "2026-01-01"}),
    ],
)
def test_selects_one_annotation(selected, other):
    annotations = [selected | {"result": [RESULT]}, other | {"result": [OTHER_RESULT]}]
    assert read_tasks(make_task() | {"annotations": annotations}) == {"a b": LABELS}


def test_an_unannotated_task_is_not_background():
    unannotated = {"data": {"image": "other.png"}, "annotations": [], "predictions": [{"result": [RESULT]}]}
    assert read_tasks(unannotated, make_task(RESULT)) == {"a b": LABELS}


def test_an_empty_annotation_is_background():
    assert read_tasks(make_task(image="other.png"), make_task(RESULT)) == {"a b": LABELS, "other": []}


def test_percentages_apply_to_a_resized_image():
    assert read_tasks(make_task(RESULT | {"original_width": 960, "original_height": 640})) == {"a b": LABELS}


def test_rejects_an_image_with_swapped_sides():
    with pytest.raises(InvalidLabelsError):
        read_tasks(make_task(RESULT | {"original_width": 64, "original_height": 96}))


def test_reads_json_min():
    task = {"id": 1, "annotation_id": 1, "image": "a b.png", "label": [RESULT["value"] | SIZE]}
    assert read_tasks(task, {"id": 2, "image": "other.png"}) == {"a b": LABELS}


@pytest.mark.parametrize(
    "write_labels",
    [label_exports.write_yolo, label_exports.write_voc, label_exports.write_coco, label_exports.write_csv],
)
@pytest.mark.parametrize(
    "stem", ["3f9a01bc-café_1", "0badf00d__3f9a01bc-caf%C3%A9_1", "0badf00d__caf%C3%A9%20%281%29"]
)
def test_matches_upload_names_in_other_formats(write_labels, stem):
    write_images("photos", ["café (1)"])
    write_labels("export/labels", {stem: LABELS})
    assert read_annotations("export", images="photos") == {"train": {"café (1)": LABELS}}
    images = {"café (1)": Path("photos/café (1).png")}
    assert find_labeled_images(Path("export"), images, lambda _: False).keys() == images.keys()


@pytest.mark.parametrize("write_labels", [label_exports.write_yolo, label_exports.write_coco])
def test_missing_upload_does_not_resolve_to_a_labeled_image(write_labels):
    write_images("d/images", ["a"])
    write_labels("d/labels", {"a": LABELS, "20260101-a": LABELS})
    with pytest.raises(InvalidLabelsError):
        read_annotations("d")
