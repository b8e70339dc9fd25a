"""The AP of published and trained weights on real photos, with the default engine and precision."""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.coco import compute_coco_metrics, convert_voc_to_coco
from tests.support.commands import read_json_rows, run_cli


def detect_rows(capfd, *arguments):
    """Run `yolo3 detect` at the evaluation threshold, and return its JSON rows."""
    assert run_cli(capfd, "detect", *arguments, "--score", "0.005", "--json", "rows.jsonl").status == 0
    return read_json_rows("rows.jsonl")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cfg_name", "weights_name", "min_ap", "min_ap50"),
    [
        ("yolov3-tiny", "yolov3-tiny", 21.0, 42.0),
        ("yolov3-tiny-mask012", "yolov3-tiny", 21.0, 42.0),
        ("yolo-fastest-1.1-xl", "yolo-fastest-1.1-xl", 20.2, 40.2),
    ],
)
def test_published_weights_reach_their_ap_on_coco(shared, capfd, cfg_name, weights_name, min_ap, min_ap50):
    darknet_paths = shared / f"darknet/{cfg_name}.cfg", shared / f"darknet/{weights_name}.weights"
    assert run_cli(capfd, "convert", *darknet_paths, "model.keras").status == 0
    rows = detect_rows(capfd, shared / "coco-val/images", "--model", "model.keras")
    ground_truth = json.loads((shared / "coco-val/instances.json").read_text())
    ap, ap50, *_ = compute_coco_metrics(ground_truth, rows)
    print(f"measured: {cfg_name} AP {ap:.1f}, AP50 {ap50:.1f}")
    assert ap >= min_ap
    assert ap50 >= min_ap50


def test_model_trained_by_keras_yolo3_keeps_its_ap(shared, capfd):
    legacy_directory = shared / "legacy"
    stems = (shared / "bccd/ImageSets/Main/test.txt").read_text().split()
    ground_truth = convert_voc_to_coco(shared / "bccd", stems, ["RBC", "WBC", "Platelets"])
    with gzip.open(legacy_directory / "bccd-tiny-detections.jsonl.gz") as file:
        expected_ap, *_ = compute_coco_metrics(ground_truth, [json.loads(line) for line in file])

    Path("bccd.h5").write_bytes(gzip.decompress((legacy_directory / "bccd-tiny.h5.gz").read_bytes()))
    rows = detect_rows(
        capfd,
        *(shared / f"bccd/JPEGImages/{stem}.jpg" for stem in stems),
        *("--model", "bccd.h5"),
        *("--anchors", legacy_directory / "tiny_yolo_anchors.txt"),
        *("--classes", legacy_directory / "bccd_classes.txt"),
    )
    ap, *_ = compute_coco_metrics(ground_truth, rows)
    print(f"measured: AP {ap:.1f}, and {expected_ap:.1f} in keras-yolo3")
    assert abs(ap - expected_ap) <= 1.5


@pytest.mark.slow
def test_fine_tuning_reaches_its_ap_on_real_photos(shared, capfd):
    """Train for a ninth of the default epochs, and evaluate on the validation split."""
    weights_path = shared / "darknet/yolo-fastest-1.1-xl.weights"
    result = run_cli(
        capfd, "train", shared / "aquarium", "--model", weights_path, "--epochs", 10, "--out", "run"
    )
    assert result.status == 0, result.stderr
    result = run_cli(capfd, "eval", "run/val.txt", "--model", "run/best.keras", "--json", "-")
    metrics = json.loads(result.stdout)
    print(f"measured: aquarium AP {100 * metrics['ap']:.1f}, AP50 {100 * metrics['ap50']:.1f}")
    assert metrics["ap"] > 0.19
    assert metrics["ap50"] > 0.48
