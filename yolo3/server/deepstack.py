"""The routes of DeepStack's protocol, which CodeProject.AI, Home Assistant and Blue Iris use."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import TypeAdapter, ValidationError

from yolo3.class_names import COCO, COCO_AS_PUBLISHED
from yolo3.detections import Detections
from yolo3.errors import Yolo3Error
from yolo3.server.auth import AccessPolicy
from yolo3.server.batching import PostprocessOverrides
from yolo3.server.schemas import IMAGE_SCHEMA, OptionalFraction
from yolo3.server.service import DetectionService
from yolo3.server.uploads import MULTIPART, URL_ENCODED, FormField, UploadPool

_BOX_KEYS = ("x_min", "y_min", "x_max", "y_max")
_FRACTION_ADAPTER = TypeAdapter[float | None](OptionalFraction)

# `UploadPool` reads the body, so FastAPI cannot infer its description.
_FIELD_SCHEMAS = {"image": IMAGE_SCHEMA, "min_confidence": {"type": "number"}, "api_key": {"type": "string"}}
_FORM_SCHEMA = {"type": "object", "properties": _FIELD_SCHEMAS, "required": ["image"]}
_OPENAPI_EXTRA = {"requestBody": {"required": True, "content": {MULTIPART: {"schema": _FORM_SCHEMA}}}}


def create_router(service: DetectionService, upload_pool: UploadPool, policy: AccessPolicy) -> APIRouter:
    router = APIRouter(prefix="/v1/vision", tags=["DeepStack"])

    async def predict(request: Request, requested_model: str | None) -> JSONResponse:
        async with upload_pool.receive_form(request, MULTIPART) as form:
            policy.authenticate(request, form["api_key"].content)
            overrides = PostprocessOverrides(score=_parse_min_confidence(form["min_confidence"]))
            image = form["image"].to_image()
            model_name = service.resolve_model_name(requested_model)
            result = await service.detect(model_name, image, overrides, request.receive)
        return JSONResponse({"success": True, "predictions": _format_predictions(result.detections)})

    @router.post("/detection", name="detection", openapi_extra=_OPENAPI_EXTRA)
    async def detect_with_default_model(request: Request) -> JSONResponse:
        """Return the first model's `predictions`: label, confidence, x_min, y_min, x_max and y_max."""
        return await predict(request, None)

    @router.post("/custom/list")
    async def list_models(request: Request) -> JSONResponse:
        """Return the names of the `models`."""
        async with upload_pool.receive_form(request, MULTIPART, URL_ENCODED) as form:
            policy.authenticate(request, form["api_key"].content)
        return JSONResponse({"success": True, "models": list(service.models)})

    @router.post("/custom/{name}", name="custom", openapi_extra=_OPENAPI_EXTRA)
    async def detect_with_named_model(request: Request, name: str) -> JSONResponse:
        """Return the `predictions` of the model `name`."""
        return await predict(request, name)

    return router


def _parse_min_confidence(field: FormField) -> float | None:
    text = field.content.decode("latin-1")
    try:
        return _FRACTION_ADAPTER.validate_python(text)
    except ValidationError:
        raise Yolo3Error(f"min_confidence is {text[:20]!r}, but must be a number from 0 to 1") from None


def _format_predictions(detections: Detections) -> list[dict[str, object]]:
    """Return `detections` in DeepStack's format, whose clients expect COCO's spellings, not Darknet's."""
    labels = COCO_AS_PUBLISHED if detections.class_names == COCO else detections.class_names
    return [
        {
            "label": labels[detection.class_id],
            "confidence": round(detection.score, 5),
            **dict(zip(_BOX_KEYS, map(round, detection.box), strict=True)),
        }
        for detection in detections
    ]
