"""The table of export formats.

The module `NAME_format` implements each, with two functions: `write_export(request, network, path)`, and
`load_runner(path)`, which opens the written file in its own runtime.
"""

from typing import NamedTuple


class ExportFormat(NamedTuple):
    suffix: str  # empty for a directory
    companion_suffixes: tuple[str, ...] = ()  # of the files that are written beside it
    required_modules: tuple[str, ...] = ()  # installed by the extra that has the format's name
    supports_int8: bool = False
    int8_modules: tuple[str, ...] = ()  # installed by the extra "int8"
    supports_nms: bool = False
    requires_fixed_size: bool = False


EXPORT_FORMATS = {
    "onnx": ExportFormat(".onnx", required_modules=("tf2onnx", "onnxruntime"), supports_nms=True),
    "openvino": ExportFormat(".xml", (".bin",), supports_int8=True, int8_modules=("nncf",)),
    "litert": ExportFormat(
        ".tflite", required_modules=("ai_edge_litert",), supports_int8=True, requires_fixed_size=True
    ),
    "savedmodel": ExportFormat("", supports_nms=True),
    "darknet": ExportFormat(".weights", (".cfg", ".names")),
}
