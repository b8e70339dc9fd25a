"""The middleware that precedes routing: path normalization, admission control and request metrics."""

import posixpath
import re
import time
from collections.abc import Sequence

import prometheus_client as prometheus
from fastapi import HTTPException, Request
from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from yolo3.server.auth import AccessPolicy
from yolo3.server.errors import handle_error
from yolo3.server.service import DetectionService

MAX_HEADER_BYTES = 2**16
_SECURITY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]
_SCHEME_AND_AUTHORITY = re.compile(r"^https?://[^/]*", re.IGNORECASE)


class AdmissionMiddleware:
    """Rejects requests as early as possible, so that shedding load is cheap, and counts every response."""

    def __init__(
        self,
        app: ASGIApp,
        routes: Sequence[BaseRoute],
        service: DetectionService,
        policy: AccessPolicy,
        registry: prometheus.CollectorRegistry,
    ) -> None:
        self._app = app
        self._routes = list(iter_route_contexts(routes))
        self._service = service
        self._policy = policy
        self._request_counter = prometheus.Counter(
            "yolo3_requests", "Completed requests", ["route", "status"], registry=registry
        )
        self._latency_histogram = prometheus.Histogram(
            "yolo3_request_seconds", "Latency of successful requests", ["route"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = 500
        scope["path"] = _normalize_path(scope["path"], scope["method"])

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        app = self._app
        request = Request(scope)
        try:
            self._admit_request(request)
        except HTTPException as error:
            app = await handle_error(request, error)
        try:
            return await app(scope, receive, send_and_record_status)
        finally:
            route_label = self._get_route_label(scope["path"])
            self._request_counter.labels(route_label, status).inc()
            if status == 200:
                self._latency_histogram.labels(route_label).observe(time.perf_counter() - start_time)

    def _admit_request(self, request: Request) -> None:
        """Raise HTTPException if the headers or the queue's length suffice to reject `request`."""
        header_byte_count = sum(len(name) + len(value) for name, value in request.headers.raw)
        if header_byte_count > MAX_HEADER_BYTES:
            raise HTTPException(400, f"the headers are over the limit of {MAX_HEADER_BYTES // 1024} KiB")
        self._policy.reject_cross_site_request(request)
        if request.method == "POST":
            self._service.require_capacity()

    def _get_route_label(self, path: str) -> str:
        """Return the template of the route that matches `path`. A client must not choose a metric's label."""
        return next((str(route.path) for route in self._routes if route.path_regex.match(path)), "other")


def _normalize_path(target: str, method: str) -> str:
    """Remove the empty and dot segments that clients produce when they join a base URL and a route.

    A GET keeps its trailing slash, which the router redirects, because a page's relative links depend on it.
    """
    path = _SCHEME_AND_AUTHORITY.sub("", target)  # RFC 9112 requires servers to accept the absolute form.
    normalized = posixpath.normpath("/" + path.lstrip("/"))
    if method == "GET" and path.endswith("/") and normalized != "/":
        return normalized + "/"
    return normalized
