"""Writing H.264 video with the timing and the audio of its source."""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from yolo3._util.files import UnwritableError
from yolo3._util.signals import defer_signals
from yolo3.arrays import Pixels
from yolo3.errors import Yolo3Error
from yolo3.media.demuxer import Demuxer, Packet
from yolo3.media.video import CONTAINERS_BY_SUFFIX, AudioTrack, Frame, LiveStream, Video

_X264_OPTIONS = {"preset": "superfast", "crf": "22"}
# Each second is flushed in a playable form, in case the process is killed. An MP4 file is written in
# fragments, and becomes an ordinary one when it is closed.
_FLUSH_OPTIONS = {"max_interleave_delta": "1000000", "flush_packets": "1"}
_FRAGMENT_OPTIONS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_MUXER_OPTIONS = {
    "mp4": _FRAGMENT_OPTIONS,
    "mov": _FRAGMENT_OPTIONS,
    "matroska": {"cluster_time_limit": "1000"},
}
_LIVE_AVI_TIME_BASE = Fraction(1, 100)
_AAC_SAMPLE_RATE = 48_000
_COPIED_AUDIO_CODECS = ("aac", "mp3", "ac3")  # Common players accept these. Others are transcoded to AAC.


@contextmanager
def write_video(file: Any, path: Path, source: Video) -> Iterator[VideoWriter]:
    """Yield a writer to the open `file`, in the container that the suffix of `path` names.

    The video has the timing and the audio of `source`. It is playable however the block ends.
    """
    try:
        container_format = CONTAINERS_BY_SUFFIX[path.suffix.lower()]
        container_options = _FLUSH_OPTIONS | _MUXER_OPTIONS.get(container_format, {})
        container = av.open(file, "w", container_format, container_options=container_options)
        writer = VideoWriter(container, source)
        try:
            yield writer
        except BaseException:
            with suppress(av.FFmpegError):
                writer.finish(is_complete=False)
            raise
        writer.finish(is_complete=True)
    except av.FFmpegError as error:
        raise UnwritableError(path, error) from None


def count_recoverable_frames(path: Path) -> int:
    """Return how many frames `VideoWriter.copy_frames` can take from the unfinished video at `path`."""
    try:
        with closing(Demuxer(path, str(path))) as demuxer:
            packet_count = sum(1 for _ in _read_intact_video_packets(demuxer))
    except Yolo3Error:
        return 0
    return max(0, packet_count - 1)  # The last packet may be truncated.


class VideoWriter:
    """Encodes frames into `container`. The first frame sets the size of the video."""

    def __init__(self, container: OutputContainer, source: Video) -> None:
        self._container = container
        self._source = source
        self._stream: av.VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._time_base = source.time_base
        if container.format.name == "avi":  # It has no timestamps, but one frame, maybe empty, for each tick.
            self._time_base = _LIVE_AVI_TIME_BASE if isinstance(source, LiveStream) else 1 / source.frame_rate
        self._time_origin = Fraction(0)  # the source's time at which this video starts
        self._last_pts = -1
        self._durations_by_pts: dict[int, int] = {}  # of the frames that are still in the encoder
        self._audio_track = source.capture_audio()
        self._audio_writer: _AudioWriter | None = None

    def write(self, frame: Frame, pixels: Pixels) -> None:
        """Write `pixels` at the time of `frame`."""
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # The pixel format that every player accepts needs even sides.
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        stream = self._stream or self._add_streams(pixels.shape[0], pixels.shape[1], frame.time)
        yuv = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24"),
            stream.codec_context.width,
            stream.codec_context.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        pts, duration_ticks = self._allocate_ticks(frame.time, frame.duration)
        yuv.time_base = self._time_base
        yuv.pts = pts
        self._durations_by_pts[pts] = duration_ticks
        self._encode_frame(stream, yuv)
        if self._audio_writer:
            self._audio_writer.write_until(frame.time + frame.duration)

    def copy_frames(self, path: Path, frame_count: int) -> None:
        """Start with the first `frame_count` frames of the unfinished video at `path`, without re-encoding.

        The same frames of the source are skipped, and supply the timing and the audio.
        """
        with closing(Demuxer(path, str(path))) as demuxer:
            codec = demuxer.stream.codec_context
            annex_b_filter = BitStreamFilterContext("h264_mp4toannexb", demuxer.stream)  # the encoder's form
            for (time, duration), stored_packet in zip(
                self._source.skip_to(frame_count), _read_intact_video_packets(demuxer), strict=False
            ):
                with defer_signals():
                    stream = self._stream or self._add_streams(codec.height, codec.width, time)
                    [packet] = annex_b_filter.filter(stored_packet)
                    packet.stream = stream
                    packet.time_base = self._time_base
                    packet.pts, packet.duration = self._allocate_ticks(time, duration)
                    packet.dts = packet.pts
                    self._container.mux(packet)
                    if self._audio_writer:
                        self._audio_writer.write_until(time + duration)

    def finish(self, *, is_complete: bool) -> None:
        """Flush the encoders and close the container. With `is_complete`, add the audio that remains."""
        with defer_signals(), self._container:
            if self._stream:
                self._encode_frame(self._stream, None)
            if self._audio_writer:
                if is_complete:
                    self._audio_writer.write_until(self._source.end_time)
                self._audio_writer.flush()

    def _allocate_ticks(self, time: Fraction, duration: Fraction) -> tuple[int, int]:
        """Return the next frame's timestamp, which is after the previous one's, and its duration."""
        self._last_pts = max(self._last_pts + 1, round((time - self._time_origin) / self._time_base))
        return self._last_pts, max(1, round(duration / self._time_base))

    def _add_streams(self, height: int, width: int, first_time: Fraction) -> av.VideoStream:
        """Add the video stream and any audio stream to the container, and return the video stream."""
        if self._source.start_time:
            self._time_origin = first_time
        x264_options = dict(_X264_OPTIONS)
        if isinstance(self._source, LiveStream):
            x264_options["tune"] = "zerolatency"  # The encoder then buffers no frames.
        stream = self._container.add_stream("libx264", self._source.frame_rate, x264_options)
        self._stream = stream
        stream.time_base = self._time_base
        codec = stream.codec_context
        codec.height = height
        codec.width = width
        codec.pix_fmt = "yuv420p"
        codec.time_base = self._time_base
        codec.sample_aspect_ratio = self._source.pixel_aspect
        codec.colorspace = Colorspace.ITU709
        codec.color_range = ColorRange.MPEG
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.BT709
        codec.thread_type = "AUTO"
        codec.max_b_frames = 0  # Frames stay in order, so each keeps its exact time and duration.
        if self._audio_track:
            self._audio_writer = _AudioWriter(self._container, self._audio_track, self._time_origin)
        return stream

    def _encode_frame(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            # Without this, the last frame would have no duration.
            packet.duration = self._durations_by_pts.pop(packet.pts or 0, 0)
            self._container.mux(packet)


class _AudioWriter:
    """Copies the packets of `track` into `container`, or transcodes them if they cannot be copied."""

    def __init__(self, container: OutputContainer, track: AudioTrack, time_origin: Fraction) -> None:
        self._container = container
        self._track = track
        self._time_origin = time_origin
        self._is_copying = _can_copy_audio(container.format.name, track.stream)
        self._layout = "mono" if track.stream.codec_context.channels == 1 else "stereo"
        self._resampler: av.AudioResampler | None = None
        self._resampler_input: tuple[str, str, int] | None = None  # its sample format, layout and rate
        if self._is_copying:
            self._stream = container.add_stream_from_template(track.stream)
        else:
            self._stream = container.add_stream("aac", _AAC_SAMPLE_RATE, layout=self._layout)
        # AVI cannot hide audio from before time 0, and would delay the frames for it.
        self._last_dts = -1 if container.format.name == "avi" or time_origin else -math.inf

    def write_until(self, end_time: Fraction | None) -> None:
        """Write the track's pending packets that start before `end_time`, or all of them if it is None."""
        pending = self._track.packets
        while pending:
            packet = pending[0]
            if packet.pts is not None and packet.dts is not None and packet.time_base:
                if end_time is not None and packet.pts * packet.time_base - self._track.start >= end_time:
                    return
                offset = round((self._track.start + self._time_origin) / packet.time_base)
                if packet.dts - offset > self._last_dts:  # Containers reject a timestamp that goes back.
                    packet.pts -= offset
                    packet.dts -= offset
                    self._last_dts = packet.dts
                    self._write_packet(packet)
            pending.popleft()

    def flush(self) -> None:
        if not self._is_copying:
            self._container.mux(self._stream.encode(None))

    def _write_packet(self, packet: av.Packet[av.AudioStream]) -> None:
        if self._is_copying:
            packet.stream = self._stream
            self._container.mux(packet)
            return
        with suppress(av.FFmpegError):  # A corrupt packet becomes a gap in the audio.
            for samples in self._track.stream.decode(packet):
                for resampled in self._resample(samples):
                    self._container.mux(self._stream.encode(resampled))

    def _resample(self, samples: av.AudioFrame) -> list[av.AudioFrame]:
        input_format = samples.format.name, samples.layout.name, samples.sample_rate
        if not self._resampler or input_format != self._resampler_input:  # It changes within broadcasts.
            self._resampler = av.AudioResampler("fltp", self._layout, _AAC_SAMPLE_RATE)
            self._resampler_input = input_format
        return self._resampler.resample(samples)


def _read_intact_video_packets(demuxer: Demuxer) -> Iterator[Packet]:
    """Return the video packets before the first corrupt one."""
    packets = (packet for packet in demuxer.read_packets() if packet.stream is demuxer.stream)
    return itertools.takewhile(lambda packet: not packet.is_corrupt, packets)


def _can_copy_audio(container_format: str, stream: av.AudioStream) -> bool:
    """Return whether `container_format` accepts `stream`. This tries it, since even sample rates matter."""
    codec = stream.codec_context
    if codec.codec.canonical_name not in _COPIED_AUDIO_CODECS:
        return False
    if codec.name == "aac" and not codec.extradata:  # Other containers reject MPEG-TS's form only later.
        return container_format == "mpegts"
    try:
        with av.open(io.BytesIO(), "w", container_format) as container:
            container.add_stream_from_template(stream)
            container.start_encoding()
    except ValueError, av.FFmpegError:
        return False
    return True
