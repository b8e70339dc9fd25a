"""The spatial queries, against comparing all pairs."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yolo3.boxes import intersection_area
from yolo3.tracking.neighbors import find_nearest_points, find_overlapping_pairs


@given(st.integers(0, 1000), st.sampled_from([0, 5, 200]), st.sampled_from([0, 3, 17, 300]))
def test_nearest_points_are_exact(seed, query_count, point_count):
    rng = np.random.default_rng(seed)
    queries_xy, points_xy = (rng.integers(0, 200, (count, 2)) for count in (query_count, point_count))
    distances = ((queries_xy[:, None] - points_xy) ** 2).sum(axis=2)
    nearest = find_nearest_points(queries_xy, points_xy, 16)
    np.testing.assert_array_equal(
        np.sort(np.take_along_axis(distances, nearest, 1)), np.sort(distances)[:, :16]
    )


@given(st.integers(0, 1000), st.sampled_from([0, 1, 40, 300]), st.sampled_from([0.1, 2]))
def test_overlapping_pairs_are_exact_for_boxes_of_any_size(seed, box_count, log_size_deviation):
    rng = np.random.default_rng(seed)
    starts_xy = rng.uniform(-100, 500, (box_count, 2))
    xyxy = np.float32(
        np.hstack([starts_xy, starts_xy + rng.lognormal(3, log_size_deviation, (box_count, 2))])
    )
    expected_areas = np.triu(intersection_area(xyxy[:, None], xyxy), 1)
    first, second, areas = find_overlapping_pairs(xyxy)
    np.testing.assert_array_equal([first, second], expected_areas.nonzero())
    np.testing.assert_array_equal(areas, expected_areas[first, second])
