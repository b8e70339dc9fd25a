"""The positions of labels in their files, and the form of paths in messages.

Python's JSON parser reports no line numbers, and a second pass to find them is slow. So a position in a JSON
file is resolved to a line only when a message or a report needs it.
"""

import functools
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from yolo3.errors import SourceLocation

_RECORD_SEPARATOR = re.compile(r"[\s,]*")
_STRING_AND_COLON = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?')


class JsonKeyLocation(NamedTuple):
    """The value of a `key` that occurs once in a JSON file."""

    path: Path
    key: str


class JsonRecordLocation(NamedTuple):
    """An element of a list in a JSON file."""

    path: Path
    list_key: str  # empty for the outermost list
    record_index: int


type LabelLocation = SourceLocation | JsonKeyLocation | JsonRecordLocation


def resolve_location(location: LabelLocation) -> SourceLocation:
    """Return `location` with its line number. For a JSON location this reads the file again."""
    match location:
        case JsonKeyLocation(path, key):
            return SourceLocation(path, _find_key_lines(path, path.stat().st_mtime_ns).get(key, 1), key)
        case JsonRecordLocation(path, list_key, index):
            lines = _find_record_lines(path, list_key, path.stat().st_mtime_ns)
            return SourceLocation(path, lines[index] if index < len(lines) else 1, f"{list_key}[{index}]")
        case _:
            return location


def shorten_paths(text: object) -> str:
    """Return `text` with each path that starts with the working directory made relative to it."""
    working_directory = Path.cwd()
    if working_directory == working_directory.parent:
        return str(text)
    prefix = f"{working_directory}{os.sep}"
    if isinstance(text, Path):
        return str(text).removeprefix(prefix)
    # In a message, a path starts the text or follows white space, a quote or a parenthesis.
    return re.sub(rf"(?<![^\s'\"(]){re.escape(prefix)}", "", str(text))


@functools.lru_cache(2)
def _find_key_lines(path: Path, mtime_ns: int) -> dict[str, int]:
    """Return the first line of each key in the JSON file `path`. `mtime_ns` invalidates the cache."""
    lines: dict[str, int] = {}
    for line_number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
        for string, colon in _STRING_AND_COLON.findall(line):
            if colon:
                lines.setdefault(json.loads(string, strict=False), line_number)
    return lines


@functools.lru_cache(2)
def _find_record_lines(path: Path, list_key: str, mtime_ns: int) -> list[int]:
    """Return the first line of each element of the list `list_key`. `mtime_ns` invalidates the cache."""
    text = path.read_text("utf-8", "replace")
    opening = re.search(rf'"{list_key}"\s*:\s*\[' if list_key else r"\[", text)
    if not opening:
        return []
    decoder = json.JSONDecoder()
    lines = []
    line_number = 1
    previous_start = 0
    end = opening.end()
    while separator := _RECORD_SEPARATOR.match(text, end):
        start = separator.end()
        if text[start : start + 1] in ("]", ""):
            break
        line_number += text.count("\n", previous_start, start)
        lines.append(line_number)
        previous_start = start
        _, end = decoder.raw_decode(text, start)
    return lines
