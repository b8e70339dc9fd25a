"""Data parallelism over several devices, which Keras supports on its JAX backend."""

import os
import sys
from collections import defaultdict
from importlib.util import find_spec
from typing import Any

from yolo3.errors import InvalidOptionError, MissingExtraError, Yolo3Error


def select_jax_backend() -> None:
    """Make Keras use JAX. Call this before Keras is imported, since it cannot change its backend later."""
    if not find_spec("jax"):
        raise MissingExtraError("running on several devices", "gpu")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "jax"
    elif sys.modules["keras"].backend.backend() != "jax":
        raise Yolo3Error("several devices need Keras on JAX; set KERAS_BACKEND=jax before Keras is imported")


def create_data_parallel(gpu_num: int) -> Any:
    """Return a Keras distribution over the first `gpu_num` devices of every process, or its CPU for 0."""
    select_jax_backend()
    from yolo3.runtime.backend import keras  # isort: skip
    import jax

    devices_by_process = defaultdict(list)
    for device in jax.devices(None if gpu_num else "cpu"):
        devices_by_process[device.process_index].append(device)
    available_count = min(map(len, devices_by_process.values()))
    if available_count < gpu_num:
        available = "no GPU" if jax.default_backend() == "cpu" else f"only {available_count}"
        raise InvalidOptionError("gpu_num", gpu_num, f"at most the device count, and JAX finds {available}")
    devices = [
        device
        for _, process_devices in sorted(devices_by_process.items())
        for device in process_devices[: gpu_num or 1]
    ]
    return keras.distribution.DataParallel(devices=devices)
