"""Scaling images of more than 8 bits to 8. Their files seldom state which range their values span."""

import numpy as np

from yolo3.arrays import Pixels

_INTEGER_WHITE_LEVELS = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_FLOAT_WHITE_LEVELS = (1, 255, 65535)
_MAX_OVERSHOOT = 1.25  # Resampling and sharpening push floats past their white level, up to this factor.
_OUTLIER_FRACTION = 1e-4  # of the values at each end of the range, such as hot pixels
_MIN_OUTLIER_COUNT = 9  # at each end, in an image of at least `_MIN_VALUES_FOR_OUTLIERS` values
_MIN_VALUES_FOR_OUTLIERS = 4000
_STRIP_ROW_COUNT = 256  # Converting in strips keeps the float32 temporaries small.


def scale_to_uint8(array: np.ndarray) -> Pixels:
    """Return `array` as uint8, where white is the lowest standard level that holds the data.

    Outliers are clipped.
    """
    black, white = _find_black_and_white_levels(array)
    scaled = np.empty(array.shape, np.uint8)
    for start in range(0, len(array), _STRIP_ROW_COUNT):
        rows = slice(start, start + _STRIP_ROW_COUNT)
        values = np.nan_to_num(array[rows].astype(np.float32), nan=black).clip(black, white)
        scaled[rows] = np.rint((values - black) * (255 / (white - black or 1)))
    return scaled


def _find_black_and_white_levels(array: np.ndarray) -> tuple[float, float]:
    """Return the values of `array` that map to 0 and to 255."""
    if array.dtype.kind == "f":
        minimum, maximum = _find_data_range(array[np.isfinite(array)])
        white_levels = [
            level
            for level in _FLOAT_WHITE_LEVELS
            if level / 4 <= maximum <= level * _MAX_OVERSHOOT and minimum <= level
        ]
    else:
        minimum, maximum = _find_data_range(array.flatten())
        white_levels = [level for level in _INTEGER_WHITE_LEVELS if maximum <= level]
    if white_levels:
        return min(minimum, 0), white_levels[0]
    # Measurements, such as temperatures and depths, have no standard range and are stretched.
    return minimum if minimum < maximum else 0, maximum


def _find_data_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of `values`, without outliers and no-data values such as -9999.

    This sorts `values` in place.
    """
    if not values.size:
        return 0, 0
    values.sort()
    values = _trim_outliers(values)
    minimum = float(values[0])
    maximum = float(values[-1])
    inner = _trim_outliers(values[values.searchsorted(values[0], "right") : values.searchsorted(values[-1])])
    if not inner.size:
        return minimum, maximum
    # An extreme value that lies far from all others marks missing data.
    inner_minimum = float(inner[0])
    inner_maximum = float(inner[-1])
    magnitude = max(inner_maximum - inner_minimum, abs(inner_maximum), abs(inner_minimum))
    is_minimum_no_data = minimum < 0 and inner_minimum - minimum > magnitude / 2
    max_gap = magnitude * (2 if maximum == _INTEGER_WHITE_LEVELS[-1] else 4)
    is_maximum_no_data = maximum - inner_maximum > max_gap
    return inner_minimum if is_minimum_no_data else minimum, inner_maximum if is_maximum_no_data else maximum


def _trim_outliers(sorted_values: np.ndarray) -> np.ndarray:
    outlier_count = int(_OUTLIER_FRACTION * sorted_values.size)
    if sorted_values.size >= _MIN_VALUES_FOR_OUTLIERS:
        outlier_count = max(outlier_count, _MIN_OUTLIER_COUNT)
    return sorted_values[outlier_count : sorted_values.size - outlier_count]
