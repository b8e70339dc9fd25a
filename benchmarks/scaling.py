"""Estimate how YOLOv3's training scales to several devices: python benchmarks/scaling.py [STEP_MS]

STEP_MS is one device's time for 8 images, if you have measured it. Otherwise this machine's is taken.
"""

import shutil
import statistics
import sys
import time
from dataclasses import replace

import numpy as np
from processes import WORK_DIRECTORY

from yolo3 import class_names
from yolo3.datasets import read_dataset
from yolo3.datasets.writers import write_annotation_file
from yolo3.demo import files as demo_files
from yolo3.training import Job, Recipe, Training

LINKS = {"10 Gbit/s": 1.25e9, "100 Gbit/s": 12.5e9, "NVLink, 200 GB/s": 200e9}  # bytes a second


def main() -> None:
    scenes = read_dataset(
        demo_files.write_scenes(WORK_DIRECTORY / "scaling", "train", 60, np.random.default_rng(0))
    )
    write_annotation_file(
        replace(scenes, class_names=class_names.COCO), data := WORK_DIRECTORY / "scaling/coco/train.txt"
    )
    shutil.rmtree(run := WORK_DIRECTORY / "run", ignore_errors=True)
    job = Job(data, model="yolov3", from_scratch=True, recipe=Recipe(epochs=2, rectangular=False))
    training = Training.start(job, run)
    gradient_bytes = 4 * training.spec.architecture.parameter_count
    start = time.perf_counter()
    for step in range(5):
        training.data_loader.get_batch(step, range(8))
    seconds_per_image = (time.perf_counter() - start) / 40
    print(f"Gradient: {gradient_bytes / 1e6:.0f} MB. Data: {1e3 * seconds_per_image:.1f} ms an image.")
    if len(sys.argv) > 1:
        seconds = float(sys.argv[1]) / 1e3
    else:
        steps = training.steps()
        seconds = statistics.median(np.diff([next(steps) or time.perf_counter() for _ in range(5)]))
    print(f"Step: {1e3 * seconds:.0f} ms. Efficiency with 2, 8 and 32 devices:")
    for link, speed in LINKS.items():
        # A ring all-reduce sends the gradient twice, less one device's part. No overlap is assumed.
        efficiencies = (seconds / (seconds + 2 * (n - 1) / n * gradient_bytes / speed) for n in (2, 8, 32))
        print(f"| {link} |", " | ".join(f"{efficiency:.0%}" for efficiency in efficiencies), "|")


if __name__ == "__main__":
    main()
