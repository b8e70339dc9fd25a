"""Exports to OpenVINO's own format, in float32 or, through NNCF, in int8."""

import io
import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from yolo3.export.request import ExportRequest, Runner
from yolo3.formats.graphs import SPEC_RT_INFO_PATH
from yolo3.runtime.openvino import create_core, ov


def write_export(request: ExportRequest, network: Any, path: Path) -> None:
    graph = request.model.to_openvino()
    if request.fixed_size:
        graph.reshape(list(request.input_shape))
    if request.calibration_paths:
        graph = _quantize_graph(graph, request)
    graph.set_rt_info(request.model.spec.to_json(), SPEC_RT_INFO_PATH)
    ov.save_model(graph, path, compress_to_fp16=False)


def load_runner(path: Path) -> Runner:
    return create_core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def _quantize_graph(graph: Any, request: ExportRequest) -> Any:
    os.environ["NNCF_CI"] = "1"  # disables NNCF's usage reports
    import nncf

    inputs = list(request.iter_calibration_inputs())
    preset = nncf.QuantizationPreset.MIXED  # activations get a zero point, for leaky ReLU's asymmetric range
    with redirect_stdout(io.StringIO()):  # hides NNCF's progress bars
        return nncf.quantize(graph, nncf.Dataset(inputs), preset=preset, subset_size=len(inputs))
