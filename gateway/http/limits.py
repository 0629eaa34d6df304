"""Bounds what the gateway holds in memory: the size of one body, and each client's share of the work in progress."""

import asyncio
from dataclasses import dataclass

from starlette.types import Message, Receive

from gateway.http.problems import RETRY_SOON, HttpError
from shared.features.capacity.decoding import Decoding
from shared.features.capacity.shares import Shares
from shared.model.intake import MAX_ARRAY_LENGTH, MAX_BODY_BYTES

#: One client may have two thirds of each.
MAX_BYTES_IN_PROGRESS = 72 * 1024 * 1024
MAX_NOTIFICATIONS_IN_PROGRESS = 15_000
MAX_REQUESTS_IN_PROGRESS = 3000
#: Callers with no key count as one client, of a load of their own.
MAX_KEYLESS_BYTES = 6 * 1024 * 1024
MAX_KEYLESS_REQUESTS = 750
KEYLESS = ""
BODY_TIMEOUT = 30.0

#: The rest of a refused body is not read, so the connection cannot carry another request.
_CLOSE = {"Connection": "close"}


class Load:
    """What all requests in progress hold together."""

    def __init__(self, requests: int = MAX_REQUESTS_IN_PROGRESS, size: int = MAX_BYTES_IN_PROGRESS) -> None:
        self.requests = Shares(requests)
        self.bytes = Shares(size)
        self.notifications = Shares(MAX_NOTIFICATIONS_IN_PROGRESS)
        self.decoding = Decoding()
        #: The keyless requests whose bodies are still arriving, oldest first.
        self.unfinished: dict[Reservation, asyncio.Timeout] = {}


@dataclass(slots=True, eq=False)
class Reservation:
    """One request's part of the load, held until its `with` block ends."""

    _load: Load
    _client: str
    _requests: int = 0
    _bytes: int = 0
    _notifications: int = 0

    def __enter__(self) -> Reservation:
        self._requests = self._take(self._load.requests, 1)
        return self

    def __exit__(self, *exception: object) -> None:
        self._load.requests.remove(self._client, self._requests)
        self._load.bytes.remove(self._client, self._bytes)
        if self._notifications:
            self._load.notifications.remove(self._client, self._notifications)
        self._requests = self._bytes = self._notifications = 0

    def add_notifications(self, count: int) -> None:
        self._notifications += self._take(self._load.notifications, count)

    async def read_arrived_body(self, receive: Receive) -> bytes:
        """For one that has arrived in full, and so needs no timer."""
        return self._body_of(await receive(), MAX_BODY_BYTES)

    async def read_body(self, receive: Receive, content_length: int, limit: int = MAX_BODY_BYTES) -> bytes:
        _check_size(content_length, limit)
        chunks = []
        try:
            async with asyncio.timeout(BODY_TIMEOUT) as timeout:
                if self._client == KEYLESS:
                    self._load.unfinished[self] = timeout
                while True:
                    message = await receive()
                    chunks.append(self._body_of(message, limit))
                    if not message.get("more_body"):
                        return b"".join(chunks)
        except TimeoutError:
            raise HttpError(408, "The body did not arrive in time.", _CLOSE) from None
        finally:
            # An error's traceback may outlive the request.
            chunks.clear()
            self._load.unfinished.pop(self, None)

    def _body_of(self, message: Message, limit: int) -> bytes:
        if message["type"] != "http.request":
            raise HttpError(400, "The connection closed before the end of the body.")
        body: bytes = message["body"]
        _check_size(self._bytes + len(body), limit)
        taken = self._take(self._load.bytes, len(body))
        self._bytes += taken
        return body

    def _take(self, shares: Shares, amount: int) -> int:
        while not shares.fits(self._client, amount):
            # Callers with no key cannot be told apart, so the one that has stalled longest makes room.
            oldest = next(iter(self._load.unfinished), self)
            if oldest is self:
                raise overloaded()
            if not (timeout := self._load.unfinished.pop(oldest)).expired():
                timeout.reschedule(0)
            oldest.__exit__()
        shares.add(self._client, amount)
        return amount


def check_array_length(length: int) -> None:
    if not 0 < length <= MAX_ARRAY_LENGTH:
        detail = f"An array holds 1 to {MAX_ARRAY_LENGTH:,} items, and this one has {'more' if length else 'none'}."
        raise HttpError(413 if length else 422, detail)


def overloaded() -> HttpError:
    return HttpError(503, "The gateway is overloaded. Try again shortly.", RETRY_SOON)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HttpError(413, f"The body is larger than {limit:,} bytes.", _CLOSE)
