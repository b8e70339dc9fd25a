"""YOLOv1's layers, its Keras and OpenVINO forms, and the decoding of its output."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from yolo3.arrays import Floats, SizeHW
from yolo3.boxes import cxcywh_to_xyxy
from yolo3.decode import ScoredBoxes, Tensor, make_cell_grid
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.model.architecture import (
    INPUT_NAME,
    MAX_WEIGHTS,
    Architecture,
    Weights,
    WeightShapes,
    count_weights,
)
from yolo3.model.layers import LEAKY_SLOPE, Conv, Layer, MaxPool
from yolo3.model.spec import ModelSpec

BACKBONE_CONV_COUNT = 20  # the paper pretrains these on ImageNet
HIDDEN_LAYER = "dense_hidden"
OUTPUT_LAYER = "dense_output"
CONFIDENCE = 4  # a box is x and y in its cell, the square roots of its width and height, and its confidence

_STRIDE = 64
_MIN_UNITS_PER_CELL = 32
_POOL = MaxPool(2, stride=2)
# A convolution is (filters, size) or (filters, size, stride), as in figure 3 of the paper.
_LAYERS: list[tuple[int, ...] | MaxPool] = [
    (64, 7, 2), _POOL,
    (192, 3), _POOL,
    (128, 1), (256, 3), (256, 1), (512, 3), _POOL,
    *[(256, 1), (512, 3)] * 4, (512, 1), (1024, 3), _POOL,
    *[(512, 1), (1024, 3)] * 2,
    (1024, 3), (1024, 3, 2), (1024, 3), (1024, 3),
]  # fmt: skip


@dataclass(frozen=True)
class YoloV1Spec(ModelSpec):
    """The convolutions of `architecture`, followed by two dense layers.

    In shapes, B is the batch size, S is `grid`, A is `boxes` and C is the class count.
    """

    FAMILY: ClassVar = "yolov1"
    EXPORT_FORMATS: ClassVar = ("onnx", "openvino")
    FIXED_SIZE: ClassVar = True
    TOP_KEYS: ClassVar = {"grid": "grid", "boxes": "boxes", "hidden": "hidden", "dropout": "dropout"}

    grid: int = 7  # cells along each side
    boxes: int = 2  # for each cell
    hidden: int = 4096  # units of the first dense layer
    dropout: float = 0.5

    def validate(self) -> None:
        are_counts_valid = all(isinstance(n, int) and n > 0 for n in (self.grid, self.boxes, self.hidden))
        if not (
            are_counts_valid and 0 <= self.dropout < 1 and count_weights(self.weight_shapes) <= MAX_WEIGHTS
        ):
            raise Yolo3Error(f"the dense layers are invalid, or exceed the limit of {MAX_WEIGHTS:,} weights")

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """(S, S, 5 * A + C): each cell has its boxes first, then its class probabilities."""
        return self.grid, self.grid, 5 * self.boxes + self.class_count

    @property
    def weight_shapes(self) -> WeightShapes:
        feature_count = math.prod(self.architecture.shapes[-1][:3])
        output_count = math.prod(self.output_shape)
        return self.architecture.weight_shapes | {
            HIDDEN_LAYER: [(feature_count, self.hidden), (self.hidden,)],
            OUTPUT_LAYER: [(self.hidden, output_count), (output_count,)],
        }

    def to_keras(self, weights: Weights, policy: str = "float32") -> Any:
        from yolo3.model.keras_builder import apply_architecture, set_weights
        from yolo3.runtime.backend import keras

        layers = keras.layers
        output_count = math.prod(self.output_shape)
        image = keras.Input((*self.architecture.input_hw, self.architecture.channels), name=INPUT_NAME)
        [x] = apply_architecture(self.architecture, image, policy, "zeros")
        x = layers.Flatten("channels_last", dtype=policy)(x)
        x = layers.Dense(self.hidden, kernel_initializer="zeros", name=HIDDEN_LAYER, dtype=policy)(x)
        x = layers.LeakyReLU(LEAKY_SLOPE, dtype=policy)(x)
        x = layers.Dropout(self.dropout, dtype=policy)(x)
        x = layers.Dense(output_count, kernel_initializer="zeros", name=OUTPUT_LAYER, dtype="float32")(x)
        network = keras.Model(image, layers.Reshape(self.output_shape, dtype="float32")(x))
        set_weights(network, weights)
        return network

    def to_openvino(self, weights: Weights) -> Any:
        from yolo3.model.openvino_builder import GraphBuilder, activate, make_constant, to_channels_last
        from yolo3.runtime.openvino import ops

        graph = GraphBuilder(self.architecture, weights, fixed_size=True)
        x = ops.reshape(to_channels_last(graph.features[-1]), [0, -1], special_zero=True)
        for name, activation in ((HIDDEN_LAYER, "leaky"), (OUTPUT_LAYER, "linear")):
            kernel, bias = map(make_constant, graph.pop_weights(name))
            x = activate(ops.add(ops.matmul(x, kernel, False, False), bias), activation)
        return graph.build_model([ops.reshape(x, [0, *self.output_shape], special_zero=True)])

    def split_output(self, output: Tensor, xp: ModuleType = np) -> tuple[Tensor, Tensor]:
        """Return the (B, S, S, A, 5) boxes and the (B, S, S, C) class probabilities of `output`."""
        boxes = xp.reshape(output[..., : 5 * self.boxes], (-1, self.grid, self.grid, self.boxes, 5))
        return boxes, output[..., 5 * self.boxes :]

    def convert_to_xyxy(self, boxes: Tensor, xp: ModuleType = np) -> Tensor:
        """Convert (B, S, S, any, 4 or more) `boxes` from the output's encoding to fractions of the input."""
        centers = (boxes[..., :2] + make_cell_grid(self.grid, self.grid).astype(np.float32)) / self.grid
        return cxcywh_to_xyxy(xp.concatenate([centers, xp.square(boxes[..., 2:4])], axis=-1), xp)

    def decode_boxes(self, outputs: list[Floats], threshold: float) -> list[ScoredBoxes]:
        boxes, probabilities = self.split_output(outputs[0])
        input_xyxy = self.convert_to_xyxy(boxes) * np.array(self.architecture.input_hw[::-1] * 2, np.float32)
        # The outputs are linear, so they can lie outside 0 to 1.
        scores = boxes[..., CONFIDENCE, None].clip(0, 1) * probabilities[..., None, :].clip(0, 1)
        results = []
        for image_xyxy, image_scores in zip(input_xyxy, scores, strict=True):  # (S, S, A, 4), (S, S, A, C)
            keep_mask = image_scores >= threshold
            rows, columns, box_indices, class_ids = np.nonzero(keep_mask)
            results.append((image_xyxy[rows, columns, box_indices], image_scores[keep_mask], class_ids))
        return results


def create_yolov1_spec(
    class_names: tuple[str, ...], width: float | None = None, input_hw: SizeHW | None = None
) -> YoloV1Spec:
    """Return the paper's network. A `width` multiplies its filter counts, and adds batch norm."""
    if width is not None and not 1 / 64 <= width <= 2:
        raise InvalidOptionError("width", width, "from 1/64 to 2; 0.125 suits a CPU")
    input_hw = input_hw or (448, 448)
    side = input_hw[0]
    if input_hw[1] != side or side % _STRIDE:
        raise InvalidOptionError("size_hw", input_hw, f"square and a multiple of {_STRIDE} for YOLOv1")
    multiplier = width or 1
    grid = side // _STRIDE

    def make_conv(filters: int, size: int, stride: int = 1) -> Layer:
        return Conv(round(multiplier * filters), size, stride, size // 2, batch_norm=width is not None)

    layers = tuple(make_conv(*layer) if isinstance(layer, tuple) else layer for layer in _LAYERS)
    return YoloV1Spec(
        Architecture(layers, (side, side)),
        class_names,
        "letterbox",
        grid=grid,
        hidden=max(round(4096 * multiplier), _MIN_UNITS_PER_CELL * grid**2),
        dropout=0.5 * min(multiplier, 1),  # a narrow layer has fewer redundant units
    )
