"""Measure tracking beside the `trackers` package, its scaling, counting, blurring and frame skipping.

python benchmarks/tracking.py DATA [tracking|scaling|counting|blur|still|seek ...]
"""

import csv
import itertools
import math
import pickle
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from inputs import ensure_environment, repeat_video
from processes import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, YOLO3, run_command, time_command

from yolo3 import YOLO, Detections, Line, Tally, Tracker, Zone, detect_frames, detect_video
from yolo3.detections import NO_TRACK_ID
from yolo3.tracking import session
from yolo3.tracking.anonymize import BlurTracker
from yolo3.tracking.appearance import compute_appearance_features

MODELS = ("yolov3-tiny", "yolo-fastest-1.1-xl")
CROWD_FRAME_COUNT, CROWD_FRAME_RATE = 50, 25


class LabeledVideo(NamedTuple):
    name: str
    video_path: str
    labels_path: str
    frame_rate: int
    middle_line: str
    true_crossings: tuple[int, int]  # to the right and to the left


PETS = LabeledVideo("PETS 2009 S2.L1", "pets/s2l1.avi", "pets/gt.txt", 10, "384,576,384,0", (14, 18))
LABELED_VIDEOS = (
    PETS,
    LabeledVideo("TUD-Campus", "mot/TUD-Campus.mp4", "mot/TUD-Campus.txt", 25, "320,480,320,0", (4, 1)),
    LabeledVideo("MOT16-09", "mot/MOT16-09.mp4", "mot/MOT16-09.txt", 30, "480,540,480,0", (10, 3)),
)


def read_true_boxes(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each frame's ids and boxes from a MOTChallenge file, without its ignored rows."""
    rows = np.loadtxt(path, delimiter=",")
    is_counted = rows[:, 6] != 0
    frames = (rows[is_counted & (rows[:, 0] == number)] for number in range(1, int(rows[:, 0].max()) + 1))
    return [
        (frame_rows[:, 1], np.hstack([frame_rows[:, 2:4], frame_rows[:, 2:4] + frame_rows[:, 4:6]]))
        for frame_rows in frames
    ]


def measure_tracking(data: Path) -> None:
    """Print a table for each video, of means over both models' boxes, forwards and backwards."""
    python = ensure_environment("trackers", "trackers", "trackeval")
    for video in LABELED_VIDEOS:
        truth = read_true_boxes(data / video.labels_path)
        runs = []
        for model in MODELS:
            yolo = YOLO(data / f"darknet/{model}.weights", score=0.1, only="person")
            frames = [
                (frame.detections, frame.pixels) for frame in detect_frames(yolo, data / video.video_path)
            ]
            for step in (1, -1):
                our_tracks = track_variants(frames[::step], video.frame_rate)
                boxes = [(detections.xyxy, detections.scores) for detections, _ in frames[::step]]
                runs.append({"step": step, "boxes": boxes, "truth": truth[::step], "ours": our_tracks})
        runs_path = WORK_DIRECTORY / "tracks.pickle"
        runs_path.write_bytes(pickle.dumps(runs))
        print(video.name)
        print(
            run_command(
                python,
                BENCHMARKS_DIRECTORY / "peers/track.py",
                runs_path,
                data / video.video_path,
                video.frame_rate,
            )
        )


def track_variants(
    frames: list[tuple[Detections, np.ndarray]], frame_rate: int
) -> dict[str, tuple[list, float]]:
    """Return, by variant, each frame's ids and boxes, and the seconds that tracking took.

    A box without an id is not scored, as for the peers, except in the variant that makes each a track.
    """
    results = {}
    for name, use_pixels, reports_all in (
        ("yolo3", True, False),
        ("yolo3, without pixels", False, False),
        ("yolo3, reports_all", True, True),
    ):
        tracker = Tracker(reports_all=reports_all)
        start = time.perf_counter()
        tracked = [
            tracker.update(detections, index / frame_rate, pixels if use_pixels else None)
            for index, (detections, pixels) in enumerate(frames)
        ]
        seconds = time.perf_counter() - start
        identified = [frame[frame.track_ids != NO_TRACK_ID] for frame in tracked]
        results[name] = [(frame.track_ids, frame.xyxy) for frame in identified], seconds
        if name == "yolo3":
            results["yolo3, each null as a track of its own"] = assign_unique_ids(tracked), seconds
    return results


def assign_unique_ids(tracked: list[Detections]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each frame's ids and boxes, with a new id for every box that has none."""
    unused_ids = itertools.count(max(frame.track_ids.max(initial=0) for frame in tracked) + 1)
    return [
        (
            np.array([next(unused_ids) if id_ == NO_TRACK_ID else id_ for id_ in frame.track_ids], int),
            frame.xyxy,
        )
        for frame in tracked
    ]


def measure_scaling(data: Path) -> None:
    """Print the mean CPU time a frame of each stage, in generated crowds of one density."""
    print("| Objects | Ids | Appearance, ms | Tracker, ms | Line and zone, ms | Boxes to blur, ms |")
    for object_count in (5, 20, 200, 2000, 20_000):
        id_count, milliseconds = measure_crowd(object_count)
        print(f"| {object_count} | {id_count} | {' | '.join(f'{value:.2f}' for value in milliseconds)} |")


def measure_crowd(object_count: int) -> tuple[int, list[float]]:
    """Return the number of ids that a crowd of `object_count` gets, and each stage's milliseconds a frame."""
    side = 40 * math.ceil(math.sqrt(object_count))
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    tracker = Tracker()
    tally = Tally(
        [Line("line", (side / 2, side), (side / 2, 0)), Zone("zone", [(0, 0), (side / 2, side / 2)])]
    )
    blur_tracker = BlurTracker()
    seconds: dict[str, float] = defaultdict(float)

    def time_stage[Value](stage: str, function: Callable[..., Value], *arguments: object) -> Value:
        start = time.process_time()
        value = function(*arguments)
        seconds[stage] += time.process_time() - start
        return value

    for frame_time, detections in generate_crowd(object_count, side):
        features = time_stage("appearance", compute_appearance_features, pixels, detections.xyxy)
        tracked = time_stage("tracker", tracker.update_with_features, detections, frame_time, features)
        time_stage("tally", tally.update, tracked, frame_time)
        time_stage("blur", blur_tracker.update, detections, frame_time, features, (side, side))
        time_stage("blur", blur_tracker.get_boxes, frame_time, (side, side))
    return tracker.counts.total(), [1000 * value / CROWD_FRAME_COUNT for value in seconds.values()]


def generate_crowd(object_count: int, side: int) -> Iterator[tuple[float, Detections]]:
    """Yield each frame's time and noisy boxes of objects that move straight. One box in 20 is missing."""
    rng = np.random.default_rng(0)
    starts_xy = rng.uniform(0, side, (object_count, 2))
    velocities_xy = rng.normal(0, 20, (object_count, 2))
    for index in range(CROWD_FRAME_COUNT):
        frame_time = index / CROWD_FRAME_RATE
        xy = starts_xy + velocities_xy * frame_time + rng.normal(0, 0.5, (object_count, 2))
        xy = xy[rng.random(object_count) > 0.05].astype(np.float32)
        yield (
            frame_time,
            Detections.from_ground_truth(np.hstack([xy, xy + 16]), np.zeros(len(xy), np.intp), ("object",)),
        )


def measure_counting(data: Path) -> None:
    """Print the crossings of each video's middle, beside the true counts."""
    for video, model, every in itertools.product(LABELED_VIDEOS, MODELS, (1, 2)):
        options = "--only", "person", "--line", video.middle_line, "--every", every, "--events", "-"
        rows = csv.DictReader(
            run_command(*_get_detect_command(data, model), data / video.video_path, *options).splitlines()
        )
        counts = Counter(row["event"] for row in rows)
        true_in, true_out = video.true_crossings
        print(
            f"{video.name}, {model}, every {every}:",
            f"{counts['in']} of {true_in} in, {counts['out']} of {true_out} out",
        )


def measure_blur(data: Path) -> None:
    """Print how much of the true boxes is covered by the boxes that the pipeline blurs."""
    truth, blurred_boxes, blur_boxes = read_true_boxes(data / PETS.labels_path), [], session.blur_boxes
    session.blur_boxes = lambda pixels, xyxy: blurred_boxes.append(xyxy) or blur_boxes(pixels, xyxy)
    for model in MODELS:
        yolo = YOLO(data / f"darknet/{model}.weights", only="person")
        for every in (1, 3):
            blurred_boxes.clear()
            detect_video(
                yolo,
                data / "pets/s2l1.avi",
                WORK_DIRECTORY / "blurred.mp4",
                blur=True,
                every=every,
                show=False,
            )
            covered_fractions, areas = [], []
            for boxes, (_, true) in zip(blurred_boxes, truth, strict=True):
                mask = np.zeros((576, 768), bool)
                for area in _to_slices(boxes):
                    mask[area] = True
                covered_fractions += [mask[area].mean() for area in _to_slices(true)]
                areas.append(mask.mean())
            covered = np.mean(np.array(covered_fractions) >= 0.8)
            print(f"{model}, every {every}: {covered:.1%} covered, with {np.mean(areas):.1%} of the frame")


def measure_skip_still(data: Path) -> None:
    for clip in ("car-detection", "one-by-one-person-detection"):
        command = (
            *_get_detect_command(data),
            data / f"videos/{clip}.mp4",
            "--track",
            "--json",
            WORK_DIRECTORY / "still.jsonl",
        )
        variants = [command, (*command, "--skip-still")]
        plain, skipping = np.median(
            [[time_command(*variant).seconds for variant in variants] for _ in range(5)], axis=0
        )
        print(f"{clip}: {plain:.2f} s, and {skipping:.2f} s with --skip-still: {plain / skipping:.2f}x")
        for variant in variants:
            print("  ", run_command(*variant).splitlines()[-1].partition(": ")[2])


def measure_seek(data: Path) -> None:
    """Time ten seconds at the start and at the end of a one-hour video."""
    for suffix in (".mp4", ".mkv"):
        hour = repeat_video(data / "videos/car-detection.mp4", WORK_DIRECTORY / f"hour{suffix}", 120)
        for start in (0, 3590):
            options = "--start", start, "--end", start + 10, "--json", WORK_DIRECTORY / "seek.jsonl"
            run = time_command(*_get_detect_command(data), hour, *options, repeats=3)
            print(f"{hour.name} from {start} s: {run.seconds:.2f} s")


def _to_slices(xyxy: np.ndarray) -> list[tuple[slice, slice]]:
    return [np.s_[top:bottom, left:right] for left, top, right, bottom in xyxy.round().clip(0).astype(int)]


def _get_detect_command(data: Path, model: str = MODELS[0]) -> list[object]:
    return [*YOLO3, "detect", "--model", data / f"darknet/{model}.weights"]


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    parts = {
        "tracking": measure_tracking,
        "scaling": measure_scaling,
        "counting": measure_counting,
        "blur": measure_blur,
        "still": measure_skip_still,
        "seek": measure_seek,
    }
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
