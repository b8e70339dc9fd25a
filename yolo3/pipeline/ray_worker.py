"""What runs on a Ray worker. It writes the files of each source itself, and returns all else as records."""

import functools
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from yolo3._util.overwriting import OverwritePolicy
from yolo3.detections import Detections
from yolo3.errors import Yolo3Error
from yolo3.media.probe import ImageFile
from yolo3.media.video import LiveStream, Video
from yolo3.pipeline.executors import SequentialExecutor
from yolo3.pipeline.journal import FrameRecord, JournalRecord
from yolo3.pipeline.listener import ListenerSink, PipelineListener
from yolo3.pipeline.processing import Pipeline
from yolo3.pipeline.processor import Prediction, Processor
from yolo3.pipeline.sinks.base import ResumableSink, Sink
from yolo3.pipeline.sinks.row_formats import RowFormat
from yolo3.pipeline.sinks.row_sinks import RowSink
from yolo3.pipeline.sources import Source
from yolo3.pipeline.writer import ResultWriter
from yolo3.tracking.session import TrackingTotals


class WorkerConfig(NamedTuple):
    """All that the tasks of a job have in common."""

    working_directory: Path
    create_processor: Callable[[], Processor]
    row_formats: dict[str, RowFormat]  # by sink name
    sinks: list[Sink]  # those that run on workers
    policy: OverwritePolicy  # the one that `sinks` use


@dataclass
class SourceSummary:
    """The listener calls for one source. Of a video, it has the frames in which the class counts change."""

    stem: str
    frame_limit: int | None
    predictions: list[tuple[int | None, Prediction]] = field(default_factory=list)  # with each frame's index
    frame_count: int = 0
    seconds: float = 0


class LogMessage(NamedTuple):
    level: int
    text: str


@dataclass
class TaskResult:
    rows: dict[str, bytes] = field(default_factory=dict)  # by sink name
    records: list[JournalRecord] = field(default_factory=list)  # Their positions are offsets in `rows`.
    reports: list[SourceSummary | TrackingTotals | LogMessage] = field(default_factory=list)  # in order
    errors: list[Yolo3Error] = field(default_factory=list)
    has_missing_sources: bool = False


def process_task(config_references: list[Any], sources: list[Source]) -> TaskResult:
    """Process `sources` with the `WorkerConfig` that the one item of `config_references` refers to.

    Ray passes a reference in a list on as it is. Otherwise it would deserialize the config for every task.
    """
    config, processor = _initialize_worker(config_references[0])
    result = TaskResult()
    listener = _RecordingListener(result)
    buffers = [_RowBuffer(name, row_format) for name, row_format in config.row_formats.items()]
    writer = ResultWriter([ListenerSink(listener), *buffers, *config.sinks], _RecordCollector(result))
    pipeline = Pipeline(processor, writer, listener)
    with _record_log_messages(result):
        SequentialExecutor(pipeline, functools.partial(_open_file, processor)).run(sources)
        pipeline.end_sequence()
    result.rows = {buffer.name: bytes(buffer.content) for buffer in buffers}
    result.has_missing_sources = writer.status.has_missing_sources
    return result


@functools.lru_cache(maxsize=1)
def _initialize_worker(config_reference: Any) -> tuple[WorkerConfig, Processor]:
    import ray

    config: WorkerConfig = ray.get(config_reference)
    if not config.working_directory.is_dir():
        raise Yolo3Error(
            f"{config.working_directory}: {socket.gethostname()} has no such directory; "
            "all nodes need the same files"
        )
    os.chdir(config.working_directory)
    config.policy.use_shared_manifests()
    Image.MAX_IMAGE_PIXELS = None  # as in the command, since yolo3 has its own limit
    return config, config.create_processor()


def _open_file(processor: Processor, source: Source) -> ImageFile | Video:
    content = source.open(replace(processor.get_read_options(), thread_count=1))  # Each core has a worker.
    if isinstance(content, LiveStream):
        content.close()
        raise Yolo3Error(f"{source.name}: has no stated end, but `ray` is for files")
    return content


class _RowBuffer(RowSink, ResumableSink):
    """Collects rows without their header, which the driver writes."""

    def __init__(self, name: str, row_format: RowFormat) -> None:
        super().__init__(name, row_format)
        self.content = bytearray()
        self._unwritten_header = b""

    def get_position(self) -> int:
        return len(self.content)

    def _append_bytes(self, data: bytes) -> None:
        self.content += data


class _RecordCollector:
    """Replaces the journal. An unfinished video is done again, so the records of frames are dropped."""

    def __init__(self, result: TaskResult) -> None:
        self._result = result

    def create(self) -> None:
        pass

    def append(self, record: JournalRecord) -> None:
        if not isinstance(record, FrameRecord):
            self._result.records.append(record)


class _RecordingListener(PipelineListener):
    _summary: SourceSummary  # of the current source

    def __init__(self, result: TaskResult) -> None:
        self._result = result
        self._last_class_ids: list[int] | None = None

    def on_source_start(self, source: Source, frame_limit: int | None) -> None:
        self._summary = SourceSummary(source.stem, frame_limit)
        self._last_class_ids = None

    def on_prediction(self, source: Source, frame_index: int | None, prediction: Prediction) -> None:
        # One driver serves thousands of workers, so it cannot take every frame.
        class_ids = sorted(prediction.class_ids.tolist()) if isinstance(prediction, Detections) else None
        if class_ids is None or class_ids != self._last_class_ids:
            self._summary.predictions.append((frame_index, prediction))
        self._last_class_ids = class_ids

    def on_source_end(self, source: Source, frame_count: int, seconds: float) -> None:
        self._result.reports.append(replace(self._summary, frame_count=frame_count, seconds=seconds))

    def on_totals(self, totals: TrackingTotals) -> None:
        self._result.reports.append(totals)

    def on_error(self, error: Yolo3Error) -> None:
        self._result.errors.append(error)


class _RecordingHandler(logging.Handler):
    def __init__(self, result: TaskResult) -> None:
        super().__init__(logging.WARNING)
        self._result = result

    def emit(self, record: logging.LogRecord) -> None:
        self._result.reports.append(LogMessage(record.levelno, record.getMessage()))


@contextmanager
def _record_log_messages(result: TaskResult) -> Iterator[None]:
    logger = logging.getLogger("yolo3")
    handler = _RecordingHandler(result)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
