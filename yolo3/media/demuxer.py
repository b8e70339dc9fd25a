"""Opening a video file or a URL with FFmpeg's libraries, and reading its packets."""

import errno
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import av
from av.container import InputContainer

from yolo3._util.signals import defer_signals
from yolo3.errors import Yolo3Error, describe_error
from yolo3.media.image_headers import MAX_PIXELS
from yolo3.media.network_errors import INTERRUPTED_DOWNLOAD, NetworkError
from yolo3.media.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from yolo3.media.urls import is_http

if TYPE_CHECKING:
    from yolo3.media.hls import HlsFetcher
    from yolo3.media.http_body import HttpBody

type Packet = av.Packet[Any]

_PLAYLIST_TIMEOUT = 40.0  # seconds, since a live playlist may take that long to list a new segment
_PLACEHOLDER_SIZE = 2**31 - 1  # Some cameras state at least this Content-Length for an unbounded stream.
_MIN_FIRST_READ_BYTES = 128  # FFmpeg loses a multipart boundary that is split over two reads.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}  # FFmpeg itself may open no URL or file.


class UnknownMediaFormatError(Yolo3Error):
    """FFmpeg does not recognize the format of a source."""

    def __init__(self, name: str, *, is_complete_response: bool) -> None:
        """With `is_complete_response`, FFmpeg read an HTTP response to its end, so it may be an image."""
        super().__init__(f"{name}: not an image or a video, or truncated before its index")
        self.is_complete_response = is_complete_response


class _InputOutputError(NetworkError):
    """FFmpeg failed with EIO, as it does for every TLS error."""


class Demuxer:
    """One open file, or one connection to a URL."""

    def __init__(self, location: Path | str, name: str, options: ReadOptions = DEFAULT_READ_OPTIONS) -> None:
        """Open the file or URL `location`. Messages call it `name`, which must contain no password."""
        self.location = location
        self.name = name
        self.options = options
        self.body: HttpBody | None = None  # of an HTTP resource other than a playlist
        self.read_error: av.FFmpegError | None = None  # that ended the packets
        self._hls_fetcher: HlsFetcher | None = None
        start_time = options.timing.clock()
        with ExitStack() as self._resources:
            self.container = self._open_container()
            self._resources = self._resources.pop_all()
        self.open_seconds = options.timing.clock() - start_time  # FFmpeg buffers packets as it probes.
        self.format = self.container.format.name
        video_streams = [
            stream
            for stream in self.container.streams.video
            if not stream.disposition & av.stream.Disposition.attached_pic
        ]
        if not video_streams or not video_streams[0].codec_context or self.format == "tty":
            self.close()
            raise self.segment_error or Yolo3Error(f"{name}: contains no video that can be decoded")
        self.stream = video_streams[0]
        self.duration = Fraction(max(self.container.duration or 0, 0), av.time_base)  # 0 if it is unknown
        self._packets = self._demux_packets()

    @property
    def is_playlist(self) -> bool:
        return self.format in ("hls", "dash")

    @property
    def segment_error(self) -> NetworkError | None:
        """Return the latest failure to fetch a playlist's segment or key."""
        return self._hls_fetcher.error if self._hls_fetcher else None

    @property
    def is_untimed(self) -> bool:
        """Return whether the format has no timestamps, like MJPEG. FFmpeg then assumes 25 frames a second."""
        is_image_sequence = self.format.endswith("_pipe") or self.format == "mpjpeg"
        return is_image_sequence or bool(self.container.format.flags & av.format.Flags.no_timestamps.value)

    @property
    def has_known_end(self) -> bool:
        if isinstance(self.location, Path):
            return True
        if not self.body:
            return self.duration > 0
        # A duration alone proves nothing, since live MP4 states that of its first fragment.
        return self.body.size > 0 and (self.duration > 0 or self.body.size < _PLACEHOLDER_SIZE)

    def read_packets(self) -> Iterator[Packet]:
        """Return the remaining packets of all streams. An error ends them, and sets `read_error`."""
        return self._packets

    def peek_packets(self, count: int) -> list[Packet]:
        """Return the next `count` packets, or fewer at the end. `read_packets` returns them again."""
        packets = list(itertools.islice(self._packets, count))
        self._packets = itertools.chain(packets, self._packets)
        return packets

    def reopen(self) -> Demuxer:
        """Open the same location again, with a new connection."""
        return Demuxer(self.location, self.name, self.options)

    def close(self) -> None:
        with self._defer_signals():
            self.container.close()
        self._resources.close()

    def _demux_packets(self) -> Iterator[Packet]:
        packets = self.container.demux()
        while True:
            packet = None
            with self._defer_signals():
                try:
                    packet = next(packets, None)
                except av.FFmpegError as error:
                    self.read_error = error
            if packet is None:
                return
            if packet.size:
                yield packet

    def _defer_signals(self) -> AbstractContextManager[None]:
        """Defer signals while FFmpeg may read from a Python file, where PyAV discards a KeyboardInterrupt."""
        return defer_signals() if is_http(str(self.location)) else nullcontext()

    def _open_container(self) -> InputContainer:
        if isinstance(self.location, Path):
            # A playlist that is named like a video must not reach the network.
            return self._open_input(f"file:{self.location}", {"protocol_whitelist": "file"})
        if is_http(self.location):
            return self._open_http(self.location)
        return self._open_stream(self.location)

    def _open_http(self, url: str) -> InputContainer:
        # These are imported only now, since Requests is slow to import.
        from yolo3.media import hls
        from yolo3.media.http_body import HttpBody
        from yolo3.media.http_client import HttpClient

        client = HttpClient(self.name, self.options)
        self._resources.callback(client.close)
        body = HttpBody(client, url)
        self._resources.callback(body.close)
        if not hls.is_playlist(body):
            self.body = body
            body.peek(_MIN_FIRST_READ_BYTES)
            return self._open_input(body, _NO_PROTOCOLS, format="mpjpeg" if body.is_multipart else None)
        self._hls_fetcher = hls.HlsFetcher(client)
        return self._open_input(
            self._hls_fetcher.read_playlist(body),
            _NO_PROTOCOLS | {"http_persistent": "0", "http_multiple": "0"},  # Both need FFmpeg's own client.
            format="hls",
            timeout=_PLAYLIST_TIMEOUT,
            io_open=self._hls_fetcher.open_resource,
        )

    def _open_stream(self, url: str) -> InputContainer:
        scheme, separator, remainder = url.partition("://")
        url = scheme.lower() + separator + remainder  # FFmpeg knows only lower-case schemes.
        timeout = self.options.timing.timeout
        if scheme.lower() not in ("rtsps", "rtmps"):
            # UDP does not get through Docker or most firewalls.
            return self._open_input(url, {"rtsp_flags": "prefer_tcp"}, timeout=timeout)
        from yolo3.media.tls_streams import connect_tls_stream, prepare_tls_stream

        ffmpeg_url, ffmpeg_options = prepare_tls_stream(url, self.name, self.options)
        try:
            return self._open_input(ffmpeg_url, ffmpeg_options, timeout=timeout)
        except _InputOutputError:
            # If the handshake is what failed, repeating it in Python raises the actual cause.
            connect_tls_stream(url, self.name, self.options).close()
            raise

    def _open_input(self, file: Any, ffmpeg_options: dict[str, str], **arguments: Any) -> InputContainer:
        """Call `av.open`. Its error is not chained, since the error's text contains the URL."""
        ffmpeg_options = ffmpeg_options | {"max_pixels": str(MAX_PIXELS)}
        with self._defer_signals():
            try:
                return av.open(file, "r", options=ffmpeg_options, **arguments)
            except av.FFmpegError as error:
                converted_error = self.segment_error or self._convert_error(error)
        raise converted_error

    def _convert_error(self, error: av.FFmpegError) -> Yolo3Error:
        if self.body and self.body.is_interrupted:
            return NetworkError(self.name, INTERRUPTED_DOWNLOAD)
        if isinstance(error, av.InvalidDataError | av.EOFError):
            is_complete_response = self.body is not None and self.body.has_ended
            return UnknownMediaFormatError(self.name, is_complete_response=is_complete_response)
        if isinstance(self.location, Path):
            return Yolo3Error(f"{self.name}: cannot be opened: {describe_error(error)}")
        if isinstance(error, av.ExitError):
            return NetworkError(self.name, "the server did not respond in time")
        error_type = _InputOutputError if error.errno == errno.EIO else NetworkError
        return error_type(self.name, describe_error(error))
