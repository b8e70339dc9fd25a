"""Files that are usable before they are complete: rows and video.

Whatever is written stays on disk. If a finished file is at the output's path, a rerun writes to a partial
file beside it, and replaces the finished one only when it has finished too.
"""

import io
import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from yolo3._util.files import UnwritableError, require_writable
from yolo3._util.output_records import (
    HEAD_BYTES,
    UNKNOWN_ORIGIN,
    OutputOrigin,
    OutputState,
    compute_bytes_digest,
    compute_digest,
)
from yolo3._util.overwriting import OverwritePolicy, is_placeholder
from yolo3._util.signals import defer_signals
from yolo3.errors import Yolo3Error

log = logging.getLogger(__name__)


class StreamingFile:
    """An unbuffered output at `path`. Nothing on disk changes before the first `write` or `reopen`.

    FFmpeg calls `write` and `seek`, and cannot pass an exception on, so `raise_write_error` raises it later.
    """

    def __init__(self, path: Path, policy: OverwritePolicy, origin: OutputOrigin = UNKNOWN_ORIGIN) -> None:
        self._path = path
        self._written_path = path  # or the partial file, once it is open
        self._policy = policy
        self._origin = origin
        self._file: io.FileIO | None = None
        self._position = 0
        self._head = bytearray()  # Its digest identifies the file until it is closed.
        self._write_error: Yolo3Error | None = None
        self._is_reopened = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.close(is_complete=error is None)

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def reopen(self, existing_path: Path, size: int) -> None:
        """Continue after the first `size` bytes of `existing_path`, the output or its partial file."""
        self._written_path = existing_path
        self._position = size
        self._is_reopened = True
        self._file = existing_path.open("r+b", buffering=0)
        self._update_head(0, self._file.read(min(size, HEAD_BYTES)))
        self._file.truncate(size)

    def mark_live(self) -> None:
        """Record that the content comes from a live source, so that no later run replaces it."""
        if self._origin.is_live:
            return
        self._origin = replace(self._origin, is_live=True)
        if self._file:
            self._update_head(0, b"")

    def write(self, data: bytes) -> None:
        try:
            if not self._write_error:
                self._write(data)
        except OSError as error:
            self._write_error = UnwritableError(self._written_path, error)
        except Yolo3Error as error:
            self._write_error = error
        self._position += len(data)

    def append_atomically(self, data: bytes) -> None:
        """Append all of `data`, or else none of it and raise the error."""
        self.write(data)
        if self._write_error and self._file:
            self._file.truncate(self._position - len(data))
        self.raise_write_error()

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position  # FFmpeg passes no other `whence`.
        return position

    def tell(self) -> int:
        return self._position

    def raise_write_error(self) -> None:
        if self._write_error:
            raise self._write_error

    def close(self, *, is_complete: bool) -> None:
        """Make the file the finished output if `is_complete`, and otherwise record it as unfinished."""
        try:
            if is_complete:
                self.raise_write_error()
                with defer_signals():
                    self._commit()
        finally:
            if self._file:
                with defer_signals():
                    self._record_unfinished()

    def _commit(self) -> None:
        if not self._file:
            return
        self._file.close()
        digest = compute_digest(self._written_path)
        is_partial_file = self._written_path != self._path
        if is_partial_file:
            self._add_record(OutputState.UNFINISHED, digest)
            self._policy.require_replaceable(self._path)
        self._policy.add_record(self._written_path, self._path, OutputState.FINISHED, digest, self._origin)
        try:
            if is_partial_file:
                self._written_path.replace(self._path.resolve())
            elif not self._is_reopened:  # Otherwise the partial file may hold other rows of a live source.
                self._policy.remove_outdated(get_partial_path(self._path))
        except OSError as error:
            raise UnwritableError(self._path, error) from None
        self._file = None

    def _record_unfinished(self) -> None:
        assert self._file
        self._file.close()
        self._file = None
        with suppress(OSError, Yolo3Error):  # On a full disk, the record of its head still identifies it.
            self._add_record(OutputState.UNFINISHED, compute_digest(self._written_path))
        if self._written_path != self._path:
            log.warning(
                "%s is unchanged. This run's unfinished results are in %s", self._path, self._written_path
            )

    def _write(self, data: bytes) -> None:
        if not self._file:
            self._written_path = _choose_written_path(self._path, self._policy)
            self._policy.require_replaceable(self._written_path)
            self._written_path.resolve().parent.mkdir(parents=True, exist_ok=True)
            self._file = self._written_path.open("wb", buffering=0)
        if self._position < HEAD_BYTES:
            self._update_head(self._position, data[: HEAD_BYTES - self._position])
        self._file.seek(self._position)
        while data:
            data = data[self._file.write(data) :]

    def _update_head(self, offset: int, data: bytes) -> None:
        self._head[offset : offset + len(data)] = data
        self._add_record(OutputState.STREAMING, compute_bytes_digest(bytes(self._head)))

    def _add_record(self, state: OutputState, digest: str) -> None:
        self._policy.add_record(self._written_path, self._written_path, state, digest, self._origin)


def require_streamable(path: Path, policy: OverwritePolicy) -> None:
    """Raise an error if `path`, or the partial file that a rerun would write, cannot be replaced."""
    require_writable(path)
    policy.require_replaceable(path)
    written_path = _choose_written_path(path, policy)
    if written_path != path:
        require_writable(written_path)
        policy.require_replaceable(written_path)


def find_unfinished_file(path: Path, policy: OverwritePolicy) -> Path | None:
    """Return the file that an interrupted run of this job left for the output `path`, if there is one."""
    for candidate in (get_partial_path(path), path):
        record = policy.find_own_record(candidate)
        if record and record.job_id == policy.job_id and record.state != OutputState.FINISHED:
            return candidate
    return None


def get_partial_path(path: Path) -> Path:
    """Return where a rerun writes while a finished file is at `path`."""
    target = path.resolve() if path.is_symlink() else path  # The rename needs both on one file system.
    return target.with_name(f"{target.stem}.partial{path.suffix}")


def _choose_written_path(path: Path, policy: OverwritePolicy) -> Path:
    """Return `path`, or its partial path if a finished file is there."""
    if not os.path.exists(path) or is_placeholder(path):
        return path
    record = policy.find_own_record(path)
    return path if record and record.state != OutputState.FINISHED else get_partial_path(path)
