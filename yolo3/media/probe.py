"""Opening a source, and deciding whether it is an image, a video file or a live stream.

PyAV and Requests are slow to import, so each is imported only for a source that needs it.
"""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from yolo3.errors import Yolo3Error
from yolo3.media.camera import Camera
from yolo3.media.image_headers import IMAGE_SUFFIXES, has_image_content
from yolo3.media.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from yolo3.media.urls import get_url_path, is_http
from yolo3.media.video import VIDEO_SUFFIXES, Video
from yolo3.redaction import make_url_name

if TYPE_CHECKING:
    from yolo3.media.demuxer import Demuxer

log = logging.getLogger(__name__)

MEDIA_SUFFIXES = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}

_IMAGE_BRANDS = ("heic", "heix", "mif1", "avif")  # These images have the same container as MP4.
_MAX_IMAGE_PACKET_COUNT = 4  # A phone's JPEG file also contains previews and depth maps.
_MAX_IMAGE_BYTES = 2**30


class NotAVideoError(Yolo3Error):
    """A source that must be a video is an image."""


class ImageFile:
    """An image at `path`, which is a temporary copy if the source is a URL."""

    def __init__(
        self, path: Path, download_directory: tempfile.TemporaryDirectory[str] | None = None
    ) -> None:
        self.path = path
        self._download_directory = download_directory

    def close(self) -> None:
        """Delete the temporary copy, if there is one."""
        if self._download_directory:
            self._download_directory.cleanup()


def open_source(
    uri: Path | str | int, options: ReadOptions = DEFAULT_READ_OPTIONS, *, name: str | None = None
) -> ImageFile | Video:
    """Open the file, URL or camera number `uri` as an `ImageFile`, a `VideoFile` or a `LiveStream`.

    Messages call it `name`, which by default is `uri` without any secrets. The caller closes the result.
    """
    if isinstance(uri, int):
        return Camera(uri, name or str(uri), options)
    if isinstance(uri, str):
        return _open_url(uri, name or make_url_name(uri), options)
    if is_image_file(uri):
        return ImageFile(uri)
    from yolo3.media.demuxer import Demuxer
    from yolo3.media.video_file import VideoFile

    return VideoFile(Demuxer(uri, name or str(uri), options))


def open_video(
    uri: Path | str | int, options: ReadOptions = DEFAULT_READ_OPTIONS, *, name: str | None = None
) -> Video:
    """Open `uri` as `open_source` does, but raise `NotAVideoError` if it is an image."""
    source = open_source(uri, options, name=name)
    if isinstance(source, ImageFile):
        source.close()
        raise NotAVideoError(f"{name or uri}: this is an image, not a video")
    return source


def is_image_file(path: Path) -> bool:
    """Return whether `path` is an image, by its suffix or, if that is unknown, by its content."""
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or (suffix not in VIDEO_SUFFIXES and has_image_content(path))


def _open_url(url: str, name: str, options: ReadOptions) -> ImageFile | Video:
    """Open `url`. A stream is read over the connection that probed it, since it may be offered only once."""
    from yolo3.media.demuxer import Demuxer, UnknownMediaFormatError
    from yolo3.media.network_stream import NetworkStream
    from yolo3.media.video_file import VideoFile

    suffix = get_url_path(url).suffix.lower()
    try:
        demuxer = Demuxer(url, name, options)
    except UnknownMediaFormatError as error:
        if is_http(url) and (error.is_complete_response or suffix in IMAGE_SUFFIXES):
            return _open_download(url, name, options, _MAX_IMAGE_BYTES)
        raise
    if is_http(url) and suffix not in VIDEO_SUFFIXES and _is_still_image(demuxer):
        demuxer.close()
        return _open_download(url, name, options, _MAX_IMAGE_BYTES)
    if is_http(url) and _is_unseekable_mp4(demuxer):
        demuxer.close()
        log.info("%s: its server cannot seek, so it is downloaded first", name)
        return _open_download(url, name, options, None)
    return VideoFile(demuxer) if demuxer.has_known_end else NetworkStream(demuxer)


def _open_download(url: str, name: str, options: ReadOptions, max_bytes: int | None) -> ImageFile | Video:
    """Download `url` to a temporary directory, and open the copy."""
    from yolo3.media.http_body import download_file
    from yolo3.media.video_file import VideoFile

    with ExitStack() as on_failure:
        directory = tempfile.TemporaryDirectory()
        on_failure.callback(directory.cleanup)
        path = Path(directory.name, "download")
        download_file(url, path, name, options, max_bytes)
        demuxer = _open_demuxer_unless_image(path, name, options)
        on_failure.pop_all()
    return VideoFile(demuxer, directory) if demuxer else ImageFile(path, directory)


def _open_demuxer_unless_image(path: Path, name: str, options: ReadOptions) -> Demuxer | None:
    from yolo3.media.demuxer import Demuxer

    try:
        demuxer = Demuxer(path, name, options)
    except Yolo3Error:
        if has_image_content(path):  # Pillow reads some images that FFmpeg does not.
            return None
        raise
    if _is_still_image(demuxer):
        demuxer.close()
        return None
    return demuxer


def _is_still_image(demuxer: Demuxer) -> bool:
    if demuxer.container.metadata.get("major_brand") in _IMAGE_BRANDS:
        return True
    if not demuxer.format.endswith("_pipe") and demuxer.format not in ("image2", "mjpeg"):
        return False
    return len(demuxer.peek_packets(_MAX_IMAGE_PACKET_COUNT + 1)) <= _MAX_IMAGE_PACKET_COUNT


def _is_unseekable_mp4(demuxer: Demuxer) -> bool:
    """Return whether FFmpeg has read the index at the end of an MP4 file, and cannot seek back from it."""
    return demuxer.format.startswith("mov") and all(packet.is_corrupt for packet in demuxer.peek_packets(1))
