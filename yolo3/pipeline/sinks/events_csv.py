"""The output `events`: a row for each crossing of a line, and for each entry to or exit from a zone."""

from collections.abc import Sequence

from yolo3.errors import UnusedOptionError
from yolo3.pipeline.results import Result
from yolo3.pipeline.sinks.base import Sink, SinkContext
from yolo3.pipeline.sinks.row_formats import CsvFormat, format_clock, format_csv
from yolo3.pipeline.sinks.row_sinks import create_row_sink
from yolo3.tracking.counting import EVENT_COLUMNS, Event


def create_sinks(context: SinkContext) -> list[Sink]:
    tracking = context.processor.tracking
    if not (tracking and tracking.regions):
        raise UnusedOptionError(context.name, "without `regions`")
    return [create_row_sink(context, EventsCsvFormat())]


class EventsCsvFormat(CsvFormat):
    columns = ("source", *EVENT_COLUMNS)

    def format_result(self, result: Result) -> str:
        name = result.source.name if result.frame else result.source.directory_name
        return _format_events(name, result.events)

    def format_final_events(self, name: str, events: Sequence[Event]) -> str:
        return _format_events(name, events)


def _format_events(name: str, events: Sequence[Event]) -> str:
    rows = []
    for event in events:
        fields = event.to_dict()
        fields["time"] = round(event.time, 3)
        fields["clock"] = event.clock and format_clock(event.clock)
        rows.append([name, *fields.values()])
    return format_csv(rows)
