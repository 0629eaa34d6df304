"""Bounds what the gateway holds in memory: the size of one body, and the work in progress as a whole."""

import asyncio
from dataclasses import dataclass

from starlette.types import Receive

from gateway.http.problems import RETRY_SOON, HttpError
from shared.model.intake import MAX_ARRAY_LENGTH, MAX_BODY_BYTES

MAX_BYTES_IN_PROGRESS = 48 * 1024 * 1024
MAX_NOTIFICATIONS_IN_PROGRESS = 10_000
MAX_REQUESTS_IN_PROGRESS = 2000
BODY_TIMEOUT = 30.0

#: The rest of a refused body is not read, so the connection cannot carry another request.
_CLOSE = {"Connection": "close"}


@dataclass
class Load:
    """What all requests in progress hold together."""

    requests: int = 0
    bytes: int = 0
    notifications: int = 0


@dataclass(slots=True)
class Reservation:
    """One request's part of the load, held until its `with` block ends."""

    _load: Load
    _bytes: int = 0
    _notifications: int = 0

    def __enter__(self) -> "Reservation":
        if self._load.requests >= MAX_REQUESTS_IN_PROGRESS:
            raise _overloaded()
        self._load.requests += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._load.requests -= 1
        self._load.bytes -= self._bytes
        self._load.notifications -= self._notifications

    def add_notifications(self, count: int) -> None:
        if self._load.notifications + count > MAX_NOTIFICATIONS_IN_PROGRESS:
            raise _overloaded()
        self._load.notifications += count
        self._notifications += count

    async def read_body(self, receive: Receive, content_length: int, limit: int = MAX_BODY_BYTES) -> bytes:
        # A declared length is reserved whole, so that large bodies do not starve each other half read.
        self._reserve(content_length, limit)
        chunks = []
        size = 0
        try:
            async with asyncio.timeout(BODY_TIMEOUT):
                while True:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise HttpError(400, "The connection closed before the end of the body.")
                    chunks.append(message["body"])
                    size += len(chunks[-1])
                    if size > self._bytes:
                        self._reserve(size, limit)
                    if not message.get("more_body"):
                        return b"".join(chunks)
        except TimeoutError:
            raise HttpError(408, f"The body did not arrive within {BODY_TIMEOUT:.0f} s.", _CLOSE) from None

    def _reserve(self, size: int, limit: int) -> None:
        if size > limit:
            raise HttpError(413, f"The body is larger than {limit:,} bytes.", _CLOSE)
        if self._load.bytes + size - self._bytes > MAX_BYTES_IN_PROGRESS:
            raise _overloaded()
        self._load.bytes += size - self._bytes
        self._bytes = size


def check_array_length(length: int) -> None:
    if not 0 < length <= MAX_ARRAY_LENGTH:
        detail = f"An array holds 1 to {MAX_ARRAY_LENGTH:,} items, not {length:,}."
        raise HttpError(413 if length else 422, detail)


def _overloaded() -> HttpError:
    return HttpError(503, "The gateway is overloaded. Try again shortly.", RETRY_SOON)
