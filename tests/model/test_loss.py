import numpy as np
import pytest

from yolo3.decode import Head
from yolo3.model import preprocess_true_boxes, yolo_loss
from yolo3.model.loss import LossSettings, compute_loss_terms
from yolo3.model.networks import TINY_ANCHORS
from yolo3.model.targets import IGNORE_INDEX, assign_targets, encode_one_hot

HEAD = Head(((20, 20), (30, 30), (200, 200)), (0, 1, 2), 2, scale_xy=2)
INPUT_HW = (128, 128)
IOU_SETTINGS = LossSettings(iou_weight=5, soft_objectness=True, ignore_iou=1)


def make_target(boxes, class_ids, **options):
    """Return the target of `HEAD` on a 4x4 grid."""
    xyxy = np.float32(boxes).reshape(-1, 4)
    [target] = assign_targets(xyxy, np.intp(class_ids), [HEAD], [(4, 4)], INPUT_HW, **options)
    return encode_one_hot(target, HEAD.classes)


def test_targets_and_loss_match_keras_yolo3(shared):
    recorded = np.load(shared / "golden/keras-yolo3-functions.npz")
    targets = preprocess_true_boxes(recorded["true_boxes"], recorded["input_shape"], recorded["anchors"], 3)
    for index, target in enumerate(targets):
        np.testing.assert_allclose(target, recorded[f"y_true{index}"], atol=1e-6)
    outputs = [recorded[f"feats{index}"] for index in range(3)]
    loss = yolo_loss([*outputs, *targets], recorded["anchors"], 3, ignore_thresh=1.01)
    assert float(loss) == pytest.approx(recorded["loss"], rel=1e-5)


def test_targets_have_exact_centers_and_no_box_limit():
    boxes = [[32 * x + 1, 32 * y, 32 * x + 24, 32 * y + 27, 0] for x in range(6) for y in range(6)]
    _, fine_target = preprocess_true_boxes([boxes], (192, 192), TINY_ANCHORS, 1)
    assert fine_target[..., 4].sum() == 36
    np.testing.assert_allclose(fine_target[0, 0, 0, 0, :4] * 192, [12.5, 13.5, 23, 27], rtol=1e-6)


def test_ignore_mask_uses_true_boxes_of_all_heads():
    # The box is assigned to the fine head's 37x58 anchor. An anchor of the coarse head predicts it exactly.
    targets = preprocess_true_boxes([[[29.5, 19, 66.5, 77, 0]]], (96, 96), TINY_ANCHORS, 1)
    outputs = [np.tile(np.float32([0, 0, -9, -9, -3, 0]), (1, side, side, 3)) for side in (3, 6)]
    outputs[0][0, 1, 1, 2:5] = np.log(37 / 81), np.log(58 / 82), 2
    masked_loss = float(yolo_loss([*outputs, *targets], TINY_ANCHORS, 1, ignore_thresh=0.5))
    unmasked_loss = float(yolo_loss([*outputs, *targets], TINY_ANCHORS, 1, ignore_thresh=1.01))
    assert targets[0][..., 4].sum() == 0
    assert unmasked_loss - masked_loss == pytest.approx(np.log1p(np.exp(2)), abs=1e-3)


def test_box_is_assigned_to_matching_anchors_and_two_nearest_cells():
    target = make_target([30, 44, 54, 68], [1], anchor_iou=0.3, use_neighbors=True)
    expected = [[row, column, anchor] for row, column in [(1, 0), (1, 1), (2, 1)] for anchor in (0, 1)]
    assert np.argwhere(target[..., 4]).tolist() == expected


def test_contested_anchor_goes_to_nearer_box():
    target = make_target([[24, 24, 44, 44], [38, 38, 58, 58]], [0, 1])
    assert target[target[..., 4] > 0][:, 5:].tolist() == [[0, 1]]


def test_iou_loss_matches_closed_form():
    # The prediction is the 20x20 anchor at (48, 48), and the true box is 4 to the right. IoU = 16 / 24.
    output = np.tile(np.float32([0, 0, 0, 0, -30, 0, 0]), (1, 4, 4, 3))
    output[0, 1, 1, 4] = 1
    target = make_target([42, 38, 62, 58], [0])
    terms = compute_loss_terms([output], [target[None]], [HEAD], INPUT_HW, IOU_SETTINGS)
    expected = 5 * (1 / 3 + 4**2 / (24**2 + 20**2)), np.log1p(np.e) - 2 / 3, 2 * np.log(2)
    np.testing.assert_allclose(terms, expected, rtol=1e-4)


@pytest.mark.parametrize("settings", [LossSettings(), IOU_SETTINGS])
@pytest.mark.parametrize(
    ("boxes", "class_ids", "negative_count"),
    [([], [], 48), ([5, 5, 5, 9], [0], 48), ([0, 0, 64, 128], [IGNORE_INDEX], 24)],
    ids=["no boxes", "empty box", "ignored region"],
)
def test_image_without_objects_has_only_objectness_loss(settings, boxes, class_ids, negative_count):
    output = np.zeros((1, 4, 4, 21), np.float32)
    terms = compute_loss_terms([output], [make_target(boxes, class_ids)[None]], [HEAD], INPUT_HW, settings)
    np.testing.assert_allclose(terms, [0, negative_count * np.log(2), 0], rtol=1e-5)
