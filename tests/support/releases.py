"""Running the code of earlier releases, so that tests read the files that those really wrote."""

import functools
import subprocess
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@functools.cache
def _extract_commit(commit):
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit, "yolo3"], capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip(f"needs the commit {commit} in git's history")
    directory = tempfile.TemporaryDirectory(prefix=f"yolo3-{commit}-")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(directory.name)
    return directory


def get_release_path(commit):
    """Return a directory for PYTHONPATH that holds the package as it was at `commit`."""
    return Path(_extract_commit(commit).name)
