"""A Keras network as a TensorFlow function with named outputs, which is the form that converters take."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from yolo3.decode import Tensor
from yolo3.model.architecture import INPUT_NAME, get_output_name
from yolo3.runtime.backend import keras

InputShape = tuple[int | None, ...]
NamedOutputs = dict[str, Tensor]


def make_serving_function(
    network: Any,
    input_shape: InputShape | None = None,
    compute_extra_outputs: Callable[[list[Tensor]], NamedOutputs] | None = None,
) -> Any:
    """Return a `tf.function` that gives the logits of `network`, and any extra outputs derived from them."""
    network = keras.models.clone_model(network, clone_function=_to_portable_layer)

    def serve(image: Tensor) -> NamedOutputs:
        logits = keras.tree.flatten(network(image, training=False))
        outputs = {get_output_name(index): tensor for index, tensor in enumerate(logits)}
        if compute_extra_outputs:
            outputs |= compute_extra_outputs(logits)
        return outputs

    signature = [tf.TensorSpec(input_shape or network.input_shape, tf.float32, INPUT_NAME)]
    return tf.function(serve, input_signature=signature, autograph=False)


def _to_portable_layer(layer: Any) -> Any:
    """Return `layer`, or an equivalent that uses the one standard operator that other runtimes know."""

    def resize(x: Tensor) -> Tensor:  # Keras reshapes and tiles instead, which cannot be quantized
        size = tf.shape(x)[1:3] if x.shape[1] is None else tf.constant(x.shape[1:3].as_list())
        return tf.image.resize(x, size * layer.size, layer.interpolation)

    def convolve(x: Tensor) -> Tensor:  # Keras wraps a grouped convolution in an opaque XLA call
        x = tf.nn.conv2d(x, layer.kernel, layer.strides, layer.padding.upper(), dilations=layer.dilation_rate)
        return x + layer.bias if layer.use_bias else x

    if isinstance(layer, keras.layers.UpSampling2D):
        return keras.layers.Lambda(resize, layer.output.shape[1:], name=layer.name)
    if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1:
        return keras.layers.Lambda(convolve, layer.output.shape[1:], name=layer.name)
    return layer
