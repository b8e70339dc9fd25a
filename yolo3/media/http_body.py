"""The body of an HTTP response, as a file for FFmpeg to read."""

import os
import re
import time
from contextlib import closing
from http import HTTPStatus
from pathlib import Path

import requests
from urllib3.exceptions import HTTPError

from yolo3.errors import Yolo3Error
from yolo3.media.http_client import HttpClient
from yolo3.media.network_errors import INTERRUPTED_DOWNLOAD, NetworkError
from yolo3.media.read_options import ReadOptions

_MAX_SKIP_BYTES = 2**18  # A shorter forward seek discards bytes, instead of making a request.
_CHUNK_BYTES = 2**16


class HttpBody:
    """A response's body. If the server honors Range, it is seekable, and resumes after an interruption.

    FFmpeg calls these methods, so a failure raises nothing: it ends the data and sets `is_interrupted`.
    """

    def __init__(self, client: HttpClient, url: str, start: int = 0, end: int | None = None) -> None:
        """Request the bytes of `url` from `start` and before `end`. This may raise `NetworkError`."""
        self._client = client
        self._url = url
        self._end = end
        self._response = client.request(url, start, end)
        self._position = start
        self._response_position, total_size = _parse_content_range(self._response)
        self._is_seekable = total_size is not None
        self._peeked = b""  # the bytes from `_position` on that have left the response
        self.final_url = self._response.url  # after redirects
        self.is_multipart = self._response.headers.get("Content-Type", "").startswith("multipart/")
        self.size: int = total_size or self._response.raw.length_remaining or 0  # 0 if it is not stated
        self.has_ended = False
        self.is_interrupted = False

    @property
    def has_ended_cleanly(self) -> bool:
        """Return whether the server marked the end, which only a chunked response can.

        Any other response just stops, as it also does when a camera disconnects.
        """
        return self.has_ended and not self.is_interrupted and self._response.raw.chunked

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end. `read` returns them again."""
        data = b""
        while len(data) < size and (chunk := self.read(size - len(data))):
            data += chunk
        self._peeked = data + self._peeked
        self._position -= len(data)
        return data

    def read(self, size: int) -> bytes:
        """Return at most `size` bytes, as soon as any have arrived."""
        if self._end is not None:
            size = min(size, self._end - self._position)
        if self._peeked:
            data = self._peeked[:size]
            self._peeked = self._peeked[size:]
        elif size <= 0 or self.is_interrupted:
            data = b""
        elif self._is_seekable:
            data = self._read_with_retries(size)
        else:
            try:
                data = self._read_response(size)
            except HTTPError:
                data = b""
                self.is_interrupted = True
        self._position += len(data)
        self.has_ended = not data
        return data

    def seekable(self) -> bool:
        return self._is_seekable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set the position of the next `read`, which makes any request that is needed."""
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if position < 0:
            return -1
        self._peeked = b""
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._response.close()

    def _read_response(self, size: int) -> bytes:
        """Read from the open response, after discarding its bytes before `_position`."""
        while True:
            skip_count = self._position - self._response_position
            read_size = min(skip_count, _CHUNK_BYTES) if skip_count > 0 else size
            data = self._response.raw.read1(read_size, decode_content=True) or b""
            self._response_position += len(data)
            if skip_count <= 0 or not data:
                return data

    def _read_with_retries(self, size: int) -> bytes:
        if self._position >= self.size:
            return b""
        is_response_usable = 0 <= self._position - self._response_position <= _MAX_SKIP_BYTES
        for delay in self._client.options.timing.download_retry_delays:
            if delay:
                time.sleep(delay)
            try:
                if not is_response_usable and not self._request_from_position():
                    break
                if data := self._read_response(size):
                    return data
            except HTTPError, NetworkError:
                pass
            is_response_usable = False
        self.is_interrupted = True
        return b""

    def _request_from_position(self) -> bool:
        """Replace the response. Return False if the server now has another file, or ignores Range."""
        self._response.close()
        self._response = self._client.request(self._url, self._position, self._end)
        self._response_position, total_size = _parse_content_range(self._response)
        return total_size == self.size and self._response_position <= self._position


def download_file(url: str, path: Path, name: str, options: ReadOptions, max_bytes: int | None) -> None:
    """Save the content of `url` to `path`. `max_bytes` is the limit for an image. Errors name `name`."""
    with (
        closing(HttpClient(name, options)) as client,
        closing(HttpBody(client, url)) as body,
        path.open("wb") as file,
    ):
        while chunk := body.read(_CHUNK_BYTES):
            file.write(chunk)
            if max_bytes and file.tell() > max_bytes:
                raise Yolo3Error(f"{name}: over the limit of {max_bytes // 2**20} MiB for an image")
    if body.is_interrupted:
        raise Yolo3Error(f"{name}: {INTERRUPTED_DOWNLOAD}")


def _parse_content_range(response: requests.Response) -> tuple[int, int | None]:
    """Return the offset at which `response` starts, and the whole file's size if ranges can address it."""
    content_range = re.match(r"bytes[ =]([0-9]+)-[0-9]+/([0-9]*)", response.headers.get("Content-Range", ""))
    if response.status_code != HTTPStatus.PARTIAL_CONTENT or not content_range:
        return 0, None
    is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
    total_size = int(content_range[2]) if content_range[2] and not is_encoded else None
    return int(content_range[1]), total_size
