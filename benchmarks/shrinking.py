"""Measure `yolo3 shrink`: python benchmarks/shrinking.py DATA NAME. docs/performance.md describes DATA.

Each benchmark keeps its models in .work, and makes only those that are missing.
`speed` times all that are there.
"""

import argparse
import functools
import json
import statistics
import sys
from pathlib import Path

import av
import inputs
import numpy as np
from processes import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, YOLO3, run_command, time_command
from training import DATASETS, TINY, XL

from yolo3.formats import open_model
from yolo3.media.image_writer import write_image

SPEEDUP_OPTIONS = "--speedup", 3.4
# Each teacher's pretrained weights, its dataset, and the options of each shrink run by name.
LABELED_BENCHMARKS = {
    "boards": (
        TINY,
        "boards",
        {**{f"seed{n}": (*SPEEDUP_OPTIONS, "--seed", n) for n in range(3)}, "default": ()},
    ),
    "bccd": (TINY, "bccd", {"default": ()}),
    "aquarium": (TINY, "aquarium", {"asked": SPEEDUP_OPTIONS}),
    "default-start": (XL, "boards", {"asked": ("--speedup", 2)}),
}
PETS_TRAINING_FRAMES = 500  # frames
SHRINK_DIRECTORY = WORK_DIRECTORY / "shrinking"
ROWS = SHRINK_DIRECTORY / "rows.jsonl"
ROUND_COUNT = 3


def print_result(title: str, model: Path, test: Path, seconds: float | None = None) -> None:
    scores = json.loads(run_command(*YOLO3, "eval", test, "--model", model, "--json", "-"))
    network = open_model(model).spec.architecture
    size = f"{4e-6 * network.parameter_count:.1f} MB | {network.input_hw[1]}"
    duration = f"{seconds:.0f} s" if seconds else ""
    print(
        f"| {title} | {100 * scores['ap']:.1f} | {100 * scores['ap50']:.1f} | {size} | {duration} |",
        flush=True,
    )


def shrink(title: str, model: Path, student_path: Path, test: Path, *arguments: object) -> None:
    command = *YOLO3, "shrink", *arguments, "--model", model, "--output", student_path, "--resume"
    if not (seconds_path := student_path.with_suffix(".seconds")).exists() and (
        seconds := time_if_successful(*command)
    ):
        seconds_path.write_text(str(seconds))
    if seconds_path.exists():
        print_result(title, student_path, test, float(seconds_path.read_text()))


def time_if_successful(*command: object) -> float | None:
    """Return the seconds of `command`, or None if it fails, as it does when no model keeps the bound."""
    try:
        return time_command(*command).seconds
    except SystemExit as failure:
        print(failure, flush=True)
        return None


def measure_labeled(name: str, data: Path) -> None:
    start, dataset, shrinks = LABELED_BENCHMARKS[name]
    train, test = (data / split for split in DATASETS[dataset])
    if not (teacher := SHRINK_DIRECTORY / name / "best.keras").exists():
        run_command(*YOLO3, "train", train, "--model", data / start, "--out", teacher.parent)
    print_result(name, teacher, test)
    for title, options in shrinks.items():
        shrink(f"Shrunk, {title}", teacher, SHRINK_DIRECTORY / f"{name}-{title}.keras", test, train, *options)


def measure_longer_training(name: str, data: Path) -> None:
    """Train the teacher further, for as long as its first shrink run took."""
    train, test = (data / split for split in DATASETS[LABELED_BENCHMARKS[name][1]])
    seconds, run = (
        float((SHRINK_DIRECTORY / f"{name}-{next(iter(LABELED_BENCHMARKS[name][2]))}.seconds").read_text()),
        SHRINK_DIRECTORY / f"{name}-longer",
    )
    if not run.exists():
        run_command(
            *YOLO3,
            "train",
            train,
            "--model",
            SHRINK_DIRECTORY / name / "best.keras",
            "--time",
            seconds / 60,
            "--out",
            run,
        )
    print_result(f"{name}, trained on instead", run / "best.keras", test, seconds)


def measure_pets(data: Path) -> None:
    """Shrink on the first frames without labels, and evaluate against the true boxes of the others."""
    clip, test = SHRINK_DIRECTORY / "pets/first.avi", SHRINK_DIRECTORY / "pets/test/test.txt"
    if not test.exists():
        _split_pets(data / "pets", clip, test)
    print_result("pets", data / TINY, test)
    shrink(
        "Shrunk",
        data / TINY,
        student_path := SHRINK_DIRECTORY / "pets-default.keras",
        test,
        clip,
        "--only",
        "person",
    )
    print_result("In int8", _export_int8(student_path, clip), test)


def _split_pets(directory: Path, clip: Path, test: Path) -> None:
    truths, rows = np.loadtxt(directory / "gt.txt", delimiter=","), []
    test.parent.mkdir(parents=True, exist_ok=True)
    clip.with_suffix("").mkdir(exist_ok=True)
    with av.open(directory / "s2l1.avi") as source, av.open(clip, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet, _ in zip(source.demux(video=0), range(PETS_TRAINING_FRAMES), strict=False):
            packet.stream = stream
            target.mux(packet)
    with av.open(directory / "s2l1.avi") as source:
        for number, frame in enumerate(source.decode(video=0), 1):
            if number > PETS_TRAINING_FRAMES:
                write_image(test.with_name(f"{number}.png"), frame.to_ndarray(format="rgb24"))
                xywh = truths[truths[:, 0] == number, 2:6]
                xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).clip(
                    0, [frame.width, frame.height] * 2
                )
                rows.append(
                    " ".join([f"{number}.png", *(",".join([*map(str, box), "0"]) for box in xyxy)]) + "\n"
                )
            elif not number % 10:
                write_image(clip.with_suffix("") / f"{number}.jpg", frame.to_ndarray(format="rgb24"))
    test.with_name("classes.txt").write_text("person\n")
    test.write_text("".join(rows))


def _export_int8(model: Path, clip: Path) -> Path:
    if not (path := model.with_suffix(".xml")).exists():
        run_command(
            *YOLO3,
            "export",
            "--model",
            model,
            "--format",
            "openvino",
            "--output",
            path,
            "--int8",
            "--calibrate",
            clip.with_suffix(""),
        )
    return path


def measure_speed(data: Path) -> None:
    """Time video to JSON for every model, interleaved, on PETS played twice: 1,590 frames of 768x576."""
    if not (clip := SHRINK_DIRECTORY / "twice.avi").exists():
        with av.open(data / "pets/s2l1.avi") as source, av.open(clip, "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
            for index, (content, is_keyframe) in enumerate(packets * 2):
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.is_keyframe = (
                    stream,
                    source.streams.video[0].time_base,
                    is_keyframe,
                )
                packet.pts = packet.dts = index
                target.mux(packet)
    teachers = {name: SHRINK_DIRECTORY / name / "best.keras" for name in LABELED_BENCHMARKS} | {
        "pets": data / TINY
    }
    shrunk = {
        name: sorted([*SHRINK_DIRECTORY.glob(f"{name}-*.keras"), *SHRINK_DIRECTORY.glob(f"{name}-*.xml")])
        for name in teachers
    }
    models = [model for name, students in shrunk.items() if students for model in (teachers[name], *students)]
    commands = {
        model: [*YOLO3, "detect", clip, "--model", model, "--json", ROWS, "--overwrite"] for model in models
    }
    loop = inputs.prepare_model_files(data, "yolov3-tiny")
    commands[loop] = [
        sys.executable,
        BENCHMARKS_DIRECTORY / "peers/loop.py",
        "openvino",
        loop,
        clip,
        "--json",
        ROWS,
    ]
    rounds = [
        {model: time_command(*command).seconds for model, command in commands.items()}
        for _ in range(ROUND_COUNT)
    ]
    frames = len(ROWS.read_bytes().splitlines())
    rates = {model: frames / statistics.median(seconds[model] for seconds in rounds) for model in commands}
    print(f"| Plain OpenVINO loop, published tiny | {rates[loop]:.0f} | | |")
    for name, students in shrunk.items():
        for model in students:
            before, after = rates[teachers[name]], rates[model]
            ratios = f"{after / before:.2f}x | {after / rates[loop]:.1f}x"
            print(f"| {model.name} | {before:.0f} | {after:.0f} | {ratios} |")


if __name__ == "__main__":
    parts = {"pets": measure_pets, "speed": measure_speed} | {
        name: functools.partial(measure_labeled, name) for name in LABELED_BENCHMARKS
    }
    parts |= {
        f"{name}-longer": functools.partial(measure_longer_training, name) for name in LABELED_BENCHMARKS
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=parts)
    args = parser.parse_args()
    SHRINK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    parts[args.name](args.data.resolve())
