"""The routes of the native API, /v1/detect and /v1/models."""

import time
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import JSONResponse

from yolo3.detector import YOLO
from yolo3.errors import Yolo3Error
from yolo3.options import split_names
from yolo3.server.auth import AccessPolicy
from yolo3.server.batching import PostprocessOverrides
from yolo3.server.schemas import IMAGE_SCHEMA, DetectQuery, DetectResponse, ModelInfo, ModelsResponse
from yolo3.server.service import DetectionService
from yolo3.server.uploads import MULTIPART, UploadPool

# `UploadPool` reads the body, so FastAPI cannot infer its description.
_FORM_SCHEMA = {"type": "object", "properties": {"image": IMAGE_SCHEMA}, "required": ["image"]}
_REQUEST_BODY = {
    "required": True,
    "content": {"image/*": {"schema": IMAGE_SCHEMA}, MULTIPART: {"schema": _FORM_SCHEMA}},
}


def create_router(service: DetectionService, upload_pool: UploadPool, policy: AccessPolicy) -> APIRouter:
    async def authenticate(request: Request) -> None:
        policy.authenticate(request)

    # As a dependency, authentication precedes the validation of the query.
    router = APIRouter(prefix="/v1", dependencies=[Depends(authenticate)])

    @router.post("/detect", response_model=DetectResponse, openapi_extra={"requestBody": _REQUEST_BODY})
    async def detect(request: Request, query: Annotated[DetectQuery, Query()]) -> JSONResponse:
        """Detect the objects in an image, which is the body or the multipart field `image`."""
        model_name = service.resolve_model_name(query.model)
        class_names = tuple(split_names(",".join(query.only)))
        overrides = PostprocessOverrides(query.score, query.iou, class_names or None)
        async with upload_pool.receive_form(request, MULTIPART) as form:
            image = form["image"].to_image()
            if unknown_fields := form.keys() - {"image"}:
                raise Yolo3Error(
                    f"the form field {min(unknown_fields)!r} is unknown; options go in the query"
                )
            start_time = time.perf_counter()
            result = await service.detect(model_name, image, overrides, request.receive)
        row = {"source": image.name} | result.detections.to_row(result.size_hw)
        milliseconds = 1000 * (time.perf_counter() - start_time)
        return JSONResponse(row, headers={"Server-Timing": f"detect;dur={milliseconds:.1f}"})

    @router.get("/models", name="models")
    async def list_models() -> ModelsResponse:
        """List the models, with their classes and defaults."""
        return ModelsResponse(models=[_describe_model(name, yolo) for name, yolo in service.models.items()])

    return router


def _describe_model(name: str, yolo: YOLO) -> ModelInfo:
    return ModelInfo(
        name=name,
        classes=list(yolo.class_names),
        score=yolo.score,
        iou=yolo.iou,
        agnostic_nms=yolo.agnostic_nms,
        engine=yolo.engine.name,
        precision=yolo.engine.precision,
    )
