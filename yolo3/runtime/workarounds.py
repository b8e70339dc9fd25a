"""Workarounds that depend on the internals or the defects of other libraries.

Each has a test that fails when its library changes: see tests/runtime/test_workarounds.py. The libraries are
imported inside the functions, so that importing this module loads none of them.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import lazy_loader

from yolo3.runtime.cpu import has_avx512

type Tensor = Any

# OpenVINO

_CONVERTER_MODULE = "openvino.tools.ovc"
_first_inference_lock = threading.Lock()
_first_inference_done = threading.Event()


def import_openvino_without_converter() -> Any:
    """Import and return `openvino`, with its model converter loaded on first use.

    The package imports the converter if it can, and that takes two thirds of its import time.
    """
    sys.modules.setdefault(_CONVERTER_MODULE, None)  # type: ignore[arg-type]  # Importing it now fails.
    try:
        import openvino
    finally:
        if sys.modules[_CONVERTER_MODULE] is None:
            del sys.modules[_CONVERTER_MODULE]
    get_lazy_attribute, _, _ = lazy_loader.attach("openvino", submod_attrs={"tools.ovc": ["convert_model"]})
    vars(openvino).setdefault("__getattr__", get_lazy_attribute)
    return openvino


def load_cpu_plugin_on_temporary_thread(core: Any) -> None:
    """Load the CPU plugin of the `openvino.Core` `core` on a thread that then exits.

    The plugin installs a signal stack on the thread that loads it, and frees that stack with the `Core`. If
    another thread frees the `Core`, the next signal crashes the first one.
    """
    with ThreadPoolExecutor(1) as executor:
        executor.submit(core.get_property, "CPU", "OPTIMIZATION_CAPABILITIES").result()


def serialize_first_inference[Result](infer: Callable[[], Result]) -> Result:
    """Return `infer()`. Until one call in this process has succeeded, only one thread runs at a time.

    OpenVINO's bindings initialize NumPy support on the first array, and deadlock if two threads race there.
    """
    if _first_inference_done.is_set():
        return infer()
    with _first_inference_lock:
        result = infer()
        _first_inference_done.set()
        return result


def leak_after_fork(*openvino_objects: object) -> None:
    """Keep `openvino_objects` alive forever in a forked process, even during interpreter shutdown.

    Their destructors would wait for OpenVINO's threads, which exist only in the parent.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(openvino_objects))


# Keras on TensorFlow


def get_min_cpu_batch_size() -> int:
    """Return 2 where TensorFlow convolves a batch of one with oneDNN's reference kernel, and otherwise 1.

    It does so without AVX-512, and that kernel is over 100 times slower than the one for larger batches.
    """
    from yolo3.runtime.backend import keras

    uses_onednn = keras.backend.backend() == "tensorflow" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return 2 if uses_onednn and not has_avx512() else 1


def use_cpu_kernels(network: Any, conv_names_by_norm: Mapping[str, str]) -> None:
    """Replace the `call` of some layers of `network` with equivalents that train faster on a CPU.

    Set `trainable` on the layers first, and never save the patched network. `conv_names_by_norm` maps the
    name of each frozen batch norm to the name of the frozen convolution that it is folded into.
    """
    from yolo3.runtime.backend import keras

    for layer in network.layers:
        if isinstance(layer, keras.layers.DepthwiseConv2D) and layer.trainable:
            has_fast_gradients = (layer.strides, layer.kernel_size) == ((1, 1), (3, 3))
            if not has_fast_gradients and layer.dilation_rate == (1, 1):
                layer.call = functools.partial(_call_depthwise_conv, layer)
        elif isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            layer.call = functools.partial(_call_fused_batch_norm, layer, layer.call)
        elif isinstance(layer, keras.layers.BatchNormalization):
            conv = network.get_layer(conv_names_by_norm[layer.name])
            conv.call = functools.partial(_call_folded_conv, conv, layer)
            layer.call = lambda x, **_: x


def _call_depthwise_conv(conv: Any, x: Tensor) -> Tensor:
    """Apply `conv` with TensorFlow's own gradient kernels.

    With a stride or a kernel wider than 3, oneDNN's gradient kernels are up to 40 times slower.
    """
    import tensorflow as tf

    strides = (1, *conv.strides, 1)
    padding = conv.padding.upper()

    def convolve(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        y = tf.nn.depthwise_conv2d(x, kernel, strides, padding)

        def compute_gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
            axes = zip(x.shape[1:3], y.shape[1:3], conv.strides, conv.kernel_size, strict=True)
            totals = [max(0, (out - 1) * stride + size - side) for side, out, stride, size in axes]
            # oneDNN does not support explicit padding, so TensorFlow uses its own kernel.
            explicit_padding = [[total // 2, total - total // 2] for total in (0, *totals, 0)]
            x32, kernel32, dy = (tf.cast(value, tf.float32) for value in (x, kernel, dy))
            dx = tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), kernel32, dy, strides, padding)
            dkernel = tf.nn.depthwise_conv2d_backprop_filter(x32, kernel.shape, dy, strides, explicit_padding)
            return tf.cast(dx, x.dtype), tf.cast(dkernel, x.dtype)

        return y, compute_gradients

    y = tf.custom_gradient(convolve)(x, tf.cast(conv.kernel.value, x.dtype))
    return y + conv.bias if conv.use_bias else y


def _call_fused_batch_norm(
    norm: Any, keras_call: Any, x: Tensor, training: bool | None = None, mask: None = None
) -> Tensor:
    """Apply `norm` with one kernel in each direction. Keras makes a dozen float32 passes over `x`."""
    import tensorflow as tf

    if not training:
        return keras_call(x, training=False)
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        x, norm.gamma.value, norm.beta.value, epsilon=norm.epsilon
    )
    count = tf.cast(tf.size(x) // x.shape[-1], tf.float32)
    variance *= (count - 1) / count  # undoes Bessel's correction, which Keras does not apply
    for moving_value, batch_value in ((norm.moving_mean, mean), (norm.moving_variance, variance)):
        moving_value.assign(moving_value * norm.momentum + batch_value * (1 - norm.momentum))
    return y


def _call_folded_conv(conv: Any, norm: Any, x: Tensor) -> Tensor:
    """Apply the frozen `conv` and its frozen batch norm `norm` as a single convolution."""
    import tensorflow as tf

    from yolo3.runtime.backend import keras

    gamma, beta, mean, variance = (variable.value for variable in norm.weights)
    scales = gamma * tf.math.rsqrt(variance + norm.epsilon)
    is_depthwise = isinstance(conv, keras.layers.DepthwiseConv2D)
    kernel = tf.cast(conv.kernel.value, tf.float32)
    kernel = kernel * (tf.reshape(scales, kernel.shape[2:]) if is_depthwise else scales)
    convolve = keras.ops.depthwise_conv if is_depthwise else keras.ops.conv
    y = convolve(
        x, tf.cast(kernel, x.dtype), conv.strides, conv.padding, conv.data_format, conv.dilation_rate
    )
    return tf.nn.bias_add(y, tf.cast(beta - mean * scales, x.dtype))


# JAX


def exit_without_jax_shutdown() -> None:
    """End the process with status 1. Register it with `atexit` after `jax.distributed.initialize`.

    JAX's own exit handler would wait for workers that are in the middle of a step, or lost.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


# Ray


@contextmanager
def disable_ray_api_server() -> Iterator[None]:
    """Keep `ray.init` from starting Ray's API server.

    Even with no dashboard and no usage reports, that server queries the clouds' metadata addresses.
    """
    from unittest import mock

    with mock.patch("ray._private.node.Node.start_api_server"):
        yield
