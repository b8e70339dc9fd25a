"""The model files and exports that earlier releases wrote must open with all their content and results."""

import functools
import importlib
import json
import sys

import numpy as np
import pytest

from tests.support.commands import ROOT, run_subprocess
from tests.support.networks import assert_outputs_match, make_combined_network
from tests.support.releases import get_release_path
from yolo3 import YOLO
from yolo3.export.formats import EXPORT_FORMATS
from yolo3.fcn import Segmenter
from yolo3.formats import ExternalGraph, open_model

pytestmark = pytest.mark.slow

MODEL_FORMATS = ["keras", "h5"]
GRAPH_FORMATS = ["onnx", "openvino", "litert"]
# The formats to write, by model. "fcn8s" and "unpool" are segmentation models with those decoders.
# A SavedModel comes last, since an export to the name of an existing directory is written into it.
FORMATS_WITH_EXPORTS = {
    "yolov3": [*MODEL_FORMATS, *GRAPH_FORMATS, "darknet", "savedmodel"],
    "yolov1": [*MODEL_FORMATS, "onnx", "openvino"],
    "fcn8s": [*MODEL_FORMATS, *GRAPH_FORMATS, "savedmodel"],
    "unpool": [*MODEL_FORMATS, "openvino"],
}
# The releases that introduced format versions 1, 2 and 3.
FORMATS_BY_COMMIT = {
    "42acc4d": {"yolov3": MODEL_FORMATS},
    "07393db": FORMATS_WITH_EXPORTS,
    "6734424": FORMATS_WITH_EXPORTS,
}
FILES = [
    (commit, name, format)
    for commit, formats_by_model in FORMATS_BY_COMMIT.items()
    for name, formats in formats_by_model.items()
    for format in formats
]


@pytest.fixture(scope="module")
def run_release(tmp_path_factory):
    """Return a function that makes a commit write its files once, and gives their directory and network."""
    importlib.import_module("yolo3.runtime.backend")  # or reading each SavedModel would start a subprocess

    @functools.cache
    def write_files(commit):
        directory = tmp_path_factory.mktemp(commit)
        has_version_3 = commit == "6734424"
        network = make_combined_network(directory, has_yolov2=has_version_3, has_relu6=has_version_3)
        np.save(directory / "image.npy", network.images[0])
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(directory)
            result = run_subprocess(
                sys.executable,
                "-P",
                ROOT / "tests/support/write_release_models.py",
                json.dumps(FORMATS_BY_COMMIT[commit]),
                PYTHONPATH=get_release_path(commit),
                TF_ENABLE_ONEDNN_OPTS=0,  # oneDNN is very slow for a batch of one without AVX-512
            )
        return result, directory, network

    def get_files(commit):
        result, directory, network = write_files(commit)
        assert result.status == 0, result.stderr
        return directory, network

    return get_files


def open_written_model(directory, name, format):
    suffix = f".{format}" if format in MODEL_FORMATS else EXPORT_FORMATS[format].suffix
    return open_model(directory / f"{name}{suffix}")


def assert_same_detections(detections, expected):
    """Assert that each expected box was detected. Boxes with nearly equal scores may change their order."""
    assert len(detections) == len(expected["scores"]) > 0
    np.testing.assert_allclose(detections.scores, expected["scores"], atol=1e-4)
    for index in range(0, len(detections), max(1, len(detections) // 200)):
        is_same_class = detections.class_ids == expected["class_ids"][index]
        is_same_score = np.abs(detections.scores - expected["scores"][index]) < 1e-4
        candidates_xyxy = detections.xyxy[is_same_class & is_same_score]
        assert np.abs(candidates_xyxy - expected["xyxy"][index]).max(axis=1).min() < 0.02


@pytest.mark.parametrize(("commit", "name", "format"), FILES)
def test_released_file_has_same_spec_and_weights(run_release, commit, name, format):
    directory, _ = run_release(commit)
    model = open_written_model(directory, name, format)
    assert model.spec.to_json() == (directory / f"{name}.json").read_text()
    assert isinstance(model, ExternalGraph) == (format in GRAPH_FORMATS)
    if format not in GRAPH_FORMATS:
        weights = model.load().weights
        arrays = {
            f"{layer}/{index}": array for layer in weights for index, array in enumerate(weights[layer])
        }
        np.testing.assert_equal(arrays, dict(np.load(directory / f"{name}-weights.npz")))


@pytest.mark.parametrize(("commit", "name", "format"), FILES)
def test_released_file_gives_same_results(run_release, commit, name, format):
    directory, network = run_release(commit)
    model = open_written_model(directory, name, format)
    expected = dict(np.load(directory / f"{name}-results.npz"))
    [image] = network.images
    if "mask" in expected:
        assert len(np.unique(expected["mask"])) > 1
        assert (Segmenter(model, precision="f32").segment(image[:48]) == expected["mask"]).mean() > 0.999
        return
    yolo = YOLO(model, score=0.01, iou=1, precision="f32")
    assert_same_detections(yolo.detect(image), expected)
    if name == "yolov3":
        assert_outputs_match(yolo.engine.run(network.images), network.expected_outputs)
