"""The `Detections` type."""

import numpy as np
import pytest

from yolo3 import Detections

CLASS_NAMES = ("red", "green", "blue")


@pytest.fixture
def detections():
    xyxy = np.float32([[1.234, 2, 3, 4], [5, 6, 7, 8]])
    return Detections(xyxy, np.float32([0.9, 0.5]), np.array([0, 2]), CLASS_NAMES, np.array([7, -1]))


def test_mask_filters_all_arrays(detections):
    selected = detections[detections.class_ids == 2]
    assert selected.names == ["blue"]
    assert selected.xyxy.tolist() == [[5, 6, 7, 8]]
    assert selected.scores.tolist() == [0.5]
    assert selected.track_ids.tolist() == [-1]


@pytest.mark.parametrize(("index", "expected"), [(0, ["red"]), (slice(1, None), ["blue"])])
def test_integer_and_slice_select_rows(detections, index, expected):
    assert detections[index].names == expected


def test_names_compare_elementwise_with_string(detections):
    assert detections[detections.names == "red"].names == ["red"]
    assert detections[detections.names != "red"].names == ["blue"]


def test_arrays_of_different_lengths_are_rejected(detections):
    with pytest.raises(ValueError, match="shapes"):
        Detections(detections.xyxy[:1], detections.scores, detections.class_ids, CLASS_NAMES)


def test_json_keys_order_and_rounding(detections):
    row = detections.to_row((48, 64))
    assert list(row.items())[:2] == [("width", 64), ("height", 48)]
    assert [list(fields.items()) for fields in row["detections"]] == [
        [("box", [1.23, 2, 3, 4]), ("score", 0.9), ("class_id", 0), ("class_name", "red"), ("track_id", 7)],
        [("box", [5, 6, 7, 8]), ("score", 0.5), ("class_id", 2), ("class_name", "blue"), ("track_id", None)],
    ]
