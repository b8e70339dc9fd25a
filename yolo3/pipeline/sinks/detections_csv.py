"""The output `csv`: a row for each detection."""

from yolo3.pipeline.results import Result
from yolo3.pipeline.sinks.base import Sink, SinkContext
from yolo3.pipeline.sinks.row_formats import CsvFormat, format_csv, get_source_fields
from yolo3.pipeline.sinks.row_sinks import create_row_sink


def create_sinks(context: SinkContext) -> list[Sink]:
    return [create_row_sink(context, DetectionsCsvFormat())]


class DetectionsCsvFormat(CsvFormat):
    columns = (
        "source", "frame", "time", "class_name", "class_id", "score",
        "x1", "y1", "x2", "y2", "track_id", "clock",
    )  # fmt: skip

    def format_result(self, result: Result) -> str:
        fields = get_source_fields(result)
        return format_csv(
            [
                fields["source"],
                fields.get("frame"),
                fields.get("time"),
                detection["class_name"],
                detection["class_id"],
                detection["score"],
                *detection["box"],
                detection.get("track_id"),
                fields.get("clock"),
            ]
            for detection in result.detections.to_dicts()
        )
