"""Exports to ONNX, through tf2onnx."""

import os
from pathlib import Path
from typing import Any

from yolo3.export.graph_nms import make_export_function
from yolo3.export.request import ExportRequest, Runner
from yolo3.formats.model_file import SPEC_ATTRIBUTE
from yolo3.model.architecture import INPUT_NAME

_OPSET = 15


def write_export(request: ExportRequest, network: Any, path: Path) -> None:
    import tf2onnx

    function = make_export_function(request, network)
    graph, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=_OPSET)
    graph.metadata_props.add(key=SPEC_ATTRIBUTE, value=request.model.spec.to_json())
    path.write_bytes(graph.SerializeToString())


def load_runner(path: Path) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports usage over the network by default
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {INPUT_NAME: images}), strict=True))
