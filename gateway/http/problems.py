"""Errors as RFC 9457 problems that name the field and the cause."""

import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from shared.features.templates.model import StaleVersionError
from shared.model.errors import (
    ConflictError,
    InvalidInputError,
    MalformedBodyError,
    NotFoundError,
    NotRenderedError,
    OverRateError,
    StoreFaultError,
    StoreUnavailableError,
)
from shared.model.fields import MAX_FAULTS, fault_of
from shared.model.receipt import BadSignatureError

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "1"}


class FieldError(BaseModel):
    field: str
    detail: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] | None = Field(default=None, description="For a 422, each field at fault.")


class HttpError(HTTPException):
    """Raised by our own code, unlike the framework's 404 and 405."""


#: The first that matches counts. `{}` stands for the error's own message.
_PROBLEMS: dict[type[Exception], tuple[int, str]] = {
    MalformedBodyError: (400, "{}"),
    BadSignatureError: (403, "{}"),
    NotFoundError: (404, "{}"),
    StaleVersionError: (412, "{}, so If-Match or If-None-Match does not hold. Nothing was changed."),
    ConflictError: (409, "{}"),
    OverRateError: (429, "{}"),
    NotRenderedError: (503, "{}. Send it again, with the same id."),
    StoreFaultError: (
        500,
        "The database refused this because of a bug or its set-up; the gateway's log has the cause.",
    ),
    StoreUnavailableError: (503, "The database is unavailable. Try again shortly, with the same id."),
}
_UNEXPECTED = (500, "An unexpected error; the gateway's log has the details.")
EXPECTED: tuple[type[Exception], ...] = (HTTPException, InvalidInputError, *_PROBLEMS)


def problem_of(error: Exception) -> Problem:
    detail, errors = str(error), None
    match error:
        case HTTPException():
            status, detail = error.status_code, error.detail
        case RequestValidationError():
            faults = [fault_of({**each, "loc": each["loc"][1:]}) for each in error.errors()]  # type: ignore[typeddict-item]
            return problem_of(InvalidInputError(faults[:MAX_FAULTS]))
        case InvalidInputError():
            status, errors = 422, [FieldError(field=field, detail=cause) for field, cause in error.faults]
        case _:
            status, text = next(
                (_PROBLEMS[kind] for kind in _PROBLEMS if isinstance(error, kind)), _UNEXPECTED
            )
            detail = text.format(error)
    return Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors)


def problem_response(error: Exception) -> Response:
    problem = problem_of(error)
    headers = getattr(error, "headers", None) or (RETRY_SOON if problem.status == 503 else None)
    if isinstance(error, OverRateError):
        headers = {"Retry-After": str(math.ceil(error.retry_after))}
    return Response(problem.model_dump_json(exclude_none=True), problem.status, headers, MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return problem_response(error)

    for kind in (*EXPECTED, RequestValidationError, Exception):
        app.add_exception_handler(kind, handle)


def documented(meanings: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """A route's `responses` for these problems. FastAPI would give a `model` the route's own media type."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": meaning, "content": content} for status, meaning in meanings.items()}


COMMON_PROBLEMS = documented(
    {
        400: "The request or its JSON is malformed, its URL is over 64 KB, or its headers are too large.",
        401: "No valid key.",
        403: "The key does not open this.",
        503: "Try again.",
    }
)
# The HTTP server itself answers what it cannot parse.
COMMON_PROBLEMS[400]["content"] = COMMON_PROBLEMS[400]["content"] | {"text/plain": {}}
TOO_LARGE = documented({413: "The body is too large."})
NO_SUCH_CLIENT = documented({404: "There is no such client."})
