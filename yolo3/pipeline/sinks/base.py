"""The interface of every output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolo3._util.overwriting import OverwritePolicy
from yolo3.pipeline.journal import JournalRecord
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.provenance import OutputDirectory
from yolo3.pipeline.results import EncodedFile, OpenSource, Result
from yolo3.pipeline.sources import Source
from yolo3.tracking.counting import Event
from yolo3.tracking.session import TrackingTotals


@dataclass(frozen=True)
class SinkContext:
    """The argument of `create_sinks`. A sink keeps only the values that it needs, since Ray pickles it."""

    name: str  # of the option
    path: Path
    policy: OverwritePolicy  # Every file must be written through it.
    directory: OutputDirectory | None  # if `path` is a directory
    processor: Processor
    write_stdout: Callable[[str], None]


class Sink(ABC):
    """A destination for results. For each source, it gets `open`, a `write` for each frame, and `close`.

    Only `write` is required. Calls of `open`, `write` and `write_totals` never overlap, but several cameras
    are open at once, so a sink keeps its state for each source by `source.stem`.
    """

    draws_frames = False  # It uses `annotated_pixels`, so it also receives the frames that `every` skips.
    waits_for_user = False  # Ctrl-C must be able to interrupt its `write`.
    runs_on_workers = False  # Its files belong to one source each, so every Ray worker can have a copy.

    def open(self, source: OpenSource) -> None:  # noqa: B027
        """Prepare for the results of `source`."""

    @abstractmethod
    def write(self, result: Result) -> None:
        """Write `result`. The results of one source arrive in order."""

    def close(self, source: OpenSource, error: BaseException | None) -> None:  # noqa: B027
        """Finish the outputs of `source`, which are incomplete if there is an `error`."""

    def validate(self, sources: list[Source]) -> None:  # noqa: B027
        """Raise an error, before `sources` are read, if their outputs cannot or must not be written."""

    def get_frame_offset(self, source: OpenSource) -> int:
        """Return the lowest index for the first frame at which no irreplaceable file would be replaced."""
        return 0

    def write_totals(self, totals: TrackingTotals, final_events: Sequence[Event]) -> None:  # noqa: B027
        """Write what is known only when tracking ends in a video or an image sequence."""

    def finish(self, error: BaseException | None) -> None:  # noqa: B027
        """Finish the outputs that all sources share, which are incomplete if there is an `error`."""


class ResumableSink(Sink):
    """A sink whose output an interrupted job can continue. `resume.py` calls these methods."""

    name: str  # the key of its position in the journal

    def get_position(self) -> int:
        """Return how much has been written, in a unit that only grows, if all sources share one file."""
        return 0

    def truncate(self, position: int, *, has_unfinished_live_source: bool) -> None:
        """Discard what the interrupted run wrote after `position`, and continue from there."""

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        """Return whether the output of `record` is on disk. `is_partial` marks the video to be continued."""
        return True

    def is_finished(self) -> bool:
        """Return whether the output proves that an earlier run has completed this same job."""
        return False


class EncodingSink(ResumableSink):
    """A sink that writes separate files for each result. Images are encoded ahead, on several threads."""

    runs_on_workers = True

    @abstractmethod
    def encode(self, result: Result) -> list[EncodedFile]:
        """Return the files for `result`. This runs on any thread, in any order, and maybe before `open`."""

    def get_encoded_files(self, result: Result) -> list[EncodedFile]:
        if self not in result.encoded_files:
            result.encoded_files[self] = self.encode(result)
        return result.encoded_files[self]
