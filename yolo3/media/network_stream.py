"""A URL source with no stated end.

It may be live, or a recording that is sent without its length. A recording is recognized because it
arrives faster than it plays, and because it repeats its packets when it is requested again.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple

import av
import xxhash

from yolo3._util.threads import prefetch
from yolo3.errors import Yolo3Error
from yolo3.media.demuxer import Demuxer, Packet
from yolo3.media.network_errors import INTERRUPTED_DOWNLOAD, NetworkError
from yolo3.media.urls import is_http
from yolo3.media.video import DEFAULT_TIME_BASE, LiveStream
from yolo3.media.video_decoder import FfmpegVideo

log = logging.getLogger(__name__)

_BUFFER_BYTES = 2**26
_PACKET_OVERHEAD_BYTES = 1000
_MAX_PACKET_HASH_COUNT = 200_000

# A source is live while it sends at most this many seconds of video for each second of waiting.
_MAX_LIVE_SPEED = 1.25
_MAX_UNTIMED_LIVE_SPEED = 5.0  # MJPEG has no timestamps, so its seconds are only nominal.
_SLOWDOWN_SECONDS = 0.25  # the lead that a source loses in one second at real time
_CATCH_UP_SPEED = 1.1  # The frames of a burst become due this much faster than real time.


class _LatencyLimits(NamedTuple):
    max_burst: float  # seconds of video that may arrive at once, and still be played in order
    max_lag: float  # seconds after a frame is due, from which it may be dropped for the next


_CAMERA_LIMITS = _LatencyLimits(max_burst=1, max_lag=0.1)
_PLAYLIST_LIMITS = _LatencyLimits(max_burst=40, max_lag=2)


class _Arrival(NamedTuple):
    demuxer: Demuxer
    packet: Packet | None  # None ends a connection.
    time: float  # on the stream's clock
    video_seconds: float  # that the packet adds


class _SpeedMeter:
    """Compares the seconds of video that have arrived with the seconds that were spent waiting for them."""

    def __init__(self, max_live_speed: float) -> None:
        self._max_live_speed = max_live_speed
        self._waited_seconds = 0.0
        self._video_seconds = 0.0
        self._max_lead_seconds = -math.inf
        self.has_slowed = False  # to real time, as a camera does once it has sent its buffer

    @property
    def lead_seconds(self) -> float:
        """Return how much more video has arrived than a live source could have sent."""
        return self._video_seconds - self._max_live_speed * self._waited_seconds

    def add_wait(self, seconds: float) -> None:
        self._waited_seconds += seconds

    def add_video(self, seconds: float) -> None:
        self._video_seconds += seconds
        self._max_lead_seconds = max(self._max_lead_seconds, self.lead_seconds)
        self.has_slowed |= self.lead_seconds < self._max_lead_seconds - _SLOWDOWN_SECONDS


class NetworkStream(FfmpegVideo, LiveStream):
    """A stream that reconnects when it drops.

    A thread receives its packets, so that their arrival times do not depend on the speed of the model.
    """

    def __init__(self, demuxer: Demuxer) -> None:
        super().__init__(demuxer)
        self._clock = self.options.timing.clock
        self._is_http = is_http(str(demuxer.location))
        self._is_playlist = demuxer.is_playlist
        self._is_untimed = demuxer.is_untimed
        if self._is_untimed:
            self.time_base = DEFAULT_TIME_BASE
        self._limits = _PLAYLIST_LIMITS if self._is_playlist else _CAMERA_LIMITS
        self._cancelled = threading.Event()

        # The receiving thread writes these.
        self._speed_meter = _SpeedMeter(_MAX_UNTIMED_LIVE_SPEED if self._is_untimed else _MAX_LIVE_SPEED)
        self._packet_hashes: deque[int] = deque(maxlen=_MAX_PACKET_HASH_COUNT)
        self._first_packet_hash: int | None = None
        self._has_ended = False

        # The decoding thread writes these. The first two are of the packet in the decoder.
        self._due_time = -math.inf
        self._arrival_time = -math.inf
        self._previous_frame: tuple[float, Fraction] | None = None  # its arrival time and its video time

    @property
    def is_live(self) -> bool:
        """Return whether the stream has so far arrived no faster than a live source would send it."""
        return self._is_playlist or self._speed_meter.lead_seconds <= 0

    def is_lagging(self) -> bool:
        return self.is_live and not self._has_ended and self._clock() > self._due_time + self._limits.max_lag

    def cancel(self) -> None:
        self._cancelled.set()

    def _handle_corrupt_packet(self, packet: Packet | None) -> None:
        """Ignore `packet`, since packet loss is normal in a stream."""

    def _get_frame_timing(self, frame: av.VideoFrame, expected_time: Fraction) -> tuple[Fraction, Fraction]:
        if not self._is_untimed:
            return super()._get_frame_timing(frame, expected_time)
        frame_time = expected_time
        duration = 1 / self.frame_rate
        if self._previous_frame and self.is_live:
            previous_arrival_time, previous_frame_time = self._previous_frame
            ticks = round((self._arrival_time - previous_arrival_time) / self.time_base)
            duration = max(1, ticks) * self.time_base
            frame_time = previous_frame_time + duration
        self._previous_frame = self._arrival_time, frame_time
        return frame_time, duration

    def _get_arrival_clock(self) -> float | None:
        if self.is_live or self._speed_meter.has_slowed or not self._is_http:
            return time.time() - (self._clock() - self._arrival_time)
        return None

    def _read_packets(self) -> Iterator[tuple[Demuxer, Packet | None]]:
        arrivals = prefetch(
            self._receive_packets(), _BUFFER_BYTES, get_weight=_get_buffered_size, on_close=self.cancel
        )
        with closing(arrivals):
            for demuxer, packet, arrival_time, video_seconds in arrivals:
                if video_seconds:
                    paced_time = self._due_time + video_seconds / _CATCH_UP_SPEED
                    self._due_time = max(arrival_time, min(paced_time, arrival_time + self._limits.max_burst))
                    self._arrival_time = arrival_time
                if packet is not None:
                    yield demuxer, self._correct_timestamps(packet)
                    continue
                yield demuxer, None
                if demuxer is not self._demuxer:  # A video writer needs the first one's audio stream.
                    demuxer.close()

    def _receive_packets(self) -> Generator[_Arrival]:
        """Yield the packets of one connection after another, until the stream has ended."""
        demuxer: Demuxer | None = self._demuxer
        last_video_time = self._clock()
        while demuxer:
            demuxer.stream.codec_context.thread_type = "SLICE"  # Frame threads would delay the frames.
            demuxer.stream.codec_context.thread_count = self.options.get_thread_count()
            previous_hashes = set(self._packet_hashes)
            has_repeated_video = False
            has_new_video = False
            for packet, video_seconds in self._measure_packets(demuxer):
                packet_hash = _compute_packet_hash(packet) if packet.stream is demuxer.stream else None
                # A new connection may start with packets that have been received already.
                if previous_hashes and not has_new_video:
                    is_first_packet = packet_hash == self._first_packet_hash
                    if packet_hash is None or packet_hash in previous_hashes or is_first_packet:
                        has_repeated_video |= packet_hash is not None
                        if self._cancelled.is_set() or (is_first_packet and not self.is_live):
                            break
                        continue
                if packet_hash is not None:
                    has_new_video = True
                    self._record_video_packet(packet_hash, video_seconds)
                yield _Arrival(demuxer, packet, self._clock(), video_seconds)
                if packet_hash is not None:
                    last_video_time = self._clock()

            body = demuxer.body
            if body and body.is_interrupted and not self.is_live:
                self._error_cause = INTERRUPTED_DOWNLOAD
            is_replay = has_repeated_video and not has_new_video and not self._is_playlist
            has_ended = is_replay or self._error_cause or (body and body.has_ended_cleanly)
            yield _Arrival(demuxer, None, self._clock(), 0)
            demuxer = None if has_ended else self._reconnect(last_video_time)
        self._has_ended = True

    def _record_video_packet(self, packet_hash: int, video_seconds: float) -> None:
        if self._first_packet_hash is None:
            self._first_packet_hash = packet_hash
        if self._is_http:  # Only over HTTP can a file be mistaken for a stream.
            self._packet_hashes.append(packet_hash)
        self._speed_meter.add_video(video_seconds)

    def _measure_packets(self, demuxer: Demuxer) -> Iterator[tuple[Packet, float]]:
        """Yield each packet with the seconds of video that it adds, and record the wait for it."""
        wait_start = self._clock() - demuxer.open_seconds
        previous_dts = None
        for packet in demuxer.read_packets():
            self._speed_meter.add_wait(self._clock() - wait_start)
            video_seconds = 0.0
            if packet.stream is demuxer.stream:
                video_seconds = self._get_packet_interval(packet, previous_dts)
                previous_dts = packet.dts
            yield packet, video_seconds
            wait_start = self._clock()

    def _get_packet_interval(self, packet: Packet, previous_dts: int | None) -> float:
        """Return the seconds from `previous_dts` to `packet`, or one frame's if they are unknown."""
        if packet.dts is None or previous_dts is None or packet.dts <= previous_dts or not packet.time_base:
            return float(1 / self.frame_rate)
        return min(float((packet.dts - previous_dts) * packet.time_base), _PLAYLIST_LIMITS.max_burst)

    def _reconnect(self, last_video_time: float) -> Demuxer | None:
        """Return a new connection, or None if the stream has ended or the timeout has passed."""
        timing = self.options.timing
        was_live = self.is_live or not self._is_http
        if was_live and not self._is_playlist and not self._cancelled.is_set():
            log.warning("%s: the stream dropped; reconnecting", self.name)
        timeout = timing.reconnect_timeout if was_live else timing.recording_reconnect_timeout
        should_reconnect = self.options.should_reconnect if was_live else None
        last_cause = ""
        while self._clock() < last_video_time + timeout or (should_reconnect and should_reconnect()):
            if self._cancelled.wait(timing.retry_interval):
                return None
            try:
                demuxer = self._demuxer.reopen()
            except Yolo3Error as error:
                last_cause = f": {error.cause}" if isinstance(error, NetworkError) else ""
                continue
            if demuxer.is_playlist and demuxer.has_known_end:  # The broadcast is over.
                demuxer.close()
                return None
            return demuxer
        if was_live:
            self._error_cause = f"the stream dropped, and did not come back within {timeout:g} s{last_cause}"
        return None


def _compute_packet_hash(packet: Packet) -> int:
    return hash((packet.dts, xxhash.xxh3_64_intdigest(packet)))


def _get_buffered_size(arrival: _Arrival) -> int:
    return _PACKET_OVERHEAD_BYTES + (arrival.packet.size if arrival.packet else 0)
