"""Extract zip archives into the cache, where they are read like any other directory."""

import logging
import os
import shutil
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import xxhash
from filelock import FileLock

from yolo3._util.cache import ensure_writable_cache
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.paths import is_layout_name
from yolo3.errors import InvalidFileError, describe_error

log = logging.getLogger(__name__)

MAX_MEMBER_COUNT = 1_000_000
MAX_COMPRESSION_RATIO = 100  # It applies to content over RATIO_EXEMPT_BYTES.
RATIO_EXEMPT_BYTES = 2**28

_MAX_PATH_DEPTH = 100
_UNSUPPORTED_SUFFIXES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800

type _Members = dict[PurePosixPath, ZipInfo]


class ArchiveError(InvalidFileError):
    """An archive that is corrupt, unsafe, unsupported or over a limit."""

    def __init__(self, archive: Path, cause: str, member: str | None = None) -> None:
        super().__init__(archive, cause if member is None else f"member {member!r} {cause}")
        self.member = member


def is_zip_name(name: str) -> bool:
    return name.lower().endswith(".zip")


def extract_if_archive(path: Path) -> Path:
    """Return the directory with the content of `path` if it is a zip archive, and otherwise `path`."""
    if not path.is_file():
        return path
    if path.name.lower().endswith(_UNSUPPORTED_SUFFIXES):
        raise ArchiveError(path, "only zip archives are supported; extract it and pass the directory")
    return extract_archives([path], path.parent) if is_zip_name(path.name) else path


def extract_archives(archives: Sequence[Path], base: Path) -> Path:
    """Return a directory in the cache with the content of `archives`, which are under `base`.

    Several archives each get a subdirectory of their own name. A complete earlier extraction is reused.
    """
    members = {archive: _list_members(archive) for archive in archives}
    names = {archive: archive.relative_to(base).with_suffix("") for archive in archives}
    digest = xxhash.xxh3_64()
    for archive, infos in members.items():
        checksums = [(str(path), info.file_size, info.CRC) for path, info in infos.items()]
        digest.update(ascii((str(names[archive]), checksums)).encode())
    root = ensure_writable_cache("datasets") / digest.hexdigest()
    with FileLock(root.with_suffix(".lock")):
        for archive, infos in members.items():
            directory = root / _validate_member_path(archive, names[archive].as_posix())
            _extract_members(archive, infos, directory)
    return _skip_wrapper_directories(root / names[archives[0]]) if len(archives) == 1 else root


@contextmanager
def _open_archive(archive: Path) -> Iterator[ZipFile]:
    """Open `archive`, and convert the errors of reading and extracting it to `ArchiveError`."""
    try:
        with ZipFile(archive) as file:
            yield file
    except (BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise ArchiveError(
            archive, f"is not a valid zip archive, or is truncated: {describe_error(error)}"
        ) from None
    except OSError as error:
        raise ArchiveError(archive, f"cannot be extracted: {describe_error(error)}") from None


def _list_members(archive: Path) -> _Members:
    """Return the regular files in `archive` by their relative paths, after checking the limits."""
    with _open_archive(archive) as file:
        infos = file.infolist()
    if len(infos) > MAX_MEMBER_COUNT:
        raise ArchiveError(archive, f"has {len(infos):,} members, over the limit of {MAX_MEMBER_COUNT:,}")
    total_bytes = sum(info.file_size for info in infos)
    max_bytes = max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * archive.stat().st_size)
    if total_bytes > max_bytes:
        raise ArchiveError(archive, f"expands to {total_bytes:,} bytes, over the limit of {max_bytes:,}")
    members = {}
    for info in infos:
        name = _decode_name(info).replace("\\", "/")
        if name.endswith("/"):
            continue
        if stat.S_ISLNK(info.external_attr >> 16):
            raise ArchiveError(
                archive, "is a symbolic link; extract the archive and pass the directory", name
            )
        if info.flag_bits & _ENCRYPTED_FLAG:
            raise ArchiveError(archive, "is encrypted; extract the archive and pass the directory", name)
        # zipfile does not bound the memory that the other methods use for one read.
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ArchiveError(archive, "is not compressed with Deflate; extract the archive first", name)
        members[_validate_member_path(archive, name)] = info
    return members


def _decode_name(info: ZipInfo) -> str:
    """Return the member's name. macOS writes UTF-8 without setting the flag that declares it."""
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _validate_member_path(archive: Path, name: str) -> PurePosixPath:
    """Return `name` as a relative path that cannot leave the directory that it is joined to."""
    path = PurePosixPath(name)
    has_drive = os.name == "nt" and any(PureWindowsPath(part).drive for part in path.parts)
    if path.is_absolute() or has_drive or ".." in path.parts:
        raise ArchiveError(archive, "would be written outside the output directory", name)
    if not 0 < len(path.parts) <= _MAX_PATH_DEPTH:
        raise ArchiveError(archive, f"must have 1 to {_MAX_PATH_DEPTH} path components", name)
    return path


def _extract_members(archive: Path, members: _Members, directory: Path) -> None:
    """Write the members that `directory` lacks. Each file appears only after its checksum is verified."""
    missing = {
        path: info for path, info in members.items() if not _has_size(directory / path, info.file_size)
    }
    with _open_archive(archive) as file:
        directory.mkdir(parents=True, exist_ok=True)
        if not missing:
            return
        required_bytes = sum(info.file_size for info in missing.values())
        if required_bytes > shutil.disk_usage(directory).free:
            raise ArchiveError(archive, f"needs {required_bytes:,} bytes, but {directory} has fewer free")
        log.info(shorten_paths(f"Extracting {archive} to {directory}"))
        temporary_path = directory / ".partial"
        for path, info in missing.items():
            with file.open(info) as source, temporary_path.open("wb") as target:
                shutil.copyfileobj(source, target)
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(directory / path)


def _has_size(path: Path, byte_count: int) -> bool:
    return os.path.isfile(path) and path.stat().st_size == byte_count


def _skip_wrapper_directories(directory: Path) -> Path:
    """Return the dataset's root, below any directories that only wrap it and say nothing about its layout."""
    while True:
        match [entry for entry in directory.iterdir() if entry.name[0] != "." and entry.name != "__MACOSX"]:
            case [entry] if entry.is_dir() and not is_layout_name(entry.name):
                directory = entry
            case _:
                return directory
