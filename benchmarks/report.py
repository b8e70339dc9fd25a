"""Measure how well suspect labels are ranked, and the report's size and loading time.

python benchmarks/report.py suspects LABELS MODEL
python benchmarks/report.py size DATA
"""

import shutil
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from processes import WORK_DIRECTORY, YOLO3, time_command

from yolo3 import YOLO
from yolo3.boxes import box_iou
from yolo3.datasets import Dataset, Sample, read_dataset
from yolo3.datasets.writers import write_annotation_file
from yolo3.evaluation import Evaluation, evaluate

CORRUPTED_FRACTION, SEEDS = 0.1, range(20)
SHIFTS = 0.25, 0.5  # of a box's width or height
DROPPED, SWAPPED, SHIFTED = "missing", "wrong_class", "badly_placed"


def corrupt_labels(dataset: Dataset, seed: int) -> tuple[Dataset, list[tuple[int, np.ndarray, str]]]:
    """Return the corrupted dataset, and each corruption's image index, true box and kind."""
    rng, samples, corruptions = np.random.default_rng(seed), list(dataset.samples), []
    labels = [(index, row) for index, s in enumerate(samples) for row in np.flatnonzero(s.valid_mask)]
    for label_index in sorted(
        rng.choice(len(labels), round(CORRUPTED_FRACTION * len(labels)), replace=False), reverse=True
    ):
        (index, row), kind = labels[label_index], str(rng.choice([DROPPED, SWAPPED, SHIFTED]))
        sample = samples[index]
        xyxy, class_ids, keep_mask = (
            sample.xyxy.copy(),
            sample.class_ids.copy(),
            np.ones(len(sample.xyxy), bool),
        )
        corruptions.append((index, xyxy[row].copy(), kind))
        if kind == DROPPED:
            keep_mask[row] = False
        elif kind == SWAPPED:
            class_ids[row] = rng.choice(np.setdiff1d(range(len(dataset.class_names)), class_ids[row]))
        else:
            step = rng.uniform(*SHIFTS) * (xyxy[row, 2:] - xyxy[row, :2])
            step *= rng.permutation([rng.choice([-1, 1]), rng.uniform(-1, 1)])
            xyxy[row] = (xyxy[row] + np.tile(step, 2)).clip(0, sample.size_hw[::-1] * 2)
        samples[index] = Sample.from_boxes(
            sample.path, sample.size_hw, xyxy[keep_mask], class_ids[keep_mask], ~sample.valid_mask[keep_mask]
        )
    return replace(dataset, samples=samples), corruptions


def measure_label_issues(labels: str, model: str) -> None:
    """Count a corruption as listed if a label issue of its kind has its detection on the true box."""
    clean, fractions = evaluate(YOLO(model), labels), []
    for seed in SEEDS:
        dataset, corruptions = corrupt_labels(clean.dataset, seed)
        top_issues = Evaluation(dataset, clean.detections).label_issues[: len(corruptions)]
        boxes = [
            (issue.image_index, issue.kind, clean.detections[issue.image_index][issue.detection_index].xyxy)
            for issue in top_issues
        ]
        is_listed = [
            any(
                (index, kind) == (issue_index, issue_kind) and box_iou(box[None], issue_xyxy) >= 0.5
                for issue_index, issue_kind, issue_xyxy in boxes
            )
            for index, box, kind in corruptions
        ]
        fractions.append(np.mean(is_listed))
    print(f"N is {len(corruptions)}")
    print(f"Listed: {np.mean(fractions):.0%}, from {min(fractions):.0%} to {max(fractions):.0%}")
    print(f"Seeds that reach 70%: {np.mean(np.array(fractions) >= 0.7):.0%}")
    print(f"Suspects among the clean labels: {len(clean.label_issues)}")


def measure_report_size(data: str) -> None:
    """Measure the report for 5,000 images, which repeat the COCO ones."""
    from playwright.sync_api import sync_playwright

    shutil.rmtree(directory := WORK_DIRECTORY / "report", ignore_errors=True)
    (directory / "images").mkdir(parents=True)
    coco, samples = read_dataset(Path(data, "coco-val/instances.json"), purpose="test"), []
    for number in range(5000):
        sample = coco.samples[number % len(coco)]
        (link := directory / f"images/{number}.jpg").symlink_to(sample.path)
        samples.append(replace(sample, path=link))
    write_annotation_file(replace(coco, samples=samples), directory / "test.txt")
    command = *YOLO3, "eval", directory / "test.txt", "--model", Path(data, "darknet/yolov3-tiny.weights")
    plain, run = (
        time_command(*command),
        time_command(*command, "--report", report := directory / "report.html"),
    )
    print(f"eval takes {plain.seconds:.0f} s, and {run.seconds:.0f} s and {run.peak_mb:.0f} MB with --report")
    with sync_playwright() as playwright:
        browser, times = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(5):
            page, start = browser.new_page(), time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector("#suspects canvas")
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            times.append(time.perf_counter() - start)
            page.close()
    print(
        f"The report has {report.stat().st_size / 1e6:.1f} MB, and opens in {statistics.median(times):.2f} s"
    )


if __name__ == "__main__":
    {"suspects": measure_label_issues, "size": measure_report_size}[sys.argv[1]](*sys.argv[2:])
