import pytest

from yolo3 import Yolo3Error
from yolo3.anchors import get_standard_masks, make_default_masks, make_masks_by_stride


@pytest.mark.parametrize(
    ("head_count", "anchors_per_head", "expected"),
    [
        (3, 3, [(6, 7, 8), (3, 4, 5), (0, 1, 2)]),
        (2, 3, [(3, 4, 5), (1, 2, 3)]),
        (2, 2, [(2, 3), (0, 1)]),
        (1, 3, [(0, 1, 2)]),
    ],
)
def test_make_default_masks(head_count, anchors_per_head, expected):
    assert list(make_default_masks(head_count, anchors_per_head)) == expected


def test_make_masks_by_stride_gives_first_anchors_to_finest_head():
    assert make_masks_by_stride([16, 8, 32], [2, 1, 3]) == [(1, 2), (0,), (3, 4, 5)]


@pytest.mark.parametrize(("head_count", "anchor_count"), [(1, 3), (2, 9), (3, 6)])
def test_get_standard_masks_rejects_other_counts(head_count, anchor_count):
    with pytest.raises(Yolo3Error):
        get_standard_masks(head_count, anchor_count)
