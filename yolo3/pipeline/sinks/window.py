"""The window that shows the annotated frames. It has no path, so the table of outputs does not list it."""

import math
import threading
import time

import numpy as np

from yolo3.arrays import Pixels
from yolo3.letterbox import Letterbox
from yolo3.media.pixel_formats import resize_to_square_pixels
from yolo3.media.video import LiveStream
from yolo3.media.window import Window
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.sinks.base import Sink

_GRID_HW = (900, 1600)


class WindowSink(Sink):
    draws_frames = True
    waits_for_user = True

    def __init__(self, window: Window, *, realtime_playback: bool) -> None:
        """With `realtime_playback`, an image waits for a key, and a video file plays at its own speed."""
        self._window = window
        self._realtime_playback = realtime_playback
        self._window_thread = threading.current_thread()
        self._playback_origin: float | None = None  # the monotonic time of the current video's time 0
        self._grid_results: dict[str, Result] = {}  # the latest of each camera that runs on a thread
        self._is_grid_outdated = False

    def open(self, source: OpenSource) -> None:
        self._playback_origin = None

    def write(self, result: Result) -> None:
        source = result.source
        if threading.current_thread() is not self._window_thread:  # Tk belongs to the thread that opened it.
            self._grid_results[source.stem if source.may_be_live else ""] = result  # All files share a cell.
            self._is_grid_outdated = True
            return
        if self._realtime_playback and result.frame and not isinstance(source.video, LiveStream):
            if self._playback_origin is None:
                self._playback_origin = time.monotonic() - result.frame.time
            self._window.wait_until(self._playback_origin + result.frame.time)
        waits_for_key = self._realtime_playback and not result.frame
        keys = "any key: next, Q: quit" if waits_for_key else "Q: quit"
        self._window.show(_get_display_pixels(result), f"{source.name} ({keys})")
        if waits_for_key:
            self._window.wait_for_key()

    def refresh(self) -> None:
        """Show the latest frames of the cameras' threads. The main thread must call this often."""
        if not self._is_grid_outdated:
            self._window.handle_events()
            return
        self._is_grid_outdated = False
        images = [_get_display_pixels(result) for _, result in sorted(self._grid_results.copy().items())]
        self._window.show(_make_grid(images), f"{len(images)} sources (Q: quit)")


def _get_display_pixels(result: Result) -> Pixels:
    return resize_to_square_pixels(result.annotated_pixels, result.image.pixel_aspect)


def _make_grid(images: list[Pixels]) -> Pixels:
    column_count = math.ceil(math.sqrt(len(images)))
    row_count = math.ceil(len(images) / column_count)
    cell_hw = (_GRID_HW[0] // column_count, _GRID_HW[1] // column_count)
    cells = np.zeros((row_count * column_count, *cell_hw, 3), np.uint8)
    cells[: len(images)] = [Letterbox.fit(pixels.shape[:2], cell_hw).apply(pixels) for pixels in images]
    return np.vstack([np.hstack(list(row)) for row in cells.reshape(row_count, column_count, *cell_hw, 3)])
