"""Decoding packets into timed, upright frames. Video files and network streams share this."""

import functools
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from yolo3.arrays import Pixels, SizeHW
from yolo3.media.demuxer import Demuxer, Packet
from yolo3.media.orientation import UPRIGHT, Orientation
from yolo3.media.video import AudioTrack, Frame, Video, VideoReadError
from yolo3.media.video_color import can_convert_to_rgb, convert_to_rgb, downscale_frame

_EXACT_DURATION_FORMATS = ("mov", "matroska", "avi")  # Other containers only estimate their duration.
_TIME_TOLERANCE = 0.5  # seconds


class _TimedFrame(NamedTuple):
    decoded: av.VideoFrame
    time: Fraction
    duration: Fraction


class FfmpegVideo(Video):
    """A video that FFmpeg decodes. A subclass supplies the packets."""

    def __init__(self, demuxer: Demuxer) -> None:
        super().__init__(demuxer.name, demuxer.options)
        stream = demuxer.stream
        self.frame_rate = _to_fraction(stream.average_rate or stream.guessed_rate or self.frame_rate)
        self.time_base = _to_fraction(stream.time_base or self.time_base)
        self.pixel_aspect = _to_fraction(stream.sample_aspect_ratio or self.pixel_aspect)
        self._demuxer = demuxer  # of the first connection, if there are several
        self._time_origin = Fraction(demuxer.container.start_time or 0, av.time_base)
        self._audio_track: AudioTrack | None = None
        self._timestamp_states: dict[int, tuple[int, int]] = {}  # by stream: the offset and the next DTS
        self._packets_end_time = Fraction(0)  # of those read so far
        self._orientation = UPRIGHT
        self._next_index = 0
        self._error_cause: str | None = None  # It is raised after the last frame.
        self._timed_frames = self._decode_timed_frames()  # `read_frames` and `skip_to` both advance it.

    def read_frames(self) -> Iterator[Frame]:
        reduced_reformatter = VideoReformatter()
        full_reformatter = VideoReformatter()
        supported_matrix = None
        for decoded, time, duration in self._timed_frames:
            if decoded.colorspace != supported_matrix:
                if not can_convert_to_rgb(decoded):
                    cause = f"its color matrix, number {decoded.colorspace} in H.273, is not supported"
                    raise VideoReadError(self.name, cause)
                supported_matrix = decoded.colorspace
            full_hw = self._orientation.get_upright_size((decoded.height, decoded.width))
            min_hw = self.get_min_size(full_hw)
            yield Frame(
                self._next_index - 1,
                time,
                duration,
                full_hw,
                to_pixels=functools.partial(self._convert_frame, decoded, reduced_reformatter, min_hw),
                to_full_pixels=functools.partial(self._convert_frame, decoded, full_reformatter, None),
                clock=self._get_arrival_clock(),
            )
        if self._error_cause:
            raise VideoReadError(self.name, self._error_cause)

    def skip_to(self, index: int) -> Iterator[tuple[Fraction, Fraction]]:
        while self._next_index < index and (frame := next(self._timed_frames, None)):
            yield frame.time, frame.duration

    def capture_audio(self) -> AudioTrack | None:
        streams = [stream for stream in self._demuxer.container.streams.audio if stream.codec_context]
        if streams:
            self._audio_track = AudioTrack(streams[0], self._time_origin, deque())
        return self._audio_track

    def close(self) -> None:
        self._timed_frames.close()
        self._demuxer.close()

    @abstractmethod
    def _read_packets(self) -> Iterator[tuple[Demuxer, Packet | None]]:
        """Yield each packet with its demuxer. None ends a demuxer's packets, and flushes its decoder."""

    @abstractmethod
    def _handle_corrupt_packet(self, packet: Packet | None) -> None:
        """Record that `packet` is corrupt, if that is an error for this type of source."""

    def _get_frame_timing(self, frame: av.VideoFrame, expected_time: Fraction) -> tuple[Fraction, Fraction]:
        """Return the time and the duration of `frame`. `expected_time` is the end of the previous frame."""
        time = expected_time if frame.pts is None else frame.pts * self.time_base - self._time_origin
        return time, frame.duration * self.time_base or 1 / self.frame_rate

    def _get_arrival_clock(self) -> float | None:
        """Return the Unix time at which the current frame arrived, if the source is live."""
        return None

    def _convert_frame(
        self, decoded: av.VideoFrame, reformatter: VideoReformatter, min_hw: SizeHW | None
    ) -> Pixels:
        if min_hw:
            decoded = downscale_frame(decoded, self._orientation.get_upright_size(min_hw))
        return self._orientation.apply(convert_to_rgb(decoded, reformatter))

    def _decode_timed_frames(self) -> Generator[_TimedFrame]:
        """Yield the frames from `start_time` and before `end_time`, and record why any are missing."""
        expected_time = Fraction(0)
        decoded_seconds = Fraction(0)
        has_decoded = False
        has_yielded = False
        for frame in self._decode_frames():
            time, duration = self._get_frame_timing(frame, expected_time)
            if not has_decoded:
                has_decoded = True
                self._orientation = _read_display_orientation(frame)
                if self._orientation.swaps_axes:
                    self.pixel_aspect = 1 / self.pixel_aspect
                if self._next_index:  # A seek has skipped the frames before this one.
                    decoded_seconds = time
            expected_time = time + duration
            decoded_seconds += duration
            self._next_index += 1
            if self.end_time and time >= self.end_time:
                if not has_yielded:
                    self._error_cause = "no frame lies between `start` and `end`"
                return
            if not self.start_time or time >= self.start_time:
                has_yielded = True
                yield _TimedFrame(frame, time, duration)

        if not has_decoded:
            self._error_cause = "none of its frames could be decoded"
        elif has_yielded:
            self._error_cause = self._describe_truncation(decoded_seconds) or self._error_cause
        elif not self._error_cause:
            self._error_cause = f"it ends after {float(expected_time):.1f} s, which is before `start`"
        if self._error_cause and self._demuxer.segment_error:
            self._error_cause += f"; a segment or key was not fetched: {self._demuxer.segment_error.cause}"

    def _describe_truncation(self, decoded_seconds: Fraction) -> str | None:
        """Return how the video falls short of its stated duration, or None if it does not."""
        demuxer = self._demuxer
        tolerance = float(1 / self.frame_rate)
        if not demuxer.segment_error:  # A lost segment may be shorter than `_TIME_TOLERANCE`.
            tolerance += _TIME_TOLERANCE
        min_duration = demuxer.duration - tolerance
        if demuxer.format.startswith(_EXACT_DURATION_FORMATS) and self._packets_end_time < min_duration:
            return f"truncated after {float(self._packets_end_time):.1f} s of {float(demuxer.duration):.1f} s"
        if demuxer.is_playlist and decoded_seconds < min_duration:  # FFmpeg skips a lost segment.
            return f"its segments give only {float(decoded_seconds):.1f} s of {float(demuxer.duration):.1f} s"
        return None

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield the frames of the video packets, and add the audio packets to any captured track."""
        for demuxer, packet in self._read_packets():
            if packet is not None and packet.is_corrupt:
                self._handle_corrupt_packet(packet)
            if packet is None or packet.stream is demuxer.stream:
                try:
                    yield from demuxer.stream.decode(packet)
                except av.FFmpegError:
                    self._handle_corrupt_packet(packet)
            elif (
                self._audio_track
                and isinstance(packet.stream, av.AudioStream)
                and packet.stream_index == self._audio_track.stream.index
            ):
                self._audio_track.packets.append(packet)

    def _correct_timestamps(self, packet: Packet) -> Packet:
        """Shift the timestamps of `packet` in place so that time never jumps back, and return it.

        Timestamps restart where recordings were concatenated, or where a camera restarted.
        """
        if not packet.time_base:
            return packet
        if packet.dts is not None and packet.pts is not None:
            offset, expected_dts = self._timestamp_states.get(packet.stream_index, (0, packet.dts))
            if (expected_dts - packet.dts - offset) * packet.time_base > _TIME_TOLERANCE:
                offset = expected_dts - packet.dts
            packet.pts += offset
            packet.dts += offset
            self._timestamp_states[packet.stream_index] = offset, packet.dts + (packet.duration or 0)
        ticks = packet.dts if packet.pts is None else packet.pts
        if ticks is not None:
            end_time = (ticks + (packet.duration or 0)) * packet.time_base
            end_time -= min(self._time_origin, Fraction(0))
            self._packets_end_time = max(self._packets_end_time, end_time)
        return packet


def _to_fraction(ratio: av.AVRational | Fraction) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _read_display_orientation(frame: av.VideoFrame) -> Orientation:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return UPRIGHT
    # The matrix maps a stored pixel's (x, y), as a row vector, to its displayed position.
    (xx, xy, _), (yx, yy, _), _ = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3).tolist()
    if abs(xy) > abs(xx):
        return Orientation(swaps_axes=True, flips_y=xy < 0, flips_x=yx < 0)
    return Orientation(flips_y=yy < 0, flips_x=xx < 0)
