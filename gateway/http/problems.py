"""Errors as RFC 9457 problems that name the field and the cause."""

import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from shared.features.templates.errors import NotRenderedError
from shared.model.errors import (
    ConflictError,
    InvalidInputError,
    MalformedBodyError,
    NotFoundError,
    OverRateError,
    StoreFaultError,
    StoreUnavailableError,
)
from shared.model.fields import fault_of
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


class RefusedError(Exception):
    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


EXPECTED = (
    RefusedError,
    InvalidInputError,
    MalformedBodyError,
    ConflictError,
    NotFoundError,
    OverRateError,
    BadSignatureError,
    StoreUnavailableError,
)


def problem_of(error: Exception) -> Problem:
    detail, errors = str(error), None
    match error:
        case RefusedError():
            status = error.status
        case HTTPException():
            status, detail = error.status_code, error.detail
        case RequestValidationError():
            faults = [fault_of({**each, "loc": each["loc"][1:]}) for each in error.errors()]  # type: ignore[typeddict-item]
            return problem_of(InvalidInputError(faults))
        case InvalidInputError():
            status, errors = 422, [FieldError(field=field, detail=cause) for field, cause in error.faults]
        case MalformedBodyError():
            status = 400
        case BadSignatureError():
            status = 403
        case NotFoundError():
            status = 404
        case ConflictError():
            status = 409
        case OverRateError():
            status = 429
        case NotRenderedError():
            status, detail = 503, f"{error}. Send it again, with the same id."
        case StoreFaultError():
            status = 500
            detail = (
                "The database refused this because of a bug or its set-up; the gateway's log has the cause."
            )
        case StoreUnavailableError():
            status, detail = 503, "The database is unavailable. Try again shortly, with the same id."
        case _:
            status, detail = 500, "An unexpected error; the gateway's log has the details."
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

    for kind in (*EXPECTED, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, handle)


def documented(**meanings: str) -> dict[int | str, dict[str, Any]]:
    """OpenAPI entries for problems, given as `_404="…"`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    meanings = {
        "_400": "The request or its JSON is malformed, or its URL is over 64 KB.",
        "_401": "No valid key.",
        "_403": "The key does not open this.",
        "_503": "Try again.",
        **meanings,
    }
    entries: dict[int | str, dict[str, Any]] = {
        int(code[1:]): {"description": meaning, "content": content} for code, meaning in meanings.items()
    }
    # The HTTP server itself answers what it cannot parse.
    entries[400]["content"] = content | {"text/plain": {}}
    return entries


BODY_PROBLEMS = documented(_413="The body is too large.")
NO_SUCH_CLIENT = documented(_404="There is no such client.")
