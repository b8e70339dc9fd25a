"""Opens the listening socket, and runs uvicorn on it."""

import logging
import socket
import warnings
from contextlib import suppress

import uvicorn
from PIL import Image
from starlette.types import ASGIApp

from yolo3.errors import Yolo3Error, describe_error
from yolo3.server.middleware import MAX_HEADER_BYTES
from yolo3.server.protocol import TimeoutProtocol
from yolo3.server.uploads import MAX_IMAGE_PIXELS

_SHUTDOWN_TIMEOUT_SECONDS = 60


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket. The host `::` accepts IPv4 clients too."""
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),
        )
    except (OSError, OverflowError, UnicodeError) as error:
        cause = describe_error(error).partition(" (while")[0]  # The rest repeats the address.
        raise Yolo3Error(f"cannot listen on {host}, port {port}: {cause}") from None
    # Nagle's algorithm could delay each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` on `listener` until Ctrl-C or SIGTERM, and then finish the requests in flight."""
    # A malformed form is reported to its client, and does not belong in the log.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    # Pillow can allocate a GIF's frame while it reads the header, before our own check of the size.
    Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    config = uvicorn.Config(
        app,
        http=TimeoutProtocol,
        # This only bounds the parser's buffer. The middleware's limit does not depend on TCP segmentation.
        h11_max_incomplete_event_size=2 * MAX_HEADER_BYTES,
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
