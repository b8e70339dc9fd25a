"""Splitting a large image into overlapping tiles, and merging their detections.

An object smaller than the overlap lies entirely within some tile. Larger objects are left to tiles of twice
the size, and so on up to the entire image. So a box that a tile's edge truncates can simply be dropped.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo3.arrays import Pixels, SizeHW
from yolo3.boxes import box_area, intersection_area, nms
from yolo3.detections import Detections

_MIN_OVERLAP = 0.25  # as a fraction of a tile's side
_EDGE_MARGIN = 0.02  # A box within this fraction of a tile's side from an inner edge counts as truncated.
_CONTAINED_FRACTION = 0.8  # A box is inside another if that covers more than this fraction of its area.
_VISIBLE_FRACTION = 0.99  # A box crosses a tile's edge if the tile covers less than this fraction of it.


class Tile(NamedTuple):
    """A rectangle in pixels of the image."""

    left: int
    top: int
    right: int
    bottom: int

    def crop(self, pixels: Pixels) -> Pixels:
        return pixels[self.top : self.bottom, self.left : self.right]


def make_tiles(image_hw: SizeHW, tile_hw: SizeHW) -> list[Tile]:
    """Return tiles of `tile_hw`, then of twice that size, and so on. The last is the entire image."""
    row_spans = _make_spans(image_hw[0], tile_hw[0])
    column_spans = _make_spans(image_hw[1], tile_hw[1])
    tiles = [
        Tile(left, top, right, bottom)
        for (top, bottom), (left, right) in itertools.product(row_spans, column_spans)
    ]
    return tiles if len(tiles) == 1 else tiles + make_tiles(image_hw, (2 * tile_hw[0], 2 * tile_hw[1]))


def merge_tile_detections(
    tiles: Sequence[Tile], tile_detections: Sequence[Detections], iou: float, *, agnostic: bool
) -> Detections:
    """Merge `tile_detections`, each in pixels of its tile, into one result in pixels of the image.

    `tiles` is the result of `make_tiles`. `iou` and `agnostic` are the parameters of NMS.
    """
    untruncated = [
        _drop_truncated(detections, tile, image_tile=tiles[-1])
        for tile, detections in zip(tiles, tile_detections, strict=True)
    ]
    merged = Detections(
        np.concatenate([detections.xyxy for detections in untruncated]),
        np.concatenate([detections.scores for detections in untruncated]),
        np.concatenate([detections.class_ids for detections in untruncated]),
        tile_detections[0].class_names,
    )
    tile_xyxy = np.repeat(np.array(tiles, np.float32), list(map(len, untruncated)), axis=0)  # (N, 4)
    indices = nms(merged.xyxy, merged.scores, iou, None if agnostic else merged.class_ids)
    merged = merged[indices]
    return merged[~_find_fragments(merged, tile_xyxy[indices])]


def _make_spans(length: int, tile_length: int) -> list[tuple[int, int]]:
    """Return the start and the end of evenly spaced, overlapping tiles along one axis of `length`."""
    if length <= tile_length:
        return [(0, length)]
    step_count = math.ceil((length - tile_length) / (tile_length * (1 - _MIN_OVERLAP)))
    starts = [round(step * (length - tile_length) / step_count) for step in range(step_count + 1)]
    return [(start, start + tile_length) for start in starts]


def _drop_truncated(detections: Detections, tile: Tile, image_tile: Tile) -> Detections:
    """Return `detections` in pixels of the image, without those that touch an inner edge of `tile`."""
    xyxy = detections.xyxy + np.array(tile[:2] * 2, np.float32)
    margin = _EDGE_MARGIN * max(tile.right - tile.left, tile.bottom - tile.top)
    touches_inner_edge = (np.abs(xyxy - tile) < margin) & np.not_equal(tile, image_tile)  # (N, 4)
    shifted = Detections(xyxy, detections.scores, detections.class_ids, detections.class_names)
    return shifted[~touches_inner_edge.any(axis=1)]


def _find_fragments(detections: Detections, tile_xyxy: np.ndarray) -> np.ndarray:
    """Return a mask of the boxes inside a higher-scoring box of their class that crosses their tile's edge.

    `tile_xyxy` is the (N, 4) tile of each detection.
    """
    xyxy = detections.xyxy
    areas = box_area(xyxy)
    is_fragment = np.zeros(len(detections), bool)
    for tile in np.unique(tile_xyxy, axis=0):
        in_tile = np.flatnonzero((tile_xyxy == tile).all(axis=1))  # (K,)
        visible_areas = intersection_area(xyxy, tile)
        crossing = np.flatnonzero((visible_areas > 0) & (visible_areas < _VISIBLE_FRACTION * areas))  # (M,)
        overlaps = intersection_area(xyxy[in_tile, None], xyxy[crossing])  # (K, M)
        is_inside = overlaps > _CONTAINED_FRACTION * areas[in_tile, None]
        has_same_class = detections.class_ids[in_tile, None] == detections.class_ids[crossing]
        has_higher_score = crossing < in_tile[:, None]
        is_fragment[in_tile] = (is_inside & has_same_class & has_higher_score).any(axis=1)
    return is_fragment
