"""The output `json`: JSON Lines, with a row for each image or frame."""

import json

from yolo3.pipeline.results import Result
from yolo3.pipeline.sinks.base import Sink, SinkContext
from yolo3.pipeline.sinks.row_formats import RowFormat, get_source_fields
from yolo3.pipeline.sinks.row_sinks import create_row_sink


def create_sinks(context: SinkContext) -> list[Sink]:
    return [create_row_sink(context, JsonLinesFormat())]


class JsonLinesFormat(RowFormat):
    def format_result(self, result: Result) -> str:
        row = get_source_fields(result) | result.detections.to_row(result.image.full_hw)
        return json.dumps(row) + "\n"

    def is_complete_row(self, line: str) -> bool:
        try:
            return bool(json.loads(line))
        except ValueError, RecursionError:
            return False

    def matches_first_line(self, line: str) -> bool:
        return line.startswith('{"source": ')
