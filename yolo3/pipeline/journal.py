"""The journal: a file that records a job's progress for resuming, and is deleted when the job ends.

Its first line is a JSON object with the job's id and settings. Every other line is a record, as a JSON array
of its type and its fields in order. Any change to those fields needs a new `FORMAT_VERSION`.
"""

import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, Self

import xxhash

from yolo3._util.files import UnwritableError
from yolo3.pipeline.sources import Source

FORMAT_VERSION = 4

type Positions = dict[str, int]  # `ResumableSink.get_position()` by sink name, without the zeros

_PARSE_ERRORS = (ValueError, TypeError, LookupError, OverflowError, RecursionError)
_LEGACY_IS_LIVE_INDEX = 6  # in the records of the earlier format


class FrameRecord(NamedTuple):
    """Every sink has written a frame of a video."""

    stem: str
    name: str
    positions: Positions
    frame_index: int
    first_frame_index: int = 0  # of the first frame that this video's sinks received
    is_live: bool = False  # Its outputs cannot be written again.
    is_interleaved: bool = False  # Rows of other sources lie between this source's.
    file_size: int | None = None
    observation: list[Any] | None = None  # the tracker's input, from which its state can be restored
    blur_observations: Sequence[list[Any]] = ()  # of the skipped frames since the previous record


class SourceRecord(NamedTuple):
    """Every sink has written an image, or a video up to its end."""

    stem: str
    name: str
    positions: Positions
    is_video: bool = False
    is_live: bool = False
    file_size: int | None = None
    observation: list[Any] | None = None  # of an image in a tracked sequence
    totals: list[Any] | None = None  # of a tracked video
    read_error: str | None = None  # the cause, if a part of the video could not be read


class SequenceRecord(NamedTuple):
    """Tracking has ended in the images of the directory `name`."""

    name: str
    positions: Positions
    totals: list[Any] | None = None

    @property
    def stem(self) -> str:
        """Return a key that differs from every source's stem."""
        return f"{self.name}/"

    @property
    def is_live(self) -> bool:
        return False


type JournalRecord = FrameRecord | SourceRecord | SequenceRecord

_RECORD_TYPES: dict[str, type[JournalRecord]] = {
    "frame": FrameRecord,
    "source": SourceRecord,
    "sequence": SequenceRecord,
}
_RECORD_TAGS = {record_type: tag for tag, record_type in _RECORD_TYPES.items()}


def is_seek_point(record: JournalRecord | None) -> bool:
    """Return whether `record` is a frame after which its video and all its outputs can continue exactly."""
    return isinstance(record, FrameRecord) and not (record.is_live or record.is_interleaved)


class JobIdentity(NamedTuple):
    """What a journal's header says about its job."""

    job_id: str
    settings: Mapping[str, Any]  # by option name
    default_output: Path | None = None  # the directory that was chosen for the annotated images

    @classmethod
    def compute(cls, settings: Mapping[str, object], sources: list[Source]) -> Self:
        """Return an identity whose id is the same for the same `settings` and unchanged local files."""
        # The content of a URL or a camera, and the names that will be typed at a prompt, are unknown.
        versions = [_read_source_version(source) for source in sources] or secrets.token_hex()
        job_id = xxhash.xxh3_64_hexdigest(json.dumps([settings, versions]).encode())
        return cls(job_id, json.loads(json.dumps(settings)))


class Journal:
    """The journal at `path`. The lock on the job's outputs protects it too.

    Leaving it as a context manager deletes the file, unless an exception interrupts a job that has records.
    """

    def __init__(self, path: Path, identity: JobIdentity) -> None:
        self.identity = identity
        self._path = path
        self._file: FileIO | None = None
        # The lines at the end of the file that the next record of their stem replaces, and where they start.
        self._replaceable_lines: dict[str, bytes] = {}
        self._replaceable_offset: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._file:
            self.close(delete=error is None or not any(self._read_rows()))

    def create(self) -> None:
        """Write the header, unless the journal is open.

        This precedes the first change to an output, but waits for the first result, so that a mistyped
        command does not replace the journal of an interrupted job.
        """
        if self._file:
            return
        self._open("wb")
        job_id, settings, default_output = self.identity
        header = {
            "version": FORMAT_VERSION,
            "job_id": job_id,
            "settings": settings,
            "default_output": default_output and str(default_output),
        }
        self._write(_encode_line(header))

    def reopen(self) -> bool:
        """Open the journal of an interrupted run, and return whether there is one."""
        if not self._path.is_file():
            return False
        self._open("r+b")
        return True

    def close(self, *, delete: bool) -> None:
        assert self._file
        self._file.close()
        self._file = None
        if delete:
            self._path.unlink()

    def append(self, record: JournalRecord) -> None:
        """Add `record`. A frame that resuming will not need is kept only until its source's next record."""
        assert self._file
        line = _encode_line([_RECORD_TAGS[type(record)], *record])
        self._replaceable_lines.pop(record.stem, None)
        # Only the latest frame of a camera matters, and a camera may run for months.
        if isinstance(record, FrameRecord) and not (is_seek_point(record) or record.observation):
            self._replaceable_lines[record.stem] = line
            line = b""
        previous_offset = self._replaceable_offset
        if previous_offset is not None:
            self._file.seek(previous_offset)
        self._replaceable_offset = self._file.tell() + len(line) if self._replaceable_lines else None
        self._write(line + b"".join(self._replaceable_lines.values()))
        if previous_offset is not None:
            self._file.truncate()

    def truncate(self, record_count: int) -> None:
        """Keep the header and the first `record_count` records."""
        assert self._file
        with self._path.open("rb") as lines:
            self._file.seek(sum(len(lines.readline()) for _ in range(1 + record_count)))
        self._file.truncate()

    def read_identity(self) -> JobIdentity | None:
        """Return the stored identity, or None if the header is missing, cut off or in another format."""
        with suppress(FileNotFoundError, NotADirectoryError, *_PARSE_ERRORS), self._path.open("rb") as lines:
            header = json.loads(lines.readline())
            if header["version"] == FORMAT_VERSION:
                default_output = Path(header["default_output"]) if header["default_output"] else None
                return JobIdentity(str(header["job_id"]), dict(header["settings"]), default_output)
        return None

    def read_records(self) -> Iterator[JournalRecord]:
        """Yield the records up to the first one that is cut off or malformed."""
        with suppress(*_PARSE_ERRORS):
            yield from map(_parse_record, self._read_rows())

    def has_only_live_records(self) -> bool:
        """Return whether all records are of live sources, also in a journal of the earlier format."""
        if self.read_identity():
            return all(record.is_live for record in self.read_records())
        return all(row[_LEGACY_IS_LIVE_INDEX:][:1] == [True] for row in self._read_rows())

    def _read_rows(self) -> Iterator[list[Any]]:
        with self._path.open("rb") as lines, suppress(*_PARSE_ERRORS):
            lines.readline()  # the header
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                yield list(json.loads(line))

    def _open(self, mode: str) -> None:
        try:
            self._file = FileIO(self._path, mode)
        except OSError as error:
            raise UnwritableError(self._path.parent, error) from None

    def _write(self, data: bytes) -> None:
        assert self._file
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise UnwritableError(self._path, error) from None


def _parse_record(row: list[Any]) -> JournalRecord:
    tag, *fields = row
    record = _RECORD_TYPES[tag](*fields)
    positions = {name: int(position) for name, position in dict(record.positions).items()}
    if not isinstance(record.stem, str):
        raise TypeError(record.stem)
    return record._replace(positions=positions)


def _encode_line(value: object) -> bytes:
    return f"{json.dumps(value)}\n".encode()


def _read_source_version(source: Source) -> object:
    if not (isinstance(source.location, Path) and os.path.isfile(source.location)):
        return secrets.token_hex()
    status = source.location.stat()
    return source.name, status.st_size, status.st_mtime_ns
