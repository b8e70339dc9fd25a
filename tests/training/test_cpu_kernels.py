"""`use_cpu_kernels`, which patches the `call` of Keras's layers."""

from unittest.mock import Mock

import numpy as np
import pytest

from tests.support.networks import make_network
from yolo3.runtime import workarounds


def compute_step_values(frozen_layer_count, is_patched):
    """Return a training step's output and gradients, and the weights with their new moving statistics."""
    import tensorflow as tf

    from yolo3.runtime.backend import keras

    model, images, _ = make_network("groups")
    network = model.to_keras()
    frozen_convs_by_norm = {f"norm_{index}": f"conv_{index}" for index in range(frozen_layer_count)}
    for layer in network.layers:
        layer.trainable = layer.name not in {*frozen_convs_by_norm, *frozen_convs_by_norm.values()}
    if is_patched:
        workarounds.use_cpu_kernels(network, frozen_convs_by_norm)
    with tf.GradientTape() as tape:
        [output] = keras.tree.flatten(network(np.float32(images / 255), training=True))
        loss = tf.reduce_sum(tf.sin(output))
    return [output, *tape.gradient(loss, network.trainable_variables), *network.get_weights()]


@pytest.mark.parametrize("frozen_layer_count", [0, 4])
def test_patched_layers_match_keras(frozen_layer_count):
    actual_values = compute_step_values(frozen_layer_count, is_patched=True)
    expected_values = compute_step_values(frozen_layer_count, is_patched=False)
    for actual, expected in zip(actual_values, expected_values, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("function_name", "frozen_layer_count"),
    [("_call_depthwise_conv", 0), ("_call_fused_batch_norm", 0), ("_call_folded_conv", 4)],
)
def test_keras_calls_patched_methods(monkeypatch, function_name, frozen_layer_count):
    """This fails if Keras stops looking up `call` on the layer instance."""
    spy = Mock(wraps=getattr(workarounds, function_name))
    monkeypatch.setattr(workarounds, function_name, spy)
    compute_step_values(frozen_layer_count, is_patched=True)
    spy.assert_called()
