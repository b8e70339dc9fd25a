"""The destinations of rows: a file or standard output."""

import logging
import mmap
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from yolo3._util.files import STDOUT_PATHS
from yolo3._util.overwriting import OverwritePolicy, ProtectedFileError
from yolo3.pipeline.journal import JournalRecord
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.sinks.base import ResumableSink, Sink, SinkContext
from yolo3.pipeline.sinks.row_formats import RowFormat, has_live_rows
from yolo3.pipeline.sinks.streaming_file import (
    StreamingFile,
    find_unfinished_file,
    get_partial_path,
    require_streamable,
)
from yolo3.pipeline.sources import Source
from yolo3.tracking.counting import Event
from yolo3.tracking.session import TrackingTotals

log = logging.getLogger(__name__)

_MAX_HEADER_LENGTH = 1000


def create_row_sink(context: SinkContext, row_format: RowFormat) -> Sink:
    """Return a sink that writes rows in `row_format` to `context.path`, which may be standard output."""
    if context.path in STDOUT_PATHS:
        return StdoutRowSink(context.name, row_format, context.write_stdout)
    return RowFileSink(context.name, row_format, context.path, context.policy)


class RowSink(Sink):
    """Writes the rows of each result at once, with no buffering."""

    def __init__(self, name: str, row_format: RowFormat) -> None:
        self.name = name
        self.row_format = row_format
        self._unwritten_header = row_format.format_header().encode()
        self._has_written = False

    def write(self, result: Result) -> None:
        self._append_text(self.row_format.format_result(result))

    def write_totals(self, totals: TrackingTotals, final_events: Sequence[Event]) -> None:
        text = self.row_format.format_final_events(totals.name, final_events)
        if text:
            self._append_text(text)

    def append_rows(self, rows: bytes) -> None:
        """Append encoded `rows`. The first call creates the output with its header, even without rows."""
        if rows or not self._has_written:
            self._append_bytes(self._unwritten_header + rows)
            self._unwritten_header = b""
            self._has_written = True

    def _append_text(self, text: str) -> None:
        self.append_rows(text.encode(errors="backslashreplace"))  # A file name need not be valid Unicode.

    @abstractmethod
    def _append_bytes(self, data: bytes) -> None: ...


class StdoutRowSink(RowSink):
    def __init__(self, name: str, row_format: RowFormat, write_stdout: Callable[[str], None]) -> None:
        super().__init__(name, row_format)
        self._write_stdout = write_stdout

    def _append_bytes(self, data: bytes) -> None:
        self._write_stdout(data.decode().replace("\r\n", "\n"))


class RowFileSink(RowSink, ResumableSink):
    """A file of rows. A rerun replaces it, unless the file or the run has a live source: then it appends."""

    def __init__(self, name: str, row_format: RowFormat, path: Path, policy: OverwritePolicy) -> None:
        super().__init__(name, row_format)
        self._path = path
        self._policy = policy
        self._file = StreamingFile(path, policy)
        self._append_path: Path | None = None  # the existing file that this run appends to
        self._unfinished_size: int | None = None
        self._is_validated = False

    def validate(self, sources: list[Source]) -> None:
        if self._is_validated:
            return
        self._is_validated = True
        self._policy.reserve(self._path)
        self._policy.reserve(get_partial_path(self._path))
        self._append_path = self._find_live_file()
        if self._append_path:
            self._file.mark_live()
        elif any(source.is_stream for source in sources):
            self._append_path = self._find_file_for_live_rows()
        if not self._append_path:
            require_streamable(self._path, self._policy)
        elif any(source.read_file_size() is not None for source in sources):
            log.warning(
                "%s: a live source's rows are kept, so this run appends. Files that it has read before will "
                "have their rows twice",
                self._append_path,
            )

    def open(self, source: OpenSource) -> None:
        if source.is_live and not (self._file.is_open or self._append_path):
            self._append_path = self._find_file_for_live_rows()

    def write(self, result: Result) -> None:
        if result.source.is_live:
            self._file.mark_live()
        super().write(result)

    def append_rows(self, rows: bytes) -> None:
        if self._append_path and not self._file.is_open:
            self._reopen_for_appending(self._append_path)
        super().append_rows(rows)

    def finish(self, error: BaseException | None) -> None:
        self._file.close(is_complete=error is None)

    def get_position(self) -> int:
        return self._file.tell()

    def truncate(self, position: int, *, has_unfinished_live_source: bool) -> None:
        # A kill can come between a live frame's rows and its record, and those rows must stay too.
        if self._append_path and has_unfinished_live_source:
            return
        unfinished_path = find_unfinished_file(self._path, self._policy)
        if unfinished_path and 0 < position <= self._get_unfinished_size():
            self._reopen(unfinished_path, position)

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        return record.positions.get(self.name, 0) <= self._get_unfinished_size()

    def is_finished(self) -> bool:
        record = self._policy.find_own_record(self._path)
        if not record or record.job_id != self._policy.job_id:
            return False
        # A rerun that is killed just after it creates its partial file leaves that empty, with no record.
        partial_path = get_partial_path(self._path)
        has_empty_partial_file = os.path.isfile(partial_path) and not _has_content(partial_path)
        return not (has_empty_partial_file or find_unfinished_file(self._path, self._policy))

    def _append_bytes(self, data: bytes) -> None:
        self._file.append_atomically(data)

    def _reopen(self, existing_path: Path, size: int) -> None:
        if size:
            self._unwritten_header = b""
        else:
            self._policy.require_replaceable(existing_path)
        self._file.reopen(existing_path, size)

    def _reopen_for_appending(self, existing_path: Path) -> None:
        """Keep every complete row. An editor may have dropped the last line break, or a crash half a row."""
        self.row_format.migrate_file(existing_path, _read_first_line(existing_path))
        with _map_file(existing_path) as content:
            last_line_offset = content.rfind(b"\n") + 1
            last_line = content[last_line_offset:]
        if last_line and self.row_format.is_complete_row(last_line.decode(errors="replace")):
            self._reopen(existing_path, last_line_offset + len(last_line))
            self._append_bytes(self.row_format.line_break.encode())
        else:
            self._reopen(existing_path, last_line_offset)

    def _find_live_file(self) -> Path | None:
        """Return the output, or its partial file, if that holds rows of a live source."""
        for path in filter(_has_content, [self._path, get_partial_path(self._path)]):
            with _map_file(path) as content:
                is_live = self._policy.is_recorded_as_live(path) or has_live_rows(content)
            if is_live:
                self._require_appendable(path)
                return path
        return None

    def _find_file_for_live_rows(self) -> Path | None:
        """Return the output if it holds earlier rows, which a live source must not replace either."""
        if not _has_content(self._path):
            return None
        if not (self._has_same_format(self._path) or self._policy.find_own_record(self._path)):
            return None  # The policy's rule for foreign files applies.
        self._require_appendable(self._path)
        return self._path

    def _require_appendable(self, path: Path) -> None:
        self._policy.require_not_input(path)
        if not self._has_same_format(path):
            raise ProtectedFileError(
                path,
                f"rows of a live source are never replaced, and `{self.name}` cannot append, since the file "
                "has other columns. Move it away, or choose another output",
            )

    def _has_same_format(self, path: Path) -> bool:
        return self.row_format.matches_first_line(_read_first_line(path))

    def _get_unfinished_size(self) -> int:
        """Return the size of the file that the interrupted run left, or 0 if there is none."""
        if self._unfinished_size is None:
            unfinished_path = find_unfinished_file(self._path, self._policy)
            self._unfinished_size = unfinished_path.stat().st_size if unfinished_path else 0
        return self._unfinished_size


def _read_first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(_MAX_HEADER_LENGTH).rstrip()


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content
