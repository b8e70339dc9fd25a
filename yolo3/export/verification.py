"""Compares a written export with the Keras model."""

from typing import Any

import cv2
import numpy as np

from yolo3.arrays import Floats
from yolo3.export.request import ExportRequest, Runner
from yolo3.model.architecture import Architecture, get_output_name
from yolo3.runtime.workarounds import get_min_cpu_batch_size

# Limits on the root mean square of the error, relative to that of the logits.
_FLOAT_TOLERANCE = 1e-3
_DISCONTINUOUS_TOLERANCE = 1e-2  # rounding breaks near ties in max pooling differently in each runtime
_INT8_TOLERANCE = 0.2


def verify_export(request: ExportRequest, network: Any, run_export: Runner, format: str) -> None:
    """Raise `Yolo3Error` if `run_export` and the Keras `network` give different logits for a test image."""
    from yolo3.runtime.backend import keras

    spec = request.model.spec
    if request.calibration_paths:
        image = next(request.iter_calibration_inputs())
        tolerance = _INT8_TOLERANCE
    else:
        image = _make_test_input(spec.architecture)
        tolerance = _FLOAT_TOLERANCE if spec.is_continuous else _DISCONTINUOUS_TOLERANCE
    batch = image.repeat(get_min_cpu_batch_size(), axis=0)  # some runners use TensorFlow too
    export_outputs = run_export(image if request.fixed_size else batch)
    keras_outputs = keras.tree.flatten(network(batch))
    for index, keras_output in enumerate(keras_outputs):
        name = get_output_name(index)
        expected = np.asarray(keras_output, float)[:1]
        error = _compute_relative_error(np.asarray(export_outputs[name], float)[:1], expected)
        if not error <= tolerance:  # NaN fails too
            raise request.model.make_error(
                f"its {format} export differs from it by {error:.1%} in {name}, "
                f"where {tolerance:.1%} is allowed, so nothing was written"
            )


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected)) / max(float(np.linalg.norm(expected)), 1e-6)


def _make_test_input(architecture: Architecture) -> Floats:
    """Return a batch of one image of smooth noise, which is the same on every call."""
    height, width = architecture.input_hw
    noise = np.random.default_rng(0).random((architecture.channels, 12, 12), np.float32)
    return np.stack([cv2.resize(plane, (width, height)) for plane in noise], -1, dtype=np.float32)[None]
