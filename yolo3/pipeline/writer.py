"""Passes results to the sinks, and keeps the journal in step with them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

from yolo3._util.signals import defer_signals
from yolo3.pipeline.journal import FrameRecord, JournalRecord, Positions
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.sinks.base import EncodingSink, ResumableSink, Sink
from yolo3.pipeline.sources import Source
from yolo3.tracking.counting import Event
from yolo3.tracking.session import TrackingTotals


class RecordWriter(Protocol):
    """The part of `Journal` that a Ray worker replaces."""

    def create(self) -> None: ...

    def append(self, record: JournalRecord) -> None: ...


class JobStatus:
    """What remains to be done, which decides how a run ends."""

    def __init__(self) -> None:
        self.has_missing_sources = False  # A source was unreachable, so another run may complete the job.
        self._has_live_source = False
        self._pending_names: set[str] = set()  # of the sources that have an end, and have not reached it

    @property
    def has_only_live_sources_left(self) -> bool:
        """Return whether stopping now is the job's normal end, since it would leave no work undone."""
        return self._has_live_source and not self._pending_names

    def add_sources(self, sources: list[Source]) -> None:
        self._has_live_source |= any(source.is_stream for source in sources)
        self._pending_names |= {source.name for source in sources if not source.is_stream}

    def add_record(self, record: JournalRecord) -> None:
        self._has_live_source |= record.is_live
        self.remove_if_done(record)

    def remove_if_done(self, record: JournalRecord) -> None:
        if record.is_live or not isinstance(record, FrameRecord):
            self._pending_names.discard(record.name)


class ResultWriter:
    """All sinks of a run, in the order in which they receive each result."""

    def __init__(self, sinks: Sequence[Sink], journal: RecordWriter | None) -> None:
        """Take None for `journal` if no file is written."""
        self.status = JobStatus()
        self.draws_frames = any(sink.draws_frames for sink in sinks)
        # Where cameras write from threads, this is held from a result's rows to its record.
        self.lock = threading.RLock()
        self._sinks = sinks
        self._journal = journal
        self._resumable_sinks = [sink for sink in sinks if isinstance(sink, ResumableSink)]

    def get_positions(self) -> Positions:
        positions = ((sink.name, sink.get_position()) for sink in self._resumable_sinks)
        return {name: position for name, position in positions if position}

    def get_frame_offset(self, source: OpenSource) -> int:
        """Return the lowest index for the first frame at which no irreplaceable file would be replaced."""
        return max((sink.get_frame_offset(source) for sink in self._sinks), default=0)

    def encode(self, result: Result) -> Result:
        """Encode the files of an image ahead of `write`, on any thread, and return `result`."""
        for sink in self._sinks:
            if isinstance(sink, EncodingSink):
                sink.get_encoded_files(result)
        return result

    @contextmanager
    def open_source(self, source: OpenSource) -> Iterator[None]:
        """Open `source` in every sink, and close it in reverse order however the block ends."""
        with ExitStack() as stack:
            with self.lock:
                for sink in self._sinks:
                    stack.enter_context(_open_in_sink(sink, source))
            yield

    def write(self, result: Result) -> None:
        """Pass `result` to the sinks. A signal waits until all but the window have it."""
        self.create_journal()
        sinks = [sink for sink in self._sinks if sink.draws_frames or not result.is_skipped]
        with defer_signals():
            for sink in sinks:
                if not sink.waits_for_user:
                    sink.write(result)
        for sink in sinks:
            if sink.waits_for_user:
                sink.write(result)

    def write_totals(self, totals: TrackingTotals, final_events: Sequence[Event] = ()) -> None:
        with self.lock, defer_signals():
            for sink in self._sinks:
                sink.write_totals(totals, final_events)

    def create_journal(self) -> None:
        if self._journal:
            self._journal.create()

    def append_record(self, record: JournalRecord) -> None:
        """Record that the sinks have written what `record` describes. The caller holds `lock`."""
        self.status.add_record(record)
        if self._journal:
            self._journal.append(record)


@contextmanager
def _open_in_sink(sink: Sink, source: OpenSource) -> Iterator[None]:
    sink.open(source)
    try:
        yield
    except BaseException as error:
        sink.close(source, error)
        raise
    sink.close(source, None)
