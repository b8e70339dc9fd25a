"""Generates anchors, which SSD calls priors, from sizes and aspect ratios."""

from collections.abc import Sequence

import numpy as np

from yolo3.arrays import Floats
from yolo3.errors import InvalidOptionError, Yolo3Error

MAX_PRIORS = 2**28


def multibox_prior(height: int, width: int, sizes: Sequence[float], ratios: Sequence[float]) -> Floats:
    """Return (1, height * width * A, 4) xyxy anchors as fractions of the image, by row, column and anchor.

    Each pixel has the A anchors of `make_size_ratio_pairs`, centered on (x / width, y / height).
    """
    corner_offsets = compute_corner_offsets(make_size_ratio_pairs(sizes, ratios))  # (A, 4)
    if min(height, width) < 1 or height * width * len(corner_offsets) > MAX_PRIORS:
        raise Yolo3Error(f"{width}x{height} pixels must have from 1 to {MAX_PRIORS:,} anchors in total")
    x, y = np.meshgrid(np.arange(width) / width, np.arange(height) / height)
    centers = np.stack([x, y, x, y], -1, dtype=np.float32)  # (H, W, 4)
    return (centers[:, :, None] + corner_offsets).reshape(1, -1, 4)


def make_size_ratio_pairs(sizes: Sequence[float], ratios: Sequence[float]) -> list[tuple[float, float]]:
    """Pair the first size with every ratio, and then the other sizes with the first ratio."""
    for name, values in (("sizes", sizes), ("ratios", ratios)):
        if len(values) == 0 or not all(0 < value < np.inf for value in values):
            raise InvalidOptionError(name, values, "one or more positive numbers")
    return [(sizes[0], ratio) for ratio in ratios] + [(size, ratios[0]) for size in sizes[1:]]


def compute_corner_offsets(size_ratio_pairs: list[tuple[float, float]]) -> Floats:
    """Return the (A, 4) xyxy corners of the anchors, relative to their center."""
    sizes, ratios = np.transpose(size_ratio_pairs)
    half_wh = np.stack([sizes * np.sqrt(ratios), sizes / np.sqrt(ratios)], axis=1) / 2
    return np.hstack([-half_wh, half_wh], dtype=np.float32)
