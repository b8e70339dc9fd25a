"""Anchors, and the masks that assign them to a network's heads."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from yolo3.errors import Yolo3Error

Anchors = tuple[tuple[float, float], ...]  # width and height in input pixels
Mask = tuple[int, ...]  # the indices of one head's anchors
Masks = Sequence[Sequence[int]]  # one for each head, in the order of the heads

# By head count, coarsest head first. The published yolov3-tiny weights were trained with these two masks,
# which share anchor 3 and leave anchor 0 unused.
STANDARD_MASKS = {2: ((3, 4, 5), (1, 2, 3)), 3: ((6, 7, 8), (3, 4, 5), (0, 1, 2))}
STANDARD_ANCHORS_PER_HEAD = 3


def to_anchors(values: ArrayLike) -> Anchors:
    """Convert `values`, which alternate between width and height, to pairs of floats."""
    return tuple((width, height) for width, height in np.reshape(values, (-1, 2)).astype(float).tolist())


def get_standard_masks(head_count: int, anchor_count: int) -> Sequence[Mask]:
    """Return YOLOv3's or YOLOv3-tiny's masks, or raise if the counts are those of neither."""
    if head_count not in STANDARD_MASKS or anchor_count != STANDARD_ANCHORS_PER_HEAD * head_count:
        raise Yolo3Error(f"{head_count} heads and {anchor_count} anchors: expected 2 and 6, or 3 and 9")
    return STANDARD_MASKS[head_count]


def make_default_masks(head_count: int, anchors_per_head: int) -> Sequence[Mask]:
    """Return the standard masks if there are any for these counts, as keras-yolo3 does, else even masks."""
    if head_count in STANDARD_MASKS and anchors_per_head == STANDARD_ANCHORS_PER_HEAD:
        return STANDARD_MASKS[head_count]
    return make_even_masks(head_count, anchors_per_head)


def make_even_masks(head_count: int, anchors_per_head: int) -> list[Mask]:
    """Return masks that use each anchor once, for heads that are ordered from coarsest to finest."""
    return make_masks_by_stride(range(head_count, 0, -1), [anchors_per_head] * head_count)


def make_masks_by_stride(strides: Sequence[float], mask_sizes: Sequence[int]) -> list[Mask]:
    """Return masks that use each anchor once, for heads with `strides` in any order.

    Anchors are sorted by size, so the head with the smallest stride gets the first ones.
    """
    masks: list[Mask] = [()] * len(strides)
    start = 0
    for head_index in sorted(range(len(strides)), key=lambda index: strides[index]):
        end = start + mask_sizes[head_index]
        masks[head_index] = tuple(range(start, end))
        start = end
    return masks


def format_masks(masks: Masks) -> str:
    """Return `masks` in the notation of the command line, such as `3,4,5/0,1,2`."""
    return "/".join(",".join(map(str, mask)) for mask in masks)
