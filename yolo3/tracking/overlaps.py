"""Finding the duplicate, occluded and partial boxes of one frame from their overlaps."""

import numpy as np

from yolo3.arrays import Floats, Indices
from yolo3.boxes import SAME_OBJECT_IOU, box_area
from yolo3.tracking.neighbors import find_overlapping_pairs
from yolo3.tracking.tracks import Mask

# Both are fractions of the smaller box.
_OCCLUDING_OVERLAP = 0.25  # Above this, a box also contains the colors of another object.
_PART_OVERLAP = 0.5  # Above this, two boxes of one class may show the same object.


class Overlaps:
    """The overlapping pairs among boxes that are sorted by descending score.

    A box that nearly equals a better one, such as a car's second label, is a duplicate. The rest are primary.
    """

    def __init__(self, xyxy: Floats) -> None:
        first, second, intersections = find_overlapping_pairs(xyxy)
        areas = np.maximum(box_area(xyxy), 1)
        is_duplicate_pair = intersections > SAME_OBJECT_IOU * (areas[first] + areas[second] - intersections)
        is_primary = np.ones(len(xyxy), bool)
        representatives = np.arange(len(xyxy))
        for better, worse in zip(first[is_duplicate_pair], second[is_duplicate_pair], strict=True):
            if is_primary[better] and is_primary[worse]:
                is_primary[worse] = False
                representatives[worse] = better
        self.primary_indices: Indices = is_primary.nonzero()[0]
        # For each box, the position in `primary_indices` of itself or of the box that it duplicates.
        self.groups: Indices = self.primary_indices.searchsorted(representatives)

        keep_mask = is_primary[first] & is_primary[second]
        self._fractions = (intersections / np.minimum(areas[first], areas[second]))[keep_mask]
        self._better = self.groups[first[keep_mask]]
        self._worse = self.groups[second[keep_mask]]

    def find_occluded(self, is_strong: Mask) -> Mask:
        """Return which primary boxes are overlapped by one that reaches the score threshold."""
        is_occluded = np.zeros(len(is_strong), bool)
        is_large = self._fractions > _OCCLUDING_OVERLAP
        is_occluded[self._better[is_large & is_strong[self._worse]]] = True
        is_occluded[self._worse[is_large & is_strong[self._better]]] = True
        return is_occluded

    def find_parts(self, class_ids: Indices, is_strong: Mask, is_matched: Mask) -> Mask:
        """Return which unmatched primary boxes show another's object again, such as a person's upper half."""
        is_part = np.zeros(len(is_strong), bool)
        is_nested = (self._fractions > _PART_OVERLAP) & (class_ids[self._better] == class_ids[self._worse])
        is_part[self._worse[is_nested & is_strong[self._better]]] = True
        is_part[self._better[is_nested & (is_strong & is_matched)[self._worse]]] = True
        return is_part & ~is_matched
