"""The syntax of Darknet's cfg files: sections of `key=value` lines."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from yolo3._util.files import read_lines
from yolo3.errors import InvalidFileError, SourceLocation


class CfgEntry(NamedTuple):
    value: str
    line: int


@dataclass
class CfgSection:
    """One section of a cfg. It tracks which keys were read, so that none is ignored by accident.

    The getters raise `InvalidFileError` for a missing key unless they are given a `default`.
    """

    path: Path
    name: str
    line: int
    entries: dict[str, CfgEntry] = field(default_factory=dict)
    _read_keys: set[str] = field(default_factory=set)

    def make_error(self, cause: str, key: str | None = None) -> InvalidFileError:
        """Return an error at the line of `key`, or at the section's header if it has no such key."""
        line = self.entries[key].line if key in self.entries else self.line
        return InvalidFileError(SourceLocation(self.path, line), f"[{self.name}] {cause}")

    def get_text(self, key: str, default: str | None = None) -> str:
        self._read_keys.add(key)
        if key in self.entries:
            return self.entries[key].value
        if default is None:
            raise self.make_error(f"needs a line {key}=...")
        return default

    def get_numbers[Number: (int, float)](
        self, key: str, number_type: Callable[[str], Number], default: str | None = None
    ) -> list[Number]:
        text = self.get_text(key, default)
        try:
            return [number_type(word) for word in text.rstrip(",").split(",")]
        except ValueError:
            expected = "integers" if number_type is int else "numbers"
            raise self.make_error(f"{key}={text[:80]}, but only {expected} are allowed", key) from None

    def get_number[Number: (int, float)](
        self, key: str, number_type: Callable[[str], Number], default: Number | None = None
    ) -> Number:
        numbers = self.get_numbers(key, number_type, None if default is None else str(default))
        if len(numbers) > 1:
            raise self.make_error(
                f"{key}={self.get_text(key)}, but it takes one number, with a point for decimals", key
            )
        return numbers[0]

    def get_int(self, key: str, default: int | None = None) -> int:
        return self.get_number(key, int, default)

    def get_unread_keys(self) -> list[str]:
        return [key for key in self.entries if key not in self._read_keys]


def read_sections(path: Path) -> list[CfgSection]:
    """Parse the cfg at `path` into its sections."""
    sections: list[CfgSection] = []
    # Only comments hold anything but ASCII, so their encoding does not matter.
    for line_number, raw_line in enumerate(read_lines(path, errors="replace"), 1):
        line = re.sub(r"[#;].*|\s", "", raw_line)
        if not line:
            continue
        key, separator, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(CfgSection(path, line[1:-1], line_number))
        elif separator and sections:
            sections[-1].entries.setdefault(key, CfgEntry(value, line_number))  # Darknet takes the first
        else:
            expected = "[section] or key=value" if sections else "[net]; is this a Darknet cfg?"
            raise InvalidFileError(
                SourceLocation(path, line_number), f"found {line[:40]!r}, but expected {expected}"
            )
    return sections
