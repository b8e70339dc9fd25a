"""Spatial queries whose time and memory are near linear in the number of boxes."""

from typing import Any

import cv2
import numpy as np

from yolo3.arrays import Floats, Indices
from yolo3.boxes import intersection_area

_EXACT_KD_TREE: dict[str, Any] = {"algorithm": 4}  # FLANN_INDEX_KDTREE_SINGLE
_EXACT_SEARCH: dict[str, Any] = {"checks": -1}  # FLANN_CHECKS_UNLIMITED
_MAX_BRUTE_FORCE_COUNT = 128  # Up to this many boxes, testing every pair is faster than building a grid.


def find_nearest_points(queries_xy: np.ndarray, points_xy: np.ndarray, max_count: int) -> Indices:
    """Return the indices of the `max_count` points nearest to each of M queries, in any order, as (M, K)."""
    if len(points_xy) <= max_count or not len(queries_xy):
        indices = np.arange(min(len(points_xy), max_count))
        return indices[None].repeat(len(queries_xy), axis=0)
    tree = cv2.flann.Index(points_xy.astype(np.float32), _EXACT_KD_TREE)
    nearest, _ = tree.knnSearch(queries_xy.astype(np.float32), max_count, params=_EXACT_SEARCH)
    return np.asarray(nearest, np.intp)


def find_overlapping_pairs(xyxy: Floats) -> tuple[Indices, Indices, Floats]:
    """Return the lower index, the higher index and the intersection area of each overlapping pair.

    The pairs are sorted by the lower index, then by the higher.
    """
    if len(xyxy) <= _MAX_BRUTE_FORCE_COUNT:
        area_matrix = intersection_area(xyxy[:, None], xyxy)  # (N, N)
        first, second = area_matrix.nonzero()
        areas = area_matrix[first, second]
    else:
        first, second = _find_pairs_in_same_cell(xyxy)
        areas = intersection_area(xyxy[first], xyxy[second])
    keep_mask = (first < second) & (areas > 0)
    return first[keep_mask], second[keep_mask], areas[keep_mask]


def _find_pairs_in_same_cell(xyxy: Floats) -> tuple[Indices, Indices]:
    """Return the sorted, distinct index pairs of the boxes that share a cell of a uniform grid."""
    # With the root mean square of their sizes as the cell size, any N boxes cover O(N) cells.
    sizes_wh = np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1).astype(float)
    cell_wh = np.sqrt(np.mean(sizes_wh**2, axis=0))
    starts_xy = xyxy[:, :2] - xyxy[:, :2].min(axis=0)
    first_cells = (starts_xy / cell_wh).astype(np.intp)  # (N, 2)
    last_cells = ((starts_xy + sizes_wh) / cell_wh).astype(np.intp)
    column_counts, row_counts = (last_cells - first_cells + 1).T

    box_indices, offsets = _enumerate_ranges(column_counts * row_counts)
    row_offsets, column_offsets = np.divmod(offsets, column_counts[box_indices])
    rows = first_cells[box_indices, 1] + row_offsets
    columns = first_cells[box_indices, 0] + column_offsets
    cell_ids = rows * (columns.max() + 1) + columns
    order = np.argsort(cell_ids, kind="stable")
    cell_ids = cell_ids[order]
    box_indices = box_indices[order]

    later_counts = np.searchsorted(cell_ids, cell_ids, side="right") - np.arange(len(cell_ids)) - 1
    entries, offsets = _enumerate_ranges(later_counts)
    pair_codes = np.unique(box_indices[entries] * len(xyxy) + box_indices[entries + 1 + offsets])
    return np.divmod(pair_codes, len(xyxy))


def _enumerate_ranges(lengths: Indices) -> tuple[Indices, Indices]:
    """Return every (i, j) with j in `range(lengths[i])`, as two arrays."""
    range_indices = np.repeat(np.arange(len(lengths)), lengths)
    range_starts = np.cumsum(lengths) - lengths
    return range_indices, np.arange(len(range_indices)) - range_starts[range_indices]
