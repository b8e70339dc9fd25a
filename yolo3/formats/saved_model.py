"""Opens yolo3's SavedModel exports. TensorFlow reads only the variables, since a graph can run any code."""

import functools
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from yolo3._util.files import read_bytes
from yolo3.errors import InvalidFileError
from yolo3.formats.model_file import MAX_SPEC_BYTES, SPEC_MEMBER, parse_spec
from yolo3.formats.stored import CorruptModelError, StoredModel, StoredWeights
from yolo3.model.architecture import Weights
from yolo3.model.spec import ModelSpec
from yolo3.runtime.tensorflow_process import run_with_tensorflow

SPEC_FILE = Path("assets.extra", SPEC_MEMBER)
WEIGHTS_ATTRIBUTE = "weights_by_layer"  # of the saved `tf.Module`


def open_saved_model(directory: Path) -> StoredModel:
    """Open the SavedModel in `directory`. Without TensorFlow, it opens as an `ExternalGraph`."""
    if not (directory / SPEC_FILE).is_file():
        raise InvalidFileError(directory, "this is a directory, but not a SavedModel that yolo3 exported")
    spec = parse_spec(directory, read_bytes(directory / SPEC_FILE, MAX_SPEC_BYTES))
    files = tuple(filter(Path.is_file, directory.rglob("*")))
    if not find_spec("tensorflow"):  # OpenVINO then translates the graph's arithmetic, as it does for ONNX
        from yolo3.formats.graphs import open_graph

        return replace(open_graph(directory, spec), companions=files)
    return StoredWeights(spec, directory, _read_weights, companions=files)


def _read_weights(directory: Path, spec: ModelSpec) -> Weights:
    return run_with_tensorflow(
        functools.partial(_read_checkpoint, directory, spec), f"{directory}: unreadable"
    )


def _read_checkpoint(directory: Path, spec: ModelSpec) -> Weights:
    import tensorflow as tf

    weights: Weights = {}
    try:
        reader = tf.train.load_checkpoint(str(directory / "variables/variables"))
        for name, shapes in spec.weight_shapes.items():
            keys = [
                f"{WEIGHTS_ATTRIBUTE}/{name}/{index}/.ATTRIBUTES/VARIABLE_VALUE"
                for index in range(len(shapes))
            ]
            weights[name] = [
                reader.get_tensor(key).reshape(shape) for key, shape in zip(keys, shapes, strict=True)
            ]
    except tf.errors.OpError, ValueError, IndexError:
        raise CorruptModelError(directory, "its variables cannot be read") from None
    return weights
