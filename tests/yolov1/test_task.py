"""Training YOLOv1, and using the trained model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run_cli
from tests.support.training import NO_GEOMETRIC_AUGMENTATION
from yolo3 import YOLO
from yolo3.demo.files import write_scenes
from yolo3.errors import InvalidFileError, InvalidOptionError, UnusedOptionError
from yolo3.evaluation import evaluate
from yolo3.export import export_model
from yolo3.formats import darknet_weights, open_model
from yolo3.training import RECIPES, Job, Recipe, Training
from yolo3.yolov1.initialization import initialize_weights, read_backbone_weights
from yolo3.yolov1.spec import create_yolov1_spec


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    rng = np.random.default_rng(0)
    train_path = write_scenes(directory, "train", 8, rng)
    val_path = write_scenes(directory, "val", 2, rng)
    recipe = Recipe(size_hw=(192, 192), epochs=140, **NO_GEOMETRIC_AUGMENTATION)
    return Job(train_path, val=val_path, model="yolov1", width=0.125, recipe=recipe)


@pytest.fixture(scope="module")
def model_path(job, tmp_path_factory):
    training = Training.start(job, tmp_path_factory.mktemp("run"))
    training.run()
    return training.directory.last_path


@pytest.fixture(scope="module")
def evaluation(job, model_path):
    return evaluate(YOLO(model_path, precision="f32"), job.data)


def create_initial_weights(job):
    training = Training.start(job)
    _, model = training.task.create_model(job, training.train, None)
    return model.weights


@pytest.mark.slow
def test_model_overfits_training_data(evaluation):
    assert evaluation.ap50 > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_export_keeps_ap(job, model_path, evaluation, format):
    exported = YOLO(export_model(model_path, format, "v1"), precision="f32")
    assert evaluate(exported, job.data).ap == pytest.approx(evaluation.ap, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["darknet", "litert", "savedmodel"])
def test_unsupported_export_is_rejected(model_path, format):
    with pytest.raises(InvalidFileError, match=f"onnx, openvino.*{format}"):
        export_model(model_path, format, "v1")


@pytest.mark.slow
def test_model_rejects_other_input_size(model_path):
    with pytest.raises(InvalidFileError, match="192x192"):
        YOLO(model_path, model_image_size=256)


@pytest.mark.slow
def test_segment_command_rejects_model(job, model_path, capfd):
    result = run_cli(capfd, "segment", job.data.parent, "--model", model_path)
    assert result.status == 1
    assert "yolo3 detect" in result.stderr


@pytest.mark.slow
def test_resumed_run_keeps_its_task(model_path):
    assert Training.resume(model_path.parent).job.task == "yolov1"


@pytest.mark.slow
def test_new_run_starts_from_trained_model(job, model_path):
    weights = create_initial_weights(replace(job, model=model_path, width=None))
    np.testing.assert_equal(weights, open_model(model_path).load().weights)


@pytest.mark.slow
def test_backbone_gives_first_20_convolutions(job, model_path):
    trained = open_model(model_path).load().weights
    initial = create_initial_weights(replace(job, backbone=model_path))
    conv_names = [name for name in trained if name.startswith("conv")]
    assert [name for name in conv_names if np.array_equal(trained[name][0], initial[name][0])] == conv_names[
        :20
    ]


def test_backbone_from_darknet_weights_must_match_width():
    spec = create_yolov1_spec(("a",), 1 / 32)
    weights = initialize_weights(spec, np.random.default_rng(0))
    backbone = replace(spec.architecture, layers=spec.architecture.layers[:24])
    path = Path("extraction.conv.weights")
    darknet_weights.write_weights(path, backbone, weights, (0, 1, 0))
    expected = {name: weights[name] for name in backbone.weight_shapes}
    np.testing.assert_equal(read_backbone_weights(path, spec), expected)
    with pytest.raises(InvalidFileError, match="`width=1`"):
        read_backbone_weights(path, create_yolov1_spec(("a",), 1 / 16))


@pytest.mark.parametrize(
    ("options", "error_type", "expected_name"),
    [
        ({"width": 0}, InvalidOptionError, "width"),
        ({"recipe": Recipe(size_hw=(416, 416))}, InvalidOptionError, "size_hw"),
        ({"recipe": RECIPES["yolov3"]}, UnusedOptionError, "iou_weight"),
    ],
)
def test_invalid_option_is_rejected(job, options, error_type, expected_name):
    with pytest.raises(error_type) as raised:
        Training.start(Job(job.data, model="yolov1", **options))
    assert raised.value.name == expected_name
