"""The settings that a run derives from its data, and the batches that follow from them."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import run_cli
from yolo3 import YOLO
from yolo3.datasets import read_dataset
from yolo3.formats import save_model
from yolo3.model.base import Model
from yolo3.model.networks import add_fine_head, build_yolo_fastest, build_yolov3_tiny
from yolo3.model.spec import YoloV3Spec
from yolo3.training import Job, Recipe
from yolo3.training.pretrained import initialize_layer_weights
from yolo3.yolov3 import YoloV3DataLoader
from yolo3.yolov3.task import YoloV3Task


def write_dataset(image_wh, *sides_by_class, background_count=0):
    """Write four images with a square box of each side, and `background_count` without boxes."""
    boxes = [
        f"0,0,{side},{side},{class_id}" for class_id, sides in enumerate(sides_by_class) for side in sides
    ]
    Image.new("RGB", image_wh, "red").save("0.jpg")
    for index in range(1, 4 + background_count):
        shutil.copy("0.jpg", f"{index}.jpg")
    lines = [" ".join([f"{index}.jpg", *boxes]) for index in range(4)]
    lines += [f"{index}.jpg" for index in range(4, 4 + background_count)]
    Path("train.txt").write_text("\n".join(lines))
    return read_dataset("train.txt")


def set_up_run(model_path, train, anchors=None, **settings):
    job = Job(model=model_path, anchors=anchors, recipe=Recipe(**settings))
    job, model = YoloV3Task().create_model(job, train, None)
    data_loader = YoloV3Task().create_data_loader(train, model.spec, job.recipe)
    return SimpleNamespace(recipe=job.recipe, model=model, data_loader=data_loader)


@pytest.fixture(scope="module")
def pretrained_path(tmp_path_factory):
    """Return a lightweight model of other classes."""
    spec = YoloV3Spec(build_yolo_fastest(), tuple(f"old {index}" for index in range(80)), "letterbox")
    rng = np.random.default_rng(0)
    weights = {name: initialize_layer_weights(shapes, rng) for name, shapes in spec.weight_shapes.items()}
    path = tmp_path_factory.mktemp("model") / "pretrained.keras"
    save_model(Model(spec, weights), path)
    return path


@pytest.fixture
def small_objects():
    return write_dataset((1280, 960), [20])


@pytest.mark.parametrize(
    ("image_wh", "sides_by_class", "input_size", "canvas_hw", "head_count"),
    [
        ((1280, 960), [[800]], 416, (320, 416), 2),  # large objects need whole images
        ((1280, 960), [[60]], 512, (256, 256), 2),
        ((1280, 960), [[200] * 30, [60]], 512, (256, 256), 2),  # a rare class counts too
        ((1280, 960), [[60] * 30, [600]], 512, (384, 384), 2),
        ((1280, 960), [[20]], 640, (256, 256), 3),
        ((480, 360), [[17]], 480, (256, 256), 2),  # images are not upscaled
        ((200, 100), [[50]], 320, (160, 256), 2),
    ],
)
def test_size_crop_and_heads_follow_object_sizes(
    pretrained_path, image_wh, sides_by_class, input_size, canvas_hw, head_count
):
    run = set_up_run(pretrained_path, write_dataset(image_wh, *sides_by_class))
    assert run.recipe.size_hw == run.model.architecture.input_hw == (input_size, input_size)
    assert run.data_loader.canvas_hw == canvas_hw
    assert len(run.model.architecture.heads) == head_count


def test_derived_settings_are_logged_with_reasons(pretrained_path, small_objects, caplog):
    with caplog.at_level(logging.INFO, "yolo3"):
        set_up_run(pretrained_path, small_objects)
    for reason in ("640x640, at which small objects measure 10 pixels", "stride 8, since 100%", "Crops: 256"):
        assert reason in caplog.text


def test_explicit_settings_override_derived_ones(pretrained_path, small_objects):
    run = set_up_run(pretrained_path, small_objects, size_hw=(512, 512), crop=384, fine_head=False)
    assert run.model.architecture.input_hw == (512, 512)
    assert run.data_loader.canvas_hw == (384, 384)
    assert len(run.model.architecture.heads) == 2


def test_anchor_file_keeps_size_and_heads_that_it_was_fitted_for(pretrained_path, small_objects):
    Path("anchors.txt").write_text("1,1, 2,2, 3,3, 4,4, 5,5, 6,6")
    architecture = set_up_run(pretrained_path, small_objects, "anchors.txt").model.architecture
    assert (architecture.input_hw, len(architecture.heads)) == ((416, 416), 2)


def test_model_of_same_classes_keeps_its_spec(pretrained_path, small_objects):
    model = set_up_run(pretrained_path, small_objects, size_hw=(256, 256), fine_head=False).model
    save_model(model, "trained.keras")
    assert set_up_run("trained.keras", small_objects).model.spec == model.spec


def test_fine_head_is_added_only_once():
    architecture = add_fine_head(build_yolov3_tiny())
    assert [architecture.shapes[index].stride for index in architecture.head_indices] == [32, 16, 8]
    assert add_fine_head(architecture) == architecture


def test_stored_recipe_recreates_same_model(pretrained_path, small_objects):
    """A run that was killed before its first checkpoint resumes this way."""
    run = set_up_run(pretrained_path, small_objects)
    stored_job = Job.from_dict(Job(model=pretrained_path, recipe=run.recipe).to_dict())
    job, model = YoloV3Task().create_model(stored_job, small_objects, None)
    assert (job, model.spec) == (stored_job, run.model.spec)


def test_model_with_fine_head_exports_to_darknet(pretrained_path, small_objects, capfd):
    save_model(set_up_run(pretrained_path, small_objects).model, "fine.keras")
    result = run_cli(capfd, "export", "--model", "fine.keras", "--format", "darknet", "--output", "a.weights")
    assert result.status == 0, result.stderr
    expected, actual = (
        YOLO(path, score=0.001, precision="f32").detect("0.jpg") for path in ("fine.keras", "a.weights")
    )
    assert len(expected)
    np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=0.01)


def test_focus_favors_rare_objects_and_keeps_background_frequency(pretrained_path):
    Image.new("RGB", (640, 640), "blue").save("rare.jpg")
    write_dataset((640, 640), [30] * 9, background_count=5)
    Path("train.txt").write_text(Path("train.txt").read_text() + "\nrare.jpg 600,600,630,630,1")
    train = read_dataset("train.txt")
    run = set_up_run(pretrained_path, train, mosaic=0, focus=1, batch=10)

    def load_examples(focus):
        data_loader = YoloV3DataLoader(train.samples, run.model.spec, replace(run.recipe, focus=focus))
        return [data_loader.get_example(step, index) for step in range(20) for index in range(10)]

    def count_rare(examples):
        return sum(1 in example.class_ids for example in examples)

    examples = load_examples(focus=1)
    assert sum(not len(example.xyxy) for example in examples) == 100
    assert count_rare(examples) > max(15, 5 * count_rare(load_examples(focus=0)))
    # Padding is gray, so a high saturation shows that the crops lie inside the images.
    assert all(np.ptp(example.pixels, axis=-1).mean() > 100 for example in examples if len(example.xyxy))


def test_target_size_is_independent_of_class_count(pretrained_path):
    train = write_dataset((640, 480), *[[100]] * 80)
    batch = set_up_run(pretrained_path, train).data_loader.get_batch(0, range(8))
    assert sum(target.nbytes for target in batch.targets) < batch.images.nbytes / 5
