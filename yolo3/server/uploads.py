"""Reads request bodies into memory, within limits on their size and duration.

Forms are parsed with python-multipart directly, because FastAPI would spool a large image to disk.
"""

import asyncio
import dataclasses
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from fastapi import HTTPException, Request
from python_multipart.multipart import Field, File, create_form_parser

from yolo3.errors import Yolo3Error
from yolo3.media.image_headers import IMAGE_SUFFIXES, InMemoryImage
from yolo3.server.errors import ServerBusyError
from yolo3.server.transfer_progress import TransferProgress

MULTIPART = "multipart/form-data"
URL_ENCODED = "application/x-www-form-urlencoded"
MAX_BODY_BYTES = 2**25
MAX_IMAGE_PIXELS = 2**26
BODY_TIMEOUT_SECONDS = 30
_MAX_BUFFERED_BYTES = 2**29  # The sum over all requests in flight.
_MAX_FIELD_COUNT = 32
_MAX_FILE_NAME_LENGTH = 1000


class FormField(NamedTuple):
    content: bytes
    file_name: str = ""

    def to_image(self) -> InMemoryImage:
        """Return the content as an encoded image. Raise Yolo3Error if it is empty or is a file name."""
        if not self.content:
            raise Yolo3Error("the request has no image; send one as the multipart field 'image'")
        has_image_suffix = self.content[-5:].decode("latin-1").lower().endswith(IMAGE_SUFFIXES)
        if has_image_suffix and len(self.content) < _MAX_FILE_NAME_LENGTH:
            raise Yolo3Error("the request has a file name instead of its content; with curl, put @ before it")
        return InMemoryImage(self.content, self.file_name or "image", MAX_IMAGE_PIXELS)


class Form(dict[str, FormField]):
    """A request's fields by name. A missing field reads as an empty one."""

    def __missing__(self, name: str) -> FormField:
        return FormField(b"")


@dataclasses.dataclass(eq=False)
class _RequestBody:
    """A request body that is arriving or in use."""

    timeout: asyncio.Timeout
    progress: TransferProgress = dataclasses.field(default_factory=TransferProgress)
    chunks: list[bytes] = dataclasses.field(default_factory=list)
    byte_count: int = 0
    is_evicted: bool = False


class UploadPool:
    """Bounds the memory of all request bodies. When it is full, the upload that lags the most gets 503."""

    def __init__(self) -> None:
        self._buffered_byte_count = 0
        self._incomplete_bodies: set[_RequestBody] = set()

    @asynccontextmanager
    async def receive_form(self, request: Request, *form_types: str) -> AsyncIterator[Form]:
        """Yield the body of `request` as a form, and count its bytes against the pool until the block ends.

        A body whose content type is not among `form_types` becomes the field `image`.
        """
        _require_within_limit(int(request.headers.get("content-length", 0)))
        content_type = request.headers.get("content-type", "")
        body = _RequestBody(asyncio.timeout(BODY_TIMEOUT_SECONDS))
        try:
            await self._receive_body(request, body)
            if content_type.lower().startswith(form_types):
                form = await asyncio.to_thread(parse_form, content_type, body.chunks)
            else:
                form = Form(image=FormField(b"".join(body.chunks)))
            body.chunks.clear()
            yield form
        finally:
            self._release_body(body)

    async def _receive_body(self, request: Request, body: _RequestBody) -> None:
        self._incomplete_bodies.add(body)
        try:
            async with body.timeout:
                async for chunk in request.stream():
                    self._append_chunk(body, chunk)
        except TimeoutError:
            if body.is_evicted:
                raise ServerBusyError from None
            message = f"the request body took over {BODY_TIMEOUT_SECONDS} s to arrive"
            raise HTTPException(408, message, {"Connection": "close"}) from None
        finally:
            self._incomplete_bodies.discard(body)

    def _append_chunk(self, body: _RequestBody, chunk: bytes) -> None:
        _require_within_limit(body.byte_count + len(chunk))
        body.progress.add_bytes(len(chunk))
        while not body.is_evicted and self._buffered_byte_count + len(chunk) > _MAX_BUFFERED_BYTES:
            candidates = [other for other in self._incomplete_bodies if other.byte_count] or [body]
            self._evict_body(min(candidates, key=lambda other: other.progress.on_schedule_until))
        if body.is_evicted:
            raise ServerBusyError
        body.chunks.append(chunk)
        body.byte_count += len(chunk)
        self._buffered_byte_count += len(chunk)

    def _evict_body(self, body: _RequestBody) -> None:
        body.is_evicted = True
        self._release_body(body)
        if not body.timeout.expired():
            body.timeout.reschedule(0)  # A deadline in the past wakes the request's task.

    def _release_body(self, body: _RequestBody) -> None:
        self._buffered_byte_count -= body.byte_count
        body.byte_count = 0
        body.chunks.clear()


def parse_form(content_type: str, chunks: list[bytes]) -> Form:
    """Parse the body `chunks` as a form of `content_type`. Raise Yolo3Error if it is malformed."""
    form = Form()

    def add_field(encoded_name: bytes | None, field: FormField) -> None:
        name = _decode_name(encoded_name)
        if name in form:
            raise Yolo3Error(f"the field {name!r} occurs twice; send one image in each request")
        form[name] = field

    def on_field(field: Field) -> None:
        value = field.value or b""
        if content_type.lower().startswith(URL_ENCODED):
            value = unquote_to_bytes(value.replace(b"+", b" "))
        add_field(field.field_name, FormField(value))

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        add_field(file.field_name, FormField(file.file_object.read(), _decode_name(file.file_name)))

    limits = {"MAX_MEMORY_FILE_SIZE": math.inf, "MAX_FIELDS": _MAX_FIELD_COUNT}
    try:
        parser = create_form_parser(
            {"Content-Type": content_type.encode("latin-1")}, on_field, on_file, limits
        )
        for chunk in chunks:
            parser.write(chunk)
        parser.finalize()
    except ValueError as error:
        raise Yolo3Error(f"cannot parse the form: {error}") from None
    return form


def _decode_name(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _require_within_limit(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        raise HTTPException(413, f"the request body is over the limit of {MAX_BODY_BYTES // 2**20} MiB")
