"""Cheap appearance features: a color histogram each of the top, the middle and the bottom of a box."""

import numpy as np
from numpy.typing import NDArray

from yolo3.arrays import Floats, Indices, Pixels

# (N, FEATURE_SIZE): the square root of each histogram bin's fraction, times 255.
AppearanceFeatures = NDArray[np.uint8]

_BAND_COUNT = 3
_COLOR_COUNT = 4**3  # The top two bits of each channel select a bin.
FEATURE_SIZE = _BAND_COUNT * _COLOR_COUNT

# The sample grid, in fractions of a box. The outer columns lie beside the box, and sample the background.
_SAMPLE_ROWS = np.linspace(0.05, 0.95, 8 * _BAND_COUNT, dtype=np.float32)
_SAMPLE_COLUMNS = np.concatenate(
    [np.linspace(0.2, 0.8, 10), [-0.35, -0.2, -0.05, 1.05, 1.2, 1.35]], dtype=np.float32
)
_IS_BACKGROUND_COLUMN = (_SAMPLE_COLUMNS < 0) | (_SAMPLE_COLUMNS > 1)
_BAND_BY_ROW = np.arange(len(_SAMPLE_ROWS)) * _BAND_COUNT // len(_SAMPLE_ROWS)
# A box has a histogram for each band, followed by one for the background beside each band.
_HISTOGRAM_BY_SAMPLE = _BAND_BY_ROW[:, None] + _BAND_COUNT * _IS_BACKGROUND_COLUMN  # (rows, columns)
_BACKGROUND_WEIGHT = 0.3  # by which a color that also occurs in the background is suppressed
_CHUNK_SIZE = 128  # boxes at a time, so that the intermediate arrays stay in the CPU's cache


def compute_appearance_features(pixels: Pixels, xyxy: Floats) -> AppearanceFeatures:
    """Return the appearance features of the boxes `xyxy` in `pixels`."""
    features = np.empty((len(xyxy), FEATURE_SIZE), np.uint8)
    for start in range(0, len(xyxy), _CHUNK_SIZE):
        pixels = np.ascontiguousarray(pixels)  # A frame without boxes is never copied.
        chunk = slice(start, start + _CHUNK_SIZE)
        features[chunk] = _compute_histograms(pixels, xyxy[chunk])
    return features


def compute_appearance_distances(first: Floats, second: Floats, candidates: Indices) -> Floats:
    """Return the Hellinger distance, from 0 to 1, of each of M features to K others.

    Row i of the (M, K) result compares `first[i]` with `second[candidates[i]]`.
    """
    products = np.empty(candidates.shape, np.float32)
    for start in range(0, len(first), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        products[chunk] = np.vecdot(first[chunk, None], second[candidates[chunk]])
    squared_norms = np.vecdot(first, first)[:, None] * np.vecdot(second, second)[candidates]
    return np.sqrt(np.maximum(1 - products / np.sqrt(np.maximum(squared_norms, 1)), 0))


def _compute_histograms(pixels: Pixels, xyxy: Floats) -> AppearanceFeatures:
    height, width = pixels.shape[:2]
    left, top, right, bottom = xyxy.T[..., None]
    rows = (top + (bottom - top) * _SAMPLE_ROWS).astype(np.intp).clip(0, height - 1)
    columns = (left + (right - left) * _SAMPLE_COLUMNS).astype(np.intp).clip(0, width - 1)
    pixel_indices = width * rows[:, :, None] + columns[:, None]  # (N, rows, columns)
    levels = pixels.reshape(-1, 3).take(pixel_indices, axis=0) >> 6  # (N, rows, columns, 3)
    colors = levels[..., 0] << 4 | levels[..., 1] << 2 | levels[..., 2]
    histogram_indices = 2 * _BAND_COUNT * np.arange(len(xyxy))[:, None, None] + _HISTOGRAM_BY_SAMPLE
    bins = histogram_indices * _COLOR_COUNT + colors
    bin_counts = np.bincount(bins.ravel(), minlength=2 * FEATURE_SIZE * len(xyxy))
    counts = bin_counts.reshape(-1, 2, _BAND_COUNT, _COLOR_COUNT)  # (N, box and background, bands, colors)
    foreground = counts[:, 0] / (1 + _BACKGROUND_WEIGHT * counts[:, 1])
    fractions = foreground / foreground.sum(axis=-1, keepdims=True)
    return (255 * np.sqrt(fractions)).astype(np.uint8).reshape(-1, FEATURE_SIZE)
