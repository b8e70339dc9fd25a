import importlib.util
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import labels
from tests.support.commands import YOLO3, run_cli, run_subprocess
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene
from yolo3 import YOLO
from yolo3.errors import InvalidFileError
from yolo3.evaluation import evaluate
from yolo3.export import export_model, openvino_format
from yolo3.export.formats import EXPORT_FORMATS
from yolo3.formats import open_model
from yolo3.formats.stored import NoWeightsError

# Each defines `run(image)` for the export at `path`, without yolo3.
RUNTIME_SCRIPTS = {
    "onnx": """import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"; import onnxruntime
run = lambda image: onnxruntime.InferenceSession(path).run(names, {"image": image})""",
    "savedmodel": """import tensorflow as tf
model = tf.saved_model.load(path); serve = model.signatures["serving_default"]
run = lambda image: [tensor.numpy() for tensor in map(serve(image=image).get, names)]""",
}


@pytest.fixture(scope="module", autouse=True)
def _import_keras():
    """Make exports run in this process, which is faster than a subprocess for each, and sees patches."""
    importlib.import_module("yolo3.runtime.backend")


@pytest.fixture
def run_export(square_weights, capfd):
    """Return a function that runs `yolo3 export --format ARGUMENTS` on the square detector."""
    return lambda *arguments: run_cli(capfd, "export", "--model", square_weights, "--format", *arguments)


@pytest.fixture(scope="module", params=EXPORT_FORMATS)
def export_path(request, square_weights, tmp_path_factory):
    """Return an export of the square detector, which has replaced an earlier one at the same path."""
    output = tmp_path_factory.mktemp(request.param) / "out/squares"
    export_model(square_weights, request.param, output)
    return export_model(square_weights, request.param, output)


@pytest.fixture(scope="module")
def fixed_size_path(square_weights, tmp_path_factory):
    return export_model(square_weights, "openvino", tmp_path_factory.mktemp("fixed"), size_hw=(64, 128))


def test_export_is_self_contained(export_path, square_weights):
    assert open_model(export_path).spec == open_model(square_weights).spec
    assert get_boxes_by_name(YOLO(export_path).detect(make_scene())) == SCENE_BOXES


def test_export_leaves_no_temporary_files(export_path):
    assert not list(export_path.parent.glob(".*"))


def test_truncated_export_is_rejected(export_path):
    directory = shutil.copytree(export_path.parent, Path("copy"))
    files = filter(Path.is_file, directory.rglob("*.data-*" if export_path.is_dir() else "squares.*"))
    largest_file = max(files, key=lambda path: path.stat().st_size)
    largest_file.write_bytes(largest_file.read_bytes()[: largest_file.stat().st_size // 2])
    with pytest.raises(InvalidFileError, match="truncated") as caught:
        YOLO(directory / export_path.name)
    assert caught.value.location.path == directory / export_path.name


@pytest.mark.slow
@pytest.mark.parametrize("format", RUNTIME_SCRIPTS)
def test_nms_export_gives_same_detections_in_its_own_runtime(shared, format):
    weights_path = shared / "darknet/yolov3-tiny.weights"
    yolo = YOLO(weights_path, score=0.02, precision="f32", full_padding=True)
    photo = yolo.decode_image(shared / "photos/horses.jpg").pixels
    photo_input = yolo.get_letterbox(photo.shape[:2]).apply(photo)
    blank_input = np.full((416, 416, 3), 128, np.uint8)
    np.save("inputs.npy", np.float32(np.array([photo_input, blank_input])[:, None] / 255))
    path = f"tiny{EXPORT_FORMATS[format].suffix}"
    arguments = "--model", weights_path, "--format", format, "--output", path, "--nms", "--score", 0.02
    result = run_subprocess(*YOLO3, "export", *arguments)
    assert result.status == 0, result.stderr
    script = f"""import json, numpy; path, names = {path!r}, ["boxes", "scores", "class_ids"]
{RUNTIME_SCRIPTS[format]}
print(json.dumps([[array.tolist() for array in run(image)] for image in numpy.load("inputs.npy")]))"""
    # These graphs take a batch of one, for which oneDNN needs minutes on a CPU without AVX-512.
    result = run_subprocess(sys.executable, "-c", script, PYTHONPATH=None, TF_ENABLE_ONEDNN_OPTS=0)
    assert result.status == 0, result.stderr
    (xyxy, scores, class_ids), blank_outputs = json.loads(result.stdout)

    expected = yolo.detect(photo_input)
    assert len(set(class_ids)) > 1
    assert class_ids == expected.class_ids.tolist()
    assert blank_outputs == [[], [], []]
    np.testing.assert_allclose(np.clip(xyxy, 0, 416), expected.xyxy, atol=0.02)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
    reopened_xyxy = YOLO(path, score=0.02, precision="f32").detect(photo_input).xyxy
    np.testing.assert_allclose(reopened_xyxy, expected.xyxy, atol=0.02)


@pytest.mark.parametrize(
    ("format", "path", "input_hw"),
    [("openvino", "squares-int8.xml", (64, 128)), ("litert", "squares-int8.tflite", (128, 128))],
)
def test_int8_export_reports_and_keeps_ap(run_export, square_weights, format, path, input_hw):
    data_path = labels.write_keras_dataset()
    result = run_export(format, "--int8", "--calibrate", data_path)
    yolo = YOLO(path)
    assert yolo.engine.precision == "int8"
    assert get_boxes_by_name(yolo.detect(make_scene())) == SCENE_BOXES
    assert yolo.get_letterbox((64, 128)).input_hw == input_hw

    float_ap = evaluate(YOLO(square_weights, full_padding=yolo.full_padding), data_path).ap
    int8_ap = evaluate(yolo, data_path).ap
    assert int8_ap > float_ap - 0.01 > 0
    reported = [re.match(r"(.*): AP ([\d.]+)", line).groups() for line in result.stdout.splitlines()[1:]]
    assert reported == [("Before", f"{100 * float_ap:.1f}"), ("In int8", f"{100 * int8_ap:.1f}")]


@pytest.mark.slow
def test_int8_tiny_loses_under_one_ap_point_and_sends_no_telemetry(shared):
    weights_path = shared / "darknet/yolov3-tiny.weights"
    arguments = (
        "--model",
        weights_path,
        "--format",
        "openvino",
        "--int8",
        "--calibrate",
        shared / "coco-train",
    )
    strace = "strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", "trace"
    result = run_subprocess(*strace, *YOLO3, "export", *arguments, NNCF_CI=None)
    assert result.status == 0, result.stderr
    assert "AF_INET" not in Path("trace").read_text()
    float_ap = evaluate(YOLO(weights_path), shared / "coco-val").ap
    int8_ap = evaluate(YOLO("yolov3-tiny-int8.xml"), shared / "coco-val").ap
    print(f"AP {float_ap:.4f}, and {int8_ap:.4f} in int8")
    assert int8_ap > float_ap - 0.01


def test_int8_export_calibrates_on_unlabeled_directory(run_export):
    labels.write_images(Path("photos"))
    result = run_export("openvino", "--int8", "--calibrate", "photos")
    assert result.status == 0, result.stderr
    assert "AP" not in result.stdout


def test_fixed_size_export_takes_image_of_any_size(fixed_size_path):
    assert len(YOLO(fixed_size_path).detect(make_scene()[:, :64])) == 1


def test_fixed_size_export_rejects_other_input_size(fixed_size_path):
    with pytest.raises(InvalidFileError, match="128x64"):
        YOLO(fixed_size_path, model_image_size=256)


def test_graph_export_is_rejected_by_keras_engine(fixed_size_path):
    with pytest.raises(NoWeightsError):
        YOLO(fixed_size_path, engine="keras")


def test_graph_export_cannot_be_exported_again(fixed_size_path):
    with pytest.raises(NoWeightsError):
        export_model(fixed_size_path, "openvino", "again")


def test_export_that_fails_verification_is_not_written(square_weights, monkeypatch):
    load_runner = openvino_format.load_runner

    def load_bgr_runner(path):
        return lambda images: load_runner(path)(images[..., ::-1])

    monkeypatch.setattr(openvino_format, "load_runner", load_bgr_runner)
    with pytest.raises(InvalidFileError, match="differs from it by"):
        export_model(square_weights, "openvino", "out")
    assert not list(Path().iterdir())


def test_missing_converter_reports_install_command(run_export, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    message = run_export("onnx").stderr
    assert "pip install --editable" in message
    assert "[onnx]" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("onnx --int8", "--int8 .*--calibrate"),
        ("onnx --score 0.5", "--score .*--nms"),
        ("darknet --nms", "--format .*onnx or savedmodel with --nms"),
        ("onnx --output a.xml", r"must end in \.onnx"),
        ("onnx --size 100", "multiples of 16"),
        ("savedmodel --output user", "choose a new directory"),
        ("savedmodel --output user --overwrite", "choose a new directory"),
        ("savedmodel --output .", "choose a new directory"),
        ("darknet --output user/net", r"user/net\.cfg.*yolo3 export did not write it"),
    ],
)
def test_rejected_export_changes_no_files(run_export, arguments, message):
    Path("user").mkdir()
    Path("user/net.cfg").write_text("[net]")
    result = run_export(*arguments.split())
    assert result.status == 1, result.stderr
    assert re.search(message, result.stderr)
    assert sorted(map(str, Path().rglob("*"))) == ["user", "user/net.cfg"]


def test_export_into_directory_is_named_model(run_export):
    assert "Wrote out/model.xml" in run_export("openvino", "--output", "out/").stdout


def test_saved_model_directory_takes_precedence_over_published_name(run_export):
    assert run_export("savedmodel", "--output", "yolov3-tiny").status == 0
    assert open_model("./yolov3-tiny").spec.class_names == ("red", "green", "blue")


def test_export_never_replaces_its_input(run_export, square_weights):
    assert "is an input" in run_export("darknet", "--output", square_weights).stderr
