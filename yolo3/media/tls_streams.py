"""RTSP and RTMP over TLS.

FFmpeg verifies a certificate against a CA file. It cannot pin one or read a CA directory, so in those
cases Python makes the TLS connection, and relays it to FFmpeg through a loopback port.
"""

import os
import selectors
import socket
import ssl
import threading
from contextlib import suppress

from yolo3.errors import describe_error
from yolo3.media import tls
from yolo3.media.network_errors import NetworkError
from yolo3.media.read_options import ReadOptions
from yolo3.media.urls import parse_origin
from yolo3.redaction import split_url

_BUFFER_BYTES = 2**16  # more than a TLS record, so that no decrypted data stays behind in the SSL object


def prepare_tls_stream(url: str, name: str, options: ReadOptions) -> tuple[str, dict[str, str]]:
    """Return the URL and the options with which FFmpeg reaches `url` only if its server is trusted."""
    ca_bundle = tls.get_ca_bundle(name)
    ffmpeg_options = {"tls_verify": "1", "ca_file": ca_bundle, "rtsp_transport": "tcp"}
    if not options.trusted_fingerprints and os.path.isfile(ca_bundle):
        return url, ffmpeg_options
    connection = connect_tls_stream(url, name, options)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(options.timing.timeout)
    parts = split_url(url)
    relay_parts = parts._replace(
        scheme=parts.scheme.replace("s://", "://"), address=f"127.0.0.1:{listener.getsockname()[1]}"
    )
    threading.Thread(target=_relay_connection, args=(listener, connection), daemon=True).start()
    return "".join(relay_parts), ffmpeg_options


def connect_tls_stream(url: str, name: str, options: ReadOptions) -> ssl.SSLSocket:
    """Return a verified connection to the server of `url`, or raise a `NetworkError` with the cause."""
    try:
        return tls.connect_trusted(parse_origin(url), name, options)
    except (OSError, ValueError) as error:
        cause = tls.describe_connection_error(error, options.timing.timeout) or describe_error(error)
        raise NetworkError(name, cause) from None


def _relay_connection(listener: socket.socket, server: ssl.SSLSocket) -> None:
    """Accept one client on `listener`, and copy data between it and `server` until either closes."""
    with server, suppress(OSError):
        with listener:
            client, _ = listener.accept()
        with client, selectors.DefaultSelector() as selector:
            selector.register(client, selectors.EVENT_READ)
            selector.register(server, selectors.EVENT_READ)
            is_open = True
            while is_open:
                ready = [key.fileobj for key, _ in selector.select()]
                if client in ready:
                    is_open = _copy_data(client, server)
                if is_open and server in ready:
                    is_open = _copy_data(server, client)


def _copy_data(source: socket.socket, destination: socket.socket) -> bool:
    """Copy the data that `source` has received to `destination`. Return False if `source` has closed."""
    timeout = source.gettimeout()
    source.setblocking(False)
    try:
        data = source.recv(_BUFFER_BYTES)
    except ssl.SSLWantReadError:  # a partial record, or one without application data
        return True
    finally:
        source.settimeout(timeout)
    destination.sendall(data)
    return bool(data)
