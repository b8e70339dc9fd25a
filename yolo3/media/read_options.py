"""The options with which a source is opened. Nothing configures a source afterwards."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from yolo3.arrays import SizeHW


@dataclass(frozen=True)
class StreamTiming:
    """The timeouts and the retry intervals of a URL source, in seconds."""

    timeout: float = 10.0  # without data, after which a connection counts as lost
    reconnect_timeout: float = 60.0  # from a live stream's last packet
    recording_reconnect_timeout: float = 2.0  # It is short, since a server may offer a recording only once.
    retry_interval: float = 0.5  # before each attempt to reconnect
    download_retry_delays: tuple[float, ...] = (0, 0, 1, 3)  # before each attempt to read a byte range
    clock: Callable[[], float] = time.monotonic  # for packets' arrival times and reconnection deadlines


@dataclass(frozen=True)
class ReadOptions:
    """How a video is read.

    Attributes:
        start: Only frames from this time on, in seconds, are read. They keep their indices and times.
        end: Only frames before this time are read.
        get_min_size: Given a frame's full size and pixel aspect, it returns the smallest size that the
            caller needs. A large frame may then be converted at that size.
        thread_count: The number of decoder threads, where 0 is one for each core. A function is called
            when decoding starts, for a caller that opens a source before it knows how many run at once.
        trusted_fingerprints: The SHA-256 fingerprints of the TLS certificates that the user pinned.
        should_reconnect: While it returns True, a live stream is retried beyond `timing.reconnect_timeout`.
        timing: The timeouts of a URL source.
    """

    start: float = 0
    end: float | None = None
    get_min_size: Callable[[SizeHW, float], SizeHW] | None = None
    thread_count: int | Callable[[], int] = 0
    trusted_fingerprints: frozenset[str] = frozenset()
    should_reconnect: Callable[[], bool] | None = None
    timing: StreamTiming = StreamTiming()

    def get_thread_count(self) -> int:
        return self.thread_count() if callable(self.thread_count) else self.thread_count


DEFAULT_READ_OPTIONS = ReadOptions()
