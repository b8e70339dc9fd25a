"""The views of the validation images, and the comparison of a student with its teacher."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo3 import YOLO
from yolo3.datasets import Sample, read_dataset
from yolo3.evaluation import evaluate
from yolo3.shrink import Comparison
from yolo3.shrink.validation import StudentEvaluator, choose_view_count
from yolo3.shrink.views import View, create_views

LOSSLESS = Comparison(
    ap=0.5,
    ap50=0.8,
    loss=0,
    augmented_loss=0,
    standard_error=4,
    agreement=1,
    min_agreement=0.9,
    image_count=11,
    object_count=12,
    views_per_image=32,
)


def create_sample(size_hw, xyxy):
    return Sample.from_boxes(
        Path("a.png"), size_hw, np.float32([xyxy]), np.zeros(1, np.intp), np.zeros(1, bool)
    )


@st.composite
def draw_sample(draw):
    height, width = draw(st.tuples(st.integers(1, 200), st.integers(1, 200)))
    left, right = sorted(draw(st.sets(st.integers(0, width), min_size=2, max_size=2)))
    top, bottom = sorted(draw(st.sets(st.integers(0, height), min_size=2, max_size=2)))
    return create_sample((height, width), [left, top, right, bottom])


@pytest.fixture
def validation(dataset_path):
    dataset = read_dataset(dataset_path)
    return replace(dataset, samples=dataset.samples[:4])


@pytest.fixture
def evaluator(teacher_path, validation):
    return StudentEvaluator(YOLO(teacher_path), validation, allow_flip=True)


@given(draw_sample(), st.integers(0, 1000))
def test_object_in_any_view_maps_back_to_its_label(sample, seed):
    left, top, right, bottom = sample.xyxy[0].astype(int)
    pixels = np.zeros((*sample.size_hw, 3), np.uint8)
    pixels[top:bottom, left:right] = 255
    for view in create_views(sample, 5, allow_flip=True, rng=np.random.default_rng(seed)):
        rows, columns = np.nonzero(view.render_image(pixels)[..., 0] == 255)
        view_xyxy = np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
        np.testing.assert_array_equal(view.restore_boxes(view_xyxy, sample.size_hw), sample.xyxy)


@pytest.mark.parametrize(("allow_flip", "expected_count"), [(True, 16), (False, 0)])
def test_half_of_the_views_are_flipped_if_allowed(allow_flip, expected_count):
    views = create_views(
        create_sample((100, 100), [40, 40, 60, 60]), 32, allow_flip, np.random.default_rng(0)
    )
    assert sum(view.is_flipped for view in views) == expected_count


def test_views_start_unmodified_and_then_both_crop_and_pad():
    first, *others = create_views(
        create_sample((100, 100), [40, 40, 60, 60]), 32, True, np.random.default_rng(0)
    )
    assert first == View()
    assert min(view.left for view in others) < 0 < max(view.left for view in others)


@pytest.mark.parametrize(
    ("image_count", "object_count", "expected_count"),
    [(11, 12, 32), (29, 400, 5), (100, 20, 16), (200, 1000, 1), (5000, 3, 1)],
)
def test_view_count_follows_image_and_object_counts(image_count, object_count, expected_count):
    assert choose_view_count(image_count, object_count) == expected_count


@pytest.mark.parametrize(
    ("changes", "expected_max_loss"),
    [
        ({}, 0),
        ({"loss": 5.4, "augmented_loss": 5.4}, 5.4),
        ({"loss": 3, "augmented_loss": -2}, 3),
        ({"loss": -2, "augmented_loss": 3}, 3),
        ({"loss": -2, "augmented_loss": -2, "agreement": 0.5}, 40),
        ({"agreement": 0.5, "min_agreement": None}, 0),
    ],
)
def test_worst_measurement_decides_whatever_the_standard_error(changes, expected_max_loss):
    comparison = replace(LOSSLESS, **changes)
    assert comparison.is_within(expected_max_loss + 1e-9)
    assert not comparison.is_within(expected_max_loss - 0.01)


def test_teacher_is_within_zero_loss_of_itself(teacher_path, evaluator):
    comparison = evaluator.compare_student(YOLO(teacher_path))
    assert comparison == evaluator.teacher_comparison
    assert comparison.required_max_loss == 0
    assert (comparison.image_count, comparison.object_count, comparison.views_per_image) == (4, 8, 32)


def test_loss_equals_the_difference_that_eval_reports(teacher_path, validation, evaluator):
    student = YOLO(teacher_path, only=["red"])
    expected_loss = 100 * (evaluate(YOLO(teacher_path), validation).ap - evaluate(student, validation).ap)
    assert expected_loss > 1
    assert evaluator.compare_student(student).loss == pytest.approx(expected_loss)


def test_student_without_one_of_two_classes_has_half_the_agreement(teacher_path, evaluator):
    comparison = evaluator.compare_student(YOLO(teacher_path, only=["red"]))
    assert comparison.agreement == pytest.approx(evaluator.teacher_comparison.agreement / 2, abs=0.01)


@pytest.mark.parametrize("view_count", [1, 8])
def test_repeated_views_do_not_reduce_the_standard_error(teacher_path, validation, view_count, monkeypatch):
    monkeypatch.setattr("yolo3.shrink.views._MAX_MARGIN_FRACTION", 0)
    monkeypatch.setattr("yolo3.shrink.validation._MAX_VIEWS_PER_IMAGE", view_count)
    teacher = YOLO(teacher_path)
    evaluator = StudentEvaluator(teacher, validation, allow_flip=False)
    detections = evaluator._detect_views(teacher)
    detections[:view_count] = [detections[0][:0]] * view_count  # the student misses the first of four images
    monkeypatch.setattr(evaluator, "_detect_views", lambda _: detections)
    comparison = evaluator.compare_student(teacher)
    # The losses of the images are 100, 0, 0 and 0: their mean and its standard error are both 25.
    assert (comparison.augmented_loss, comparison.standard_error) == pytest.approx((25, 25), abs=1)


def test_single_image_has_no_standard_error(teacher_path, validation):
    evaluator = StudentEvaluator(
        YOLO(teacher_path), replace(validation, samples=validation.samples[:1]), True
    )
    assert evaluator.teacher_comparison.standard_error is None
