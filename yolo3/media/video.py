"""The interface that video files, network streams and cameras share. It does not import PyAV."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

from yolo3.arrays import Pixels, SizeHW
from yolo3.errors import Yolo3Error
from yolo3.media.read_options import DEFAULT_READ_OPTIONS, ReadOptions

if TYPE_CHECKING:
    import av

DEFAULT_FRAME_RATE = Fraction(25)
DEFAULT_TIME_BASE = Fraction(1, 90_000)
VIDEO_SUFFIXES = {
    ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".ivf", ".m1v", ".m2t", ".m2ts",
    ".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogm", ".ogv",
    ".qt", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".wtv", ".y4m",
    # Recorders export raw bitstreams, and containers of their own.
    ".264", ".265", ".266", ".avc", ".dav", ".h263", ".h264", ".h265", ".h266", ".hevc", ".ifv", ".mjpeg",
    ".mjpg", ".obu", ".vvc",
}  # fmt: skip
# The containers that are written, by FFmpeg's names.
CONTAINERS_BY_SUFFIX = {
    ".mp4": "mp4",
    ".mkv": "matroska",
    ".mov": "mov",
    ".avi": "avi",
    ".m4v": "mp4",
    ".ts": "mpegts",
}


class VideoReadError(Yolo3Error):
    """A video was opened, but not all of it could be read."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.cause = cause


@dataclass
class Frame:
    """A decoded frame. It is converted to RGB on demand, since many frames are dropped or skipped."""

    index: int  # in the source, so dropped frames leave gaps
    time: Fraction  # seconds from the start of the source
    duration: Fraction
    full_hw: SizeHW
    to_pixels: Callable[[], Pixels]  # Its result may be smaller than `full_hw`.
    to_full_pixels: Callable[[], Pixels]
    clock: float | None = None  # the Unix time at which a live frame arrived

    @cached_property
    def pixels(self) -> Pixels:
        return self.to_pixels()


@dataclass(frozen=True)
class AudioTrack:
    """The audio of a video that is being read."""

    stream: av.AudioStream
    start: Fraction  # the packets' time at which the frames' time is 0
    packets: deque[av.Packet[Any]]  # It grows as frames are read.


class Video(ABC):
    """An open source of upright frames. `probe.open_source` returns one."""

    def __init__(self, name: str, options: ReadOptions = DEFAULT_READ_OPTIONS) -> None:
        """Messages call the source `name`, which must contain no password."""
        self.name = name
        self.options = options
        self.frame_count: int | None = None  # as the container states or implies it
        self.frame_rate = DEFAULT_FRAME_RATE
        self.time_base = DEFAULT_TIME_BASE
        self.pixel_aspect = Fraction(1)

    @cached_property
    def start_time(self) -> Fraction | None:
        """Return `options.start` as an exact time, or None if it is 0."""
        return _to_exact_time(self.options.start)

    @cached_property
    def end_time(self) -> Fraction | None:
        """Return `options.end` as an exact time."""
        return _to_exact_time(self.options.end)

    @property
    def end_frame_index(self) -> int | None:
        """Return an estimate of the index after the last frame that is read, if the length is known."""
        if self.frame_count and self.end_time:
            return min(self.frame_count, round(self.end_time * self.frame_rate))
        return self.frame_count

    def get_min_size(self, full_hw: SizeHW) -> SizeHW | None:
        """Return the smallest size that the reader needs of a `full_hw` frame, if it has stated one."""
        get_min_size = self.options.get_min_size
        return get_min_size(full_hw, float(self.pixel_aspect)) if get_min_size else None

    @abstractmethod
    def read_frames(self) -> Iterator[Frame]:
        """Yield every frame that can be read. Then raise `VideoReadError` if any part could not be."""

    def skip_to(self, index: int) -> Iterator[tuple[Fraction, Fraction]]:
        """Skip the frames before `index`, and yield the time and the duration of each.

        Any read error is left for `read_frames` to raise.
        """
        return iter(())

    def capture_audio(self) -> AudioTrack | None:
        """Start to collect the audio packets. Return their track, or None if the source has no audio."""
        return None

    def close(self) -> None:  # noqa: B027  # A generated video has nothing to release.
        """Release the source."""


class LiveStream(Video):
    """A source with no stated end. Its reader should drop frames rather than fall behind."""

    def is_lagging(self) -> bool:
        """Return whether the newest frame is due, so that an older one which still waits is to be dropped."""
        return True

    def cancel(self) -> None:
        """Stop reconnecting, so that `read_frames` ends. It is safe to call from any thread."""


def _to_exact_time(seconds: float | None) -> Fraction | None:
    # The decimal text is exact, whereas the float 0.2 is later than a frame at 1/5 s.
    return Fraction(str(seconds)) if seconds else None
