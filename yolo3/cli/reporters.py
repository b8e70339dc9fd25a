"""Prints the results and the progress of `detect` and `segment` as the pipeline runs."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import override

import numpy as np

from yolo3.cli import console
from yolo3.detections import Detections
from yolo3.errors import Yolo3Error
from yolo3.pipeline.listener import PipelineListener
from yolo3.pipeline.processor import Prediction
from yolo3.pipeline.sources import Source
from yolo3.tracking.session import TrackingTotals

_MIN_REPORTED_FRACTION = 0.01


class PredictionFormatter(ABC):
    """Describes one type of prediction as text."""

    @abstractmethod
    def measure_classes(self, prediction: Prediction) -> Counter[str]:
        """Return the amount of each class in `prediction`, by class name."""

    @abstractmethod
    def format_image(self, prediction: Prediction) -> str:
        """Return the full description of an image's `prediction`."""

    @abstractmethod
    def format_frame(self, prediction: Prediction) -> str:
        """Return one line for a video frame, which changes only if the content changes substantially."""

    @abstractmethod
    def format_video(self, max_amounts: Counter[str]) -> str:
        """Return one line for a video, from each class's maximum amount in a frame."""


class DetectionFormatter(PredictionFormatter):
    """Reports object counts, and every box of an image."""

    @override
    def measure_classes(self, prediction: Prediction) -> Counter[str]:
        assert isinstance(prediction, Detections)
        return Counter(prediction.names)

    @override
    def format_image(self, prediction: Prediction) -> str:
        assert isinstance(prediction, Detections)
        lines = [self.format_frame(prediction)]
        for detection in prediction:
            left, top, right, bottom = map(round, detection.box)
            lines.append(
                f"  {detection.class_name} {detection.score:.2f} ({left}, {top}) ({right}, {bottom})"
            )
        return "\n".join(lines)

    @override
    def format_frame(self, prediction: Prediction) -> str:
        return _format_counts(self.measure_classes(prediction)) or "nothing found"

    @override
    def format_video(self, max_amounts: Counter[str]) -> str:
        return f"at most {_format_counts(max_amounts)} in one frame" if max_amounts else "nothing found"


class MaskFormatter(PredictionFormatter):
    """Reports the fraction of the pixels that each of the larger classes covers."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = class_names

    @override
    def measure_classes(self, prediction: Prediction) -> Counter[str]:
        from yolo3.fcn.segmenter import compute_class_fractions

        assert isinstance(prediction, np.ndarray)
        fractions = compute_class_fractions(prediction, len(self._class_names))
        return Counter(
            {
                name: fraction
                for name, fraction in zip(self._class_names, fractions, strict=True)
                if fraction >= _MIN_REPORTED_FRACTION
            }
        )

    @override
    def format_image(self, prediction: Prediction) -> str:
        return _format_fractions(self.measure_classes(prediction))

    @override
    def format_frame(self, prediction: Prediction) -> str:
        return ", ".join(sorted(self.measure_classes(prediction)))

    @override
    def format_video(self, max_amounts: Counter[str]) -> str:
        return f"at most {_format_fractions(max_amounts)} of one frame"


class ConsoleReporter(PipelineListener):
    """Prints each image's prediction. A video gets a summary on a terminal, and else a line for each change.

    If `has_rows_on_stdout`, predictions are not printed and totals go to standard error.
    """

    def __init__(
        self,
        formatter: PredictionFormatter,
        sources: Sequence[Source],
        update_file_progress: console.ProgressCallback,
        *,
        has_rows_on_stdout: bool,
    ) -> None:
        self.has_errors = False
        self._formatter = formatter
        self._source_numbers = {source.stem: number for number, source in enumerate(sources, 1)}
        self._update_file_progress = update_file_progress
        self._has_rows_on_stdout = has_rows_on_stdout
        self._is_terminal = sys.stdout.isatty()
        self._states: dict[str, _SourceState] = {}  # By stem, since several cameras run at once.

    @override
    def on_source_start(self, source: Source, frame_limit: int | None) -> None:
        self._states[source.stem] = _SourceState(source.name, frame_limit, self._formatter)

    @override
    def on_prediction(self, source: Source, frame_index: int | None, prediction: Prediction) -> None:
        state = self._states[source.stem]
        if not self._has_rows_on_stdout:
            if frame_index is None:
                console.print_result(f"{source.name}: {self._formatter.format_image(prediction)}")
            elif self._is_terminal:
                state.max_amounts |= self._formatter.measure_classes(prediction)
            elif (line := self._formatter.format_frame(prediction)) != state.last_line:
                console.print_result(f"{source.name} frame {frame_index}: {line}")
                state.last_line = line
        if frame_index is not None:
            state.update_progress(frame_index, prediction)

    @override
    def on_source_end(self, source: Source, frame_count: int, seconds: float) -> None:
        state = self._states.pop(source.stem)
        state.close_progress()
        if len(self._source_numbers) > 1 and source.stem in self._source_numbers:
            self._update_file_progress(self._source_numbers[source.stem], len(self._source_numbers))
        if frame_count and not self._has_rows_on_stdout:
            console.print_message(
                f"{source.name}: {frame_count} frames, {frame_count / seconds:.1f} a second"
            )
            if self._is_terminal:
                console.print_result(f"{source.name}: {self._formatter.format_video(state.max_amounts)}")

    @override
    def on_totals(self, totals: TrackingTotals) -> None:
        print_text = console.print_message if self._has_rows_on_stdout else console.print_result
        print_text(_format_totals(totals))

    @override
    def on_rows(self, text: str) -> None:
        # Unlike `console.print_result`, this raises BrokenPipeError, which ends the run with its reader.
        print(text, end="", flush=True)

    @override
    def on_error(self, error: Yolo3Error) -> None:
        self.has_errors = True
        console.print_error(error)


class _SourceState:
    """What has been reported for a running source, and its progress bar, which shows the latest frame."""

    _latest_prediction: Prediction

    def __init__(self, name: str, frame_limit: int | None, formatter: PredictionFormatter) -> None:
        self.last_line = ""
        self.max_amounts = Counter[str]()
        self._frame_limit = frame_limit
        self._exit_stack = ExitStack()
        progress = console.show_progress(
            name, "frames", lambda: formatter.format_frame(self._latest_prediction)
        )
        self._update = self._exit_stack.enter_context(progress)

    def update_progress(self, frame_index: int, prediction: Prediction) -> None:
        self._latest_prediction = prediction
        self._update(frame_index + 1, self._frame_limit)

    def close_progress(self) -> None:
        self._exit_stack.close()


def _format_totals(totals: TrackingTotals) -> str:
    lines = [f"{totals.name}: tracked {_format_counts(totals.track_counts) or 'nothing'}"]
    for region_name, counts_by_event in totals.event_counts.items():
        fields = [_format_event_counts(event, counts) for event, counts in counts_by_event.items()]
        if region_name in totals.zone_seconds:
            seconds = totals.zone_seconds[region_name]
            if visit_count := sum(counts_by_event["enter"].values()):
                fields.append(f"{seconds:.1f} s inside, {seconds / visit_count:.1f} s a visit")
        lines.append(f"  {region_name}: {', '.join(fields)}")
    return "\n".join(lines)


def _format_event_counts(event: str, counts_by_class: Mapping[str, int]) -> str:
    total = f"{sum(counts_by_class.values())} {event}"
    return f"{total} ({_format_counts(counts_by_class)})" if counts_by_class else total


def _format_counts(counts_by_class: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts_by_class.items()))


def _format_fractions(fractions_by_class: Counter[str]) -> str:
    return ", ".join(f"{fraction:.0%} {name}" for name, fraction in fractions_by_class.most_common())
