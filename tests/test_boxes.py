"""Box layouts, IoU and NMS."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yolo3.boxes import box_iou, cxcywh_to_xyxy, nms, xyxy_to_cxcywh


def make_boxes(*rows):
    return np.array(rows, np.float32).reshape(-1, 4)


def test_iou_of_known_boxes():
    others = make_boxes([0, 0, 2, 2], [1, 1, 3, 3], [2, 0, 4, 2], [5, 5, 6, 6])
    np.testing.assert_allclose(box_iou(make_boxes([0, 0, 2, 2]), others), [[1, 1 / 7, 0, 0]])


def test_iou_of_zero_area_boxes_is_zero():
    assert box_iou(make_boxes([1, 1, 1, 1]), make_boxes([1, 1, 1, 1])).tolist() == [[0]]


def test_iou_of_no_boxes_keeps_its_shape():
    assert box_iou(make_boxes(), make_boxes([0, 0, 1, 1])).shape == (0, 1)


def test_layouts_convert_both_ways():
    assert xyxy_to_cxcywh(make_boxes([2, 4, 8, 6])).tolist() == [[5, 5, 6, 2]]
    assert cxcywh_to_xyxy(make_boxes([5, 5, 6, 2])).tolist() == [[2, 4, 8, 6]]


@given(st.integers(0, 10**6), st.integers(0, 80), st.floats(0.05, 0.95), st.booleans())
def test_nms_matches_naive_implementation(seed, box_count, threshold, per_class):
    rng = np.random.default_rng(seed)
    xyxy = cxcywh_to_xyxy(rng.uniform([-20, -20, 5, 5], [40, 40, 50, 50], (box_count, 4)).astype(np.float32))
    scores = rng.integers(0, 20, box_count).astype(np.float32) / 20  # with ties and zeros
    class_ids = rng.integers(0, 3 if per_class else 1, box_count)
    overlaps = (box_iou(xyxy, xyxy) > threshold) & (class_ids[:, None] == class_ids)
    expected = []
    for index in sorted(range(box_count), key=lambda index: -scores[index]):
        if not overlaps[index, expected].any():
            expected.append(index)
    assert nms(xyxy, scores, threshold, class_ids if per_class else None).tolist() == expected
