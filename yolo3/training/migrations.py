"""Resuming the runs of earlier releases. `RUN_VERSION` in checkpoint.py is the current version."""

import logging
from dataclasses import replace

from yolo3.datasets import Dataset
from yolo3.datasets.parsers.keras_yolo3 import read_image_names
from yolo3.training.checkpoint import RunDirectory
from yolo3.training.config import Job

log = logging.getLogger(__name__)


def migrate_version_1_job(job: Job, train: object, val: object, directory: RunDirectory) -> Job | None:
    """Return `job` pinned to the classes and the validation images that are stored in `directory`.

    Version 1 found splits, background images and duplicates by other rules, so unchanged files can give
    another fingerprint today. Return None if that cannot be the cause, as when a label file is newer
    than the run. `train` and `val` are the splits as today's rules read them.
    """
    labels_path = directory.validation_labels_path
    if not isinstance(train, Dataset) or not isinstance(val, Dataset) or not labels_path.exists():
        return None
    start_time = directory.settings_path.stat().st_mtime
    if any(path.stat().st_mtime > start_time for path in (*train.label_files, *val.label_files)):
        return None
    log.warning(
        "An earlier yolo3 read this data differently. The run keeps its classes and its validation images."
    )
    # If the run drew validation images from today's validation split, it trains on the rest of that split.
    validation_names = set(read_image_names(labels_path))
    was_pooled = not job.val and any(str(sample.path) in validation_names for sample in val.samples)
    classes_path = labels_path.with_name("classes.txt")
    return replace(
        job, val=labels_path, classes=classes_path, learns_val_part=was_pooled
    ).with_absolute_paths()
