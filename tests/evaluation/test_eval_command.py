"""`yolo3 eval` on a detector: its metrics, class names and plots."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from tests.support import labels, squares
from tests.support.coco import compute_coco_metrics
from tests.support.commands import read_json_rows, run_cli
from tests.support.darknet import write_weights
from tests.support.objects import make_evaluation
from yolo3.class_names import VOC
from yolo3.evaluation import plots
from yolo3.formats import read_model
from yolo3.formats.lists import read_class_names
from yolo3.formats.loader import should_rename_classes

CUSTOM_NAMES = ("person", *"abcdefghijklmnopqrs")  # as many as VOC has


@pytest.fixture
def run_eval(square_weights, capfd):
    return lambda *arguments: run_cli(capfd, "eval", *arguments, "--model", square_weights)


def test_eval_prints_the_best_score(run_eval):
    result = run_eval(labels.write_keras_dataset())
    assert result.status == 0
    assert "--score" in result.stdout


def test_eval_warns_of_boxes_whose_class_the_model_lacks(run_eval):
    Path("names.txt").write_text("red\nyellow\nblue\n")
    assert "boxes dropped" in run_eval(labels.write_keras_dataset(), "--classes", "names.txt").stderr


def test_eval_writes_json(run_eval):
    assert run_eval(labels.write_keras_dataset(), "--json", "a.json").status == 0
    assert json.loads(Path("a.json").read_text())["per_class"]["red"]["ap50"] == pytest.approx(1)


def test_eval_writes_plots_with_invalid_tex_in_a_class_name(run_eval):
    Path("names.txt").write_text("red\n$\\bad{$\nblue\n")
    assert run_eval(labels.write_keras_dataset(), "--plots", "plots", "--classes", "names.txt").status == 0
    paths = sorted(Path("plots").iterdir())
    assert [path.name for path in paths] == ["confusion.png", "precision-recall.png", "worst.jpg"]
    assert all(np.asarray(Image.open(path)).std() > 10 for path in paths)


def test_eval_does_not_overwrite_its_input(run_eval):
    label_path = labels.write_keras_dataset()
    expected_content = label_path.read_bytes()
    result = run_eval(label_path, "--json", label_path)
    assert result.status == 1
    assert "is an input" in result.stderr
    assert label_path.read_bytes() == expected_content


def test_eval_warns_that_the_box_cap_is_lifted(run_eval):
    label_path = labels.write_keras_dataset()
    green_boxes = "".join(f" {left},0,{left + 9},9,1" for left in range(101))
    labels.replace_text(label_path, "empty.png", "empty.png" + green_boxes)
    assert "is lifted for classes that have more: green" in run_eval(label_path).stderr


def test_classes_option_names_a_model_with_placeholder_names(capfd):
    weights_path = squares.write_model(Path())
    Path("squares.names").unlink()
    command = "eval", labels.write_voc_dataset(), "--model", weights_path, "--json", "-"
    assert "has none of its classes" in run_cli(capfd, *command).stderr
    Path("names.txt").write_text("red\ngreen\nblue")
    assert json.loads(run_cli(capfd, *command, "--classes", "names.txt").stdout)["true_positives"] == 3


@pytest.mark.parametrize(
    ("explicit_names", "expected_names"),
    [
        (CUSTOM_NAMES, CUSTOM_NAMES),
        ((*VOC[:-1], "robot"), (*VOC[:-1], "robot")),
        (("screen", *VOC[-2::-1]), VOC),  # VOC's classes, in a dataset's order
        (("2", "0", "1"), ("2", "0", "1")),
    ],
)
def test_explicit_names_replace_guessed_names_even_if_some_match(explicit_names, expected_names):
    filters = 5 + len(explicit_names)
    Path("a.cfg").write_text(
        f"[net]\nwidth=8\nheight=8\nchannels=3\n[conv]\nfilters={filters}\nactivation=linear\n"
        f"[yolo]\nanchors=9,9\nclasses={len(explicit_names)}\n"
    )
    model = read_model(write_weights(Path("a.weights"), [np.zeros(4 * filters)], (0, 2, 0)))
    Path("names.txt").write_text("\n".join(explicit_names))
    names = read_class_names(Path("names.txt"))
    assert (names if should_rename_classes(model, names) else model.spec.class_names) == expected_names


def test_metrics_agree_with_pycocotools(shared, capfd):
    label_path = shared / "coco-val/instances.json"
    model = "--model", shared / "darknet/yolo-fastest-1.1.weights"
    run_cli(capfd, "eval", label_path, *model, "--json", "metrics.json")
    run_cli(capfd, "detect", shared / "coco-val/images", *model, "--score", "0.005", "--json", "rows.jsonl")
    metrics = json.loads(Path("metrics.json").read_text())
    expected = compute_coco_metrics(json.loads(label_path.read_text()), read_json_rows("rows.jsonl"))
    keys = "ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"
    np.testing.assert_allclose([100 * metrics[key] for key in keys], expected, atol=0.1)


def test_legend_has_a_name_that_starts_with_an_underscore():
    evaluation = make_evaluation([(0, 0, "")], [(0, 0, 0.9)])
    evaluation = replace(evaluation, dataset=replace(evaluation.dataset, class_names=("_a", "b")))
    figure = Figure(layout="constrained")
    plots.draw_precision_recall(figure, evaluation)
    assert figure.legends[0].texts[0].get_text() == "_a: 100.0"
