"""Converts exceptions to JSON error responses, in DeepStack's format, which all routes share."""

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect

from yolo3.errors import Yolo3Error
from yolo3.media.image_headers import ImageTooLargeError

HANDLED_ERROR_TYPES = (StarletteHTTPException, RequestValidationError, ClientDisconnect, Yolo3Error)
_MAX_QUOTED_LENGTH = 20


class ErrorResponse(BaseModel):
    error: str
    success: bool = False


class ServerBusyError(HTTPException):
    """The request queue or the memory for request bodies is full."""

    def __init__(self) -> None:
        super().__init__(503, "the server is busy; retry in a moment", {"Retry-After": "1"})


async def handle_error(_: Request, error: Exception) -> JSONResponse:
    """Return the response for `error`, which has one of `HANDLED_ERROR_TYPES`."""
    match error:
        case StarletteHTTPException():
            return JSONResponse(_make_body(error.detail), error.status_code, error.headers)
        case RequestValidationError():
            return JSONResponse(_make_body(_describe_validation_error(error)), 400)
        case ImageTooLargeError():
            return JSONResponse(_make_body(str(error)), 413)
        case _:
            return JSONResponse(_make_body(str(error)), 400)


def _make_body(message: str) -> dict[str, object]:
    return ErrorResponse(error=message).model_dump()


def _describe_validation_error(error: RequestValidationError) -> str:
    """Return the name, the value and pydantic's message for the first invalid parameter."""
    detail = error.errors()[0]
    name = detail["loc"][-1]
    if detail["type"] == "extra_forbidden":
        return f"the query parameter {name!r} is unknown; /docs lists the parameters"
    return f"{name} is {str(detail['input'])[:_MAX_QUOTED_LENGTH]!r}: {detail['msg']}"
