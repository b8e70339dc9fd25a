"""Parsing and validating the URLs and the certificate fingerprints that a user passes."""

import hashlib
import logging
import os
import re
import ssl
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from yolo3._util.files import MAX_TEXT_BYTES, PathLike, read_bytes
from yolo3.errors import InvalidFileError
from yolo3.media.network_errors import InvalidUrlError
from yolo3.redaction import redact_url, split_url

log = logging.getLogger(__name__)

DEFAULT_PORTS = {"http": 80, "https": 443, "rtsps": 322, "rtmps": 443}

_LOGIN_DELIMITERS = "#/?"


class InvalidCertificateError(InvalidFileError):
    """A trusted certificate is neither a SHA-256 fingerprint nor a certificate file."""


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def parse_origin(url: str) -> Origin:
    """Return the origin of `url`, whose scheme is in `DEFAULT_PORTS`. Raise ValueError if it is invalid."""
    parts = urlsplit(split_url(url).without_login)
    return Origin(parts.scheme, parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme])


def get_url_path(url: str) -> PurePosixPath:
    """Return the path of `url`, without its query and its fragment."""
    return PurePosixPath(split_url(url).path)


def validate_url(url: str) -> None:
    """Raise `InvalidUrlError` if a part of the login in `url` could be taken for its host.

    Log a warning if a "#" truncates a parameter's value, which may be a password.
    """
    parts = split_url(url)
    if parts.is_ambiguous:
        # All are listed, so that the message does not disclose which the password has.
        delimiters = _LOGIN_DELIMITERS if "@" in parts.path + parts.tail else ""
        escapes = {character: quote(character, safe="") for character in delimiters}
        raise InvalidUrlError(redact_url(url), escapes)
    if is_http(url) and re.match(r"[^#=]*=[^#]*#", parts.path + parts.tail):
        log.warning("%s: what follows the # is not sent. In a password, write # as %%23", redact_url(url))


def compute_fingerprint(der_certificate: bytes) -> str:
    """Return the SHA-256 of `der_certificate`, in lower-case hexadecimal."""
    return hashlib.sha256(der_certificate).hexdigest()


def read_fingerprints(certificates: PathLike | Iterable[PathLike]) -> frozenset[str]:
    """Return the fingerprints of `certificates`, each of which is a fingerprint or a PEM file."""
    if isinstance(certificates, str | os.PathLike):
        certificates = [certificates]
    fingerprints: set[str] = set()
    for certificate in certificates:
        digits = str(certificate).lower().replace(":", "")
        if re.fullmatch("[0-9a-f]{64}", digits):
            fingerprints.add(digits)
        else:
            fingerprints.update(_read_pem_fingerprints(Path(certificate).expanduser()))
    return frozenset(fingerprints)


def _read_pem_fingerprints(path: Path) -> list[str]:
    if not path.is_file():
        raise InvalidCertificateError(
            path, "not a certificate file, nor a SHA-256 fingerprint of 64 hexadecimal digits"
        )
    text = read_bytes(path, MAX_TEXT_BYTES).decode("ascii", errors="replace")
    blocks = re.findall(rf"{ssl.PEM_HEADER}[\sA-Za-z0-9+/=]+{ssl.PEM_FOOTER}", text)
    try:
        fingerprints = [compute_fingerprint(ssl.PEM_cert_to_DER_cert(block)) for block in blocks]
    except ValueError:
        fingerprints = []
    if not fingerprints:
        raise InvalidCertificateError(path, "contains no valid certificate in PEM format")
    return fingerprints
