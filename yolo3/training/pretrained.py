"""Loading the model that a run starts from, and initializing the layers that have no pretrained weights."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo3._util.files import PathLike
from yolo3.arrays import Floats
from yolo3.errors import InvalidFileError
from yolo3.formats import darknet_weights, read_model
from yolo3.formats.darknet_cfg import read_cfg
from yolo3.formats.published import PUBLISHED_MODELS, DownloadCallback
from yolo3.model.architecture import Architecture, Weights
from yolo3.model.base import Model
from yolo3.model.networks import BUILT_IN_NETWORKS
from yolo3.model.spec import YoloV3Spec
from yolo3.runtime import cuda

_KERAS_YOLO3_PATHS = (Path("model_data/yolo_weights.h5"), Path("model_data/tiny_yolo_weights.h5"))


def find_default_model(gpu_num: int, cpu_model: str) -> str:
    """Return the file that keras-yolo3 trains from if it exists, else "yolov3" on a GPU, else `cpu_model`."""
    for path in _KERAS_YOLO3_PATHS:
        if path.is_file():
            return str(path)
    return "yolov3" if gpu_num and cuda.count_gpus() else cpu_model


def load_pretrained_model(
    model: PathLike, from_scratch: bool, on_download: DownloadCallback | None = None
) -> Model:
    """Return the detector that `model` names, or the detector whose backbone it is.

    The result has weights for all layers, for the backbone only, or for none if `from_scratch` is set.
    """
    path = Path(model).expanduser()
    if path.suffix == ".cfg" and not from_scratch:
        raise InvalidFileError(path, "a cfg has no weights; give its .weights file, or add `from_scratch`")
    name = str(path).removesuffix(".cfg")
    if from_scratch and not path.exists() and name in BUILT_IN_NETWORKS:
        return _create_detector(path, BUILT_IN_NETWORKS[name](), {})
    if path.suffix == ".cfg":
        return _create_detector(path, read_cfg(path).architecture, {})
    if backbone := _read_darknet_backbone(path):
        architecture, weights = backbone
        return _create_detector(path, architecture, {} if from_scratch else weights)
    stored = read_model(path, on_download=on_download)
    weights = {} if from_scratch else stored.load().weights
    class_names = stored.spec.class_names if stored.spec.architecture.heads else ()
    return _create_detector(path, stored.spec.architecture, weights, class_names)


def initialize_layer_weights(shapes: list[tuple[int, ...]], rng: np.random.Generator) -> list[Floats]:
    """Return weights of `shapes`: an identity batch norm, or a LeCun normal kernel and zero biases."""
    if len(shapes[0]) == 1:  # gamma, beta, mean and variance
        return [np.full(shapes[0], value, np.float32) for value in (1, 0, 0, 1)]
    fan_in = np.prod(shapes[0][:3])
    kernel = rng.standard_normal(shapes[0], np.float32) / np.float32(np.sqrt(fan_in))
    return [kernel, *(np.zeros(shape, np.float32) for shape in shapes[1:])]


def _create_detector(
    path: Path, architecture: Architecture, weights: Weights, class_names: tuple[str, ...] = ()
) -> Model:
    """Return a model with heads. Without `class_names`, its classes match none of the data's."""
    if not architecture.heads:
        architecture = _complete_backbone(path, architecture)
    spec = YoloV3Spec(architecture, class_names or ("",) * architecture.class_count, "letterbox")
    return Model(spec, weights)


def _complete_backbone(path: Path, backbone: Architecture) -> Architecture:
    """Append the remaining layers of the built-in network that starts with `backbone`."""
    for name in PUBLISHED_MODELS:
        layers = BUILT_IN_NETWORKS[name]().layers
        if layers[: len(backbone.layers)] == backbone.layers:
            return replace(backbone, layers=layers)
    raise InvalidFileError(path, "has no [yolo] heads, and is not the backbone of a built-in network")


def _read_darknet_backbone(path: Path) -> tuple[Architecture, Weights] | None:
    """Read Darknet weights that cover only the first layers of a network, such as darknet53.conv.74.

    Return the whole network and those weights, or None if `path` is not such a file.
    """
    stem, has_layer_count = re.subn(r"\.conv\.\d+(\.weights)?$", "", path.name)
    if not path.is_file() or not (has_layer_count or path.suffix == ".weights"):
        return None
    cfg_path = path.with_name(f"{stem if has_layer_count else path.stem}.cfg")
    if cfg_path.is_file():
        candidates = [read_cfg(cfg_path).architecture]
    else:
        candidates = [BUILT_IN_NETWORKS[name]() for name in PUBLISHED_MODELS]
    for architecture in candidates:
        if backbone := darknet_weights.find_backbone(path, architecture):
            return architecture, darknet_weights.read_weights(path, backbone)
    if has_layer_count:
        cause = f"is truncated, or is not the first layers of a built-in network or of {cfg_path}"
        raise InvalidFileError(path, cause)
    return None
