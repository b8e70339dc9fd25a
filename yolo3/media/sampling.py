"""Selecting the frames of a video on which the detector runs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from numbers import Integral

import cv2

from yolo3.arrays import Pixels, SizeHW
from yolo3.errors import InvalidOptionError
from yolo3.media.video import Frame, Video

_MOTION_THRESHOLD = 16  # levels of 255. While nothing moves, no pixel of a thumbnail changes by more.
_THUMBNAIL_STRIDE = 8  # input pixels, about the side of the smallest object that a network detects
_SAMPLES_PER_SIDE = 4  # of a thumbnail's pixel. Their mean suppresses noise.


class FrameAction(Enum):
    DETECT = auto()
    REUSE = auto()  # Nothing has moved, so the frame gets the previous result.
    SKIP = auto()  # The frame gets no result.
    DETECT_ONLY = auto()  # The frame gets no result, but blurring needs its detections.

    @property
    def is_skipped(self) -> bool:
        """Return whether the frame gets no result of its own."""
        return self in (FrameAction.SKIP, FrameAction.DETECT_ONLY)


@dataclass(frozen=True)
class Sampling:
    """Which frames get a result. The reader applies `start` and `end`, which it gets in `ReadOptions`."""

    every: int = 1
    start: float = 0
    end: float | None = None
    skip_still: bool = False
    max_detection_interval: float = math.inf  # seconds between two runs of the detector, despite `every`

    def __post_init__(self) -> None:
        if not isinstance(self.every, Integral) or self.every < 1:
            raise InvalidOptionError("every", self.every, "an integer of at least 1")
        if not 0 <= self.start < math.inf:
            raise InvalidOptionError("start", self.start, "a number of seconds of at least 0")
        if self.end is not None and not self.start < self.end < math.inf:
            raise InvalidOptionError("end", self.end, f"a time after the start, which is at {self.start:g} s")

    @property
    def settings(self) -> dict[str, object]:
        """Return the options that a user sets, by name."""
        return {"every": self.every, "start": self.start, "end": self.end, "skip_still": self.skip_still}

    def get_first_override(self) -> str | None:
        """Return the name of the first of `settings` that differs from its default, if there is one."""
        defaults = Sampling().settings
        return next((name for name, value in self.settings.items() if value != defaults[name]), None)

    def select_frames(
        self, frames: Iterable[Frame], video: Video, first_index: int, last_detection_time: float
    ) -> Iterator[tuple[Frame, FrameAction]]:
        """Yield each of the `frames` of `video` with its action. Results start at `first_index`.

        `last_detection_time` is that of an interrupted run's last result, or else negative infinity.
        """
        motion_detector = MotionDetector()
        next_index = first_index
        for frame in frames:
            if frame.index >= next_index:
                next_index = frame.index + self.every
                last_detection_time = float(frame.time)
                is_still = self.skip_still and motion_detector.is_still(
                    frame.pixels, _get_thumbnail_size(frame, video)
                )
                yield frame, FrameAction.REUSE if is_still else FrameAction.DETECT
            elif frame.time - last_detection_time > self.max_detection_interval:
                last_detection_time = float(frame.time)
                yield frame, FrameAction.DETECT_ONLY
            else:
                yield frame, FrameAction.SKIP


class MotionDetector:
    """Compares each image with the last one that showed motion, so that a slow change accumulates."""

    def __init__(self, threshold: int = _MOTION_THRESHOLD) -> None:
        """Motion is a change of more than `threshold` levels in any pixel of a thumbnail."""
        self._threshold = threshold
        self._reference: cv2.typing.MatLike | None = None

    def is_still(self, pixels: Pixels, thumbnail_hw: SizeHW) -> bool:
        """Return whether `pixels` match the reference at `thumbnail_hw`. If not, they replace it."""
        height, width = thumbnail_hw
        # Area averaging is fast only for an integer factor, so the image is first sampled at a multiple.
        samples = cv2.resize(pixels, (_SAMPLES_PER_SIDE * width, _SAMPLES_PER_SIDE * height))
        thumbnail = cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA)
        if (
            self._reference is not None
            and self._reference.shape == thumbnail.shape
            and cv2.norm(thumbnail, self._reference, cv2.NORM_INF) <= self._threshold
        ):
            return True
        self._reference = thumbnail
        return False


def _get_thumbnail_size(frame: Frame, video: Video) -> SizeHW:
    height, width = video.get_min_size(frame.full_hw) or frame.full_hw
    return math.ceil(height / _THUMBNAIL_STRIDE), math.ceil(width / _THUMBNAIL_STRIDE)
