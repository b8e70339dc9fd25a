"""The cache directory, which holds downloads, output manifests and compiled GPU programs."""

import atexit
import functools
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$YOLO3_CACHE`, or else the platform's cache directory for this user. It may not exist."""
    return Path(os.environ.get("YOLO3_CACHE") or platformdirs.user_cache_dir("yolo3")).expanduser().absolute()


def ensure_writable_cache(section: str) -> Path:
    """Create and return the subdirectory `section` of the cache.

    If the user's cache is read-only, the subdirectory is in the system's temporary directory instead.
    """
    directory = get_cache_directory() / section
    if not _try_create_writable(directory):
        directory = _create_fallback_cache() / section
        directory.mkdir(exist_ok=True)
    return directory


def _try_create_writable(directory: Path) -> bool:
    """Create `directory` if possible, and return whether files can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


@functools.cache
def _create_fallback_cache() -> Path:
    """Return a private temporary directory: one for each user if possible, or else one for this process."""
    if hasattr(os, "getuid"):
        directory = Path(tempfile.gettempdir(), f"yolo3-{os.getuid()}")
        with suppress(OSError):
            directory.mkdir(mode=0o700, exist_ok=True)
            status = directory.lstat()
            # Another user could have created a directory of this name and put a model in it.
            if status.st_uid == os.getuid() and status.st_mode & 0o077 == 0:
                return directory
    directory = Path(tempfile.mkdtemp(prefix="yolo3-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
