"""Detections and clips of objects whose paths are known."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support.squares import make_scene
from tests.support.videos import write_clip
from yolo3 import Detections

CLASS_NAMES = ("car", "truck")


def make_detections(*objects):
    """Return detections of 40x40 pixels. Each of `objects` is (left, top, score, class_id)."""
    rows = np.float32(sorted(objects, key=lambda row: -row[2])).reshape(-1, 4)
    xyxy = np.hstack([rows[:, :2], rows[:, :2] + 40])
    return Detections(xyxy, rows[:, 2], rows[:, 3].astype(int), CLASS_NAMES)


def write_crossing_clip(path, colors=("red",) * 8):
    """Write 5 frames a second, in which a square of `colors` moves right and a green one moves left.

    The first is on row 1 of the scene, and the green one on row 3.
    """
    frames = [make_scene(**{color: (step, 1), "green": (7 - step, 3)}) for step, color in enumerate(colors)]
    return write_clip(Path(path), frames, times_ms=range(0, 200 * len(frames), 200))


def make_evaluation(truths, detections, threshold=None):
    """Return the evaluation of one image, whose boxes are 10 pixels wide, or 100 for a crowd.

    Each of `truths` is (left, class_id, type), where the type may be "hard" or "crowd". Each of `detections`
    is (left, class_id, score).
    """
    from yolo3.datasets import Dataset, Sample
    from yolo3.evaluation import Evaluation

    class_names = ("a", "b")
    types = np.array([truth_type for *_, truth_type in truths])
    true_xyxy = np.float32(
        [[left, 0, left + (100 if truth_type == "crowd" else 10), 10] for left, _, truth_type in truths]
    )
    true_class_ids = np.array([class_id for _, class_id, _ in truths])
    sample = Sample.from_boxes(Path("a.png"), (99, 999), true_xyxy, true_class_ids, types == "hard")
    sample = replace(sample, crowd=types == "crowd")

    lefts, class_ids, scores = np.reshape(detections, (-1, 3)).T
    xyxy = np.float32([[left, 0, left + 10, 10] for left in lefts]).reshape(-1, 4)
    image_detections = Detections(xyxy, np.float32(scores), class_ids.astype(int), class_names)
    return Evaluation(Dataset(Path(), [sample], class_names), [image_detections], threshold)
