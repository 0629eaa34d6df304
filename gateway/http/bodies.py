"""Reads the body of any request but POST /notifications, which has a quicker way."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, BeforeValidator, PlainValidator

from gateway.http.auth import IdentityDep, identify
from gateway.http.limits import KEYLESS, Reservation
from gateway.http.problems import COMMON_PROBLEMS, documented
from shared.features.capacity.decoding import decoded_size, is_light
from shared.features.capacity.threads import in_thread
from shared.features.clients.access import Identity
from shared.model import exact_json
from shared.model.errors import InvalidInputError, MalformedBodyError
from shared.model.intake import decode_without_repeats

MAX_OTHER_BODY_BYTES = 4 * 1024 * 1024

#: The key that opens only /metrics has no client, and none has this name.
_METRICS = "/metrics"


@dataclass
class _Reader:
    """What it has read counts as load until the request ends."""

    _request: Request
    _held: AsyncExitStack

    async def __call__(self, limit: int, client: str = KEYLESS) -> bytes:
        state = self._request.app.state
        load = state.keyless_load if client == KEYLESS else state.load
        reservation = self._held.enter_context(Reservation(load, client))
        length = int(self._request.headers.get("content-length", 0))
        body = await reservation.read_body(self._request.receive, length, limit)
        if client != KEYLESS and not is_light(body):
            await self._held.enter_async_context(load.decoding.holding(client, decoded_size(body)))
        return body


async def _reader(request: Request) -> AsyncIterator[_Reader]:
    async with AsyncExitStack() as held:
        yield _Reader(request, held)


async def _count_as_keyless(request: Request) -> AsyncIterator[None]:
    with Reservation(request.app.state.keyless_load, KEYLESS):
        yield


#: Takes a limit in bytes, and the client if there is one.
ReadBody = Annotated[_Reader, Depends(_reader)]
#: For a route that needs no key and reads no body.
KEYLESS_LOAD = Depends(_count_as_keyless)


def _name_of(identity: Identity) -> str:
    return identity.client.name if identity.client else _METRICS


class _RawBody:
    """A fault is raised by a validator, after the route's dependencies, so that a 403 or a 404 comes before a 400."""

    def __init__(self, content: bytes) -> None:
        self.is_empty = not content.strip()
        self._fault: Exception | None = None
        try:
            self._value = decode_without_repeats(content)
        except (MalformedBodyError, InvalidInputError) as error:
            self._fault = error

    def decode(self) -> Any:
        if self._fault:
            raise self._fault
        return self._value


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
            authorization = request.headers.get("authorization", "")
            client = _name_of(await identify(request.app.state.key_checks, authorization))
            async with asynccontextmanager(_reader)(request) as read:
                body = await read(MAX_OTHER_BODY_BYTES, client)
                request.raw = _RawBody(body) if is_light(body) else await in_thread(client, _RawBody, body)
                try:
                    return await handle(request)
                finally:
                    # An error's traceback is freed only by the garbage collector, which may be much later.
                    vars(request.raw).clear()

        return read_and_handle if self.body_field else handle


def api_router(tag: str, prefix: str = "", *dependencies: Any) -> APIRouter:
    """For routes that need a key. Annotate a body with `JSON` or `json_like`."""
    responses = COMMON_PROBLEMS | documented({422: "A parameter or the body is invalid."})
    return APIRouter(
        prefix=prefix, tags=[tag], dependencies=dependencies, responses=responses, route_class=_ApiRoute
    )


def json_like(described: Any, *, may_be_empty: bool = False) -> PlainValidator:
    """For a body that a feature validates itself. The route gets it decoded, and `described` documents it."""
    return PlainValidator(lambda body: {} if may_be_empty and body.is_empty else body.decode(), described)


def exact(view: BaseModel, status: int = 200) -> Response:
    """pydantic would round the numbers in `data`."""
    return Response(exact_json.dumps(view.model_dump()), status, media_type="application/json")


def example(value: Any) -> Any:
    return Body(openapi_examples={"example": {"value": value}})


async def _no_body(identity: IdentityDep, read: ReadBody) -> None:
    if (await read(MAX_OTHER_BODY_BYTES, _name_of(identity))).strip() not in (b"", b"{}"):
        raise InvalidInputError.of("", "This call takes no body; filters go in the query")


#: For a body that is validated as its annotated model.
JSON = BeforeValidator(_RawBody.decode)
#: A filter that was put in the wrong place must not be ignored by a call that changes data.
NO_BODY = Depends(_no_body)
