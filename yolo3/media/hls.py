"""Fetching the playlists, segments and keys that FFmpeg's HLS demuxer requests.

FFmpeg's own HTTP client would fetch them without the CA file that it was given for the first playlist.
"""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin

import av

from yolo3.media.http_body import HttpBody
from yolo3.media.http_client import HttpClient
from yolo3.media.network_errors import INTERRUPTED_DOWNLOAD, NetworkError

_SIGNATURE = b"#EXTM3U"
_ENCRYPTED_PREFIX = "crypto+"  # FFmpeg's prefix for the URL of an AES-128 segment
_MAX_PLAYLIST_BYTES = 2**26
_MAX_ENCRYPTED_SEGMENT_BYTES = 2**30
_CHUNK_BYTES = 2**16
_URI = re.compile(r'^(?!#)\S[^\r\n]*|(?<=[:,]URI=")[^"]*', re.MULTILINE)


def is_playlist(body: HttpBody) -> bool:
    """Return whether `body` is an HLS playlist, without consuming it."""
    return body.peek(len(_SIGNATURE)) == _SIGNATURE


class HlsFetcher:
    """Fetches the resources of one playlist through `client`."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self.error: NetworkError | None = None  # of the latest resource that could not be fetched

    def read_playlist(self, body: HttpBody) -> io.BytesIO:
        """Return the playlist in `body` with absolute URIs, since FFmpeg does not see redirects."""
        content = b"".join(self._read_chunks(body, _MAX_PLAYLIST_BYTES))
        try:
            text = _URI.sub(lambda uri: urljoin(body.final_url, uri[0]), content.decode(errors="replace"))
        except ValueError:
            raise NetworkError(self._client.name, "the playlist contains an invalid URL") from None
        playlist = io.BytesIO(text.encode())
        playlist.name = body.final_url  # FFmpeg reloads a live playlist from this URL.
        return playlist

    def open_resource(self, url: str, flags: int, options: dict[str, str]) -> object:
        """Return a file with the content of `url`, as PyAV's `io_open`.

        The file is empty if the request fails, so that FFmpeg continues with the next segment.
        """
        try:
            return self._fetch_resource(url, options)
        except NetworkError as error:
            self.error = error
            return io.BytesIO()

    def _fetch_resource(self, url: str, options: dict[str, str]) -> object:
        start = int(options.get("offset", 0))
        end = int(options.get("end_offset", 0)) or None
        body = HttpBody(self._client, url.removeprefix(_ENCRYPTED_PREFIX), start, end)
        if url.startswith(_ENCRYPTED_PREFIX):
            return self._decrypt_segment(body, options["key"], options["iv"])
        return self.read_playlist(body) if is_playlist(body) else _SegmentFile(body)

    def _decrypt_segment(self, body: HttpBody, key: str, iv: str) -> io.BytesIO:
        """Decrypt `body` with FFmpeg's `crypto` protocol, which can only read from another protocol."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "segment")
            with path.open("wb") as file:
                file.writelines(self._read_chunks(body, _MAX_ENCRYPTED_SEGMENT_BYTES))
            try:
                with av.open(f"crypto:file:{path}", "r", "data", {"key": key, "iv": iv}) as container:
                    return io.BytesIO(b"".join(bytes(packet) for packet in container.demux()))
            except av.FFmpegError:
                raise NetworkError(self._client.name, "a segment cannot be decrypted") from None

    def _read_chunks(self, body: HttpBody, max_bytes: int) -> Iterator[bytes]:
        byte_count = 0
        with closing(body):
            while chunk := body.read(_CHUNK_BYTES):
                byte_count += len(chunk)
                if byte_count > max_bytes:
                    cause = f"a playlist or segment is over the limit of {max_bytes // 2**20} MiB"
                    raise NetworkError(self._client.name, cause)
                yield chunk
        if body.is_interrupted:
            raise NetworkError(self._client.name, INTERRUPTED_DOWNLOAD)


class _SegmentFile:
    """Hides `HttpBody.seek`, whose offsets are those of the whole file, also for a byte range of it."""

    def __init__(self, body: HttpBody) -> None:
        self.read = body.read
        self.close = body.close
