"""Size-limited reads and atomic writes."""

import errno
from pathlib import Path

import pytest

from yolo3._util.files import (
    FileTooLargeError,
    MissingFileError,
    UnwritableError,
    atomic_write,
    atomic_write_group,
    create_numbered_directory,
    read_bytes,
    read_lines,
)
from yolo3.errors import InvalidFileError, SourceLocation


def read_tree():
    return {path.as_posix(): path.read_text() for path in Path().rglob("*") if path.is_file()}


def test_failed_atomic_write_keeps_old_file_and_leaves_no_temporary_file():
    Path("a.txt").write_text("old")
    with pytest.raises(UnwritableError) as raised, atomic_write(Path("a.txt")) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(errno.ENOSPC, "injected cause")
    assert raised.value.path == Path("a.txt")
    assert "injected cause" in str(raised.value)
    assert read_tree() == {"a.txt": "old"}


def test_atomic_write_passes_on_error_about_another_file():
    with pytest.raises(FileNotFoundError), atomic_write(Path("a.txt")):
        Path("missing-input").read_bytes()


def test_atomic_write_replaces_target_of_symlink():
    Path("link").symlink_to("target")
    with atomic_write(Path("link")) as temporary_path:
        temporary_path.write_text("new")
    assert Path("link").is_symlink()
    assert Path("target").read_text() == "new"


def test_atomic_write_group_moves_companions():
    with atomic_write_group(Path("a.xml")) as temporary_path:
        temporary_path.write_text("graph")
        temporary_path.with_suffix(".bin").write_text("weights")
    assert read_tree() == {"a.xml": "graph", "a.bin": "weights"}


def test_atomic_write_group_replaces_entire_directory():
    for name in ("old", "new"):
        with atomic_write_group(Path("out")) as temporary_path:
            temporary_path.mkdir()
            (temporary_path / name).write_text(name)
    assert read_tree() == {"out/new": "new"}


def test_numbered_directories_continue_after_highest_number():
    Path("runs/007").mkdir(parents=True)
    assert [create_numbered_directory(Path("runs")).name for _ in range(2)] == ["008", "009"]


def test_read_bytes_rejects_missing_file():
    with pytest.raises(MissingFileError) as raised:
        read_bytes(Path("a.txt"), 10)
    assert raised.value.location.path == Path("a.txt")


def test_read_bytes_rejects_file_over_limit():
    Path("a.txt").write_text("1234")
    assert read_bytes(Path("a.txt"), 4) == b"1234"
    with pytest.raises(FileTooLargeError) as raised:
        read_bytes(Path("a.txt"), 3)
    assert raised.value.limit == 3


def test_read_lines_reports_line_of_invalid_utf8():
    Path("a.txt").write_bytes(b"dog\ncaf\xe9\n")
    with pytest.raises(InvalidFileError) as raised:
        read_lines(Path("a.txt"))
    assert raised.value.location == SourceLocation(Path("a.txt"), line=2)
