"""Detection of working GPUs. It runs before Keras is imported, since the import fixes the backend."""

import ctypes
import ctypes.util
import functools
import logging
import os
import subprocess
import sys
from importlib.util import find_spec

from yolo3._util.cache import ensure_writable_cache

log = logging.getLogger(__name__)

# By default, each framework reserves nearly all of a GPU's memory, however little it needs.
_MEMORY_GROWTH_VARIABLES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_PROBE_TIMEOUT_SECONDS = 300
_MAX_CAUSE_LENGTH = 300
# Each script runs a convolution on a GPU, and prints the number of GPUs.
_PROBE_SCRIPTS = {
    "jax": """import jax
gpus = jax.devices("gpu")
x = jax.device_put(jax.numpy.ones((1, 8, 8, 8)), gpus[0])
jax.lax.conv(x, x[..., :3, :3], (1, 1), "SAME").block_until_ready()
print(len(gpus))""",
    "tensorflow": """import tensorflow as tf
if not (gpus := tf.config.list_physical_devices("GPU")):
    raise SystemExit("it finds no GPU, or lacks CUDA's libraries")
tf.config.set_soft_device_placement(False)
with tf.device("GPU:0"):
    tf.nn.conv2d(tf.ones((1, 8, 8, 8)), tf.ones((3, 3, 8, 8)), 1, "SAME").numpy()
print(len(gpus))""",
}
# After one probe fails, Keras starts on the CPU, so its backend needs no probe of its own.
_failed_backends: list[str] = []


def hide_gpus() -> None:
    """Restrict this process and its children to the CPU."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def count_gpus() -> int:
    """Return the number of GPUs that Keras can use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not is_installed():
        return 0
    return 0 if _failed_backends else _probe_gpus(_get_gpu_backend())


def prepare_for_keras() -> None:
    """Set the environment variables that select the backend for a working GPU, or disable a broken one."""
    os.environ.update(_MEMORY_GROWTH_VARIABLES | os.environ)
    if not _has_jax_plugin() or _get_gpu_backend() != "jax":
        return
    if count_gpus():
        os.environ.setdefault("KERAS_BACKEND", "jax")
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(ensure_writable_cache("compiled"))
    else:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Otherwise a plugin that cannot start is an error.
        if "jax" in sys.modules:
            sys.modules["jax"].config.update("jax_platforms", os.environ["JAX_PLATFORMS"])


def is_installed() -> bool:
    """Return whether the driver and cuDNN are installed. This fast check spares most machines the probe."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool((find_spec("nvidia") and find_spec("nvidia.cudnn")) or ctypes.util.find_library("cudnn"))


def _has_jax_plugin() -> bool:
    return any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


def _get_gpu_backend() -> str:
    """Return the Keras backend that is in use, or else the one that a GPU would use."""
    if "keras" in sys.modules:
        return str(sys.modules["keras"].backend.backend())
    return os.environ.get("KERAS_BACKEND") or ("jax" if _has_jax_plugin() else "tensorflow")


@functools.cache
def _probe_gpus(backend: str) -> int:
    """Return the number of GPUs that work with `backend`, and log a warning if the probe fails.

    The probe runs in a subprocess, since libraries that do not match the driver can crash.
    """
    if backend not in _PROBE_SCRIPTS:
        return 0
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE_SCRIPTS[backend]],
            env=os.environ | _MEMORY_GROWTH_VARIABLES,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"no result in {_PROBE_TIMEOUT_SECONDS} s"
    else:
        if probe.returncode == 0:
            return int(probe.stdout.split()[-1])
        last_line = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line[:_MAX_CAUSE_LENGTH].rstrip(".") or f"status {probe.returncode}"
    _failed_backends.append(backend)
    hint = "" if _has_jax_plugin() else " The extra 'gpu' installs what it needs."
    log.warning("Using the CPU, since %s fails on the GPU: %s.%s", backend, cause, hint)
    return 0
