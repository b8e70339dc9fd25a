"""Assembles the FastAPI application: its routes, metrics and pages."""

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from yolo3 import __version__
from yolo3.pages import render_page
from yolo3.server import deepstack, routes
from yolo3.server.auth import AccessPolicy
from yolo3.server.errors import HANDLED_ERROR_TYPES, ErrorResponse, handle_error
from yolo3.server.middleware import AdmissionMiddleware
from yolo3.server.service import DetectionService
from yolo3.server.uploads import MAX_BODY_BYTES, MAX_IMAGE_PIXELS, UploadPool

_DESCRIPTION = (
    f"A request may have up to {MAX_BODY_BYTES // 2**20} MiB, and its image {MAX_IMAGE_PIXELS:,} pixels. "
    'An error is `{"success": false, "error": "message"}`. If the server has a token, '
    "send it as `Authorization: Bearer TOKEN`. DeepStack's routes also accept it as the field `api_key`. "
    "Clients at the server's allowed addresses need no token."
)


def create_app(service: DetectionService, policy: AccessPolicy) -> FastAPI:
    """Return the application that serves the models of `service` to the clients that `policy` admits."""
    app = FastAPI(
        title="yolo3",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # FastAPI's documentation pages load their scripts from a CDN.
        redoc_url=None,
        responses={"4XX": {"model": ErrorResponse}, 503: {"model": ErrorResponse}},
        exception_handlers=dict.fromkeys(HANDLED_ERROR_TYPES, handle_error),
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    registry = _create_metrics_registry(service)
    app.add_middleware(AdmissionMiddleware, app.routes, service=service, policy=policy, registry=registry)

    upload_pool = UploadPool()
    app.include_router(routes.create_router(service, upload_pool, policy))
    app.include_router(deepstack.create_router(service, upload_pool, policy))
    _add_monitoring_routes(app, registry, policy)
    _add_pages(app)
    return app


def _create_metrics_registry(service: DetectionService) -> prometheus.CollectorRegistry:
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    gauge = prometheus.Gauge("yolo3_requests_in_hand", "Queued or running requests", registry=registry)
    gauge.set_function(lambda: service.in_flight_count)
    return registry


def _add_monitoring_routes(
    app: FastAPI, registry: prometheus.CollectorRegistry, policy: AccessPolicy
) -> None:
    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        """Respond once the models are loaded. This route needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", name="metrics", response_class=Response)
    async def get_metrics(request: Request) -> Response:
        """Return the request counts, latencies and queue length in Prometheus's format."""
        policy.authenticate(request)
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)


def _add_pages(app: FastAPI) -> None:
    """Add the detection page and the API reference, which describes the routes that `app` has so far."""
    detect_html = render_page("detect", max_body_bytes=MAX_BODY_BYTES)

    @app.get("/", include_in_schema=False)
    async def get_detect_page() -> Response:
        return HTMLResponse(detect_html)

    @app.get("/docs", include_in_schema=False)
    async def get_api_page() -> Response:
        return HTMLResponse(api_html)

    # FastAPI caches this dictionary until a route is added, so /openapi.json has the changes too.
    openapi = app.openapi()
    openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    openapi["security"] = [{"token": []}, {}]
    api_html = render_page("api", api=openapi)
