"""The statistics that `yolo3 data` reports. Their keys are those of its JSON output."""

from collections import defaultdict
from typing import Any

import numpy as np

from yolo3.datasets.dataset import Dataset, Sample
from yolo3.datasets.duplicates import group_duplicates
from yolo3.datasets.locations import shorten_paths

REFERENCE_INPUT_SIZE = 416
TINY_BOX_SIZE = 8  # A box with a shorter side, in pixels of the reference input, is rarely detected.

_PERCENTILES = {"p5": 5, "median": 50, "p95": 95}


def compute_statistics(splits: dict[str, Dataset]) -> dict[str, Any]:
    """Return the statistics of `splits`, as `DatasetReader.read_splits` returns them."""
    first = next(iter(splits.values()))  # It holds the unused files and the errors of all splits.
    return {
        "classes": list(first.class_names),
        "parts": {split: _count_contents(dataset) for split, dataset in splits.items()},
        "box_sizes": _compute_box_sizes(
            [sample for dataset in splits.values() for sample in dataset.samples]
        ),
        "duplicates": _list_duplicates(splits),
        "unused": {shorten_paths(path): reason for path, reason in first.unused_files.items()},
        "skipped": list(first.skipped_errors),
    }


def _count_contents(dataset: Dataset) -> dict[str, Any]:
    box_counts = dataset.count_boxes_per_class().tolist()
    return {
        "pictures": len(dataset),
        "boxes": sum(int(sample.has_class.sum()) for sample in dataset.samples),
        "background_pictures": sum(not len(sample.xyxy) for sample in dataset.samples),
        "boxes_per_class": dict(zip(dataset.class_names, box_counts, strict=True)),
        "notes": dict(dataset.warning_counts),
    }


def _compute_box_sizes(samples: list[Sample]) -> dict[str, Any] | None:
    """Return percentiles of box width and height, and the count of tiny boxes, or None without boxes."""
    samples = [sample.select_boxes(sample.has_class) for sample in samples]
    sizes_wh = np.concatenate([sample.xyxy[:, 2:] - sample.xyxy[:, :2] for sample in samples])  # (N, 2)
    if not len(sizes_wh):
        return None
    image_scales = [REFERENCE_INPUT_SIZE / max(sample.size_hw) for sample in samples]
    box_scales = np.repeat(image_scales, [len(sample.xyxy) for sample in samples])  # (N,)
    percentiles = {
        name: np.percentile(sizes_wh, percentile, axis=0).astype(float).round(1).tolist()
        for name, percentile in _PERCENTILES.items()
    }
    return {**percentiles, "tiny": int(np.count_nonzero(sizes_wh.min(axis=1) * box_scales < TINY_BOX_SIZE))}


def _list_duplicates(splits: dict[str, Dataset]) -> list[list[dict[str, str]]]:
    """Return the split and the path of each image in each group of duplicates."""
    members = [(split, sample) for split, dataset in splits.items() for sample in dataset.samples]
    group_ids = group_duplicates([sample for _, sample in members])
    groups = defaultdict(list)
    for (split, sample), group_id in zip(members, group_ids, strict=True):
        groups[group_id].append((split, sample.path))
    return [
        [{"part": split, "path": shorten_paths(path)} for split, path in group]
        for group in groups.values()
        if len(group) > 1
    ]
