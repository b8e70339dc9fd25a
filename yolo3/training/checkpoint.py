"""The run directory, and the training state that its checkpoint stores."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from yolo3._util.files import atomic_write, atomic_write_text, create_numbered_directory
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats.hdf5 import translate_read_errors
from yolo3.formats.model_file import ModelWriter
from yolo3.model.base import Model
from yolo3.model.spec import ModelSpec
from yolo3.training.config import Job

RUN_VERSION = 2
DEFAULT_RUNS_DIRECTORY = Path("logs")

# last.keras holds these members beside the model, so that one rename replaces all of them together.
_PROGRESS_MEMBER = "training/progress.json"
_OPTIMIZER_MEMBER = "training/state.npz"

# The keys of progress.json, and the field of `Progress` that each stores.
_PROGRESS_KEYS = {
    "step": "step",
    "seconds": "seconds",
    "history": "history",
    "planned": "planned_steps",
    "unscored": "pending_row",
}

type LogRow = dict[str, float]  # a row of log.csv


class DirectoryInUseError(InvalidFileError):
    """A new run needs an empty directory, but `path` holds files."""

    def __init__(self, path: Path, hint: str) -> None:
        super().__init__(path, f"is in use, and is never overwritten; {hint}")
        self.path = path


class RunLockedError(InvalidFileError):
    """Another process holds the lock on the run directory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "another process is training in this directory")


@dataclass
class Progress:
    """How far a run has got."""

    step: int = 0  # the number of completed steps
    seconds: float = 0
    history: list[LogRow] = field(default_factory=list)  # one row for each validation
    planned_steps: int | None = None  # the total steps that fit into the time limit
    pending_row: LogRow | None = None  # the next row without its metrics, until validation has finished

    def to_dict(self) -> dict[str, Any]:
        """Return the content of progress.json, which omits the fields that are None."""
        stored = {key: getattr(self, name) for key, name in _PROGRESS_KEYS.items()}
        return {key: value for key, value in stored.items() if value is not None}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Progress:
        return cls(**{_PROGRESS_KEYS[key]: stored[key] for key in stored})


@dataclass
class TrainingState:
    """Everything but the data that a worker needs to take the next step."""

    job: Job
    data_fingerprint: str
    model: Model
    progress: Progress = field(default_factory=Progress)
    optimizer_state: list[np.ndarray] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        """Serialize the state as JSON and arrays, since unpickling data from the network could run code."""
        spec = self.model.spec
        header = [self.job.to_dict(), self.data_fingerprint, spec.to_json(), self.progress.to_dict()]
        weights = [array for name in spec.weight_shapes for array in self.model.weights[name]]
        return _pack_arrays([np.array(json.dumps(header)), *weights, *self.optimizer_state])

    @classmethod
    def from_bytes(cls, content: bytes) -> TrainingState:
        arrays = iter(_unpack_arrays(content))
        job, data_fingerprint, spec_json, progress = json.loads(next(arrays).item())
        spec = ModelSpec.from_json(spec_json)
        weights = {name: [next(arrays) for _ in shapes] for name, shapes in spec.weight_shapes.items()}
        model = Model(spec, weights)
        return cls(Job.from_dict(job), data_fingerprint, model, Progress.from_dict(progress), list(arrays))


class RunSettings(NamedTuple):
    """The content of recipe.json."""

    job: Job
    data_fingerprint: str
    version: int


@dataclass(frozen=True)
class RunDirectory:
    """The directory that holds one run's settings, checkpoints and logs."""

    path: Path

    @property
    def best_path(self) -> Path:
        return self.path / "best.keras"

    @property
    def last_path(self) -> Path:
        return self.path / "last.keras"

    @property
    def settings_path(self) -> Path:
        return self.path / "recipe.json"

    @property
    def validation_labels_path(self) -> Path:
        return self.path / "val.txt"

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @classmethod
    def create(cls, path: Path | None, job: Job, data_fingerprint: str) -> RunDirectory:
        """Create the directory `path`, by default the next free logs/NNN, and write the run's settings."""
        directory = cls(path or create_numbered_directory(DEFAULT_RUNS_DIRECTORY))
        directory.path.mkdir(parents=True, exist_ok=True)
        with directory.lock():
            require_unused_directory(directory.path)
            directory.write_settings(job, data_fingerprint)
        return directory

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the directory against other processes, and delete the temporary files of a killed run."""
        try:
            file_lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise RunLockedError(self.path) from None
        with file_lock:
            for temporary_path in self.path.glob(".partial-*"):
                temporary_path.unlink()
            yield

    def write_settings(self, job: Job, data_fingerprint: str) -> None:
        settings = {"version": RUN_VERSION, "data_fingerprint": data_fingerprint, "job": job.to_dict()}
        atomic_write_text(self.settings_path, json.dumps(settings, indent=2) + "\n")

    def read_settings(self) -> RunSettings:
        try:
            settings = json.loads(self.settings_path.read_bytes())
            if settings["version"] <= RUN_VERSION:
                job = Job.from_dict(settings["job"])
                return RunSettings(job, settings["data_fingerprint"], settings["version"])
        except (ValueError, LookupError, TypeError, Yolo3Error) as error:
            raise InvalidFileError(self.settings_path, f"cannot be used: {error}") from None
        raise InvalidFileError(self.settings_path, "was written by a later yolo3; upgrade yolo3")

    def read_training_state(self) -> tuple[Progress, list[np.ndarray]]:
        """Return the progress and the optimizer state that last.keras holds."""
        with translate_read_errors(self.last_path), zipfile.ZipFile(self.last_path) as archive:
            progress = Progress.from_dict(json.loads(archive.read(_PROGRESS_MEMBER)))
            return progress, _unpack_arrays(archive.read(_OPTIMIZER_MEMBER))


class CheckpointWriter:
    """Writes best.keras and last.keras atomically."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._model_writer = ModelWriter()

    def write_best(self, model: Model) -> None:
        with atomic_write(self._directory.best_path) as temporary_path:
            self._model_writer.write(model, temporary_path)

    def write_last(self, model: Model, progress: Progress, optimizer_state: list[np.ndarray]) -> None:
        extra_members = {
            _PROGRESS_MEMBER: json.dumps(progress.to_dict()).encode(),
            _OPTIMIZER_MEMBER: _pack_arrays(optimizer_state),
        }
        with atomic_write(self._directory.last_path) as temporary_path:
            self._model_writer.write(model, temporary_path, extra_members)


def require_unused_directory(path: Path) -> None:
    """Raise `DirectoryInUseError` unless `path` is absent, or a directory with only hidden files."""
    if not path.exists():
        return
    if path.is_dir() and all(entry.name.startswith(".") for entry in path.iterdir()):
        return
    is_run = RunDirectory(path).settings_path.exists()
    raise DirectoryInUseError(path, "`resume` continues it" if is_run else "choose a new or empty directory")


def _pack_arrays(arrays: list[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def _unpack_arrays(content: bytes) -> list[np.ndarray]:
    archive = np.load(io.BytesIO(content), allow_pickle=False)
    return [archive[f"arr_{index}"] for index in range(len(archive))]
