"""The directory beside the output that holds a shrink's intermediate results, until the model is written.

shrink.json         the settings, and the latency and result of each round
frames/             frames that are sampled from footage, and their pseudo-labels in labels.json
round-1/ ...        the run directory of each round
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo3._util.files import atomic_write_text
from yolo3.errors import InvalidFileError
from yolo3.shrink.latency import Latency
from yolo3.shrink.validation import Comparison
from yolo3.training.checkpoint import RunDirectory, require_unused_directory

# The key in shrink.json of each parameter of `shrink_model` that a resumed shrink must repeat.
STORED_SETTING_KEYS = {
    "model": "--model",
    "data": "DATA",
    "only": "--only",
    "val": "--val",
    "gpu_num": "--gpu_num",
    "epochs": "--epochs",
    "seed": "--seed",
}
# The fields of `Comparison` that shrink.json stores for each round.
_STORED_RESULT_KEYS = (
    "ap",
    "ap50",
    "loss",
    "augmented_loss",
    "standard_error",
    "agreement",
    "min_agreement",
    "image_count",
    "object_count",
    "views_per_image",
)
# What parsing a JSON file, or using its values, raises if it does not have the expected structure.
MALFORMED_JSON_ERRORS = (ValueError, LookupError, TypeError, OverflowError, RecursionError)


class WorkspaceExistsError(InvalidFileError):
    """The workspace at `path` holds an unfinished shrink, and `resume` is not set."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "holds an unfinished shrink; continue it with `resume`, or delete it")


class WorkspaceMismatchError(InvalidFileError):
    """The shrink in the workspace at `path` was started with other values of `changed_settings`."""

    def __init__(self, path: Path, changed_settings: list[str]) -> None:
        names = " and ".join(f"`{name}`" for name in changed_settings)
        super().__init__(
            path, f"was started with a different {names}. Repeat its options, or delete it to start again"
        )
        self.changed_settings = changed_settings


class CorruptWorkspaceError(InvalidFileError):
    """The file at `path`, in the workspace at `workspace_path`, cannot be parsed."""

    def __init__(self, path: Path, workspace_path: Path) -> None:
        super().__init__(path, f"is corrupt; delete {workspace_path} to start again")


class Workspace:
    """The workspace for `output_path`. The keys of `settings` are those of `STORED_SETTING_KEYS`."""

    def __init__(self, output_path: Path, settings: Mapping[str, Any]) -> None:
        # The directory is hidden, so that it is never read as data.
        self.path = output_path.with_name(f".{output_path.name}.unfinished")
        self.frames_directory = self.path / "frames"
        self.labels_path = self.frames_directory / "labels.json"
        self.latencies: list[Latency] = []  # of the finished rounds, and then of the current round, if any
        self._state_path = self.path / "shrink.json"
        self._settings = json.loads(json.dumps(settings))  # in the form in which they are read back
        self._results: list[object] = []  # of the finished rounds; a resumed search measures them again

    @property
    def finished_count(self) -> int:
        """The number of rounds that are trained and measured."""
        return len(self._results)

    @property
    def next_run(self) -> RunDirectory:
        """The run directory of the first round that is not finished."""
        return self.get_run(self.finished_count)

    def get_run(self, round_index: int) -> RunDirectory:
        """Return the run directory of the round at `round_index`, which counts from 0."""
        return RunDirectory(self.path / f"round-{round_index + 1}")

    @contextmanager
    def open(self, resume: bool) -> Iterator[None]:
        """Create the directory, or load its state if `resume` is set, and lock it for the block.

        It is deleted when the block succeeds, and also when the block fails with nothing to resume.
        """
        if not self._state_path.is_file():
            require_unused_directory(self.path)
        elif not resume:
            raise WorkspaceExistsError(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        should_delete = False
        try:
            with RunDirectory(self.path).lock():
                if self._state_path.is_file():
                    self._load_state()
                else:
                    self._save_state()
                try:
                    yield
                except BaseException:
                    should_delete = not self._has_resumable_work()
                    raise
                should_delete = True
        finally:
            if should_delete:  # after the lock is released
                shutil.rmtree(self.path, ignore_errors=True)

    def begin_round(self, latency: Latency) -> None:
        """Record the `latency` of the next round's student, and create its run directory."""
        self.latencies[self.finished_count :] = [latency]
        self.next_run.path.mkdir(exist_ok=True)
        self._save_state()

    def end_round(self, comparison: Comparison) -> None:
        """Record the current round as finished, with `comparison` as its result."""
        self._results.append({key: getattr(comparison, key) for key in _STORED_RESULT_KEYS})
        self._save_state()

    def _has_resumable_work(self) -> bool:
        return self.labels_path.exists() or any(self.path.glob("*/last.keras"))

    def _save_state(self) -> None:
        settings = {STORED_SETTING_KEYS[name]: value for name, value in self._settings.items()}
        state = {"settings": settings, "timings": self.latencies, "verdicts": self._results}
        atomic_write_text(self._state_path, json.dumps(state))

    def _load_state(self) -> None:
        try:
            state = json.loads(self._state_path.read_bytes())
            changed_settings = [
                name
                for name, value in self._settings.items()
                if state["settings"][STORED_SETTING_KEYS[name]] != value
            ]
            self.latencies = [Latency(*map(float, latency)) for latency in state["timings"]]
            self._results = list(state["verdicts"])[: len(self.latencies)]
        except MALFORMED_JSON_ERRORS:
            raise CorruptWorkspaceError(self._state_path, self.path) from None
        if changed_settings:
            raise WorkspaceMismatchError(self.path, changed_settings)
