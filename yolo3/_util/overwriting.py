"""The policy that decides which existing files an output may replace.

A command may replace what a previous run of it wrote, if that is unchanged. Anything else requires
`overwrite`. Inputs, and outputs that were made from a live source, are never replaced.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo3._util import files, output_records
from yolo3._util.output_records import (
    UNKNOWN_ORIGIN,
    AttributeStore,
    FallbackStore,
    ManifestStore,
    OutputOrigin,
    OutputRecord,
    OutputState,
    RecordMatcher,
)
from yolo3.errors import Yolo3Error

type _FileId = tuple[int, int] | str


class ProtectedFileError(Yolo3Error):
    """The file at `path` must not be replaced."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path


class InputOverwriteError(ProtectedFileError):
    """The output `path` is an input of the same run, or a directory that contains one."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "this is an input, so it will not be overwritten; choose another output")


class LiveOutputError(ProtectedFileError):
    """The file at `path` was made from a live source."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "it was made from a live source, so it cannot be reproduced; move it away")


class ForeignFileError(ProtectedFileError):
    """The file at `path` is not an unchanged output of `command`."""

    def __init__(self, path: Path, command: str) -> None:
        super().__init__(
            path,
            f"yolo3 {command} did not write it, or it has been changed since. "
            "Choose another output, or replace it with `overwrite`",
        )


class DuplicateOutputError(Yolo3Error):
    """Two outputs of one run have the same `path`."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: two outputs would be written here; give each a different path")
        self.path = path


class OverwritePolicy:
    """Protects existing files during one run of `command`, and records the files that the run writes.

    Call `register_outputs` before the work, so that a conflict is reported early. Then write each output
    through `atomic_write`, which checks again just before it replaces the file.
    """

    def __init__(self, command: str, inputs: Iterable[Path] = (), *, overwrite: bool = False) -> None:
        self.command = command
        self.overwrite = overwrite
        self.job_id = ""  # a resumable run sets this, to tell its files from those of other jobs
        self._input_ids: set[_FileId] = set()
        self._reserved_paths: set[Path] = set()
        self._manifests = ManifestStore()
        self._store = FallbackStore(AttributeStore(), self._manifests)
        self.add_inputs(inputs)

    def add_inputs(self, paths: Iterable[Path]) -> None:
        """Protect the files at `paths`, under any of their names."""
        self._input_ids |= {_get_file_id(path) for path in paths if os.path.exists(path)}

    def use_shared_manifests(self) -> None:
        """Store manifests where the other machines of a cluster can read them."""
        self._manifests.is_shared = True

    # Checks

    def register_outputs(self, *paths: Path, is_directory: bool = False) -> None:
        """Reserve each of `paths`, and raise unless it can be written and may be replaced.

        With `is_directory`, each is a directory that will be replaced entirely.
        """
        for path in paths:
            self.reserve(path)
            files.require_writable(path, is_directory=is_directory)
            self.require_replaceable(path)

    def reserve(self, path: Path) -> None:
        """Reserve `path` for one output of this run, or raise `DuplicateOutputError`."""
        resolved_path = path.resolve()
        if resolved_path in self._reserved_paths:
            raise DuplicateOutputError(path)
        self._reserved_paths.add(resolved_path)

    def is_reserved(self, path: Path) -> bool:
        return path.resolve() in self._reserved_paths

    def is_input(self, path: Path) -> bool:
        """Return whether the existing file at `path` is an input of this run."""
        return _get_file_id(path) in self._input_ids

    def require_not_input(self, path: Path) -> None:
        """Raise `InputOverwriteError` if the existing `path` is or contains an input."""
        if self._contains_input(path):
            raise InputOverwriteError(path)

    def require_replaceable(self, path: Path) -> None:
        """Raise `ProtectedFileError` if `path` exists and must not be replaced."""
        if not os.path.exists(path):
            return
        self.require_not_input(path)
        resolved_path = path.resolve()
        records = self._store.list_records(resolved_path)
        is_recorded_as_live = bool(records) and records[-1].is_live
        is_expendable = self.overwrite or is_placeholder(path)
        if is_expendable and not is_recorded_as_live:
            return  # without reading the content, which may be a long video
        record = self._verify(resolved_path, records)
        if record and is_recorded_as_live:
            raise LiveOutputError(path)
        if not (is_expendable or (record and record.command == self.command)):
            raise ForeignFileError(path, self.command)

    # Writes

    @contextmanager
    def atomic_write(self, path: Path, origin: OutputOrigin = UNKNOWN_ORIGIN) -> Iterator[Path]:
        """Yield a temporary path, and rename it to `path` if the block succeeds and the policy allows it."""
        # A resumed job reuses the temporary name, and so removes the file that a kill left.
        with files.atomic_write(path, temporary_key=self.job_id) as temporary_path:
            yield temporary_path
            self._prepare_replacement(temporary_path, path, origin)

    @contextmanager
    def atomic_write_group(self, path: Path) -> Iterator[Path]:
        """Do as `atomic_write` for a directory, or for a file with companion files beside it.

        The yielded path does not exist yet. Nothing is replaced unless the policy allows every entry.
        """
        with files.atomic_write_group(path) as temporary_path:
            yield temporary_path
            for entry in temporary_path.parent.iterdir():
                self._prepare_replacement(entry, path.with_name(entry.name), UNKNOWN_ORIGIN)

    def write_bytes(self, path: Path, data: bytes, origin: OutputOrigin = UNKNOWN_ORIGIN) -> None:
        """Write `data` to `path` through `atomic_write`."""
        with self.atomic_write(path, origin) as temporary_path:
            temporary_path.write_bytes(data)

    def write_text(self, path: Path, text: str, origin: OutputOrigin = UNKNOWN_ORIGIN) -> None:
        """Write `text` to `path` as UTF-8, through `atomic_write`."""
        self.write_bytes(path, files.encode_text(text), origin)

    def remove_outdated(self, path: Path) -> None:
        """Remove `path` if another job of this command wrote it, and can reproduce it."""
        record = self.peek_record(path)
        if record and record.job_id != self.job_id:
            self.remove_generated_file(path)

    def remove_generated_file(self, path: Path) -> None:
        """Remove `path` if this command wrote it and can reproduce it, and then its directory if empty."""
        record = self.find_own_record(path)
        if record and not record.is_live and not self._contains_input(path):
            path.unlink()
            files.remove_empty_directory(path.parent)

    # Records

    def add_record(
        self,
        file_path: Path,
        final_path: Path,
        state: OutputState,
        content_digest: str,
        origin: OutputOrigin = UNKNOWN_ORIGIN,
    ) -> None:
        """Record that this run wrote `file_path`, which is `final_path` or is about to be renamed to it."""
        record = OutputRecord(
            command=self.command,
            job_id=self.job_id,
            state=state,
            digest=output_records.compute_record_digest(final_path.resolve(), content_digest),
            is_live=origin.is_live,
            source_stem=origin.source_stem,
            source_keys=origin.source_keys,
        )
        try:
            self._store.add_record(file_path, final_path, record)
        except OSError as error:
            raise files.UnwritableError(final_path, error) from None

    def peek_record(self, path: Path) -> OutputRecord | None:
        """Return the latest record of `path` without reading its content, which may have changed since."""
        records = self._store.list_records(path.resolve()) if os.path.exists(path) else []
        return records[-1] if records else None

    def find_own_record(self, path: Path) -> OutputRecord | None:
        """Return the record of `path` if this command wrote it and it is unchanged."""
        record = self._find_record(path)
        return record if record and record.command == self.command else None

    def is_recorded_as_live(self, path: Path) -> bool:
        """Return whether `path` was written from a live source, without reading its content."""
        record = self.peek_record(path)
        return bool(record and record.is_live)

    def has_live_content(self, path: Path) -> bool:
        """Return whether `path` was written from a live source and is unchanged."""
        return self.is_recorded_as_live(path) and self._find_record(path) is not None

    def _find_record(self, path: Path) -> OutputRecord | None:
        if not os.path.exists(path):
            return None
        resolved_path = path.resolve()
        return self._verify(resolved_path, self._store.list_records(resolved_path))

    def _verify(self, resolved_path: Path, records: list[OutputRecord]) -> OutputRecord | None:
        """Return the latest of `records` that matches the current name and content of `resolved_path`."""
        matcher = RecordMatcher(resolved_path)
        record = matcher.find_match(records)
        if record is None and self._manifests.is_shared:
            # Another worker may have written the file since the manifests were read.
            self._manifests.invalidate(resolved_path.parent)
            record = matcher.find_match(self._store.list_records(resolved_path))
        return record

    def _prepare_replacement(self, temporary_path: Path, path: Path, origin: OutputOrigin) -> None:
        """Raise unless `path` may be replaced, and record `temporary_path` as its next version."""
        self.require_replaceable(path)
        content_digest = output_records.compute_digest(temporary_path)
        self.add_record(temporary_path, path, OutputState.FINISHED, content_digest, origin)

    def _contains_input(self, path: Path) -> bool:
        return any(map(self.is_input, files.list_files(path)))


def is_placeholder(path: Path) -> bool:
    """Return whether `path` is an empty file or directory, such as `mktemp` creates.

    An empty `.txt` file is not a placeholder: as a label file, it states that an image has no objects.
    """
    if path.is_dir():
        return not any(path.iterdir())
    return path.stat().st_size == 0 and path.suffix != ".txt"


def _get_file_id(path: Path) -> _FileId:
    """Return a value that is the same under all names of a file."""
    status = path.stat()
    if not status.st_ino:  # Some network and FUSE file systems report inode 0 for every file.
        return os.path.normcase(path.resolve())
    return status.st_dev, status.st_ino
