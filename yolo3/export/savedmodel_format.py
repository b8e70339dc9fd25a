"""Exports to TensorFlow's SavedModel."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from yolo3.export.graph_nms import make_export_function
from yolo3.export.request import ExportRequest, Runner
from yolo3.formats.saved_model import SPEC_FILE, WEIGHTS_ATTRIBUTE


def write_export(request: ExportRequest, network: Any, path: Path) -> None:
    module = tf.Module()
    variables_by_layer = {layer.name: [weight.value for weight in layer.weights] for layer in network.layers}
    setattr(module, WEIGHTS_ATTRIBUTE, variables_by_layer)
    module.serve = make_export_function(request, network)
    tf.saved_model.save(module, str(path), signatures=module.serve)
    (path / SPEC_FILE).parent.mkdir(exist_ok=True)
    (path / SPEC_FILE).write_text(request.model.spec.to_json())


def load_runner(path: Path) -> Runner:
    module = tf.saved_model.load(str(path))
    return lambda images: module.serve(images)  # `module.serve` alone would not keep the variables alive
