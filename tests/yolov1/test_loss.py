"""YOLOv1's network, targets and loss."""

import numpy as np
import pytest

from yolo3.model.targets import IGNORE_INDEX
from yolo3.yolov1.initialization import initialize_weights
from yolo3.yolov1.loss import compute_loss_terms
from yolo3.yolov1.spec import create_yolov1_spec
from yolo3.yolov1.task import assign_cell_targets

SPEC = create_yolov1_spec(("a", "b"), 1 / 32, (128, 128))  # 2x2 cells of 64 pixels
BOX = np.float32([[16, 16, 48, 48]])  # centered in the first cell, and a quarter of the input wide


def compute_terms(output, target):
    return [float(term) for term in compute_loss_terms([np.float32(output)[None]], [target[None]], SPEC)]


def test_default_spec_matches_paper():
    spec = create_yolov1_spec(tuple(map(str, range(20))))
    assert sum(np.prod(shape) for shapes in spec.weight_shapes.values() for shape in shapes) == 271_703_550
    assert len(spec.architecture.conv_indices) == 24
    assert spec.output_shape == (7, 7, 30)
    assert spec.dropout == 0.5


def test_keras_model_has_shapes_of_spec():
    network = SPEC.to_keras(initialize_weights(SPEC, np.random.default_rng(0)))
    layers = [layer for layer in network.layers if layer.weights]
    assert {layer.name: [tuple(w.shape) for w in layer.weights] for layer in layers} == SPEC.weight_shapes
    assert tuple(network(np.zeros((1, 128, 128, 3))).shape) == (1, 2, 2, 12)


def test_targets_decode_to_their_boxes():
    spec = create_yolov1_spec(("a", "b"), 1 / 32)
    boxes = np.float32([[10, 20, 110, 300], [400, 380, 448, 448]])
    target = assign_cell_targets(boxes, np.array([1, 0]), spec)
    output = np.concatenate([np.zeros((7, 7, 5), np.float32), target], axis=-1)
    [(xyxy, scores, class_ids)] = spec.decode_boxes([output[None]], 0.5)
    np.testing.assert_allclose(xyxy, boxes, atol=1e-3)
    assert scores.tolist() == [1, 1]
    assert class_ids.tolist() == [1, 0]


def test_loss_matches_manual_calculation():
    output = np.zeros((2, 2, 12))
    # The first box is centered, but half as wide and high: IoU 1/4.
    # The second has the right size, 8 pixels to the right: IoU 24/40, so it is responsible.
    output[0, 0] = [0.5, 0.5, 0.125**0.5, 0.125**0.5, 0.4, 0.625, 0.5, 0.5, 0.5, 0.9, 0.3, 0.8]
    output[1, 1] = [9, 9, 9, 9, 0.2, 9, 9, 9, 9, -0.6, 9, 9]  # of an empty cell, only the confidences count
    expected = [5 * 0.125**2, (0.9 - 0.6) ** 2 + 0.5 * (0.4**2 + 0.2**2 + 0.6**2), 0.3**2 + 0.2**2]
    assert compute_terms(output, assign_cell_targets(BOX, np.array([1]), SPEC)) == pytest.approx(expected)


def test_nearest_box_is_responsible_if_none_overlaps():
    output = np.zeros((2, 2, 12))
    output[0, 0] = [3.5, 0.5, 0.5, 0.5, 0, 1.5, 0.5, 0.3, 0.4, 0, 1, 0]
    expected = [5 * (1 + 0.2**2 + 0.1**2), 0, 0]  # the sizes' errors are those of their square roots
    assert compute_terms(output, assign_cell_targets(BOX, np.array([0]), SPEC)) == pytest.approx(expected)


def test_cell_gets_its_largest_valid_object():
    boxes = np.float32([[16, 16, 48, 48], [30, 30, 40, 40], [0, 0, 63, 63]])
    target = assign_cell_targets(boxes, np.array([1, 0, IGNORE_INDEX]), SPEC)
    assert target[0, 0].tolist() == [0.5, 0.5, 0.5, 0.5, 1, 0, 1]


def test_cell_of_ignored_object_has_no_loss():
    target = assign_cell_targets(np.float32([*BOX, [70, 70, 90, 90]]), np.array([1, IGNORE_INDEX]), SPEC)
    output = np.zeros((2, 2, 12))
    output[1, 1] = 5
    assert compute_terms(output, target) == compute_terms(0 * output, target)
