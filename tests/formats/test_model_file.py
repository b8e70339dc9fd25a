import errno
import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene
from yolo3 import YOLO
from yolo3._util.files import UnwritableError
from yolo3.errors import InvalidFileError
from yolo3.formats import open_model, save_model
from yolo3.formats.loader import ModelNotFoundError
from yolo3.formats.stored import CorruptModelError

# This format has been released, so every later release must open this text.
VERSION_1_SPEC = """{"format_version": 1, "class_names": ["red", "green", "blue"], "resize": "letterbox",
"input_hw": [128, 128], "channels": 3, "epsilon": 1e-05, "layers": [
{"type": "Conv", "filters": 3, "size": 1, "stride": 1, "padding": 0, "activation": "relu",
 "batch_norm": false, "groups": 1, "dilation": 1},
{"type": "Conv", "filters": 8, "size": 16, "stride": 16, "padding": 0, "activation": "linear",
 "batch_norm": false, "groups": 1, "dilation": 1},
{"type": "Head", "anchors": [[16.0, 16.0]], "mask": [0], "classes": 3, "scale_xy": 1.0, "new_coords": false}
]}"""


@pytest.fixture(params=[".keras", ".h5"])
def saved_path(request, square_weights):
    path = Path(f"модель 1{request.param}")
    save_model(open_model(square_weights), path)
    return path


def write_version_1_h5(weights):
    with h5py.File("v1.h5", "w") as file:
        file.attrs["yolo3"] = VERSION_1_SPEC
        for name, (kernel, bias) in weights.items():
            file[f"model_weights/{name}/{name}/kernel"] = kernel
            file[f"model_weights/{name}/{name}/bias"] = bias
            file[f"model_weights/{name}"].attrs["weight_names"] = [f"{name}/kernel", f"{name}/bias"]
    return "v1.h5"


def write_version_1_keras(weights):
    with h5py.File("weights.h5", "w") as file:
        for (name, (kernel, bias)), group in zip(weights.items(), ["conv2d", "conv2d_1"], strict=True):
            file[f"layers/{group}/vars/0"] = kernel
            file[f"layers/{group}/vars/1"] = bias
            file[f"layers/{group}/vars"].attrs["name"] = name
    with zipfile.ZipFile("v1.keras", "w") as archive:
        archive.writestr("yolo3.json", VERSION_1_SPEC)
        archive.write("weights.h5", "model.weights.h5")
    return "v1.keras"


@pytest.mark.parametrize("write_file", [write_version_1_h5, write_version_1_keras])
def test_version_1_file_opens(square_weights, write_file):
    """The test writes the layout itself, so that a change in Keras or in the writer cannot hide a break."""
    path = write_file(open_model(square_weights).load().weights)
    assert get_boxes_by_name(YOLO(path, engine="keras").detect(make_scene())) == SCENE_BOXES


def test_saved_model_is_self_contained(saved_path):
    assert get_boxes_by_name(YOLO(saved_path).detect(make_scene())) == SCENE_BOXES


def test_default_model_is_in_model_data(saved_path):
    Path("model_data").mkdir()
    path = saved_path.rename(f"model_data/yolo{saved_path.suffix}")
    assert open_model().path == path


def test_truncated_file_is_rejected(saved_path):
    saved_path.write_bytes(saved_path.read_bytes()[:5000])
    with pytest.raises(CorruptModelError) as caught:
        open_model(saved_path).load()
    assert caught.value.location.path == saved_path


def test_failure_to_reopen_archive_does_not_write_model_without_weights(square_weights, monkeypatch):
    open_file = io.open

    def open_except_for_update(file, mode="r", *arguments, **options):
        if mode == "r+b":
            raise OSError(errno.EIO, "Input/output error")
        return open_file(file, mode, *arguments, **options)

    monkeypatch.setattr(io, "open", open_except_for_update)
    with pytest.raises(UnwritableError):
        save_model(open_model(square_weights), "model.keras")
    assert not Path("model.keras").exists()


def test_newer_format_version_is_rejected_with_upgrade_hint():
    with zipfile.ZipFile("new.keras", "w") as archive:
        archive.writestr("yolo3.json", json.dumps(json.loads(VERSION_1_SPEC) | {"format_version": 99}))
    with pytest.raises(InvalidFileError, match=r"^new\.keras: .*upgrade yolo3"):
        open_model("new.keras")


def test_keras_config_is_never_evaluated(square_weights):
    save_model(open_model(square_weights), "model.h5")
    with h5py.File("model.h5", "r+") as file:
        file.attrs["model_config"] = "arbitrary text, which Keras would reject or run"
    assert get_boxes_by_name(YOLO("model.h5", engine="keras").detect(make_scene())) == SCENE_BOXES


def test_external_hdf5_dataset_is_not_read(square_weights):
    save_model(open_model(square_weights), "model.h5")
    np.zeros(3, np.float32).tofile("private.bin")
    with h5py.File("model.h5", "r+") as file:
        layer = file["model_weights/conv_0"]
        bias_name = layer.attrs["weight_names"][1]
        del layer[bias_name]
        layer.create_dataset(bias_name, (3,), "f4", external=[("private.bin", 0, 12)])
    with pytest.raises(InvalidFileError, match="layer conv_0 needs arrays"):
        open_model("model.h5").load()


def test_archive_without_weights_is_rejected():
    with zipfile.ZipFile("other.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    with pytest.raises(InvalidFileError, match=r"^other\.keras: .*not a Keras model"):
        open_model("other.keras")


def test_unknown_format_is_rejected():
    Path("net.cfg").write_text("[net]")
    with pytest.raises(InvalidFileError, match=r"^net\.cfg: .*not that of"):
        open_model("net.cfg")


def test_unknown_model_name_is_rejected():
    with pytest.raises(ModelNotFoundError, match=r"^yolov9: "):
        open_model("yolov9")
