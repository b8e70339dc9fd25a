"""The errors that opening a URL raises. Their attributes contain no password."""

from http import HTTPStatus

from yolo3.errors import Yolo3Error

INTERRUPTED_DOWNLOAD = "the download was interrupted"


class InvalidUrlError(Yolo3Error):
    """A URL has an invalid host or port, or a reserved character in its login."""

    def __init__(self, name: str, escapes: dict[str, str]) -> None:
        """`escapes` maps the reserved characters that the login may contain to their percent-encoding."""
        self.escapes = escapes
        cause = "the host or the port is invalid. If the URL has a login, an @ must follow it"
        if escapes:
            replacements = ", ".join(f"{character} as {escape}" for character, escape in escapes.items())
            cause = (
                f"the login contains a reserved character; in a user name or password, write {replacements}. "
                "If the @ does not end a login, write it as %40"
            )
        super().__init__(f"{name}: {cause}")


class NetworkError(Yolo3Error):
    """A URL cannot be opened."""

    def __init__(self, name: str, cause: str) -> None:
        self.cause = cause
        super().__init__(f"{name}: cannot be opened: {cause}")


class HttpStatusError(NetworkError):
    """The server responded with an error status."""

    def __init__(self, name: str, status: int) -> None:
        self.status = status
        # The server's own reason phrase may repeat the URL.
        phrase = HTTPStatus(status).phrase if status in HTTPStatus else "(unknown status)"
        super().__init__(name, f"the server responded with {status} {phrase}")


class CertificateError(NetworkError):
    """The server's TLS certificate is not trusted."""

    def __init__(self, name: str, host: str, reason: str, fingerprint: str | None) -> None:
        """`fingerprint` is the certificate's SHA-256 in hexadecimal, or None if it could not be fetched."""
        self.host = host
        self.fingerprint = fingerprint
        cause = (
            f"the TLS certificate of {host} is not trusted: {reason.rstrip('.')}. "
            "For a private CA, set REQUESTS_CA_BUNDLE"
        )
        if fingerprint:
            cause += (
                f". If this SHA-256 fingerprint is your camera's, set `trusted_certificates={fingerprint}`"
            )
        super().__init__(name, cause)
