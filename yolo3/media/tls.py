"""TLS for HTTP and for streams. A server is trusted if Requests trusts it, or its certificate is pinned."""

import os
import socket
import ssl
from collections.abc import Iterator
from pathlib import Path

import certifi
from urllib3.util import create_urllib3_context
from urllib3.util.ssl_match_hostname import CertificateError as HostnameError

from yolo3.errors import describe_error
from yolo3.media.network_errors import CertificateError, NetworkError
from yolo3.media.read_options import ReadOptions
from yolo3.media.urls import Origin, compute_fingerprint


def get_ca_bundle(name: str) -> str:
    """Return the file or directory of CA certificates that Requests uses. Errors name the source `name`."""
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(variable):
            if not os.path.exists(path):
                raise NetworkError(name, f"{variable} is {path}, which does not exist")
            return path
    return certifi.where()


def connect_trusted(origin: Origin, name: str, options: ReadOptions) -> ssl.SSLSocket:
    """Return a connection to `origin`, whose certificate is valid for it or is pinned in `options`.

    Raise `CertificateError` for any other certificate, and `OSError` if there is no TLS server.
    """
    context = create_urllib3_context()
    ca_bundle = get_ca_bundle(name)
    if Path(ca_bundle).is_dir():
        context.load_verify_locations(capath=ca_bundle)
    else:
        context.load_verify_locations(cafile=ca_bundle)
    try:
        return _connect(origin, context, options.timing.timeout)
    except ssl.SSLCertVerificationError as error:
        rejection_reason = error.verify_message
    return connect_pinned(origin, name, options, rejection_reason)


def connect_pinned(origin: Origin, name: str, options: ReadOptions, rejection_reason: str) -> ssl.SSLSocket:
    """Return a connection to `origin`, which failed CA verification, if its certificate is pinned.

    Otherwise raise `CertificateError`, with `rejection_reason` and the fingerprint that the user could pin.
    """
    context = create_urllib3_context(cert_reqs=ssl.CERT_NONE)
    try:
        connection = _connect(origin, context, options.timing.timeout)
    except OSError:
        raise CertificateError(name, origin.host, rejection_reason, None) from None
    fingerprint = get_peer_fingerprint(connection)
    if fingerprint not in options.trusted_fingerprints:
        connection.close()
        raise CertificateError(name, origin.host, rejection_reason, fingerprint)
    return connection


def get_peer_fingerprint(connection: ssl.SSLSocket) -> str:
    return compute_fingerprint(connection.getpeercert(binary_form=True) or b"")


def find_certificate_failure(error: BaseException) -> str | None:
    """Return why the certificate was rejected, or None if `error` has another cause."""
    for cause in walk_causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return cause.verify_message
        if isinstance(cause, HostnameError):
            return "it is not valid for this host name"
    return None


def describe_connection_error(error: BaseException, timeout: float) -> str | None:
    """Describe the socket or TLS failure behind `error`, if there is one. The text contains no URL."""
    for cause in walk_causes(error):
        if isinstance(cause, TimeoutError):
            return f"no response within {timeout:g} s"
        if isinstance(cause, ssl.SSLError):
            return f"the TLS handshake failed: {cause.reason or describe_error(cause)}"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
    return None


def walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and the exceptions that led to it, down to the root cause."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _connect(origin: Origin, context: ssl.SSLContext, timeout: float) -> ssl.SSLSocket:
    with socket.create_connection((origin.host, origin.port), timeout) as connection:
        return context.wrap_socket(connection, server_hostname=origin.host)  # It takes over the descriptor.
