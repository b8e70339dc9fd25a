"""The rules for resuming a run.

- The run's settings cannot change. Its paths, its precision and its cluster can.
- A path that no longer exists is searched for near the run directory and the working directory.
- The data must have the fingerprint that the run stored, unless migrations.py accounts for the difference.
- A run that has no checkpoint yet starts again from its initial model.
"""

import logging
import os
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from yolo3._util.files import to_paths
from yolo3.engines.selection import get_training_precisions, resolve_training_precision
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats import open_model
from yolo3.training.checkpoint import DEFAULT_RUNS_DIRECTORY, RunDirectory, TrainingState
from yolo3.training.config import DATA_PATH_FIELDS, PATH_FIELDS, Job
from yolo3.training.distributed import Cluster
from yolo3.training.migrations import migrate_version_1_job
from yolo3.training.task import TrainingContext, resolve_task

log = logging.getLogger(__name__)


class SettingsChangedError(Yolo3Error):
    """A resumed run was given other settings. `changes` maps each name to its saved and requested value."""

    def __init__(self, changes: dict[str, tuple[object, object]]) -> None:
        details = "; ".join(f"`{name}` was {saved}, not {new}" for name, (saved, new) in changes.items())
        super().__init__(
            f"a resumed run keeps its settings: {details}. "
            "To change them, start a new run with its last.keras as `model`."
        )
        self.changes = changes


class DataNotFoundError(Yolo3Error):
    """The run's data is no longer at `path`, and was not found nearby."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: no longer exists; give its new location as `data`")
        self.path = path


class DataChangedError(Yolo3Error):
    """The labels in `source` are not those that the run in `directory` started with."""

    def __init__(self, source: object, directory: RunDirectory) -> None:
        super().__init__(
            f"{source}: has changed since the run began; restore the data, "
            f"or start a new run with {directory.last_path} as `model`"
        )


def resume_run(path: Path | None, overrides: dict[str, Any], cluster: Cluster) -> TrainingContext:
    """Load the run in `path`. `overrides` are fields of `Job`: new data paths, or a new precision."""
    directory = find_run_directory(path)
    saved_job, saved_fingerprint, version = directory.read_settings()
    cluster.check_batch_size(saved_job.recipe.batch)

    job = _relocate_paths(replace(saved_job, **overrides), directory.path).with_absolute_paths()
    precision = _choose_precision(saved_job.precision, overrides.get("precision"), cluster.gpu_num)
    for data_path in to_paths(job.data):
        if not data_path.exists():
            raise DataNotFoundError(data_path)
    job, task = resolve_task(replace(job, precision=precision))

    train, val = task.read_data(job)
    fingerprint = task.compute_fingerprint(train, val)
    if fingerprint != saved_fingerprint:
        migrated_job = migrate_version_1_job(job, train, val, directory) if version == 1 else None
        if migrated_job is None:
            raise DataChangedError(train.source, directory)
        job = migrated_job
        train, val = task.read_data(job)
        fingerprint = task.compute_fingerprint(train, val)

    if directory.last_path.exists():
        model = open_model(directory.last_path).load()
        state = TrainingState(job, fingerprint, model, *directory.read_training_state())
    else:
        job, model = task.create_model(job, train, None)
        state = TrainingState(job, fingerprint, model)
    if job != saved_job:
        with directory.lock():
            directory.write_settings(job, fingerprint)
    return TrainingContext(task, train, val, state, directory)


def find_run_directory(path: Path | None) -> RunDirectory:
    """Return the run in `path`, or by default the one with the highest number in logs/."""
    if path is None:
        numbered_paths = DEFAULT_RUNS_DIRECTORY.glob("[0-9]*")
        run_paths = [entry for entry in numbered_paths if RunDirectory(entry).settings_path.exists()]
        path = max(run_paths, key=lambda entry: (len(entry.name), entry.name), default=DEFAULT_RUNS_DIRECTORY)
    directory = RunDirectory(path)
    if not directory.settings_path.is_file():
        raise InvalidFileError(path, "holds no run to resume")
    return directory


def reject_changed_settings(saved: Job, requested: Job) -> None:
    """Raise `SettingsChangedError` if `requested` differs from `saved` in a setting that cannot change."""
    requested_settings = _get_fixed_settings(requested)
    changes = {
        name: (saved_value, requested_settings[name])
        for name, saved_value in _get_fixed_settings(saved).items()
        if saved_value != requested_settings[name]
    }
    if changes:
        raise SettingsChangedError(changes)


def _get_fixed_settings(job: Job) -> dict[str, Any]:
    """Return the settings of `job` and its recipe that a resumed run must keep, by name."""
    settings = job.to_dict()
    settings |= settings.pop("recipe")
    del settings["precision"]
    for name in PATH_FIELDS:
        if name in DATA_PATH_FIELDS:
            del settings[name]  # the data is compared by its fingerprint
        elif settings[name]:
            settings[name] = PureWindowsPath(settings[name]).name  # the file may have moved
    return settings


def _choose_precision(saved: str, requested: str | None, gpu_num: int) -> str:
    """Return `requested`, else `saved` if this machine trains well in it, else this machine's default."""
    if requested is None:
        requested = saved if saved in get_training_precisions(gpu_num) else "auto"
    precision = resolve_training_precision(requested, gpu_num)
    if precision != saved:
        log.info("The run was in %s, and continues in %s", saved, precision)
    return precision


def _relocate_paths(job: Job, run_path: Path) -> Job:
    """Replace each missing path of `job` with its longest suffix that exists in a nearby directory.

    Those are the parents of `run_path`, then the working directory.
    """
    nearby_directories = [*run_path.absolute().parents, Path.cwd()]

    def relocate_path(old_path: Path) -> Path:
        # The run may come from another operating system. A published model's name has no root on any.
        if os.path.exists(old_path) or not PureWindowsPath(str(old_path)).root:
            return old_path
        components = Path(str(old_path).replace("\\", "/")).parts[1:]
        for start in range(len(components)):
            for directory in nearby_directories:
                new_path = directory.joinpath(*components[start:])
                if os.path.exists(new_path):
                    log.info("%s no longer exists; trying %s", old_path, new_path)
                    return new_path
        return old_path

    return job.map_paths(relocate_path)
