"""The library behavior that each workaround depends on. A failure here means: update it, or remove it.

tests/training/ tests `use_cpu_kernels` and `exit_without_jax_shutdown`, and tests/engines/ the effect of
the OpenVINO workarounds on a detector.
"""

import inspect
import json
import platform
import sys
import threading

import pytest

from tests.support.commands import run_subprocess
from yolo3.runtime import workarounds

# It runs in a new process, since OpenVINO starts its threads and imports its converter only once.
OPENVINO_SCRIPT = """
import ctypes, json, os, sys
import numpy as np
from yolo3.runtime.openvino import create_core, ops, ov

def has_signal_stack():
    stack = (ctypes.c_size_t * 3)()
    ctypes.CDLL(None).sigaltstack(None, stack)
    return stack[0] != 0

facts = {"converter_is_imported": "openvino.tools.ovc" in sys.modules}
core = create_core()
facts["signal_stack_with_workaround"] = has_signal_stack()
plain_core = ov.Core()
plain_core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
facts["signal_stack_without_workaround"] = has_signal_stack()

image = ops.parameter([1, 8], np.float32)
previous_thread_ids = set(os.listdir("/proc/self/task"))
compiled_model = core.compile_model(ov.Model([ops.relu(image)], [image]), "CPU", {"NUM_STREAMS": 2})
compiled_model(np.ones((1, 8), np.float32))
facts["new_thread_count"] = len(set(os.listdir("/proc/self/task")) - previous_thread_ids)
facts["converter_module"] = ov.convert_model.__module__
print(json.dumps(facts))
"""
CONVOLUTION_SCRIPT = """
import tensorflow as tf

kernel = tf.Variable(tf.ones((3, 3, 16, 16)))  # as in Keras; a constant kernel takes another path
convolve = tf.function(lambda images: tf.nn.conv2d(images, kernel, 1, "SAME"))
for batch_size in (1, 2):
    convolve(tf.ones((batch_size, 16, 16, 16)))
"""

requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs Linux on x86-64")


@pytest.fixture(scope="module")
def openvino_facts():
    result = run_subprocess(sys.executable, "-c", OPENVINO_SCRIPT)
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


def test_importing_workarounds_loads_no_patched_library():
    result = run_subprocess(
        sys.executable, "-c", "import sys, yolo3.runtime.workarounds; print(*sys.modules)"
    )
    modules = set(result.stdout.split())
    assert "yolo3.runtime.workarounds" in modules
    assert not modules & {"jax", "keras", "numpy", "openvino", "ray", "tensorflow"}


def test_openvino_package_imports_its_converter():
    from yolo3.runtime.openvino import ov

    assert "from openvino.tools.ovc import convert_model" in inspect.getsource(ov)


def test_openvino_converter_is_imported_on_first_use(openvino_facts):
    assert not openvino_facts["converter_is_imported"]
    assert openvino_facts["converter_module"].startswith("openvino.tools.ovc")


@requires_x86
def test_openvino_cpu_plugin_installs_signal_stack_on_loading_thread(openvino_facts):
    assert openvino_facts["signal_stack_without_workaround"]
    assert not openvino_facts["signal_stack_with_workaround"]


def test_openvino_compiled_model_starts_threads_that_a_fork_lacks(openvino_facts):
    assert openvino_facts["new_thread_count"] > 0


def test_inference_is_serialized_until_one_call_succeeds(monkeypatch):
    """The deadlock is a race that no test can provoke reliably, so this checks only the locking."""
    monkeypatch.setattr(workarounds, "_first_inference_done", threading.Event())
    with pytest.raises(ZeroDivisionError):
        workarounds.serialize_first_inference(lambda: 1 / 0)
    is_locked = workarounds._first_inference_lock.locked
    assert [workarounds.serialize_first_inference(is_locked) for _ in range(2)] == [True, False]


@requires_x86
@pytest.mark.slow
def test_onednn_uses_reference_convolution_only_for_batch_of_one():
    variables = {"TF_ENABLE_ONEDNN_OPTS": 1, "ONEDNN_VERBOSE": 1, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    result = run_subprocess(sys.executable, "-c", CONVOLUTION_SCRIPT, CUDA_VISIBLE_DEVICES="", **variables)
    convolutions = [line for line in result.stdout.splitlines() if ",exec,cpu,convolution," in line]
    assert [",convolution,ref:" in line for line in convolutions] == [True, False]


def test_ray_head_node_starts_api_server_through_patched_method():
    from ray._private.node import Node

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    original_method = Node.start_api_server
    with workarounds.disable_ray_api_server():
        assert Node.start_api_server is not original_method
    assert Node.start_api_server is original_method
