"""All rules for resuming an interrupted job.

`resume_job` checks that the job is the same, and truncates the journal and the outputs to the last record
that all of them contain. `ResumeState` then says which sources remain, and restores the trackers.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from yolo3._util.overwriting import OverwritePolicy
from yolo3.errors import Yolo3Error
from yolo3.media.video import VideoReadError
from yolo3.pipeline.journal import (
    FrameRecord,
    Journal,
    JournalRecord,
    SequenceRecord,
    SourceRecord,
    is_seek_point,
)
from yolo3.pipeline.output_config import format_option_names
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.results import OpenSource
from yolo3.pipeline.sinks.base import ResumableSink, Sink
from yolo3.pipeline.sources import Source, get_directory_name
from yolo3.tracking.session import TrackingSession, TrackingTotals

log = logging.getLogger(__name__)


class ResumeMismatchError(Yolo3Error):
    """The interrupted run differs from this one in `changes`, which name options or sources."""

    def __init__(self, cause: str, changes: list[str]) -> None:
        super().__init__(
            f"{cause}. Repeat its command, or omit `resume` to process its files again. "
            "The results of live sources are kept either way"
        )
        self.changes = changes


class VideoStart(NamedTuple):
    """Where a video starts in this run."""

    skip_count: int = 0  # of the frames that the interrupted run has done
    frame_offset: int = 0  # is added to every frame's index, so that a live source's numbers continue


@dataclass
class ResumeState:
    """What an interrupted run has done. For a new job, it is empty."""

    is_finished: bool = False
    last_records: dict[str, JournalRecord] = field(default_factory=dict)  # by stem
    video_sessions: dict[str, TrackingSession] = field(default_factory=dict)  # of unfinished videos, by stem
    sequence_session: TrackingSession | None = None  # of an unfinished image sequence

    def get_remaining_sources(self, sources: list[Source]) -> list[Source]:
        """Return the `sources` that are not done. Unfinished videos come first, since their rows continue."""
        unfinished_sources = []
        other_sources = []
        for source in sources:
            record = self.last_records.get(source.stem)
            if isinstance(record, FrameRecord):
                unfinished_sources.append(source)
            elif record is None or record.is_live:
                other_sources.append(source)
        return unfinished_sources + other_sources

    def is_continued(self, source: Source) -> bool:
        """Return whether `source` continues the interrupted run's work, whose state only this object has."""
        sequence = self.sequence_session
        is_in_sequence = sequence is not None and source.is_image and source.directory_name == sequence.name
        return is_in_sequence or source.stem in self.last_records

    def replay(
        self,
        records: Iterable[JournalRecord],
        processor: Processor,
        on_totals: Callable[[TrackingTotals], None],
        on_error: Callable[[Yolo3Error], None],
    ) -> None:
        """Report the totals and errors in `records` again, and restore the unfinished tracking sessions."""
        video_records: dict[str, list[FrameRecord]] = defaultdict(list)
        sequence_observations: list[list[Any]] = []
        sequence_name = ""
        for record in records:
            match record:
                case FrameRecord() if record.observation and self._is_unfinished_video(record.stem):
                    video_records[record.stem].append(record)
                case SourceRecord(is_video=False, observation=list() as observation):
                    sequence_observations.append(observation)
                    sequence_name = get_directory_name(record.name)
                case SourceRecord(is_video=True):
                    video_records.pop(record.stem, None)
                case SequenceRecord():
                    sequence_observations = []
            if not isinstance(record, FrameRecord) and record.totals:
                on_totals(TrackingTotals(*record.totals))
            if isinstance(record, SourceRecord) and record.read_error:
                on_error(VideoReadError(record.name, record.read_error))
        for stem, frame_records in video_records.items():
            if session := _restore_video_session(processor, frame_records):
                self.video_sessions[stem] = session
        if sequence_observations:
            self.sequence_session = _restore_sequence_session(processor, sequence_name, sequence_observations)

    def _is_unfinished_video(self, stem: str) -> bool:
        return isinstance(self.last_records.get(stem), FrameRecord)


def resume_job(
    journal: Journal, sinks: Sequence[Sink], sources: list[Source], policy: OverwritePolicy
) -> ResumeState:
    """Reopen `journal`, and bring it and `sinks` to one point from which the job can continue."""
    resumable_sinks = [sink for sink in sinks if isinstance(sink, ResumableSink)]
    is_interrupted = _reopen_journal(journal)
    policy.job_id = journal.identity.job_id
    if any(sink.is_finished() for sink in resumable_sinks):
        log.warning("This job is already finished; without `resume`, it runs again")
        return ResumeState(is_finished=True)
    if not is_interrupted:
        log.warning("There is no interrupted run with these outputs, so this one starts from the beginning")
        return ResumeState()
    final_records = {record.stem: record for record in journal.read_records()}
    _require_same_sources(final_records.values(), sources)
    last_records = _truncate_journal(journal, resumable_sinks, final_records)
    _truncate_sinks(resumable_sinks, list(last_records.values()))
    state = ResumeState(last_records=last_records)
    done_count = len(sources) - len(state.get_remaining_sources(sources))
    log.info("Resuming, with %d of %d sources done", done_count, len(sources))
    return state


def get_video_start(source: OpenSource, get_min_offset: Callable[[OpenSource], int]) -> VideoStart:
    """Return where `source` starts. `get_min_offset` gives the first frame number that is free on disk."""
    record = source.last_record
    done_count = record.frame_index + 1 if isinstance(record, FrameRecord) else 0
    if record and not record.is_live:
        return VideoStart(skip_count=done_count)
    return VideoStart(frame_offset=max(done_count, get_min_offset(source)))


def _reopen_journal(journal: Journal) -> bool:
    """Return whether there is an interrupted run to continue, and if so adopt its job id."""
    if not journal.reopen():
        return False
    stored_identity = journal.read_identity()
    if stored_identity:
        settings = journal.identity.settings
        stored_settings = stored_identity.settings
        changes = [
            name
            for name in {**settings, **stored_settings}
            if settings.get(name) != stored_settings.get(name)
        ]
        if not changes:
            journal.identity = journal.identity._replace(job_id=stored_identity.job_id)
            return True
        error = ResumeMismatchError(
            f"the interrupted run had another {format_option_names(changes)}", changes
        )
    else:
        error = ResumeMismatchError("the interrupted run had another version of yolo3", ["version"])
    # A run that read only live sources has nothing to repeat, so other settings just start a new job.
    if not journal.has_only_live_records():
        raise error
    journal.close(delete=True)
    return False


def _require_same_sources(final_records: Iterable[JournalRecord], sources: list[Source]) -> None:
    """Raise an error if a recorded file has changed, or if an unfinished one is no longer a source."""
    sources_by_stem = {source.stem: source for source in sources}
    for record in final_records:
        if isinstance(record, SequenceRecord) or record.is_live:
            continue
        source = sources_by_stem.get(record.stem)
        if source and (source.name, source.read_file_size()) != (record.name, record.file_size):
            raise ResumeMismatchError(f"{record.name}: has changed since the interrupted run", [record.name])
        if not source and isinstance(record, FrameRecord):
            raise ResumeMismatchError(f"{record.name}: is missing since the interrupted run", [record.name])


def _truncate_journal(
    journal: Journal, sinks: list[ResumableSink], final_records: dict[str, JournalRecord]
) -> dict[str, JournalRecord]:
    """Drop the records that a sink lacks, as a video does its last second, and return each source's last."""
    # A live source cannot be read again, so nothing up to its last record is dropped.
    numbered_records = enumerate(journal.read_records(), 1)
    min_count = max((number for number, record in numbered_records if record.is_live), default=0)
    last_records: dict[str, JournalRecord] = {}
    last_numbers: dict[str, int] = {}
    partial_stem = None
    for number, record in enumerate(journal.read_records(), 1):
        final_record = final_records[record.stem]
        is_partial = is_seek_point(final_record)
        if number > min_count:
            if partial_stem not in (None, record.stem):
                break  # The sources after a partial video are done again, so that the rows stay in order.
            if not all(sink.contains(record, is_partial=is_partial) for sink in sinks):
                if not isinstance(final_record, FrameRecord):  # A finished video can only start again.
                    last_records.pop(record.stem, None)
                    last_numbers.pop(record.stem, None)
                break
        partial_stem = record.stem if is_partial else None
        last_records[record.stem] = record
        last_numbers[record.stem] = number
    journal.truncate(max(last_numbers.values(), default=0))
    return last_records


def _truncate_sinks(sinks: list[ResumableSink], last_records: list[JournalRecord]) -> None:
    # The records of cameras are not in the order of their writing, but positions only grow.
    all_positions = [record.positions for record in last_records]
    positions = max(all_positions, key=lambda positions: sum(positions.values()), default={})
    has_live_source = any(isinstance(record, FrameRecord) and record.is_live for record in last_records)
    for sink in sinks:
        sink.truncate(positions.get(sink.name, 0), has_unfinished_live_source=has_live_source)


def _restore_video_session(processor: Processor, records: list[FrameRecord]) -> TrackingSession | None:
    session = processor.create_session(records[0].name)
    if session:
        for record in records:
            assert record.observation
            session.replay(record.observation, record.blur_observations)
    return session


def _restore_sequence_session(
    processor: Processor, name: str, observations: list[list[Any]]
) -> TrackingSession | None:
    session = processor.create_session(name)
    if session:
        for observation in observations:
            session.replay(observation)
    return session
