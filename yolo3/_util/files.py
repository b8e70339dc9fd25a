"""Size-limited reads and atomic writes.

The writers here replace whatever is at their path, so they are for directories that yolo3 owns, such as the
cache or a run directory. Paths that the user chooses are written through an `OverwritePolicy`.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from yolo3._util.signals import defer_signals
from yolo3.errors import InvalidFileError, SourceLocation, Yolo3Error, describe_error
from yolo3.redaction import redact_url

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 2**20
STDOUT_PATHS = (Path("-"), Path("/dev/stdout"))

_NOT_A_REGULAR_FILE = "it is a directory or a device"


class MissingFileError(InvalidFileError):
    """The input file at `path` does not exist."""

    def __init__(self, path: Path) -> None:
        # The path may be a URL with a space, whose end could not be found within a message.
        super().__init__(Path(redact_url(str(path))), "no such file")


class FileTooLargeError(InvalidFileError):
    """The input file at `path` is larger than `limit` bytes."""

    def __init__(self, path: Path, limit: int) -> None:
        super().__init__(path, f"over the limit of {limit // 2**20} MiB for this file type; check the path")
        self.limit = limit


class UnwritableError(Yolo3Error):
    """The output at `path` cannot be written."""

    def __init__(self, path: Path, cause: BaseException | str) -> None:
        description = cause if isinstance(cause, str) else describe_error(cause)
        super().__init__(f"{path}: cannot be written: {description}")
        self.path = path


def to_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return one path or several as a list of `Path`, with `~` expanded."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return [Path(path).expanduser() for path in paths]


def list_files(path: Path) -> list[Path]:
    """Return the sorted files below the directory `path`, or `path` alone if it is not a directory."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def require_file(path: PathLike) -> Path:
    """Return `path` with `~` expanded, or raise `InvalidFileError` if it is missing or a directory."""
    file_path = (path if isinstance(path, Path) else Path(path)).expanduser()
    if os.path.isfile(file_path):
        return file_path
    if file_path.is_dir():
        raise InvalidFileError(file_path, "expected a file, but this is a directory")
    if not file_path.exists():
        raise MissingFileError(file_path)
    return file_path  # a pipe or a device


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of `path`, or raise `FileTooLargeError` if it has more than `limit` bytes."""
    with require_file(path).open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size  # 0 for a pipe or a device
        data = b"" if size > limit else stream.read((size or limit) + 1)
    if max(len(data), size) > limit:
        raise FileTooLargeError(path, limit)
    return data


def read_lines(
    path: Path, errors: str = "strict", *, limit: int = MAX_TEXT_BYTES, strip: bool = True
) -> list[str]:
    """Return the lines of a UTF-8 file, such as a cfg or a class list. `errors` is as in `bytes.decode`."""
    data = read_bytes(path, limit)
    if b"\0" in data:
        raise InvalidFileError(path, "not UTF-8 text; if the path is correct, save the file as UTF-8")
    try:
        lines = [line.decode(errors=errors).removeprefix("\ufeff") for line in data.splitlines()]
    except UnicodeDecodeError as error:
        location = SourceLocation(path, line=data.splitlines().index(error.object) + 1)
        raise InvalidFileError(location, "not UTF-8 text; save the file as UTF-8") from None
    return [line.strip() for line in lines] if strip else lines


def require_writable(path: Path, *, is_directory: bool = False) -> None:
    """Raise `UnwritableError` unless a file, or a directory with `is_directory`, can be created at `path`."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise UnwritableError(path, error) from None
    target = path.resolve()
    if os.path.exists(target) and not (target.is_dir() if is_directory else target.is_file()):
        raise UnwritableError(path, "it is not a directory" if is_directory else _NOT_A_REGULAR_FILE)
    ancestors = [target, *target.parents] if is_directory else target.parents
    existing_ancestor = next(filter(os.path.exists, ancestors))
    if not existing_ancestor.is_dir():
        raise UnwritableError(path, f"{existing_ancestor} is a file, not a directory")
    if not os.access(existing_ancestor, os.W_OK):
        raise UnwritableError(path, f"{existing_ancestor} is read-only")


def encode_text(text: str) -> bytes:
    """Return `text` as UTF-8. The undecodable bytes of any file name in it are restored."""
    return text.encode(errors="surrogateescape")


def atomic_write_text(path: Path, text: str) -> None:
    """Replace the file at `path` with `text`, atomically."""
    atomic_write_bytes(path, encode_text(text))


def atomic_write_bytes(path: Path, data: bytes) -> None:
    """Replace the file at `path` with `data`, atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(data)


@contextmanager
def atomic_write(path: Path, *, temporary_key: str = "") -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to `path` if the block succeeds.

    The temporary name is random, unless `temporary_key` is set. Writes to `path` with the same key share
    the name, so a later one removes the file that a killed process left.
    """
    target = path.resolve()  # so that a symbolic link points to the new content
    if os.path.exists(target) and not target.is_file():
        raise UnwritableError(path, _NOT_A_REGULAR_FILE)
    # The target's name is included, since several workers may write to one directory with the same key.
    token = xxhash.xxh3_64_hexdigest(os.fsencode(f"{temporary_key or secrets.token_hex()}/{target.name}"))
    temporary_path = target.with_name(f".partial-{token}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
    except OSError as error:
        raise UnwritableError(path, error) from error
    try:
        yield temporary_path
        temporary_path.replace(target)
    except OSError as error:
        if error.filename and not str(error.filename).endswith(temporary_path.name):
            raise  # the error concerns another file, such as an input
        raise UnwritableError(path, error) from error
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def atomic_write_group(path: Path) -> Iterator[Path]:
    """Do as `atomic_write` for a directory, or for a file with companion files, such as `.xml` and `.bin`.

    The yielded path does not exist yet. Everything that the block creates beside it is moved beside `path`.
    The old `path` goes first and the new one arrives last, so it never has another version's companions.
    """
    staging_directory = path.with_name(f".partial-{secrets.token_hex(6)}")
    temporary_path = staging_directory / "new" / path.name
    try:
        temporary_path.parent.mkdir(parents=True)
        yield temporary_path
        companions = [entry for entry in temporary_path.parent.iterdir() if entry.name != path.name]
        with defer_signals():
            if path.is_dir() or (companions and path.exists()):
                path.replace(staging_directory / "old")
            for entry in [*companions, temporary_path]:
                entry.replace(path.with_name(entry.name))
    except OSError as error:
        raise UnwritableError(path, error) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def create_numbered_directory(parent: Path) -> Path:
    """Create and return the next numbered directory, such as `parent/003`. No two processes get the same."""
    parent.mkdir(parents=True, exist_ok=True)
    number = max((int(path.name) for path in parent.iterdir() if path.name.isdecimal()), default=0)
    while True:
        number += 1
        directory = parent / f"{number:03}"
        with suppress(FileExistsError):
            directory.mkdir()
            return directory


def remove_empty_directory(directory: Path) -> None:
    """Remove `directory` if it exists and is empty."""
    with suppress(OSError):
        directory.rmdir()
