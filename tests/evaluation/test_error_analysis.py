"""The kinds of detection error, their costs, and label issues."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import labels
from tests.support.objects import make_evaluation
from yolo3.evaluation import evaluate

LEFT_EDGES = st.integers(0, 60)
CLASS_IDS = st.integers(0, 1)


def get_errors(evaluation):
    return evaluation.details()["per_image"][0]["errors"]


def summarize_error(error):
    """Return the kind of `error`, the left edge of its label, and the score of its detection."""
    label = error["label"]
    detection = error["detection"]
    return error["kind"], label and label["box"][0], detection and detection["score"]


def test_each_error_has_its_kind_label_and_detection():
    ground_truth = [(0, 0, ""), (20, 0, ""), (40, 0, ""), (60, 1, ""), (80, 1, ""), (100, 1, "")]
    detections = [
        (0, 0, 0.9),
        (1, 0, 0.8),
        (20, 1, 0.7),
        (45, 0, 0.6),
        (200, 0, 0.5),
        (105, 1, 0.2),
        (60, 1, 0.1),
    ]
    errors = get_errors(make_evaluation(ground_truth, detections, threshold=0.3))
    assert list(map(summarize_error, errors)) == [
        ("missed", 60, 0.1),
        ("missed", 80, None),
        ("missed", 100, 0.2),
        ("duplicate", 0, 0.8),
        ("wrong_class", 20, 0.7),
        ("badly_placed", 40, 0.6),
        ("background", None, 0.5),
    ]


def test_second_class_on_one_object_is_a_wrong_class():
    evaluation = make_evaluation([(0, 0, "")], [(0, 0, 0.9), (0, 1, 0.8)], threshold=0.5)
    assert [error["kind"] for error in get_errors(evaluation)] == ["wrong_class"]
    assert evaluation.compute_confusion_matrix().tolist() == [[1, 1, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("kind", "detections", "expected_cost"),
    [
        ("missed", [(0, 0, 0.9)], 1 / 2),
        ("wrong_class", [(0, 0, 0.9), (20, 1, 0.8)], 1 / 2),
        ("badly_placed", [(0, 0, 0.9), (25, 0, 0.8), (26, 0, 0.7)], 1 / 2),
        ("duplicate", [(0, 0, 0.9), (1, 0, 0.8), (20, 0, 0.7)], 1 / 6),
        ("background", [(99, 0, 0.9), (0, 0, 0.8), (20, 0, 0.7)], 1 / 3),
    ],
)
def test_only_kind_of_error_costs_all_lost_ap(kind, detections, expected_cost):
    costs = make_evaluation([(0, 0, ""), (20, 0, "")], detections).error_costs
    assert costs == pytest.approx(dict.fromkeys(costs, 0) | {kind: expected_cost})


@given(
    st.lists(st.tuples(LEFT_EDGES, CLASS_IDS, st.sampled_from(["", "", "hard", "crowd"])), max_size=6),
    st.lists(st.tuples(LEFT_EDGES, CLASS_IDS, st.floats(0.01, 1)), max_size=9),
)
def test_errors_are_consistent_with_the_metrics(ground_truth, detections):
    detections = sorted(detections, key=lambda detection: -detection[2])
    evaluation = make_evaluation([(30, 0, ""), *ground_truth], detections, threshold=0.3)
    metrics = evaluation.to_dict()
    details = json.loads(json.dumps(evaluation.details()))
    [image] = details["per_image"]
    missed_count = sum(error["kind"] == "missed" for error in image["errors"])
    assert len(image["errors"]) - missed_count == image["false_positives"] == metrics["false_positives"]
    assert missed_count <= image["misses"] == metrics["misses"]
    assert all(-1e-9 < cost < 1 - metrics["voc_ap"] + 1e-9 for cost in details["error_costs"].values())


def test_label_issues_are_sorted_by_suspicion_and_exclude_correct_labels():
    ground_truth = [(0, 0, ""), (20, 1, ""), (44, 0, ""), (100, 0, "crowd"), (300, 0, "hard")]
    detections = [
        (0, 0, 0.95),
        (120, 0, 0.95),
        (300, 1, 0.95),
        (20, 0, 0.9),
        (40, 0, 0.8),
        (60, 1, 0.7),
        (80, 1, 0.1),
    ]
    issues = make_evaluation(ground_truth, detections).details()["suspects"]
    assert [(issue["kind"], issue["detection"]["box"][0]) for issue in issues] == [
        ("wrong_class", 20),
        ("badly_placed", 40),
        ("missing", 60),
    ]


def test_class_without_any_label_has_no_missing_labels():
    assert make_evaluation([(0, 0, "")], [(0, 0, 0.9), (50, 1, 0.9)]).label_issues == []


@pytest.mark.parametrize("write_dataset", labels.DATASET_WRITERS)
def test_label_issue_has_its_file_and_line(yolo, write_dataset):
    issues = evaluate(yolo, write_dataset()).details()["suspects"]
    assert issues
    for issue in issues:
        assert 1 <= issue["line"] <= len(Path(issue["file"]).read_text().splitlines())


def test_label_issue_in_a_json_file_has_its_record(yolo):
    issues = evaluate(yolo, labels.write_coco_dataset()).details()["suspects"]
    assert issues
    for issue in issues:
        key, index = issue["record"].removesuffix("]").split("[")
        assert int(index) < len(json.loads(Path(issue["file"]).read_text())[key])
