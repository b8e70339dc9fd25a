"""How the pipeline reports to its caller. It prints nothing itself."""

import time
from collections import Counter
from collections.abc import Sequence

from yolo3.errors import Yolo3Error
from yolo3.pipeline.processor import Prediction
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.sinks.base import Sink
from yolo3.pipeline.sources import Source
from yolo3.tracking.counting import Event
from yolo3.tracking.session import TrackingTotals


class PipelineListener:
    """Receives the progress of a run. With several cameras, the calls come from several threads."""

    def on_source_start(self, source: Source, frame_limit: int | None) -> None:
        """Handle the start of `source`. `frame_limit` is the approximate end index of a video, if known."""

    def on_prediction(self, source: Source, frame_index: int | None, prediction: Prediction) -> None:
        """Handle the prediction for a frame, or for an image if `frame_index` is None.

        Ray's workers report only a video's first frame, and the frames in which the class counts change.
        """

    def on_source_end(self, source: Source, frame_count: int, seconds: float) -> None:
        """Handle the end of `source`, even if it is incomplete. `frame_count` is 0 for an image."""

    def on_totals(self, totals: TrackingTotals) -> None:
        """Handle the end of tracking in a video or an image sequence."""

    def on_rows(self, text: str) -> None:
        """Handle the rows of an output whose path is standard output."""

    def on_error(self, error: Yolo3Error) -> None:
        """Handle a source that cannot be read. Unless this raises, the other sources continue."""


class ListenerSink(Sink):
    """Forwards what the sinks receive to a listener."""

    def __init__(self, listener: PipelineListener) -> None:
        self._listener = listener
        # These are by `Source.stem`.
        self._start_times: dict[str, float] = {}
        self._frame_counts: Counter[str] = Counter()

    def open(self, source: OpenSource) -> None:
        self._start_times[source.stem] = time.perf_counter()
        self._listener.on_source_start(source, source.video.end_frame_index if source.video else None)

    def write(self, result: Result) -> None:
        assert result.prediction is not None
        if result.frame:
            self._frame_counts[result.source.stem] += 1
        self._listener.on_prediction(result.source, result.frame_index, result.prediction)

    def close(self, source: OpenSource, error: BaseException | None) -> None:
        seconds = time.perf_counter() - self._start_times.pop(source.stem)
        self._listener.on_source_end(source, self._frame_counts.pop(source.stem, 0), seconds)

    def write_totals(self, totals: TrackingTotals, final_events: Sequence[Event]) -> None:
        self._listener.on_totals(totals)
