"""Records of written files, by which a command recognizes its own outputs in a later run.

A record is stored in an extended attribute of its file, and so moves with it. Where the operating system or
the file system has no such attributes, it is a line in a manifest. Losing a record is safe: its file then
counts as the user's, and is not replaced.
"""

import functools
import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import xxhash

from yolo3._util.cache import ensure_writable_cache
from yolo3._util.files import UnwritableError, atomic_write_bytes, list_files

HEAD_BYTES = 1024  # the length of the prefix that identifies a streaming file

_ATTRIBUTE_NAME = "user.yolo3"
_CACHE_SECTION = "receipts"
_SHARED_MANIFEST_PREFIX = ".yolo3-receipts-"
# A record is stored before the change that it describes, so after a kill an older record is the valid one.
_MAX_RECORDS_PER_FILE = 4
_COMPACTION_SLACK_LINES = 100
_CHUNK_BYTES = 2**18
_PARSE_ERRORS = (ValueError, TypeError, RecursionError)


class OutputState(StrEnum):
    """How far the writing of an output got. The values are stored."""

    STREAMING = "growing"  # still open, so the digest covers only the first `HEAD_BYTES`
    UNFINISHED = "unfinished"
    FINISHED = "finished"


@dataclass(frozen=True, slots=True)
class OutputOrigin:
    """The source from which an output was made."""

    source_stem: str = ""  # the prefix of the file name, which all outputs of the source share
    source_keys: Sequence[str] = ()  # digests, of which any one identifies the source
    is_live: bool = False  # the content cannot be reproduced, so it must never be replaced


UNKNOWN_ORIGIN = OutputOrigin()


class OutputRecord(NamedTuple):
    """One version of an output. The fields are stored by position, so a new one goes last, with a default."""

    command: str
    job_id: str
    state: OutputState
    digest: str  # from `compute_record_digest`
    # The fields of its `OutputOrigin`:
    is_live: bool = False
    source_stem: str = ""
    source_keys: Sequence[str] = ()


type Manifest = dict[str, list[OutputRecord]]  # by file name, oldest first


class RecordStore(Protocol):
    """Storage for the records of files."""

    def list_records(self, resolved_path: Path) -> list[OutputRecord]:
        """Return the records of `resolved_path`, oldest first, without reading its content."""

    def add_record(self, file_path: Path, final_path: Path, record: OutputRecord) -> None:
        """Store `record` for `file_path`, which is `final_path` or about to become it, or raise `OSError`."""


class AttributeStore(RecordStore):
    """Stores records in an extended attribute of each file, as JSON lines. Only Linux supports this."""

    def list_records(self, resolved_path: Path) -> list[OutputRecord]:
        if not hasattr(os, "getxattr"):
            return []
        try:
            lines = os.getxattr(resolved_path, _ATTRIBUTE_NAME).decode().splitlines()
            # The first format had four fields, separated by spaces.
            return [_parse_record(json.loads(line) if line[:1] == "[" else line.split(" ")) for line in lines]
        except (OSError, *_PARSE_ERRORS):
            return []

    def add_record(self, file_path: Path, final_path: Path, record: OutputRecord) -> None:
        if not hasattr(os, "setxattr"):
            raise OSError("this system has no extended attributes")
        records = _append_to_history(self.list_records(file_path), record)
        os.setxattr(file_path, _ATTRIBUTE_NAME, "\n".join(map(json.dumps, records)).encode())


class ManifestStore(RecordStore):
    """Stores records in a manifest for each output directory, as JSON lines.

    The manifest is in the cache. With `is_shared`, it is a hidden file in the output directory, since the
    other machines of a cluster have other caches. Manifests of both types are always read.
    """

    def __init__(self) -> None:
        self.is_shared = False
        self._manifests_by_directory: dict[Path, Manifest] = {}

    def list_records(self, resolved_path: Path) -> list[OutputRecord]:
        directory = resolved_path.parent
        manifest = self._manifests_by_directory.get(directory)
        if manifest is None:
            manifest = self._manifests_by_directory[directory] = self._read_manifests(directory)
        return manifest.get(resolved_path.name, [])

    def add_record(self, file_path: Path, final_path: Path, record: OutputRecord) -> None:
        resolved_path = final_path.resolve()
        directory = resolved_path.parent
        name = resolved_path.name
        manifest = self._manifests_by_directory.get(directory)
        if manifest is not None:
            manifest[name] = _append_to_history(manifest.get(name, []), record)
        manifest_path = (
            self._get_shared_path(directory) if self.is_shared else self._get_cached_path(directory)
        )
        with manifest_path.open("ab") as stream:  # appends from one machine's processes do not interleave
            stream.write(_format_manifest_line(name, record))

    def invalidate(self, directory: Path) -> None:
        """Make the next lookup in `directory` read its manifests again."""
        self._manifests_by_directory.pop(directory, None)

    def _read_manifests(self, directory: Path) -> Manifest:
        """Return the merged manifests of `directory`, with the records of the last modified one last."""
        paths = [self._get_cached_path(directory), *directory.glob(f"{_SHARED_MANIFEST_PREFIX}*")]
        merged: Manifest = {}
        for path in sorted(filter(Path.exists, paths), key=lambda path: path.stat().st_mtime_ns):
            for name, records in read_manifest(path, directory, may_compact=not self.is_shared).items():
                merged.setdefault(name, []).extend(records)
        return merged

    @functools.cached_property
    def _cache_directory(self) -> Path:
        return ensure_writable_cache(_CACHE_SECTION)

    def _get_cached_path(self, directory: Path) -> Path:
        return self._cache_directory / xxhash.xxh3_128_hexdigest(os.fsencode(os.path.normcase(directory)))

    def _get_shared_path(self, directory: Path) -> Path:
        """Return this machine's manifest in `directory`. On NFS, appends from several would interleave."""
        machine_digest = xxhash.xxh3_64_hexdigest(os.fsencode(platform.node()))
        return directory / f"{_SHARED_MANIFEST_PREFIX}{machine_digest}"


class FallbackStore(RecordStore):
    """Stores each record in `primary` if that is possible, and otherwise in `fallback`."""

    def __init__(self, primary: RecordStore, fallback: RecordStore) -> None:
        self._primary = primary
        self._fallback = fallback

    def list_records(self, resolved_path: Path) -> list[OutputRecord]:
        return self._primary.list_records(resolved_path) or self._fallback.list_records(resolved_path)

    def add_record(self, file_path: Path, final_path: Path, record: OutputRecord) -> None:
        try:
            self._primary.add_record(file_path, final_path, record)
        except OSError:
            self._fallback.add_record(file_path, final_path, record)


def compute_digest(path: Path, *, head_only: bool = False) -> str:
    """Return the digest of a file's content, or of the names and the content of a directory's files.

    With `head_only`, it covers only the first `HEAD_BYTES` of each file.
    """
    digest = xxhash.xxh3_64()
    for file_path in list_files(path):
        if file_path != path:
            digest.update(os.fsencode(file_path.relative_to(path).as_posix()))
        with file_path.open("rb") as stream:
            digest.update(stream.read(HEAD_BYTES))
            while not head_only and (chunk := stream.read(_CHUNK_BYTES)):
                digest.update(chunk)
    return digest.hexdigest()


def compute_bytes_digest(data: bytes) -> str:
    """Return what `compute_digest` returns for a file whose content is `data`."""
    return xxhash.xxh3_64_hexdigest(data)


def compute_record_digest(resolved_path: Path, content_digest: str) -> str:
    """Return the digest of a file's name and content, so that a file that the user renames is protected."""
    return xxhash.xxh3_64_hexdigest(os.fsencode(f"{resolved_path.name}/{content_digest}"))


class RecordMatcher:
    """Matches records against the file at `resolved_path`. It computes each digest once, and on demand."""

    def __init__(self, resolved_path: Path) -> None:
        self._resolved_path = resolved_path
        self._digests_by_head_only: dict[bool, str] = {}

    def find_match(self, records: Sequence[OutputRecord]) -> OutputRecord | None:
        """Return the latest of `records` that matches the file's current name and content."""
        for record in reversed(records):
            if record.digest == self._get_digest(head_only=record.state == OutputState.STREAMING):
                return record
        return None

    def _get_digest(self, *, head_only: bool) -> str:
        if head_only not in self._digests_by_head_only:
            content_digest = compute_digest(self._resolved_path, head_only=head_only)
            self._digests_by_head_only[head_only] = compute_record_digest(self._resolved_path, content_digest)
        return self._digests_by_head_only[head_only]


def read_manifest(manifest_path: Path, directory: Path, *, may_compact: bool = True) -> Manifest:
    """Return the records in `manifest_path` of the files that are still in `directory`.

    Malformed lines are skipped. With `may_compact`, a manifest of mostly outdated lines is rewritten.
    """
    lines = manifest_path.read_bytes().splitlines()
    existing_names = {entry.name for entry in directory.iterdir()}
    manifest: Manifest = {}
    for line in lines:
        with suppress(*_PARSE_ERRORS):
            name, *fields = json.loads(line)
            if name in existing_names:
                manifest[name] = _append_to_history(manifest.get(name, []), _parse_record(fields))
    record_count = sum(map(len, manifest.values()))
    if may_compact and len(lines) > 2 * record_count + _COMPACTION_SLACK_LINES:
        current_lines = [
            _format_manifest_line(name, record) for name, records in manifest.items() for record in records
        ]
        with suppress(UnwritableError):
            atomic_write_bytes(manifest_path, b"".join(current_lines))
    return manifest


def _append_to_history(records: list[OutputRecord], latest: OutputRecord) -> list[OutputRecord]:
    """Return `records` and then `latest`, without those that must no longer match."""
    if latest.state != OutputState.STREAMING:
        # Once the entire content has a digest, a matching head must not be enough.
        records = [record for record in records if record.state != OutputState.STREAMING]
    return [*records, latest][-_MAX_RECORDS_PER_FILE:]


def _parse_record(fields: list[Any]) -> OutputRecord:
    record = OutputRecord(*fields)
    return record._replace(
        state=OutputState(record.state),
        source_stem=str(record.source_stem),
        source_keys=tuple(map(str, record.source_keys)),
    )


def _format_manifest_line(name: str, record: OutputRecord) -> bytes:
    # The newline comes first, so that it terminates a line that a kill has truncated.
    return f"\n{json.dumps([name, *record])}".encode()
