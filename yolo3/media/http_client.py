"""Every HTTP request for a source, with one policy for logins, redirects and certificates."""

import logging
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urljoin

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase, HTTPBasicAuth, HTTPDigestAuth
from requests.utils import get_netrc_auth

from yolo3.media import tls
from yolo3.media.network_errors import HttpStatusError, NetworkError
from yolo3.media.read_options import ReadOptions
from yolo3.media.urls import DEFAULT_PORTS, Origin, is_http, parse_origin
from yolo3.redaction import split_url

type Login = tuple[str, str]  # the user name and the password

_MAX_REDIRECTS = 10

# urllib3 logs each request's path and query, and the whole URL if a response has a malformed header.
_is_requesting = ContextVar("is_requesting", default=False)
for _logger_name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger_name).addFilter(lambda _: not _is_requesting.get())


class HttpClient:
    """Sends a login only to the origin that it was given for, and only after that origin's challenge."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        """Errors name the source `name`. `options` has the pinned certificates and the timeout."""
        self.name = name
        self.options = options
        self._logins: dict[Origin, Login] = {}
        self._authentications: dict[Origin, AuthBase] = {}
        self._adapter = _PinningAdapter()
        self._session = _NoRedirectSession()
        self._session.mount("https://", self._adapter)
        self._session.headers.update({"Accept-Encoding": "identity", "User-Agent": "yolo3"})

    def request(self, url: str, start: int = 0, end: int | None = None) -> requests.Response:
        """Return the streaming response to a request for the bytes of `url` from `start` and before `end`.

        The server may ignore the range. A `NetworkError` is not chained, since its cause contains the URL.
        """
        headers = {"Range": f"bytes={start}-{'' if end is None else end - 1}"}
        try:
            with _is_requesting.set(True):
                response = self._follow_redirects(url, headers)
        except (OSError, ValueError, KeyError, urllib3.exceptions.HTTPError) as error:
            cause = _describe_request_error(error, self.options.timing.timeout)
        else:
            if response.ok:
                return response
            response.close()
            raise HttpStatusError(self.name, response.status_code)
        raise NetworkError(self.name, cause)

    def close(self) -> None:
        self._session.close()

    def _follow_redirects(self, url: str, headers: dict[str, str]) -> requests.Response:
        for _ in range(_MAX_REDIRECTS + 1):
            if not is_http(url):
                raise NetworkError(self.name, "it refers to a URL whose scheme is not http or https")
            url = self._extract_login(url)
            response = self._send_authenticated(url, headers)
            location = self._session.get_redirect_target(response)
            if location is None:
                return response
            response.close()
            url = urljoin(url, location)
        raise NetworkError(self.name, f"it redirects more than {_MAX_REDIRECTS} times")

    def _extract_login(self, url: str) -> str:
        """Store the login of `url`, and return `url` without it, since Requests would send it at once."""
        parts = split_url(url)
        if parts.login:
            user, _, password = parts.login.removesuffix("@").partition(":")
            login = unquote(user, errors="surrogateescape"), unquote(password, errors="surrogateescape")
            origin = parse_origin(url)
            self._logins[origin] = login
            if origin == Origin("http", origin.host, DEFAULT_PORTS["http"]):  # It may redirect to HTTPS.
                self._logins[Origin("https", origin.host, DEFAULT_PORTS["https"])] = login
        return parts.without_login

    def _send_authenticated(self, url: str, headers: dict[str, str]) -> requests.Response:
        origin = parse_origin(url)
        response = self._send_verified(url, headers)
        if response.status_code != HTTPStatus.UNAUTHORIZED or origin in self._authentications:
            return response
        login = self._logins.get(origin) or get_netrc_auth(url)
        authentication = login and _choose_authentication(response.headers.get("WWW-Authenticate", ""), login)
        if not authentication:
            return response
        response.close()
        self._authentications[origin] = authentication
        return self._send_verified(url, headers)

    def _send_verified(self, url: str, headers: dict[str, str]) -> requests.Response:
        """Send a request. If the CAs reject the server's certificate but it is pinned, send it again."""
        try:
            return self._send(url, headers)
        except requests.exceptions.SSLError as error:
            rejection_reason = tls.find_certificate_failure(error)
            if rejection_reason is None:
                raise
        origin = parse_origin(url)
        with tls.connect_pinned(origin, self.name, self.options, rejection_reason) as connection:
            self._adapter.fingerprints[origin] = tls.get_peer_fingerprint(connection)
        return self._send(url, headers)

    def _send(self, url: str, headers: dict[str, str]) -> requests.Response:
        origin = parse_origin(url)
        return self._session.get(
            url,
            headers=headers,
            # Given no `auth`, Requests would send a login from .netrc at once.
            auth=self._authentications.get(origin, lambda request: request),
            verify=tls.get_ca_bundle(self.name) if origin.scheme == "https" else True,
            stream=True,
            timeout=self.options.timing.timeout,
        )


class _NoRedirectSession(requests.Session):
    """Leaves redirects to `HttpClient`. Even with `allow_redirects=False`, Requests reads their bodies."""

    def resolve_redirects(self, *arguments: Any, **options: Any) -> Any:
        return iter(())


class _PinningAdapter(HTTPAdapter):
    """Verifies the servers in `fingerprints` by fingerprint, instead of by CA and host name."""

    def __init__(self) -> None:
        super().__init__()
        self.fingerprints: dict[Origin, str] = {}

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        if self._get_fingerprint(request):
            options["verify"] = False
        return super().send(request, *arguments, **options)

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, *arguments: Any, **options: Any
    ) -> tuple[Any, Any]:
        host_options, pool_options = super().build_connection_pool_key_attributes(
            request, *arguments, **options
        )
        return host_options, {**pool_options, "assert_fingerprint": self._get_fingerprint(request)}

    def _get_fingerprint(self, request: requests.PreparedRequest) -> str | None:
        return self.fingerprints.get(parse_origin(request.url or ""))


def _choose_authentication(challenge: str, login: Login) -> AuthBase | None:
    """Return the authentication that the WWW-Authenticate header `challenge` offers, preferring Digest."""
    schemes = {item.split()[0].lower() for item in challenge.split(",") if item.strip()}
    if "digest" in schemes:
        return HTTPDigestAuth(*login)
    if "basic" in schemes:
        user, password = (part.encode(errors="surrogateescape") for part in login)
        return HTTPBasicAuth(user, password)
    return None


def _describe_request_error(error: BaseException, timeout: float) -> str:
    """Describe `error` without its own text, which contains the URL."""
    if description := tls.describe_connection_error(error, timeout):
        return description
    *_, root_cause = tls.walk_causes(error)
    return f"the HTTP request failed with {type(root_cause).__name__}"
