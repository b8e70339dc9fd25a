"""Video with a known end: a local file, or one at a URL."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from yolo3.errors import describe_error
from yolo3.media.demuxer import Demuxer, Packet
from yolo3.media.network_errors import INTERRUPTED_DOWNLOAD
from yolo3.media.seeking import seek_to_keyframe
from yolo3.media.video_decoder import FfmpegVideo


class VideoFile(FfmpegVideo):
    """A video of which every frame is read, once."""

    def __init__(self, demuxer: Demuxer, download_directory: TemporaryDirectory[str] | None = None) -> None:
        """Read from `demuxer`. Closing the video deletes `download_directory`."""
        super().__init__(demuxer)
        self.frame_count = demuxer.stream.frames or round(demuxer.duration * self.frame_rate) or None
        self._download_directory = download_directory

    def close(self) -> None:
        super().close()
        if self._download_directory:
            self._download_directory.cleanup()

    def _read_packets(self) -> Iterator[tuple[Demuxer, Packet | None]]:
        demuxer = self._demuxer
        demuxer.stream.codec_context.thread_type = "AUTO"
        demuxer.stream.codec_context.thread_count = self.options.get_thread_count()
        packets: Iterator[Packet] = map(self._correct_timestamps, demuxer.read_packets())
        if self.start_time:
            self._next_index, packets = seek_to_keyframe(
                demuxer, packets, self._time_origin + self.start_time
            )
        for packet in packets:
            yield demuxer, packet
        if demuxer.read_error:
            seconds = float(self._packets_end_time)
            self._error_cause = f"reading stopped after {seconds:.1f} s: {describe_error(demuxer.read_error)}"
        elif demuxer.body and demuxer.body.is_interrupted:
            self._error_cause = INTERRUPTED_DOWNLOAD
        yield demuxer, None

    def _handle_corrupt_packet(self, packet: Packet | None) -> None:
        if self._error_cause:
            return
        self._error_cause = "corrupt or truncated"
        if packet and packet.pts is not None:
            self._error_cause += f" at {float(packet.pts * self.time_base):.1f} s"
