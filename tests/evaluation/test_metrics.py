"""COCO and VOC metrics, on boxes whose results are computed by hand."""

import sys
import unicodedata
from pathlib import Path

import pytest

from tests.support import labels
from tests.support.commands import run_subprocess
from tests.support.objects import make_evaluation
from yolo3 import YOLO
from yolo3.datasets import read_dataset
from yolo3.errors import InvalidOptionError
from yolo3.evaluation import evaluate

COUNT_KEYS = ("true_positives", "false_positives", "misses")


def get_values(metrics, *keys):
    return [metrics[key] for key in keys]


@pytest.fixture
def example():
    ground_truth = [(0, 0, ""), (20, 0, ""), (40, 0, ""), (60, 1, "")]
    detections = [
        (0, 0, 0.9),  # a true positive
        (1, 0, 0.8),  # a duplicate
        (20, 0, 0.7),  # a true positive
        (60, 0, 0.2),  # the wrong class
        (200, 0, 0.1),  # background, and below the threshold
    ]
    return make_evaluation(ground_truth, detections, threshold=0.15)


def test_counts_are_computed_at_the_threshold(example):
    metrics = example.to_dict()["per_class"]["a"]
    assert get_values(metrics, *COUNT_KEYS, "precision") == [2, 2, 1, 0.5]


def test_voc_ap_is_the_mean_over_classes(example):
    metrics = example.to_dict()
    expected_ap = (1 + 2 / 3) / 3
    assert metrics["per_class"]["a"]["voc_ap"] == pytest.approx(expected_ap)
    assert metrics["voc_ap"] == pytest.approx(expected_ap / 2)


def test_best_threshold_keeps_only_the_useful_detections(example):
    assert 0.2 < example.to_dict()["best_threshold"] <= 0.7


def test_confusion_matrix_has_background_last(example):
    assert example.compute_confusion_matrix().tolist() == [[2, 0, 1], [1, 0, 0], [1, 0, 0]]


def test_crowds_and_difficult_boxes_are_ignored():
    ground_truth = [(0, 0, ""), (20, 0, "hard"), (40, 0, "hard"), (100, 0, "crowd")]
    detections = [(20, 0, 0.9), (110, 0, 0.8), (150, 0, 0.7), (0, 0, 0.6)]
    metrics = make_evaluation(ground_truth, detections).to_dict()
    assert get_values(metrics, "ap", "voc_ap", "f1", "boxes") == pytest.approx([1, 1, 1, 1])


def test_class_without_labels_has_no_ap():
    assert make_evaluation([(0, 0, "")], [(0, 0, 0.9)]).to_dict()["per_class"]["b"]["ap"] is None


def test_no_detections_score_zero():
    metrics = make_evaluation([(0, 0, "")], []).to_dict()
    assert get_values(metrics, "ap", "voc_ap", "misses") == [0, 0, 1]


def test_box_cap_is_lifted_only_for_a_class_whose_labels_exceed_it():
    ground_truth = [(20 * index, 0, "") for index in range(300)] + [(0, 1, "")]
    false_positives = [(9000 + 20 * index, 1, 0.95) for index in range(100)]
    true_positives = [(left, class_id, 0.9) for left, class_id, _ in ground_truth]
    metrics = make_evaluation(ground_truth, false_positives + true_positives).to_dict()
    dense_metrics, sparse_metrics = metrics["per_class"].values()
    assert dense_metrics["ap"] == pytest.approx(1)
    assert dense_metrics["box_cap"] is None
    assert sparse_metrics["ap"] == 0  # its only true positive ranks 101st
    assert sparse_metrics["box_cap"] == 100


def test_all_label_formats_give_equal_metrics(yolo):
    first, *others = (evaluate(yolo, write_dataset()).to_dict() for write_dataset in labels.DATASET_WRITERS)
    assert others == [first] * 4
    assert get_values(first, *COUNT_KEYS) == [3, 1, 1]


def test_evaluate_does_not_change_the_detector_score(yolo):
    evaluate(yolo, labels.write_keras_dataset())
    assert yolo.score == 0.3


@pytest.mark.parametrize("threshold", [0.004, 1.1])
def test_evaluate_rejects_threshold_out_of_range(yolo, threshold):
    with pytest.raises(InvalidOptionError) as raised:
        evaluate(yolo, labels.write_keras_dataset(), threshold=threshold)
    assert (raised.value.name, raised.value.value) == ("threshold", threshold)


def test_composed_and_decomposed_names_are_one_class(square_weights):
    Path("names.txt").write_text("café\ngreen\nblue")
    data = labels.write_voc_dataset()
    labels.replace_text(data / "Annotations/a 1.xml", ">red<", f">{unicodedata.normalize('NFD', 'café')}<")
    labels.replace_text(data / "Annotations/b.xml", ">red<", ">café<")
    assert len(read_dataset(data).class_names) == 3
    metrics = evaluate(YOLO(square_weights, classes_path="names.txt"), data).to_dict()
    assert metrics["per_class"]["café"]["true_positives"] == 2


MANY_CLASSES_SCRIPT = """
import numpy as np
from pathlib import Path
from yolo3 import Detections
from yolo3.datasets import Dataset, Sample
from yolo3.evaluation import Evaluation

rng = np.random.default_rng(0)
class_names = tuple(map(str, range(1000)))
samples = []
detections = []
for _ in range(8000):
    top_left = rng.uniform(0, 500, (20, 2)).astype("f4")
    class_ids = rng.integers(1000, size=20)
    xyxy = np.hstack([top_left, top_left + 40])
    samples.append(Sample.from_boxes(Path(), (600, 600), xyxy[:5], class_ids[:5], np.zeros(5, bool)))
    detections.append(Detections(xyxy, np.linspace(0.9, 0.1, 20, dtype="f4"), class_ids, class_names))
print(Evaluation(Dataset(Path(), samples, class_names), detections).to_dict()["ap"])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_images_times_classes():
    ap, peak_kb = map(float, run_subprocess(sys.executable, "-c", MANY_CLASSES_SCRIPT).stdout.split())
    print(f"Peak memory: {peak_kb / 1000:.0f} MB")
    assert ap == pytest.approx(1)
    assert peak_kb < 1_500_000
