"""The base classes of outputs that are rows of text, and the fields that their rows share."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Buffer, Iterable, Sequence
from datetime import datetime
from pathlib import Path

from yolo3._util.files import atomic_write
from yolo3.pipeline.results import Result
from yolo3.tracking.counting import Event

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
# A clock, as the value of its JSON key or as the last column of a CSV row. Each pattern starts with a
# literal, which makes the search of a large file fast.
_JSON_CLOCK = re.compile(rb'"clock": "\d')
_CSV_CLOCK = re.compile(rb"T\d\d:\d\d:\d\d\.\d{3}[+-]\d\d:\d\d\r?$", re.MULTILINE)


class RowFormat(ABC):
    """Turns results into lines of text. `row_sinks.create_row_sink` writes them."""

    line_break = "\n"

    @abstractmethod
    def format_result(self, result: Result) -> str:
        """Return the rows for `result`, each with its line break."""

    @abstractmethod
    def is_complete_row(self, line: str) -> bool:
        """Return whether `line`, which ends a file with no line break, is a whole row."""

    @abstractmethod
    def matches_first_line(self, line: str) -> bool:
        """Return whether rows in this format can be appended to a file that starts with `line`."""

    def format_header(self) -> str:
        return ""

    def format_final_events(self, name: str, events: Sequence[Event]) -> str:
        """Return the rows for the `events` that are known only when the video or sequence `name` ends."""
        return ""

    def migrate_file(self, path: Path, first_line: str) -> None:  # noqa: B027
        """Convert the file at `path` if it has an earlier version of this format."""


class CsvFormat(RowFormat):
    """CSV with a header. A subclass sets `columns`, and formats its rows with `format_csv`."""

    columns: tuple[str, ...]
    line_break = "\r\n"

    def format_header(self) -> str:
        return format_csv([self.columns])

    def is_complete_row(self, line: str) -> bool:
        try:
            return len(next(csv.reader([line]))) == len(self.columns)
        except csv.Error:
            return False

    def matches_first_line(self, line: str) -> bool:
        return line == ",".join(self.columns) or self._lacks_clock_column(line)

    def migrate_file(self, path: Path, first_line: str) -> None:
        if not self._lacks_clock_column(first_line):
            return
        with (
            atomic_write(path) as temporary_path,
            path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as old_file,
            temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as new_file,
        ):
            rows = filter(None, csv.reader(old_file))
            writer = csv.writer(new_file)
            writer.writerow([*next(rows), "clock"])
            writer.writerows([*row, ""] for row in rows)

    def _lacks_clock_column(self, header_line: str) -> bool:
        """Return whether `header_line` has the first format of events, which ended before that column."""
        return f"{header_line},clock" == ",".join(self.columns)


def get_source_fields(result: Result) -> dict[str, object]:
    """Return `source`, and also `frame` and `time` for a video, and `clock` for a live frame."""
    fields: dict[str, object] = {"source": result.source.name}
    if result.frame:
        fields["frame"] = result.frame.index
        fields["time"] = round(float(result.frame.time), 3)
        if result.frame.clock:
            fields["clock"] = format_clock(result.frame.clock)
    return fields


def format_clock(unix_time: float) -> str:
    """Return the local time in ISO 8601, with its offset."""
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def has_live_rows(content: Buffer) -> bool:
    """Return whether any row, in JSON or CSV, has a clock, which only a live source gives."""
    return bool(_JSON_CLOCK.search(content) or _CSV_CLOCK.search(content))


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
