"""The distillation loss."""

import numpy as np
import pytest

from yolo3.decode import OBJECTNESS, Head
from yolo3.runtime.backend import keras
from yolo3.shrink.distillation import compute_distillation_loss

HEADS = [Head(((9, 9),), (0,), 2)]


@pytest.fixture
def teacher_logits():
    """Return (B, H, W, 5 + C) logits with no object in the first row of the grid."""
    logits = np.random.default_rng(0).normal(size=(2, 3, 3, 7)).astype(np.float32)
    logits[:, 0, :, OBJECTNESS] = -30
    return logits


def test_loss_is_zero_for_equal_logits(teacher_logits):
    assert compute_distillation_loss([teacher_logits], [teacher_logits], HEADS) == 0


def test_loss_ignores_boxes_on_the_background(teacher_logits):
    logits = teacher_logits.copy()
    logits[:, 0, :, :4] += 3
    assert compute_distillation_loss([logits], [teacher_logits], HEADS) < 1e-6


def test_keras_loss_equals_numpy_loss(teacher_logits):
    logits = teacher_logits + np.random.default_rng(1).normal(size=teacher_logits.shape).astype(np.float32)
    expected_loss = compute_distillation_loss([logits], [teacher_logits], HEADS)
    assert expected_loss > 1
    keras_loss = compute_distillation_loss([logits], [teacher_logits], HEADS, keras.ops)
    assert float(keras_loss) == pytest.approx(expected_loss, rel=1e-4)
