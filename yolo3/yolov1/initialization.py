"""The weights that a YOLOv1 run starts from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo3._util.files import require_file
from yolo3.arrays import Floats
from yolo3.errors import InvalidFileError
from yolo3.formats import darknet_weights, read_model
from yolo3.formats.model_file import MODEL_SUFFIXES
from yolo3.model.architecture import Architecture, Weights, get_conv_name, get_norm_name
from yolo3.training.pretrained import initialize_layer_weights
from yolo3.yolov1.spec import BACKBONE_CONV_COUNT, HIDDEN_LAYER, OUTPUT_LAYER, YoloV1Spec

_BOX_PRIOR = (0.5, 0.5, 0.45, 0.45, 0.05)
_RANDOM_CONV_COUNT = 2  # the first convolutions must mix neighboring pixels from the start
# Adam moves all of a dense unit's thousands of weights at once. Small inputs limit the effect of that.
_FEATURE_SCALE = 0.1


def initialize_weights(spec: YoloV1Spec, rng: np.random.Generator) -> Weights:
    """Return random weights from which 26 layers without shortcuts can learn in minutes.

    The deep convolutions start close to an orthogonal map of each pixel. The dense layers start block
    diagonal, as a copy of one small network for each cell.
    """
    weights = _initialize_convs(spec.architecture, rng)
    feature_scale = 1.0
    if last_norm := weights.get(get_norm_name(spec.architecture.conv_indices[-1])):
        feature_scale = _FEATURE_SCALE
        gamma, beta = last_norm[:2]
        gamma[:] = feature_scale
        beta[:] = 0
    return weights | _initialize_dense_layers(spec, feature_scale, rng)


def read_backbone_weights(path: Path, spec: YoloV1Spec) -> Weights:
    """Read the first 20 convolutions of `spec` from a model file, or from Darknet weights of just those."""
    architecture = spec.architecture
    layer_count = architecture.conv_indices[BACKBONE_CONV_COUNT - 1] + 1
    backbone = replace(architecture, layers=architecture.layers[:layer_count])
    hint = "The width must be the same; weights with batch norm, such as extraction.conv, need `width=1`."
    if require_file(path).suffix in MODEL_SUFFIXES:
        model = read_model(path)
        if model.spec.architecture.layers[:layer_count] != backbone.layers:
            cause = f"does not start with this network's {BACKBONE_CONV_COUNT} convolutions. {hint}"
            raise InvalidFileError(path, cause)
        weights = model.load().weights
        return {name: weights[name] for name in backbone.weight_shapes}
    weight_count = darknet_weights.count_stored_weights(path)
    if weight_count != backbone.parameter_count:
        raise InvalidFileError(
            path,
            f"holds {int(weight_count):,} weights, but the first {BACKBONE_CONV_COUNT} convolutions have "
            f"{backbone.parameter_count:,}. {hint}",
        )
    return darknet_weights.read_weights(path, backbone)


def _initialize_convs(architecture: Architecture, rng: np.random.Generator) -> Weights:
    weights = {
        name: initialize_layer_weights(shapes, rng) for name, shapes in architecture.weight_shapes.items()
    }
    for position, index in enumerate(architecture.conv_indices):
        kernel = weights[get_conv_name(index)][0]
        norm = weights.get(get_norm_name(index))
        if norm and position >= _RANDOM_CONV_COUNT:
            center = len(kernel) // 2
            kernel *= 1 / 3
            kernel[center, center] += _sample_orthogonal_matrix(kernel.shape[2], kernel.shape[3], rng)
            norm[1][:] = 1  # this beta keeps most activations on the positive side of the leaky ReLU
        else:
            kernel *= np.sqrt(2)
    return weights


def _initialize_dense_layers(spec: YoloV1Spec, feature_scale: float, rng: np.random.Generator) -> Weights:
    cell_count = spec.grid**2
    channel_count = spec.architecture.shapes[-1].channels
    units_per_cell = spec.hidden // cell_count
    cell_bias = [*_BOX_PRIOR * spec.boxes, *[1 / spec.class_count] * spec.class_count]
    hidden_block = rng.normal(0, np.sqrt(2 / channel_count), (channel_count, units_per_cell))
    output_block = rng.normal(
        0, 0.2 / feature_scale / np.sqrt(units_per_cell), (units_per_cell, len(cell_bias))
    )
    hidden_kernel = _make_block_diagonal(hidden_block, cell_count, spec.weight_shapes[HIDDEN_LAYER][0])
    output_kernel = _make_block_diagonal(output_block, cell_count, spec.weight_shapes[OUTPUT_LAYER][0])
    return {
        HIDDEN_LAYER: [hidden_kernel, np.zeros(spec.hidden, np.float32)],
        OUTPUT_LAYER: [output_kernel, np.array(cell_bias * cell_count, np.float32)],
    }


def _sample_orthogonal_matrix(row_count: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the top left of a random orthogonal matrix, with its columns scaled to unit length."""
    size = max(row_count, column_count)
    matrix = np.linalg.qr(rng.standard_normal((size, size))).Q[:row_count, :column_count]
    return matrix / np.linalg.norm(matrix, axis=0)


def _make_block_diagonal(block: np.ndarray, block_count: int, shape: tuple[int, ...]) -> Floats:
    """Return a matrix of `shape` with `block_count` copies of `block` on its diagonal, and 0 elsewhere."""
    matrix = np.zeros(shape, np.float32)
    height, width = block.shape
    for index in range(block_count):
        matrix[index * height : (index + 1) * height, index * width : (index + 1) * width] = block
    return matrix
