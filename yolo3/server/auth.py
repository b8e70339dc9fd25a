"""Authentication of clients, and protection against requests that other sites make through a browser."""

import ipaddress
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from yolo3.server.addresses import Network, is_in_networks, is_loopback

TOKEN_VARIABLE = "YOLO3_TOKEN"
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".home.arpa")  # Public DNS never delegates these.


@dataclass(frozen=True)
class AccessPolicy:
    """With a `token`, every client outside `allowed_networks` must send it."""

    token: str | None = None
    allowed_networks: tuple[Network, ...] = ()

    def reject_cross_site_request(self, request: Request) -> None:
        """Raise 403 for a cross-site request, or for DNS rebinding against a server without a token."""
        if not self.token and not is_loopback(_get_host_name(request)):
            raise HTTPException(
                403, f"the Host header is not local; use localhost, or set {TOKEN_VARIABLE} for the server"
            )
        if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
            raise HTTPException(403, "cross-site requests are not allowed")

    def authenticate(self, request: Request, api_key: bytes = b"") -> None:
        """Raise 401 or 403 unless the request has the token or comes from an allowed address."""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        credential = bearer.strip().encode("latin-1") if scheme.lower() == "bearer" else api_key
        if not self.token or secrets.compare_digest(credential, self.token.encode()):
            return
        # This is the TCP peer. The server does not read Forwarded or X-Forwarded-For.
        if not request.client or not is_in_networks(request.client.host, self.allowed_networks):
            message = "the token is invalid" if credential else "this server requires a token"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        # By DNS rebinding, any site could use a browser at an allowed address as a same-origin client.
        if _is_public_name(_get_host_name(request)):
            raise HTTPException(
                403,
                "the Host header has a public DNS name, so the request needs the token; "
                "send the token, or use the server's IP address",
                {"WWW-Authenticate": "Bearer"},
            )


def _is_same_origin(request: Request) -> bool:
    """Return False if a browser reports that a page of another origin made the request."""
    fetch_site = request.headers.get("sec-fetch-site")  # It survives a proxy, but is not always sent.
    if fetch_site:
        return fetch_site in ("same-origin", "none")
    origin = request.headers.get("origin")
    return not origin or origin.endswith(f"://{request.headers.get('host', 'localhost')}")


def _get_host_name(request: Request) -> str:
    """Return the Host header in lower case and without its port, or "" if it is malformed."""
    try:
        return urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname or ""
    except ValueError:
        return ""


def _is_public_name(host_name: str) -> bool:
    """Return False for an IP address, a single label or a private domain, which no site can register."""
    try:
        ipaddress.ip_address(host_name)
    except ValueError:
        name = host_name.removesuffix(".")
        return not name or ("." in name and not name.endswith(_PRIVATE_DOMAINS))
    return False
