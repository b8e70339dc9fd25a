"""The tracker's clock, and when a track that gets no detection expires."""

import math
from numbers import Real

import numpy as np

from yolo3.errors import InvalidOptionError
from yolo3.tracking.kalman import MAX_PREDICTION_SECONDS
from yolo3.tracking.tracks import Mask

MOVING_TIMEOUT = 4.0  # seconds of motion time
STATIONARY_TIMEOUT = 600.0  # seconds of video time
_TENTATIVE_TIMEOUT = 1.0  # seconds of motion time, for a track that has no id yet

_MIN_STEP = 1e-3  # seconds of motion time from one frame to the next
_TIME_LAPSE_STEP = 1.0  # the same, in a time lapse
_MAX_REAL_TIME_INTERVAL = 3.5  # seconds. At a longer interval, a track would time out between two frames


def validate_track_timeout(timeout: float | None) -> None:
    """Raise `InvalidOptionError` unless `timeout` is None or a finite, positive number of seconds."""
    if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < math.inf):
        raise InvalidOptionError("track_timeout", timeout, "a number of seconds above 0")


class TrackTimer:
    """Keeps two clocks for one video: its own time, and the motion time that the Kalman filters use.

    Both advance alike, except in a time lapse, where a frame takes one second of motion time. A gap in an
    otherwise faster video keeps its length.
    """

    def __init__(self, timeout: float | None) -> None:
        """Apply `timeout`, in seconds of video time, to all tracks. None selects the two defaults."""
        validate_track_timeout(timeout)
        self._timeout = timeout
        self.video_time = math.nan
        self.motion_time = -math.inf
        self._previous_motion_time = -math.inf
        self._previous_interval: float | None = None
        self._skipped_seconds = 0.0

    def advance_to(self, video_time: float) -> None:
        """Start the frame at `video_time` seconds."""
        if not math.isnan(self.video_time):
            interval = video_time - self.video_time
            previous_interval = interval if self._previous_interval is None else self._previous_interval
            step = max(interval, _MIN_STEP)
            if interval > _MAX_REAL_TIME_INTERVAL and previous_interval > _TIME_LAPSE_STEP:
                step = _TIME_LAPSE_STEP * max(interval / previous_interval, 1)
            self._skipped_seconds += interval - step
            self._previous_interval = interval
        self._previous_motion_time = self.motion_time
        self.video_time = video_time
        self.motion_time = video_time - self._skipped_seconds

    def classify_tracks(self, tracks: np.ndarray) -> tuple[Mask, Mask]:
        """Return the masks of the active and of the dormant `tracks`. The others have expired.

        A dormant track can resume only at its resting box. Either it is stationary and long undetected, or it
        was in the last frame before a gap in the video, so that nothing shows that its object has left.
        """
        motion_seconds = self.motion_time - tracks["motion_time"]
        video_seconds = self.video_time - tracks["video_time"]
        was_missed = tracks["motion_time"] < self._previous_motion_time
        is_stale = motion_seconds > MAX_PREDICTION_SECONDS
        if self._timeout is None:
            is_timed_out = motion_seconds > MOVING_TIMEOUT
        else:
            is_timed_out = (video_seconds > self._timeout) & (was_missed | is_stale)
        is_tentative = tracks["id"] < 0
        is_spurious = is_tentative & was_missed & (motion_seconds > _TENTATIVE_TIMEOUT)
        is_resting = tracks["is_stationary"] & ~is_tentative & is_stale
        is_resting &= video_seconds <= (self._timeout or STATIONARY_TIMEOUT)
        is_dormant = is_resting | (is_timed_out & ~was_missed)
        return ~(is_timed_out | is_spurious | is_dormant), is_dormant
