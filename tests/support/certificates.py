"""TLS certificates for loopback servers."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class SelfSignedCertificate(NamedTuple):
    context: ssl.SSLContext
    path: Path
    fingerprint: str


def make_server_context(authority, host="127.0.0.1", **options):
    """Return a server's context, with a certificate for `host` from the trustme CA `authority`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host, **options).configure_cert(context)
    return context


def make_self_signed_certificate(stem="camera"):
    """Return a certificate like a camera's: self-signed, expired, and without a host name."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Camera maker")])
    start = datetime(2010, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, start, start + timedelta(365))
    certificate = builder.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    path = Path(f"{stem}.pem")
    path.write_bytes(certificate.public_bytes(pem))
    key_path = Path(f"{stem}.key")
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key_path)
    return SelfSignedCertificate(context, path, certificate.fingerprint(hashes.SHA256()).hex())
