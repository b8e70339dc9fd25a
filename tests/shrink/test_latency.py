"""Latency measurement and prediction. Tests of the real clock assert only orderings with a wide margin."""

import itertools

import numpy as np
import pytest

from tests.support.squares import make_scene
from yolo3 import YOLO
from yolo3.formats import open_model
from yolo3.shrink import shrink_model
from yolo3.shrink.latency import Latency, LatencyBenchmark, LatencyPredictor
from yolo3.shrink.pruning import CalibrationImage, Pruner


@pytest.fixture
def pruner(teacher_path):
    image = CalibrationImage(make_scene(), np.empty((0, 4), np.float32))
    return Pruner(open_model(teacher_path).load(), [image])


def test_benchmark_alternates_the_models_and_takes_medians(pruner, monkeypatch):
    teacher = pruner.model
    student = pruner.prune_channels([3, 3])
    teacher_size = teacher.architecture.parameter_count
    student_size = student.architecture.parameter_count
    load_factors = [50, 1, 1, 9, 1, 1, 3, 1]  # of the warm-up, and then of each repetition
    durations = {
        teacher_size: (0.2 * factor for factor in load_factors),
        student_size: (0.05 * factor for factor in load_factors),
    }
    calls = []

    def record_call(detector, pixels):
        size = detector.model.spec.architecture.parameter_count
        calls.append((size, next(durations[size])))

    monkeypatch.setattr(YOLO, "detect", record_call)
    benchmark = LatencyBenchmark(teacher, make_scene(), 0, clock=lambda: sum(seconds for _, seconds in calls))
    assert benchmark.measure_latency(student) == pytest.approx(Latency(teacher_ms=200, student_ms=50))
    assert [size for size, _ in calls] == [teacher_size, student_size] * len(load_factors)


def test_predictor_fits_latencies_that_are_proportional_to_multiplications(pruner):
    def compute_latency(first_width, second_width):
        multiplications = 128**2 * (3 + second_width) * first_width + 8**2 * second_width * 8
        return multiplications / 1e7

    class SimulatedBenchmark:
        def measure_latency(self, student):
            widths = (layer.filters for layer in student.architecture.layers[:2])
            return Latency(compute_latency(96, 96), compute_latency(*widths))

    predictor = LatencyPredictor(pruner, SimulatedBenchmark(), np.array([16, 16]))
    for widths in itertools.product([32, 64, 96], repeat=2):
        expected_fraction = compute_latency(*widths) / compute_latency(96, 96)
        predicted_fraction = predictor.predict_layer_latencies(np.array(widths)).sum()
        assert predicted_fraction == pytest.approx(expected_fraction, abs=0.05)


def test_real_benchmark_orders_models_by_size(pruner):
    medium_model = pruner.prune_channels([32, 32])
    benchmark = LatencyBenchmark(medium_model, make_scene(scale=4), gpu_num=0)
    smaller_model = pruner.prune_channels([3, 3]).with_input_size((32, 32))
    larger_model = pruner.model.with_input_size((512, 512))
    assert (
        benchmark.measure_latency(larger_model).speedup < 1 < benchmark.measure_latency(smaller_model).speedup
    )


def test_shrink_reaches_its_speedup_with_the_real_benchmark(teacher_path, dataset_path):
    result = shrink_model(teacher_path, dataset_path, "small.keras", speedup=1.5, epochs=1, gpu_num=0)
    assert 0 < 1.5 * result.after.milliseconds <= result.before.milliseconds
    assert result.after.megabytes < result.before.megabytes
