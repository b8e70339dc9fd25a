"""Measure the accuracy and the time of training: python benchmarks/training.py DATA NAME

DATA holds darknet/, aquarium/, bccd/, boards/ and camvid/ (see docs/performance.md).
"""

import argparse
import functools
import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from processes import WORK_DIRECTORY, YOLO3, run_command, time_command

from yolo3.datasets import read_dataset
from yolo3.datasets.writers import write_annotation_file
from yolo3.demo import files as demo_files
from yolo3.demo import scenes
from yolo3.fcn.spec import DECODERS
from yolo3.media.image_writer import write_image
from yolo3.training import Job, Training

TINY, XL = "darknet/yolov3-tiny.weights", "darknet/yolo-fastest-1.1-xl.weights"
BCCD_LISTS = "bccd/ImageSets/Main"
# The training data and the test split of each dataset.
DATASETS = {
    "aquarium": ("aquarium", "aquarium/test"),
    "bccd": (f"{BCCD_LISTS}/trainval.txt", f"{BCCD_LISTS}/test.txt"),
    "boards": ("boards/train", "boards/test"),
}
SEEDS = (0, 1)
ABLATION_MINUTES = 1.25
# Each changes one of the defaults.
ABLATIONS = {
    "The defaults": (XL,),
    "From tiny": (TINY,),
    "The model's own size": (XL, "--size", 320, "--set", "fine_head=false"),
    "Whole images, not crops": (XL, "--set", "crop=640"),
    "Crops anywhere, not around objects": (XL, "--set", "focus=0"),
    "Nothing frozen": (XL, "--freeze", 0),
}


def train_and_score(model: object, test: Path, *arguments: object) -> np.ndarray:
    """Return the test AP and AP50, and the training's seconds and peak megabytes."""
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        run = time_command(*YOLO3, "train", *arguments, "--model", model, "--out", directory)
        scores = json.loads(
            run_command(*YOLO3, "eval", test, "--model", f"{directory}/best.keras", "--json", "-")
        )
    return np.array([100 * scores["ap"], 100 * scores["ap50"], run.seconds, run.peak_mb])


def print_result(title: str, metrics: np.ndarray) -> None:
    print("| {} | {:.1f} | {:.1f} | {:.0f} s | {:.0f} MB |".format(title, *metrics), flush=True)


def measure_defaults(
    name: str, data: Path, seeds: Sequence[int] = SEEDS, minutes: float | None = None
) -> None:
    train, test = (data / split for split in DATASETS[name])
    limit = ["--time", minutes] if minutes else []
    for seed in seeds:
        print_result(f"{name}, seed {seed}", train_and_score(data / XL, test, train, "--seed", seed, *limit))


def measure_ablation(data: Path) -> None:
    """Print the validation AP of each ablation. The boards have no validation split, so one is made."""
    for name, split in zip(
        ("train", "val"), read_dataset(data / "boards/train").random_split(34, 0), strict=True
    ):
        write_annotation_file(split, WORK_DIRECTORY / f"boards/{name}.txt")
    parts = [
        (data / "aquarium/train", data / "aquarium/valid"),
        *(
            (directory / "train.txt", directory / "val.txt")
            for directory in (data / BCCD_LISTS, WORK_DIRECTORY / "boards")
        ),
    ]
    for title, (model, *arguments) in ABLATIONS.items():
        cells = []
        for train, val in parts:
            common = train, "--val", val, "--time", ABLATION_MINUTES, *arguments
            runs = np.array([train_and_score(data / model, val, *common, "--seed", seed) for seed in SEEDS])
            cells.append(f"{runs[:, 0].mean():.1f} ± {np.ptp(runs[:, 0]) / 2:.1f}")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def measure_other_data(data: Path) -> None:
    bccd = read_dataset(data / BCCD_LISTS / "train.txt")
    write_annotation_file(
        replace(bccd, samples=bccd.samples[:20]), small_dataset := WORK_DIRECTORY / "few/train.txt"
    )
    print_result("20 BCCD images", train_and_score(data / XL, data / BCCD_LISTS / "val.txt", small_dataset))

    rng = np.random.default_rng(1)
    train, test = (
        _write_large_stars(WORK_DIRECTORY / name, count, rng)
        for name, count in (("stars", 26), ("more-stars", 100))
    )
    print_result("One large star in each of 26 images", train_and_score(data / XL, test, train))
    _measure_large_dataset(small_dataset, data / XL)


def _write_large_stars(directory: Path, count: int, rng: np.random.Generator) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(count):
        height = int(np.exp(rng.uniform(np.log(200), np.log(1000))))
        size_hw = height, int(height * 2 ** rng.uniform(-1, 1))
        radius = rng.uniform(0.25, 0.4) * min(size_hw)
        center_xy = rng.uniform(1.2 * radius, np.array(size_hw[::-1]) - 1.2 * radius)
        star = replace(scenes.generate_shapes(rng, 1)[0], class_id=3, radius=radius, center_xy=center_xy)
        write_image(
            directory / f"{index}.jpg", scenes.draw_shapes(scenes.generate_background(rng, size_hw), [star])
        )
        rows.append(f"{index}.jpg {','.join(map(str, star.xyxy))},0\n")
    (directory / "train.txt").write_text("".join(rows))
    return directory / "train.txt"


def _measure_large_dataset(small_dataset: Path, model: Path) -> None:
    """Train on 50,000 links to 20 images. Their headers are in the system's cache, which speeds the start."""
    shutil.rmtree(directory := WORK_DIRECTORY / "many", ignore_errors=True)
    directory.mkdir()
    with (directory / "train.txt").open("w") as file:
        for index, row in enumerate(small_dataset.read_text().splitlines() * 2500):
            image, suffix, boxes = row.partition(".jpg")
            (directory / f"{index}.jpg").symlink_to(image + suffix)
            file.write(f"{index}.jpg{boxes}\n")
    start = time.perf_counter()
    for step, _ in enumerate(
        Training.start(Job(directory / "train.txt", model=model), directory / "run").steps(), 1
    ):
        if step in (1, 200, 300, 400):
            memory = int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024
            print(f"50,000 images, step {step}: {time.perf_counter() - start:.0f} s, {memory} MB")
        if step == 400:
            break


def measure_yolov1(_: Path) -> None:
    train = demo_files.write_scenes(WORK_DIRECTORY / "scenes", "train", 3000, np.random.default_rng(0))
    test = demo_files.write_scenes(WORK_DIRECTORY / "scenes", "fresh", 300, np.random.default_rng(2027))
    print_result(
        "YOLOv1", train_and_score("yolov1", test, train, "--width", 0.125, "--size", 256, "--batch", 16)
    )


def measure_fcn(decoder: str, data: Path) -> None:
    """Evaluate the last model, since the best one is selected on the same images."""
    camvid, tiny = data / "camvid", data / TINY
    shutil.rmtree(directory := WORK_DIRECTORY / decoder, ignore_errors=True)
    run = time_command(
        *YOLO3,
        "train",
        camvid,
        "--task",
        "segment",
        "--decoder",
        decoder,
        "--model",
        tiny,
        "--out",
        directory,
    )
    scores = json.loads(
        run_command(*YOLO3, "eval", camvid, "--model", directory / "last.keras", "--json", "-")
    )
    metrics = " | ".join(
        f"{100 * scores[key]:.1f}" for key in ("mean_iou", "mean_accuracy", "pixel_accuracy")
    )
    print(f"| {decoder} | {metrics} | {run.seconds:.0f} s | {run.peak_mb:.0f} MB |")


if __name__ == "__main__":
    parts = {"ablation": measure_ablation, "other-data": measure_other_data, "yolov1": measure_yolov1}
    parts |= {name: functools.partial(measure_defaults, name) for name in DATASETS}
    parts |= {
        "2-minutes": functools.partial(measure_defaults, "aquarium", minutes=2),
        "45-minutes": functools.partial(measure_defaults, "aquarium", seeds=[0], minutes=45),
    }
    parts |= {decoder: functools.partial(measure_fcn, decoder) for decoder in DECODERS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=parts)
    args = parser.parse_args()
    WORK_DIRECTORY.mkdir(exist_ok=True)
    parts[args.name](args.data)
