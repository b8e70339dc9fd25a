"""The output `output`: images and videos with the predictions drawn on them."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolo3._util.files import require_writable
from yolo3._util.output_records import UNKNOWN_ORIGIN, OutputOrigin
from yolo3.errors import Yolo3Error
from yolo3.media.image_headers import FORMATS_BY_SUFFIX
from yolo3.media.image_writer import encode_image
from yolo3.media.video import CONTAINERS_BY_SUFFIX
from yolo3.pipeline.journal import FrameRecord, JournalRecord, SourceRecord, is_seek_point
from yolo3.pipeline.provenance import OutputDirectory
from yolo3.pipeline.results import EncodedFile, OpenSource, Result
from yolo3.pipeline.sinks.base import EncodingSink, ResumableSink, Sink, SinkContext
from yolo3.pipeline.sinks.streaming_file import (
    StreamingFile,
    find_unfinished_file,
    get_partial_path,
    require_streamable,
)
from yolo3.pipeline.sources import Source, generate_numbered_stems, get_name_suffix

if TYPE_CHECKING:
    from yolo3.media.video_writer import VideoWriter

log = logging.getLogger(__name__)

_MAX_BACKUP_NAME_LENGTH = 50


def create_sinks(context: SinkContext) -> list[Sink]:
    paths = _AnnotatedPaths(context.path, context.directory)
    return [AnnotatedImageSink(context, paths), AnnotatedVideoSink(context, paths)]


class _AnnotatedPaths:
    """Names the annotated file of each source: `path` itself, or a file in `directory` if that is given."""

    def __init__(self, path: Path, directory: OutputDirectory | None) -> None:
        self._path = path
        self._directory = directory
        self._source_count = 0

    def add_sources(self, sources: list[Source]) -> None:
        self._source_count += len(sources)
        if self._source_count > 1 and not self._directory:
            raise Yolo3Error(
                f"{self._path}: one file cannot hold several sources; give a directory, with no suffix"
            )

    def may_write_image(self, source: Source) -> bool:
        return source.may_be_image if self._directory else not self.may_write_video(source)

    def may_write_video(self, source: Source) -> bool:
        # The content of a URL is unknown so far, but the suffix of a single output says what is expected.
        expects_image = not self._directory and self._path.suffix.lower() in FORMATS_BY_SUFFIX
        return not (source.is_image or (source.may_be_image and expects_image))

    def get_image_path(self, stem: str, source_name: str) -> Path:
        if not self._directory:
            return self._require_suffix("an image", FORMATS_BY_SUFFIX)
        suffix = get_name_suffix(source_name)
        if suffix.lower() not in FORMATS_BY_SUFFIX:
            suffix = ".jpg"
        return self._path / f"{self._directory.get_stem(stem)}{suffix}"

    def get_video_path(self, stem: str) -> Path:
        if not self._directory:
            return self._require_suffix("a video", CONTAINERS_BY_SUFFIX)
        return self._path / f"{self._directory.get_stem(stem)}.mp4"

    def get_origin(self, source: OpenSource) -> OutputOrigin:
        origin = (
            self._directory.get_origin(source.stem, source.identity) if self._directory else UNKNOWN_ORIGIN
        )
        return replace(origin, is_live=True) if source.is_live else origin

    def _require_suffix(self, source_kind: str, suffixes: Collection[str]) -> Path:
        if self._path.suffix.lower() not in suffixes:
            raise Yolo3Error(
                f"{self._path}: the output for {source_kind} must end in one of {', '.join(suffixes)}, "
                "or in / if it is a directory"
            )
        return self._path


class AnnotatedImageSink(EncodingSink):
    draws_frames = True

    def __init__(self, context: SinkContext, paths: _AnnotatedPaths) -> None:
        self.name = context.name
        self._policy = context.policy
        self._paths = paths

    def validate(self, sources: list[Source]) -> None:
        self._paths.add_sources(sources)
        for source in filter(self._paths.may_write_image, sources):
            self._policy.register_outputs(self._paths.get_image_path(source.stem, source.name))

    def encode(self, result: Result) -> list[EncodedFile]:
        path = self._paths.get_image_path(result.source.stem, result.source.name)
        return [EncodedFile(path, encode_image(path, result.annotated_pixels))]

    def write(self, result: Result) -> None:
        if not result.frame:
            [(path, content)] = self.get_encoded_files(result)
            self._policy.write_bytes(path, content, origin=self._paths.get_origin(result.source))

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        is_image = isinstance(record, SourceRecord) and not record.is_video
        return not is_image or os.path.exists(self._paths.get_image_path(record.stem, record.name))


class _OpenVideo(NamedTuple):
    file: StreamingFile
    writer: VideoWriter
    exit_stack: ExitStack


class AnnotatedVideoSink(ResumableSink):
    """Encodes a video for each source. A resumed video starts with copies of the unfinished one's packets."""

    draws_frames = True
    runs_on_workers = True

    def __init__(self, context: SinkContext, paths: _AnnotatedPaths) -> None:
        self.name = context.name
        self._policy = context.policy
        self._paths = paths
        # These are by `Source.stem`.
        self._reserved_paths: dict[str, list[Path]] = defaultdict(list)
        self._recoverable_frame_counts: dict[str, int] = {}
        self._open_videos: dict[str, _OpenVideo] = {}

    def validate(self, sources: list[Source]) -> None:
        video_sources = list(filter(self._paths.may_write_video, sources))
        for source in video_sources:  # No source's alternative path may be another's default one.
            self._reserve(source.stem, self._paths.get_video_path(source.stem))
        for source in video_sources:
            path = next(self._generate_unprotected_paths(source.stem))
            if source.may_be_live:  # A live source replaces nothing, and takes the next unused name.
                require_writable(path)
            else:
                require_streamable(path, self._policy)

    def open(self, source: OpenSource) -> None:
        if not source.video:
            return
        from yolo3.media.video_writer import write_video  # A run with only images does not import PyAV.

        path = self._choose_path(source)
        if path != self._paths.get_video_path(source.stem):
            log.info("%s: the video goes to %s, since the earlier ones are kept", source.name, path)
        record = source.last_record
        copied_count = (
            record.frame_index + 1 if isinstance(record, FrameRecord) and is_seek_point(record) else 0
        )
        backup_path = self._get_backup_path(path)
        if copied_count and (unfinished_path := self._find_recoverable_file(path)):
            unfinished_path.resolve().replace(backup_path)
        with ExitStack() as stack:
            file = stack.enter_context(StreamingFile(path, self._policy, self._paths.get_origin(source)))
            writer = stack.enter_context(write_video(file, path, source.video))
            if copied_count:
                writer.copy_frames(backup_path, copied_count)
                file.raise_write_error()
            backup_path.unlink(missing_ok=True)
            self._open_videos[source.stem] = _OpenVideo(file, writer, stack.pop_all())

    def write(self, result: Result) -> None:
        if result.frame:
            file, writer, _ = self._open_videos[result.source.stem]
            writer.write(result.frame, result.annotated_pixels)
            file.raise_write_error()

    def close(self, source: OpenSource, error: BaseException | None) -> None:
        if source.video:
            with self._open_videos.pop(source.stem).exit_stack:
                if error:
                    raise error  # This tells the writer and the file that the video is incomplete.

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        match record:
            case FrameRecord() if is_partial:
                frame_count = self._count_recoverable_frames(record.stem)
                return record.frame_index - record.first_frame_index < frame_count
            case SourceRecord(is_video=True, is_live=False):
                return os.path.exists(next(self._generate_unprotected_paths(record.stem)))
        return True

    def _choose_path(self, source: OpenSource) -> Path:
        if is_seek_point(source.last_record):
            return self._find_interrupted_path(source.stem)
        paths = self._generate_unprotected_paths(source.stem)
        if source.last_record:  # The source has a gap in time, so it continues in another file.
            return next(path for path in paths if not os.path.exists(path))
        path = next(path for path in paths if source.can_replace(path, self._policy))
        require_streamable(path, self._policy)
        return path

    def _generate_unprotected_paths(self, stem: str) -> Iterator[Path]:
        """Yield NAME.mp4, NAME-2.mp4 and so on, without other sources' paths and live recordings."""
        default_path = self._paths.get_video_path(stem)
        for path in map(default_path.with_stem, generate_numbered_stems(default_path.stem)):
            if any(map(self._policy.is_recorded_as_live, [path, get_partial_path(path)])):
                continue
            if path not in self._reserved_paths[stem]:
                if self._policy.is_reserved(path):
                    continue
                self._reserve(stem, path)
            yield path

    def _reserve(self, stem: str, path: Path) -> None:
        self._policy.reserve(path)
        self._reserved_paths[stem].append(path)

    def _find_interrupted_path(self, stem: str) -> Path:
        """Return the path of the video that this job left unfinished, or else the first unprotected one."""
        for path in self._generate_unprotected_paths(stem):
            if self._find_recoverable_file(path):
                return path
            if not os.path.exists(path):
                break
        return next(self._generate_unprotected_paths(stem))

    def _find_recoverable_file(self, path: Path) -> Path | None:
        """Return the file with the frames that the interrupted run wrote for the output `path`."""
        backup_path = self._get_backup_path(path)
        return backup_path if backup_path.exists() else find_unfinished_file(path, self._policy)

    def _count_recoverable_frames(self, stem: str) -> int:
        if stem not in self._recoverable_frame_counts:
            from yolo3.media.video_writer import count_recoverable_frames

            path = self._find_recoverable_file(self._find_interrupted_path(stem))
            self._recoverable_frame_counts[stem] = count_recoverable_frames(path) if path else 0
        return self._recoverable_frame_counts[stem]

    def _get_backup_path(self, path: Path) -> Path:
        """Return where an unfinished video is kept while its frames are copied into the new one."""
        target = path.resolve()
        return target.with_name(f".{self._policy.job_id}-{target.name[-_MAX_BACKUP_NAME_LENGTH:]}")
