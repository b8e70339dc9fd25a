"""Exports to LiteRT, formerly TensorFlow Lite, in float32 or int8. Inputs and outputs are float32 in both."""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from yolo3.export import savedmodel_format
from yolo3.export.request import ExportRequest, Runner
from yolo3.formats.model_file import SPEC_MEMBER, append_zip_members
from yolo3.model.architecture import INPUT_NAME


def write_export(request: ExportRequest, network: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as saved_model_directory:
        savedmodel_format.write_export(request, network, Path(saved_model_directory))
        converter = tf.lite.TFLiteConverter.from_saved_model(saved_model_directory)
        if request.calibration_paths:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: (
                [batch] for batch in request.iter_calibration_inputs()
            )
        path.write_bytes(converter.convert())
    # An appended archive is LiteRT's own way to attach files, such as labels.
    append_zip_members(path, {SPEC_MEMBER: request.model.spec.to_json().encode()})


def load_runner(path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(str(path)).get_signature_runner()
    return lambda images: signature(**{INPUT_NAME: images})
