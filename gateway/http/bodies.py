"""Reads the body of any request but POST /notifications, which has a quicker way."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BeforeValidator, PlainValidator

from gateway.http.auth import IdentityDep, identify
from gateway.http.limits import Reservation
from gateway.http.problems import COMMON_PROBLEMS, documented
from shared.model.errors import InvalidInputError
from shared.model.fields import printable
from shared.model.intake import decode_json

MAX_OTHER_BODY_BYTES = 4 * 1024 * 1024

_Read = Callable[[int], Awaitable[bytes]]


async def _reader(request: Request) -> AsyncIterator[_Read]:
    with ExitStack() as held:

        async def read(limit: int) -> bytes:
            reservation = held.enter_context(Reservation(request.app.state.load))
            length = int(request.headers.get("content-length", 0))
            return await reservation.read_body(request.receive, length, limit)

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


@dataclass
class _RawBody:
    """Decoded by a validator, after the route's dependencies, so that a 403 or a 404 comes before a 400."""

    content: bytes

    def decode(self) -> Any:
        value = decode_json(self.content)
        refuse_repeated_keys(self.content)
        return value


class _ReadRequest(Request):
    """FastAPI calls one of these methods, depending on the Content-Type, which must make no difference."""

    raw: _RawBody

    async def body(self) -> Any:
        return self.raw

    json = body


class _ApiRoute(APIRoute):
    """FastAPI would read a body of any size, and before the key is checked."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(original: Request) -> Response:
            request = _ReadRequest(original.scope, original.receive)
            await identify(request.app.state.runtime.keys, request.headers.get("authorization", ""))
            async with asynccontextmanager(_reader)(request) as read:
                request.raw = _RawBody(await read(MAX_OTHER_BODY_BYTES))
                return await handle(request)

        return read_and_handle if self.body_field else handle


def api_router(tag: str, prefix: str = "", *dependencies: Any) -> APIRouter:
    """For routes that need a key. Annotate a body with `JSON` or `json_like`."""
    responses = COMMON_PROBLEMS | documented({422: "A parameter or the body is invalid."})
    return APIRouter(
        prefix=prefix, tags=[tag], dependencies=dependencies, responses=responses, route_class=_ApiRoute
    )


def json_like(described: Any, *, may_be_empty: bool = False) -> PlainValidator:
    """For a body that a feature validates itself. The route gets it decoded, and `described` documents it."""
    return PlainValidator(
        lambda body: {} if may_be_empty and not body.content.strip() else body.decode(), described
    )


def example(value: Any) -> Any:
    return Body(openapi_examples={"example": {"value": value}})


async def _no_body(_: IdentityDep, read: ReadBody) -> None:
    if (await read(MAX_OTHER_BODY_BYTES)).strip() not in (b"", b"{}"):
        raise InvalidInputError.of("", "This call takes no body; filters go in the query")


#: For a body that is validated as its annotated model.
JSON = BeforeValidator(_RawBody.decode)
#: A filter that was put in the wrong place must not be ignored by a call that changes data.
NO_BODY = Depends(_no_body)
