"""Training an FCN, and the commands that use the trained model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import run_cli
from tests.support.training import read_log
from tests.support.videos import read_clip, write_clip
from yolo3 import YOLO
from yolo3.datasets.masks import read_mask
from yolo3.demo.files import write_masked_scenes
from yolo3.errors import InvalidFileError
from yolo3.export import export_model
from yolo3.fcn import Segmenter
from yolo3.fcn.metrics import MaskMetrics, compute_confusion_matrix
from yolo3.formats import open_model, save_model
from yolo3.media.images import read_image
from yolo3.training import Job, Recipe, Training

CONV = "[conv]\nbatch_normalize=1\nfilters=16\nsize=3\npad=1\nactivation=leaky\n"
CFG = (
    "[net]\nwidth=96\nheight=96\nchannels=3\n"
    + 5 * f"{CONV}[maxpool]\nsize=2\nstride=2\n"
    + 2 * CONV
    + "[conv]\nfilters=6\nactivation=linear\n[yolo]\nanchors=9,9\nclasses=1\n"
)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Return a dataset with two classes: the background, and any shape."""
    directory = write_masked_scenes(tmp_path_factory.mktemp("scenes"), 20, np.random.default_rng(0))
    for path in (directory / "masks").iterdir():
        Image.fromarray(np.minimum(Image.open(path), 1)).save(path)
    (directory / "classes.txt").write_text("ground\nshape\n")
    (directory / "net.cfg").write_text(CFG)
    return directory


def train_model(scenes, decoder, epochs, run_path):
    recipe = Recipe(size_hw=(160, 160), epochs=epochs, lr=0.01)
    cfg_path = scenes / "net.cfg"
    job = Job(scenes, model=cfg_path, from_scratch=True, task="segment", decoder=decoder, recipe=recipe)
    return Training.start(job, run_path).run()


def read_masks(directory):
    return np.array([Image.open(path) for path in sorted(Path(directory).glob("*.png"))])


@pytest.fixture(scope="module")
def model_path(scenes, tmp_path_factory):
    return train_model(scenes, "fcn8s", 20, tmp_path_factory.mktemp("run"))


@pytest.fixture
def segment(model_path, capfd):
    return lambda *arguments: run_cli(capfd, "segment", *arguments, "--model", model_path)


@pytest.fixture
def clip_path(scenes):
    return write_clip(Path("a.mp4"), [read_image(scenes / "images/0000.jpg")] * 3)


def test_metrics_match_manual_calculation():
    confusion_matrix = compute_confusion_matrix(np.uint8([0, 0, 0, 1, 255]), np.uint8([0, 0, 1, 1, 2]), 3)
    metrics = MaskMetrics(("a", "b", "c"), confusion_matrix).to_dict()
    means = [metrics[key] for key in ("pixel_accuracy", "mean_accuracy", "mean_iou")]
    assert means == pytest.approx([3 / 4, 5 / 6, 7 / 12])
    assert [row["iou"] for row in metrics["per_class"].values()] == [2 / 3, 1 / 2, None]


def test_log_columns_are_stable(model_path):
    assert list(read_log(model_path.parent)[0])[-4:] == [
        "pixel_loss",
        "overlap_loss",
        "mean_iou",
        "pixel_accuracy",
    ]


def test_eval_matches_masks_that_segment_writes(scenes, model_path, segment, capfd):
    metrics = json.loads(run_cli(capfd, "eval", scenes, "--model", model_path, "--json", "-").stdout)
    assert segment(scenes / "images", "--masks", "out").status == 0
    predicted = read_masks("out")
    true = read_masks(scenes / "masks")
    expected_iou = (predicted & true).sum() / (predicted | true).sum()
    assert metrics["per_class"]["shape"]["iou"] == pytest.approx(expected_iou, abs=1e-3)
    assert metrics["mean_iou"] > 0.75
    assert list(Path().iterdir()) == [Path("out")]


def test_segment_writes_overlays_of_images_and_videos(scenes, model_path, segment, clip_path):
    image_path = scenes / "images/0000.jpg"
    assert segment(image_path, clip_path, "--output", "out", "--masks", "masks").status == 0
    overlay = np.asarray(Segmenter(model_path).segment_image(image_path), int)
    assert np.abs(read_image(Path("out/0000.jpg")) - overlay).mean() < 5
    assert np.abs(read_image(image_path) - overlay).mean() > 5
    assert len(read_clip("out/a.mp4")[1]) == 3
    assert Path("masks/a_000002.png").exists()


def test_segment_does_not_replace_true_masks(scenes, segment):
    true_masks = read_masks(scenes / "masks")
    result = segment(scenes / "images", "--masks", scenes / "masks")
    assert result.status == 1
    assert "did not write" in result.stderr
    np.testing.assert_equal(read_masks(scenes / "masks"), true_masks)


def test_segment_does_not_replace_true_mask_of_later_frame(scenes, segment, clip_path):
    mask_path = Path(shutil.copy(scenes / "masks/0001.png", "a_000001.png"))
    assert "did not write" in segment(clip_path, "--masks", ".").stderr
    assert mask_path.read_bytes() == (scenes / "masks/0001.png").read_bytes()


def test_detector_rejects_segmentation_model(model_path):
    with pytest.raises(InvalidFileError, match="yolo3 segment"):
        YOLO(model_path)


def test_new_run_starts_from_trained_model(scenes, model_path):
    training = Training.start(Job(scenes, model=model_path))
    assert training.job.task == "segment"
    _, model = training.task.create_model(training.job, training.train, None)
    np.testing.assert_equal(model.weights, open_model(model_path).load().weights)


def test_resumed_run_keeps_its_decoder(model_path):
    assert Training.resume(model_path.parent).job.decoder == "fcn8s"


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["fcn16s", "unpool"])
def test_engines_and_exports_give_same_masks(scenes, decoder):
    model_path = train_model(scenes, decoder, 15, "run")
    image_path = scenes / "images/0001.jpg"
    expected = Segmenter(model_path, engine="keras").segment(image_path)
    assert (expected == read_mask(scenes / "masks/0001.png", 2)).mean() > 0.85 > expected.mean() > 0

    save_model(open_model(model_path), "a.h5")
    export_paths = [export_model(model_path, format, "a") for format in ("onnx", "openvino", "savedmodel")]
    for path in ["a.h5", *export_paths]:
        assert (Segmenter(path, precision="f32").segment(image_path) == expected).mean() > 0.999
    litert_path = export_model(model_path, "litert", "a", size_hw=(128, 160))
    assert (Segmenter(litert_path).segment(image_path) == expected).mean() > 0.98
