"""The OpenVINO engine: the default on a CPU."""

import os
import queue
import threading
import weakref
from typing import Any

import numpy as np

from yolo3._util.threads import count_usable_cores
from yolo3.arrays import Floats, Pixels
from yolo3.engines.interface import Engine
from yolo3.errors import InvalidOptionError
from yolo3.formats import ExternalGraph
from yolo3.model.base import AbstractModel
from yolo3.runtime import workarounds
from yolo3.runtime.openvino import create_core, get_cpu_precisions, ops, ov

_CORES_PER_STREAM = 4  # More cores parallelize one small image poorly, and more streams need more memory.

_live_engines: weakref.WeakSet[OpenVinoEngine] = weakref.WeakSet()


class OpenVinoEngine(Engine):
    """Runs `model` on the CPU, on at most `threads` cores. It compiles the model on first use."""

    name = "openvino"
    batch_size = 1  # On a CPU, concurrent requests are faster than batches.

    def __init__(self, model: AbstractModel, precision: str, threads: int | None = None) -> None:
        self._core = create_core()
        self._float_precision = _resolve_precision(precision, self._core)
        is_quantized = isinstance(model, ExternalGraph) and model.is_quantized
        self.precision = "int8" if is_quantized else self._float_precision
        usable_core_count = count_usable_cores()
        core_count = min(threads or usable_core_count, usable_core_count)
        # OpenVINO's default follows the CPU affinity, but not a container's quota.
        is_limited = threads or core_count < (os.process_cpu_count() or 1)
        self._thread_limit = core_count if is_limited else None
        self._stream_count = min(core_count, max(2, core_count // _CORES_PER_STREAM))
        # Unless `threads` is set, one more request is always queued for the next idle stream.
        self.concurrency = self._stream_count if threads else self._stream_count + 1
        self._graph = _add_uint8_input(model.to_openvino())
        self._compiled_by_throughput: dict[bool, _CompiledModel] = {}
        self._lock = threading.Lock()
        _live_engines.add(self)

    def run(self, images: Pixels, *, throughput: bool = False) -> list[Floats]:
        compiled_model = self._get_compiled_model(images.shape, throughput)
        return workarounds.serialize_first_inference(lambda: compiled_model.run(images))

    def reset_after_fork(self) -> None:
        """Abandon the parent's compiled models, whose threads a forked process lacks. `run` compiles anew."""
        workarounds.leak_after_fork(self._core, self._compiled_by_throughput)
        self._core = None
        self._compiled_by_throughput = {}
        self._lock = threading.Lock()

    def _get_compiled_model(self, shape: tuple[int, ...], throughput: bool) -> _CompiledModel:
        """Return a compiled model that accepts `shape`.

        A static shape is fastest, but each compiled model has its own copy of the weights. So the first shape
        is compiled as static, and a second replaces that model with one for dynamic shapes.
        """
        dynamic_shape = (-1, -1, -1, shape[-1])
        with self._lock:
            compiled_models = self._compiled_by_throughput
            if throughput not in compiled_models:
                compiled_models[throughput] = self._compile(shape, throughput)
            elif compiled_models[throughput].shape not in (shape, dynamic_shape):
                del compiled_models[throughput]  # frees its weights before the next copy is made
                compiled_models[throughput] = self._compile(dynamic_shape, throughput)
            return compiled_models[throughput]

    def _compile(self, shape: tuple[int, ...], throughput: bool) -> _CompiledModel:
        graph = self._graph.clone()
        graph.reshape(list(shape))
        properties: dict[str, object] = {
            # In a quantized graph, this applies to the layers that remain in floating point.
            "INFERENCE_PRECISION_HINT": self._float_precision,
            "ENABLE_CPU_PINNING": False,  # Decoding and encoding share the cores.
        }
        if self._thread_limit:
            properties["INFERENCE_NUM_THREADS"] = self._thread_limit
        if throughput:
            properties["NUM_STREAMS"] = self._stream_count
        else:
            properties["PERFORMANCE_HINT"] = "LATENCY"
        self._core = self._core or create_core()
        return _CompiledModel(self._core.compile_model(graph, "CPU", properties), shape)


class _CompiledModel:
    """An `openvino.CompiledModel` for the input `shape`, with a pool of inference requests."""

    def __init__(self, model: Any, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._model = model
        self._idle_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(self, images: Pixels) -> list[Floats]:
        try:
            request = self._idle_requests.get_nowait()
        except queue.Empty:
            request = self._model.create_infer_request()
        outputs = list(request.infer(images, share_inputs=True).to_tuple())
        self._idle_requests.put(request)
        return outputs


def _resolve_precision(precision: str, core: Any) -> str:
    """Return `precision` if this CPU supports it, or for "auto" the CPU's default."""
    supported = get_cpu_precisions(core)
    if precision == "auto":
        return supported[0]
    if precision not in supported:
        raise InvalidOptionError(
            "precision", precision, f"one that this CPU supports: {', '.join(supported)}"
        )
    return precision


def _add_uint8_input(graph: Any) -> Any:
    """Return `graph` with an input of uint8 pixels in place of its float input. It modifies `graph`."""
    image = ops.parameter(graph.input().partial_shape, np.uint8)
    # With a division, as in OpenVINO's own preprocessing, it would transpose the pixels twice.
    scaled = ops.multiply(ops.convert(image, np.float32), np.float32(1 / 255))
    graph.input().replace(scaled.output(0))
    return ov.Model(graph.get_results(), [image])


def _reset_engines_after_fork() -> None:
    for engine in _live_engines:
        engine.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_engines_after_fork)
