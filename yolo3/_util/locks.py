"""Locks that prevent two processes from writing the same output."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import xxhash

from yolo3._util.files import UnwritableError, remove_empty_directory, require_writable
from yolo3.errors import Yolo3Error

_LOCK_NAME = ".yolo3-lock"


class OutputLockedError(Yolo3Error):
    """Another process is writing the output at `path`."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: another run is writing this output; wait for it, or choose another path")
        self.path = path


@contextmanager
def lock_outputs(files: Iterable[Path], directories: Iterable[Path]) -> Iterator[None]:
    """Hold an exclusive lock on each of `files` and `directories`, or raise `OutputLockedError` at once.

    A lock is a hidden file beside a file output, or inside a directory output. The operating system releases
    it if the process is killed. Directories that were created for the locks alone are removed afterwards.
    """
    outputs_by_lock: dict[Path, Path] = {}
    for path in files:
        require_writable(path)
        target = path.resolve()
        name_digest = xxhash.xxh3_64_hexdigest(os.fsencode(target.name.casefold()))
        outputs_by_lock[target.with_name(f"{_LOCK_NAME}-{name_digest}")] = path
    for path in directories:
        require_writable(path, is_directory=True)
        outputs_by_lock[path.resolve() / _LOCK_NAME] = path
    with ExitStack() as stack:
        for lock_path, output_path in outputs_by_lock.items():
            stack.enter_context(_acquire_lock(lock_path, output_path))
        yield


@contextmanager
def _acquire_lock(lock_path: Path, output_path: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            for directory in reversed(lock_path.parents):
                if not directory.is_dir():
                    directory.mkdir(exist_ok=True)
                    stack.callback(remove_empty_directory, directory)
            stack.enter_context(FileLock(lock_path).acquire(timeout=0))
        except Timeout:
            raise OutputLockedError(output_path) from None
        except OSError as error:
            raise UnwritableError(output_path, error) from None
        try:
            yield
        finally:
            # Unlinking after the release could remove the next holder's file. Windows refuses to unlink an
            # open file, and there the release removes it.
            with suppress(OSError):
                lock_path.unlink()
