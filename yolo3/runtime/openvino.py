"""OpenVINO, imported with its telemetry disabled. Import `ov` and `ops` from this module."""

import importlib
import os
import platform
from typing import Any

from yolo3.runtime import workarounds

_CAPABILITIES_BY_PRECISION = {"bf16": "BF16", "f32": "FP32", "f16": "FP16"}

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # for this process; the user's stored preference is unchanged
ov = workarounds.import_openvino_without_converter()
ops = importlib.import_module("openvino.opset13")


def create_core() -> Any:
    """Return an `openvino.Core` with its CPU plugin loaded, which any thread may free."""
    core = ov.Core()
    workarounds.load_cpu_plugin_on_temporary_thread(core)
    return core


def get_cpu_precisions(core: Any) -> list[str]:
    """Return the precisions that this CPU supports, with OpenVINO's default first."""
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    precisions = ("f16", "f32") if is_arm else ("bf16", "f32", "f16")
    capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [precision for precision in precisions if _CAPABILITIES_BY_PRECISION[precision] in capabilities]
