"""The types of the query and the JSON responses, from which FastAPI validates and documents the routes."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from yolo3.server.batching import MIN_SCORE

IMAGE_SCHEMA = {"type": "string", "format": "binary"}


def _normalize_number(value: object) -> object:
    """Treat a blank value as absent, and accept the decimal comma that a client's locale may produce."""
    if isinstance(value, str):
        return value.strip().replace(",", ".") or None
    return value


OptionalFraction = Annotated[Annotated[float, Field(ge=0, le=1)] | None, BeforeValidator(_normalize_number)]


class DetectQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(None, description="the model's name; default: the first model")
    score: OptionalFraction = Field(None, description=f"the minimum score, from {MIN_SCORE} to 1")
    iou: OptionalFraction = Field(None, description="the IoU threshold of NMS")
    only: list[str] = Field([], description="the classes to report, such as person,car")


class DetectedObject(BaseModel):
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2 in the upright image")
    score: float
    class_id: int
    class_name: str


class DetectResponse(BaseModel):
    source: str = Field(description="the file name in the form, else `image`")
    width: int
    height: int
    detections: list[DetectedObject] = Field(description="in order of descending score")


class ModelInfo(BaseModel):
    name: str
    classes: list[str]
    score: float = Field(description="the default minimum score")
    iou: float
    agnostic_nms: bool
    engine: str
    precision: str


class ModelsResponse(BaseModel):
    models: list[ModelInfo] = Field(description="the first is the default")
