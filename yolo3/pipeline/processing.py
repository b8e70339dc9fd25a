"""The loop that takes one source through the model to the sinks. An image is a source with one frame."""

import itertools
import logging
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from yolo3._util.threads import count_usable_cores, map_in_threads
from yolo3.errors import Yolo3Error
from yolo3.media.images import DecodedImage
from yolo3.media.video import Video, VideoReadError
from yolo3.pipeline.frames import create_image_result, generate_video_results, predict_images
from yolo3.pipeline.journal import FrameRecord, Positions, SequenceRecord, SourceRecord
from yolo3.pipeline.listener import PipelineListener
from yolo3.pipeline.processor import Prediction, Processor
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.resume import ResumeState, VideoStart, get_video_start
from yolo3.pipeline.sources import Source
from yolo3.pipeline.writer import ResultWriter
from yolo3.tracking.session import TrackingSession

log = logging.getLogger(__name__)

_MAX_IMAGE_THREAD_COUNT = 8  # Each holds a decoded image.
_MAX_RELIABLE_TRACKING_INTERVAL = 0.5  # seconds between two results


class IncompleteError(Exception):
    """Makes the sinks keep what they have written, without replacing any finished output."""


class Scheduler(Protocol):
    """Coordinates sources that run concurrently, each on its own thread."""

    def predict(self, image: DecodedImage) -> Prediction:
        """Run the model on `image` when it is this thread's turn."""

    def mark_active(self, source: Source) -> None:
        """Record that `source` has just delivered a frame."""

    def raise_if_stopped(self) -> None:
        """Unwind the calling thread if the run is stopping."""


@dataclass
class SourceProgress:
    """How far this run has come in one source, from which its journal records follow."""

    source: OpenSource
    session: TrackingSession | None
    is_interleaved: bool = False
    is_live: bool = False  # It is also true for a file whose frame numbers follow those of a live source.
    first_frame_index: int | None = None
    last_frame_index: int | None = None
    read_error: VideoReadError | None = None
    file_size: int | None = field(init=False)
    _blur_observations: list[list[Any]] = field(default_factory=list)  # of skipped frames, not yet recorded

    def __post_init__(self) -> None:
        self.file_size = self.source.read_file_size()
        if isinstance(self.source.last_record, FrameRecord):
            self.first_frame_index = self.source.last_record.first_frame_index

    @property
    def has_frames(self) -> bool:
        """Return whether this run or the interrupted one has written any frame."""
        return self.first_frame_index is not None

    def advance(self, result: Result) -> None:
        self.last_frame_index = result.frame_index
        if self.first_frame_index is None:
            self.first_frame_index = result.frame_index
        if result.is_skipped and result.observation and not self.is_live:
            self._blur_observations.append(result.observation.to_json())

    def create_record(self, positions: Positions, result: Result | None = None) -> FrameRecord | SourceRecord:
        """Return the record of the latest frame, which for an image is also the end of its source."""
        stem, name = self.source.stem, self.source.name
        # A live source is not replayed, and its records must stay small.
        observation = (
            result.observation.to_json() if result and result.observation and not self.is_live else None
        )
        if self.first_frame_index is None or self.last_frame_index is None:
            return SourceRecord(stem, name, positions, file_size=self.file_size, observation=observation)
        blur_observations = self._blur_observations
        self._blur_observations = []
        return FrameRecord(
            stem,
            name,
            positions,
            self.last_frame_index,
            self.first_frame_index,
            self.is_live,
            self.is_interleaved,
            self.file_size,
            observation,
            blur_observations,
        )

    def create_video_record(self, positions: Positions, totals: list[Any] | None) -> SourceRecord:
        return SourceRecord(
            self.source.stem,
            self.source.name,
            positions,
            is_video=True,
            is_live=self.is_live,
            file_size=self.file_size,
            totals=totals,
            read_error=self.read_error.cause if self.read_error else None,
        )


class Pipeline:
    """Processes the sources that an executor passes to it, and keeps the state of tracking between them."""

    def __init__(
        self,
        processor: Processor,
        writer: ResultWriter,
        listener: PipelineListener,
        resume_state: ResumeState | None = None,
    ) -> None:
        self.processor = processor
        self.writer = writer
        self.listener = listener
        self._resume_state = resume_state or ResumeState()
        self._sequence = self._resume_state.sequence_session  # tracks the images of the latest directory

    def process_source(
        self, progress: SourceProgress, results: Generator[Result], scheduler: Scheduler | None
    ) -> None:
        """Write each of a source's `results` to the sinks, and then record it in the journal."""
        writer = self.writer
        with writer.open_source(progress.source), closing(results):
            for result in results:
                if progress.session:
                    for error in progress.session.validate_regions(result.image.full_hw):
                        self.listener.on_error(error)
                progress.advance(result)
                if scheduler:
                    scheduler.raise_if_stopped()
                    scheduler.mark_active(result.source)
                    if writer.draws_frames:
                        result.annotated_pixels  # noqa: B018  # This draws and caches it outside the lock.
                with writer.lock:
                    writer.write(result)
                    if not result.is_skipped:
                        writer.append_record(progress.create_record(writer.get_positions(), result))

    def process_images(self, sources: list[Source], scheduler: Scheduler | None = None) -> None:
        """Process `sources` in order, with decoding, prediction and encoding overlapped across them."""
        processor = self.processor
        thread_count = min(count_usable_cores(), _MAX_IMAGE_THREAD_COUNT)
        predict = scheduler.predict if scheduler else processor.predict
        with closing(predict_images(sources, processor, predict, thread_count, self.report_error)) as images:
            for name, group in itertools.groupby(
                images, lambda image: processor.get_sequence_name(image.source)
            ):
                self._begin_sequence(name)
                results = (create_image_result(image, processor, self._sequence) for image in group)
                with closing(map_in_threads(self.writer.encode, results, thread_count)) as encoded_results:
                    for result in encoded_results:
                        progress = SourceProgress(result.source, self._sequence)
                        self.process_source(progress, _yield_once(result), scheduler)

    def process_video(self, source: Source, video: Video, scheduler: Scheduler | None = None) -> None:
        """Process every frame of `video` that can be read, and then report any read error."""
        if not (scheduler and source.may_be_live):  # The thread of the files owns the sequence.
            self.end_sequence()
        source = OpenSource.from_source(source, video, self._resume_state.last_records.get(source.stem))
        start = get_video_start(source, self.writer.get_frame_offset)
        restored_session = self._resume_state.video_sessions.pop(source.stem, None)
        progress = SourceProgress(
            source,
            restored_session or self.processor.create_session(source.name),
            is_interleaved=scheduler is not None,
            is_live=source.is_live or start.frame_offset > 0,
        )
        self._warn_of_long_intervals(source, video)
        is_complete = False
        try:
            with suppress(IncompleteError):
                self.process_source(progress, self._read_video(progress, start, scheduler), scheduler)
                is_complete = True
        finally:  # Ctrl-C is the usual end of a camera.
            self._end_video(progress, is_complete)
        if progress.read_error:
            self.report_error(source, progress.read_error)

    def end_sequence(self) -> None:
        """Write the totals of the current image sequence, if there is one."""
        session = self._sequence
        self._sequence = None
        if session:
            with self.writer.lock:
                totals = self._finish_session(session, may_be_resumed=False)
                self.writer.append_record(SequenceRecord(session.name, self.writer.get_positions(), totals))

    def suspend_sequence(self) -> None:
        """Report the totals so far of an image sequence that is interrupted."""
        if self._sequence:
            self._finish_session(self._sequence, may_be_resumed=True)

    def report_error(self, source: Source, error: Yolo3Error) -> None:
        """Report that `source` cannot be read. Unless it is a local file, another run may succeed."""
        if source.read_file_size() is None:
            self.writer.status.has_missing_sources = True
        self.listener.on_error(error)

    def _read_video(
        self, progress: SourceProgress, start: VideoStart, scheduler: Scheduler | None
    ) -> Generator[Result]:
        """Yield the results of a video, and raise `IncompleteError` if they must replace no earlier ones."""
        source = progress.source
        assert source.video
        deque(source.video.skip_to(start.skip_count), maxlen=0)
        try:
            yield from generate_video_results(
                source,
                self.processor,
                progress.session,
                predict=scheduler.predict if scheduler else None,
                include_skipped=self.writer.draws_frames,
                first_index=start.skip_count - 1 + self.processor.sampling.every if start.skip_count else 0,
                frame_offset=start.frame_offset,
            )
        except VideoReadError as error:
            progress.read_error = error
        if scheduler:
            scheduler.raise_if_stopped()
        # A damaged file gives no more on a rerun, but a broken download may.
        if not progress.has_frames or (progress.read_error and not isinstance(source.location, Path)):
            raise IncompleteError

    def _end_video(self, progress: SourceProgress, is_complete: bool) -> None:
        writer = self.writer
        with writer.lock:
            totals = None
            if progress.session and progress.has_frames:
                may_be_resumed = not (is_complete or progress.is_live)
                totals = self._finish_session(progress.session, may_be_resumed=may_be_resumed)
            if progress.is_live and progress.last_frame_index is not None:
                # The new positions make a resumed run keep the final events.
                writer.append_record(progress.create_record(writer.get_positions()))
            if is_complete:
                writer.append_record(progress.create_video_record(writer.get_positions(), totals))

    def _begin_sequence(self, name: str | None) -> None:
        if self._sequence and self._sequence.name != name:
            self.end_sequence()
        if name and not self._sequence:
            self._sequence = self.processor.create_session(name)

    def _finish_session(self, session: TrackingSession, *, may_be_resumed: bool) -> list[Any] | None:
        """Write and return the totals. Events that are still uncertain are left to a run that resumes."""
        totals, final_events = session.finish()
        if not totals:
            return None
        self.writer.write_totals(totals, [] if may_be_resumed else final_events)
        return list(totals)

    def _warn_of_long_intervals(self, source: Source, video: Video) -> None:
        tracking = self.processor.tracking
        every = self.processor.sampling.every
        interval = every / video.frame_rate
        if tracking and tracking.track and every > 1 and interval > _MAX_RELIABLE_TRACKING_INTERVAL:
            log.warning(
                "%s: `every=%d` leaves %.1f s between results, so objects that move will go uncounted",
                source.name,
                every,
                interval,
            )


def _yield_once(result: Result) -> Generator[Result]:
    yield result
