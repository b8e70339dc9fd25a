"""The literal keys and values of `eval --json` and of the report's data, which other programs read."""

import json
import re

import pytest

from tests.support import labels
from tests.support.objects import make_evaluation
from yolo3.evaluation import encode_report, evaluate
from yolo3.evaluation.error_analysis import ERROR_KEYS

COCO_KEYS = ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]
THRESHOLD_KEYS = ["precision", "recall", "f1", "true_positives", "false_positives", "misses"]
OVERALL_KEYS = ["images", "boxes", *COCO_KEYS, "voc_ap", "best_threshold", "threshold", *THRESHOLD_KEYS]
CLASS_KEYS = ["class_id", "boxes", *COCO_KEYS, "box_cap", "voc_ap", *THRESHOLD_KEYS]


@pytest.fixture
def evaluation():
    return make_evaluation([(0, 0, ""), (20, 1, "")], [(0, 0, 0.9), (20, 0, 0.8)], threshold=0.5)


def test_error_kinds_keep_their_numbers_and_names():
    assert {int(kind): key for kind, key in ERROR_KEYS.items()} == {
        0: "missed",
        1: "wrong_class",
        2: "badly_placed",
        3: "duplicate",
        4: "background",
    }


def test_metrics_keep_their_keys(evaluation):
    metrics = evaluation.to_dict()
    assert list(metrics) == [*OVERALL_KEYS, "per_class"]
    assert list(metrics["per_class"]["a"]) == CLASS_KEYS


def test_details_keep_their_keys(evaluation):
    label = {"box": [20, 0, 30, 10], "class_id": 1, "class_name": "b"}
    detection = {"box": [20, 0, 30, 10], "score": 0.8, "class_id": 0, "class_name": "a"}
    pair = {"label": label, "detection": detection}
    counts = {"true_positives": 1, "false_positives": 1, "misses": 1}
    location = {"file": None, "line": None, "record": None}
    assert evaluation.details() == {
        "error_costs": {"missed": 0, "wrong_class": 0.5, "badly_placed": 0, "duplicate": 0, "background": 0},
        "per_image": [{"image": "a.png", **counts, "errors": [{"kind": "wrong_class", **pair}]}],
        "suspects": [{"image": "a.png", "kind": "wrong_class", "suspicion": 0.8, **location, **pair}],
    }


def test_report_data_keeps_its_keys(yolo, tmp_path):
    html = encode_report({"model": evaluate(yolo, labels.write_keras_dataset())}, tmp_path).decode()
    data = json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', html)[1])
    assert list(data) == ["classes", "models", "pictures", "thumbnails"]
    assert list(data["pictures"][0]) == ["name", "size", "link"]
    [model] = data["models"]
    assert list(model) == ["name", "knows", "figures", "classes", "costs", "pictures", "suspects"]
    assert list(model["figures"]) == [*OVERALL_KEYS, "precisions", "f1s"]
    assert list(model["classes"]["0"]) == [*CLASS_KEYS, "precisions", "f1s"]
    assert list(model["pictures"][0]) == ["labels", "detections", "found", "errors"]
    assert list(model["suspects"][0][-1]) == ["file", "line", "record"]
