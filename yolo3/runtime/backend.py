"""Keras, configured and imported without its backend's start-up logs. Import `keras` from this module."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

from yolo3.errors import MissingLibraryError
from yolo3.runtime import cuda

__all__ = ["device_scope", "has_gpu", "keras", "precision_scope"]


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Discard writes to file descriptor 2. TensorFlow logs from C++ before it reads its log level."""
    sys.stderr.flush()
    stderr_descriptor = os.dup(2)
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    try:
        yield
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)
        os.close(null_descriptor)


if not find_spec("keras"):
    raise MissingLibraryError("keras")
cuda.prepare_for_keras()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if platform.machine() in ("x86_64", "AMD64"):
    # oneDNN is much faster, but TensorFlow does not enable it by default on every CPU.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
with _suppress_native_stderr():
    import keras
logging.getLogger("tensorflow").setLevel(logging.ERROR)


def device_scope(on_gpu: bool, distribution: Any = None) -> AbstractContextManager[object]:
    """Return a context in which variables and computations are on `distribution`, the GPU or the CPU."""
    if distribution:
        return distribution.scope()
    return keras.device("cpu:0") if not on_gpu and _is_gpu_visible() else nullcontext()


def precision_scope(precision: str) -> AbstractContextManager[object]:
    """Return a context in which the `precision` "f32" is exact.

    By default, a GPU multiplies float32 as TF32, which has a 10-bit mantissa.
    """
    if precision != "f32":
        return nullcontext()
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_matmul_precision("float32")
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(False)  # TensorFlow has no scope for this.
    return nullcontext()


def has_gpu() -> bool:
    """Return whether Keras has a working GPU."""
    return cuda.count_gpus() > 0


def _is_gpu_visible() -> bool:
    """Return whether the backend lists a GPU, which may not work."""
    if keras.backend.backend() == "jax":
        import jax

        return bool(jax.default_backend() == "gpu")
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))
