"""Reads the body of any request but POST /notifications, which has a quicker way."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel

from gateway.http.auth import Caller
from gateway.http.limits import Share
from shared.model.errors import InvalidInputError
from shared.model.fields import printable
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


def refuse_repeated_keys(body: bytes, field: str = "") -> None:
    """For JSON that is known to be well-formed. Decoding it keeps only the last of them."""

    def check(pairs: list[tuple[str, Any]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise InvalidInputError.of(field, f"`{printable(key, 50)}` is given twice in one object")
            seen.add(key)

    json.loads(body, object_pairs_hook=check)


def _decode(body: bytes) -> Any:
    value = decode_json(body)
    refuse_repeated_keys(body)
    return value


async def _json_body(_: Caller, read: ReadBody) -> Any:
    return _decode(await read(MAX_OTHER_BODY_BYTES))


async def _optional_json_body(_: Caller, read: ReadBody) -> Any:
    body = await read(MAX_OTHER_BODY_BYTES)
    return _decode(body) if body.strip() else {}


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
