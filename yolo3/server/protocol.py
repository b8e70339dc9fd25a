"""The header timeout and the connection limit for stalled clients, which uvicorn lacks.

This is the only module that depends on uvicorn's internals. uvicorn accepts a protocol class as an option,
but does not document `H11Protocol`. `TimeoutProtocol` overrides its `on_response_complete` and
`send_400_response`, and reads its `conn`, `connections`, `cycle`, `flow`, `loop` and `transport`.
tests/server/test_protocol.py fails when any of those changes.

The base class is h11's protocol because httptools drops the body of a request that offers HTTP/2.
"""

import asyncio
import sys
from typing import cast, override

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from yolo3.server.transfer_progress import TransferProgress

CLIENT_TIMEOUT_SECONDS = 10.0
_MAX_CONNECTIONS = 1000
_RESERVED_FILE_DESCRIPTORS = 64


def get_connection_limit() -> int:
    """Return the number of connections that the server keeps open, within the limit on open files."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if file_limit == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    return min(_MAX_CONNECTIONS, file_limit - min(_RESERVED_FILE_DESCRIPTORS, file_limit // 2))


class TimeoutProtocol(H11Protocol):
    """uvicorn's HTTP/1.1 protocol, with a bound on the time that a client can hold a connection.

    From the connection's start and from the end of each response, the client has `CLIENT_TIMEOUT_SECONDS`
    to complete the next request's headers. The application has its own timeout for the body. Past the
    connection limit, a new connection replaces the one whose client lags the most.
    """

    _timer: asyncio.TimerHandle | None = None

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._progress = TransferProgress()
        self._restart_timer()
        if len(self.connections) > get_connection_limit():
            connections = cast(set[TimeoutProtocol], self.connections)
            candidates = (connection for connection in connections if connection._is_waiting_for_client)
            min(candidates, key=lambda connection: connection._progress.on_schedule_until)._abort()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_timer()

    @override
    def data_received(self, data: bytes) -> None:
        self._progress.add_bytes(len(data))
        super().data_received(data)

    @override
    def on_response_complete(self) -> None:
        self._progress = TransferProgress()
        self._restart_timer()
        super().on_response_complete()

    @override
    def send_400_response(self, msg: str) -> None:
        """Send at most one response to a request with a malformed body; h11 raises on a second one."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            super().send_400_response(msg)
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.close()

    @property
    def _has_active_request(self) -> bool:
        """Whether the application has a request, and the client is not blocking its response."""
        return bool(self.cycle) and not self.cycle.response_complete and not self.flow.write_paused

    @property
    def _is_waiting_for_client(self) -> bool:
        return not self._has_active_request or self.cycle.more_body

    def _restart_timer(self) -> None:
        self._cancel_timer()
        unsent_byte_count = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(CLIENT_TIMEOUT_SECONDS, self._handle_timeout, unsent_byte_count)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _handle_timeout(self, previous_unsent_byte_count: int) -> None:
        is_client_reading = self.transport.get_write_buffer_size() < previous_unsent_byte_count
        if self._has_active_request or is_client_reading:
            self._restart_timer()
        else:
            self._abort()

    def _abort(self) -> None:
        self.connections.discard(self)  # Other connections can arrive before `connection_lost` is called.
        self.transport.abort()  # `close` would wait until the client has read the buffered data.
