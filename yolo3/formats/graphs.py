"""Opens exported graphs: OpenVINO, ONNX and LiteRT. OpenVINO reads all three, so they need no extra."""

import zipfile
from pathlib import Path
from typing import Any

from yolo3.errors import InvalidFileError
from yolo3.formats.model_file import SPEC_ATTRIBUTE, parse_spec, read_spec_member
from yolo3.formats.stored import CorruptModelError, ExternalGraph
from yolo3.model.architecture import get_output_name
from yolo3.model.spec import ModelSpec
from yolo3.runtime.openvino import ov

SPEC_RT_INFO_PATH = ["framework", SPEC_ATTRIBUTE]  # OpenVINO puts ONNX's metadata here too


def open_graph(path: Path, spec: ModelSpec | None = None) -> ExternalGraph:
    """Open the export at `path`. Without `spec`, the one that is embedded in the file is used."""
    companions: tuple[Path, ...] = ()
    if path.suffix.lower() == ".xml":
        weights_path = path.with_suffix(".bin")
        if not weights_path.is_file():
            raise InvalidFileError(path, f"an OpenVINO model needs its weights beside it, in {weights_path}")
        companions = (weights_path,)
    try:
        graph = ov.Core().read_model(path)
        spec = spec or parse_spec(path, _read_embedded_spec(path, graph))
        graph = _select_outputs(graph, _get_output_names(path, spec.output_count))
    except RuntimeError:
        raise CorruptModelError(path) from None
    return ExternalGraph(spec, path, graph, companions=companions)


def _get_output_names(path: Path, output_count: int) -> list[str]:
    # OpenVINO does not read LiteRT's signature. The tensors behind it are numbered in the order of the heads.
    if path.suffix.lower() == ".tflite":
        return [f"StatefulPartitionedCall:{index}" for index in range(output_count)]
    return [get_output_name(index) for index in range(output_count)]


def _select_outputs(graph: Any, names: list[str]) -> Any:
    """Return `graph` with only the outputs `names`, in order.

    Converters reorder the outputs, and a swish layer leaves an extra one.
    """
    results = [graph.output(name).get_node() for name in names]
    return ov.Model(results, graph.get_parameters())


def _read_embedded_spec(path: Path, graph: Any) -> str | bytes:
    if graph.has_rt_info(SPEC_RT_INFO_PATH):
        return str(graph.get_rt_info(SPEC_RT_INFO_PATH).astype(str))
    if path.suffix.lower() == ".tflite" and zipfile.is_zipfile(path) and (text := read_spec_member(path)):
        return text
    raise InvalidFileError(path, "yolo3 did not write this file, so its anchors and classes are unknown")
