"""Max-unpooling, which Keras lacks."""

from typing import Any

from yolo3.decode import Tensor
from yolo3.runtime.backend import keras

ops = keras.ops


@keras.saving.register_keras_serializable("yolo3")
class MaxUnpooling2D(keras.layers.Layer):  # type: ignore[misc]
    """Inverts 2x2 max-pooling: each value goes to the position of its window's maximum, and the rest is 0.

    Call it on `[values, pool_input]`, which are (B, H, W, C) and (B, 2H, 2W, C). Of equal maxima, the first
    in row-major order gets the value.
    """

    def call(self, inputs: list[Tensor]) -> Tensor:
        values, pool_input = inputs
        corners = [pool_input[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]  # (B, H, W, C)
        maximum = ops.maximum(ops.maximum(*corners[:2]), ops.maximum(*corners[2:]))
        outputs = []
        remaining = values
        for corner in corners:
            outputs.append(ops.where(corner >= maximum, remaining, ops.zeros_like(remaining)))
            remaining = remaining - outputs[-1]
        batch_size, height, width, channels = ops.shape(values)
        even_rows, odd_rows = (
            ops.reshape(ops.concatenate(pair, axis=-1), (batch_size, height, 2 * width, channels))
            for pair in (outputs[:2], outputs[2:])
        )
        row_pairs = ops.concatenate([even_rows, odd_rows], axis=2)  # (B, H, 4W, C)
        return ops.reshape(row_pairs, (batch_size, 2 * height, 2 * width, channels))

    def compute_output_shape(self, input_shapes: Any) -> Any:
        return input_shapes[1]
