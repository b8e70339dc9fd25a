"""Local cameras, through OpenCV, which numbers them on every operating system."""

import functools
import itertools
import time
from collections.abc import Iterator
from fractions import Fraction

import cv2
import numpy as np

from yolo3.arrays import Pixels
from yolo3.errors import Yolo3Error
from yolo3.media.read_options import ReadOptions
from yolo3.media.video import DEFAULT_FRAME_RATE, Frame, LiveStream, VideoReadError


class Camera(LiveStream):
    """A camera that is attached to this machine. Its frames are timed as they arrive."""

    def __init__(self, number: int, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        # OpenCV would log each driver that fails to open the camera.
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._capture = cv2.VideoCapture(number)
        cv2.utils.logging.setLogLevel(log_level)
        if not self._capture.isOpened():
            raise Yolo3Error(f"camera {number}: not found, in use by another program, or not permitted")
        self.frame_rate = Fraction(round(max(0, self._capture.get(cv2.CAP_PROP_FPS)))) or DEFAULT_FRAME_RATE

    def read_frames(self) -> Iterator[Frame]:
        first_arrival = None
        for index in itertools.count():
            is_received, bgr = self._capture.read()
            if not is_received:
                raise VideoReadError(self.name, "the camera stopped sending frames")
            arrival = Fraction(self.options.timing.clock())
            if first_arrival is None:
                first_arrival = arrival
            frame_time = arrival - first_arrival
            if self.end_time and frame_time >= self.end_time:
                return
            if frame_time >= (self.start_time or 0):
                to_pixels = functools.partial(_convert_to_rgb, bgr)
                duration = 1 / self.frame_rate
                yield Frame(index, frame_time, duration, bgr.shape[:2], to_pixels, to_pixels, time.time())

    def close(self) -> None:
        self._capture.release()


def _convert_to_rgb(bgr: np.ndarray) -> Pixels:
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
