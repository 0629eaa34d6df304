"""Reads the body of any request but POST /notifications, which has a quicker way."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel

from gateway.auth import Caller
from gateway.limits import Share
from shared.model.errors import InvalidInputError
from shared.model.intake import decode_json

MAX_OTHER_BODY_BYTES = 4 * 1024 * 1024

_Read = Callable[[int], Awaitable[bytes]]


async def _reader(request: Request) -> AsyncIterator[_Read]:
    with ExitStack() as held:

        async def read(limit: int) -> bytes:
            share = held.enter_context(Share(request.app.state.load))
            return await share.read_body(
                request.receive, int(request.headers.get("content-length", 0)), limit
            )

        yield read


#: Takes a limit in bytes. What it has read counts as load until the request ends.
ReadBody = Annotated[_Read, Depends(_reader)]


async def _json_body(_: Caller, read: ReadBody) -> Any:
    return decode_json(await read(MAX_OTHER_BODY_BYTES))


async def _optional_json_body(_: Caller, read: ReadBody) -> Any:
    body = await read(MAX_OTHER_BODY_BYTES)
    return decode_json(body) if body.strip() else {}


async def _no_body(_: Caller, read: ReadBody) -> None:
    if (await read(MAX_OTHER_BODY_BYTES)).strip() not in (b"", b"{}"):
        raise InvalidInputError.of("", "This call takes no body; filters go in the query")


def body_schema(model: type[BaseModel], example: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads `model` from its JsonBody."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)
    content = {"application/json": {"schema": {**schema, "additionalProperties": False}, "example": example}}
    return {"requestBody": {"required": required, "content": content}}


#: A filter that was put in the wrong place must not be ignored by a call that changes data.
NO_BODY = Depends(_no_body)
JsonBody = Annotated[Any, Depends(_json_body)]
OptionalJsonBody = Annotated[Any, Depends(_optional_json_body)]
