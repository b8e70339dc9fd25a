"""The latency of a model on this machine: measured, and predicted per layer from a few measurements."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from yolo3.arrays import Indices, Pixels
from yolo3.detector import YOLO
from yolo3.model.base import Model
from yolo3.model.layers import Conv, Dropout, Layer, Route
from yolo3.shrink.graph import is_dense_conv
from yolo3.shrink.pruning import Pruner

_REPEAT_COUNT = 7
_MIN_MEASUREMENT_SECONDS = 0.03
_FIT_ITERATIONS = 200


class Latency(NamedTuple):
    """The milliseconds per image of the teacher and of a student, measured side by side."""

    teacher_ms: float
    student_ms: float

    @property
    def speedup(self) -> float:
        return self.teacher_ms / self.student_ms


class LatencyBenchmark:
    """Times the resizing of `pixels` and the forward pass, on one CPU core or on the GPU."""

    def __init__(
        self, teacher: Model, pixels: Pixels, gpu_num: int, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._pixels = pixels
        self._gpu_num = gpu_num
        self._clock = clock
        self._teacher_detector = self._open_detector(teacher)

    def measure_latency(self, student: Model) -> Latency:
        """Return the median latencies of the teacher and `student`.

        The two are timed alternately, so that other load on the machine slows both equally.
        """
        student_detector = self._open_detector(student)
        latencies = [
            Latency(self._time_detector(self._teacher_detector), self._time_detector(student_detector))
            for _ in range(_REPEAT_COUNT)
        ]
        teacher_ms = statistics.median(latency.teacher_ms for latency in latencies)
        speedup = statistics.median(latency.speedup for latency in latencies)
        return Latency(teacher_ms, teacher_ms / speedup)

    def _open_detector(self, model: Model) -> YOLO:
        detector = YOLO(model, score=1, gpu_num=self._gpu_num, threads=1)
        self._time_detector(detector)  # a warm-up, since the first call compiles the network
        return detector

    def _time_detector(self, detector: YOLO) -> float:
        """Return the mean milliseconds per image, over full batches for `_MIN_MEASUREMENT_SECONDS`."""
        batch = [self._pixels] * detector.engine.batch_size
        image_count = 0
        elapsed_seconds = 0.0
        start_time = self._clock()
        while elapsed_seconds < _MIN_MEASUREMENT_SECONDS:
            if len(batch) == 1:
                detector.detect(self._pixels)
            else:
                list(detector.detect_many(batch))
            image_count += len(batch)
            elapsed_seconds = self._clock() - start_time
        return 1000 * elapsed_seconds / image_count


class LatencyPredictor:
    """Predicts each layer's latency as a cost per multiplication plus a cost per value that it writes.

    The two costs are fitted to six measurements, at widths between `min_widths` and those of `pruner`.
    """

    def __init__(self, pruner: Pruner, benchmark: LatencyBenchmark, min_widths: Indices) -> None:
        architecture = pruner.model.architecture
        layers = architecture.layers
        units_by_layer, groups = pruner.channel_groups
        self._input_channel_count = architecture.channels
        self._channels_per_unit = np.array(  # (layers, groups)
            [[np.sum(units == group[0]) for group in groups] for units in units_by_layer]
        )
        channel_counts = np.array(list(map(len, units_by_layer)))
        self._fixed_channel_counts = channel_counts - self._channels_per_unit @ pruner.widths

        cell_counts = np.array([shape.height * shape.width for shape in architecture.shapes], float)
        tap_counts = np.array([layer.size**2 if isinstance(layer, Conv) else 1 for layer in layers])
        is_dense = np.array(list(map(is_dense_conv, layers)))
        writes_output = np.array([not _is_identity(layer) for layer in layers])
        self._multiplications_per_channel_pair = cell_counts * tap_counts * is_dense
        self._writes_per_channel = cell_counts * np.where(is_dense, 1, np.sqrt(tap_counts)) * writes_output

        rows = []
        for widths in _choose_probe_widths(pruner.widths, min_widths):
            relative_latency = 1 / benchmark.measure_latency(pruner.prune_channels(widths)).speedup
            operation_counts = [*self._count_operations(widths).sum(axis=1), 1]  # 1 is a constant overhead
            rows.append(np.array(operation_counts) / relative_latency)
        self._operation_costs = _fit_positive_coefficients(np.array(rows))[:2]

    def predict_layer_latencies(self, widths: Indices) -> np.ndarray:
        """Return the latency of each layer at `widths`, as a fraction of the teacher's total latency."""
        return self._operation_costs @ self._count_operations(widths)

    def _count_operations(self, widths: Indices) -> np.ndarray:
        """Return each layer's multiplications and written values at `widths`, with shape (2, layers)."""
        output_channels = self._fixed_channel_counts + self._channels_per_unit @ widths
        input_channels = np.append(self._input_channel_count, output_channels[:-1])
        multiplications = self._multiplications_per_channel_pair * input_channels * output_channels
        return np.stack([multiplications, self._writes_per_channel * output_channels])


def _is_identity(layer: Layer) -> bool:
    return isinstance(layer, Dropout) or (isinstance(layer, Route) and len(layer.sources) == 1)


def _choose_probe_widths(full_widths: Indices, min_widths: Indices) -> list[Indices]:
    """Return widths that separate the two costs: early layers write many values, and multiply few."""
    is_early = np.arange(len(full_widths)) < len(full_widths) / 3
    half_widths = np.maximum(full_widths // 2, min_widths)
    mixed_widths = [
        np.where(is_narrow, min_widths, widths)
        for widths in (full_widths, half_widths)
        for is_narrow in (is_early, ~is_early)
    ]
    return [*mixed_widths, full_widths, min_widths]


def _fit_positive_coefficients(rows: np.ndarray) -> np.ndarray:
    """Return the least-squares solution of `rows @ coefficients = 1`.

    Multiplicative updates keep the coefficients positive, however noisy the measurements are.
    """
    coefficients = 1 / rows.mean(axis=0)
    for _ in range(_FIT_ITERATIONS):
        coefficients *= rows.sum(axis=0) / (rows.T @ (rows @ coefficients))
    return coefficients
