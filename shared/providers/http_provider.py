"""What the channels that speak HTTP have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import to_json
from yarl import URL

from shared.channels.base import CallFailedError, Channel, Envelope, NotConfiguredError
from shared.model.outcome import Outcome
from shared.net.guard import may_reach, refusal
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.net.urls import parse_url

JSON = {"Content-Type": "application/json; charset=utf-8"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class HttpChannel(Channel):
    """Turns a failed connection or an absent setting into an outcome, so a subclass reads only replies."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools

    async def send(self, envelope: Envelope) -> Outcome:
        try:
            return await self._send(envelope)
        except CallFailedError as error:
            return error.outcome
        except NotConfiguredError as error:
            return Outcome.misconfigured(str(error))

    async def verify(self) -> Outcome | None:
        try:
            return await self._verify()
        except CallFailedError as error:
            return error.outcome
        except NotConfiguredError:
            return None

    @abstractmethod
    async def _send(self, envelope: Envelope) -> Outcome: ...

    async def _verify(self) -> Outcome | None:
        return None

    async def _call_provider(self, url: str, payload: Any, headers: Mapping[str, str] = {}) -> Reply:
        """POSTs JSON to a URL from the operator's settings."""
        return await self._pools.providers.request("POST", URL(url), {**JSON, **headers}, to_json(payload))


class UrlChannel(HttpChannel):
    """A channel whose address is a URL from a request. It must call it through the guarded pool."""

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self._clean_url = lru_cache(maxsize=4096)(self._check_url)

    def parse(self, value: str) -> str:
        return self._clean_url(value)

    async def _call_contact(
        self,
        address: str,
        payload: Any,
        headers: Mapping[str, str] = {},
        *,
        query: Mapping[str, str] | None = None,
        body_wait: float | None = None,
    ) -> Reply:
        """POSTs JSON to a URL from a request."""
        target = parse_url(address)
        url = target.url.update_query(query) if query else target.url
        headers = {**JSON, **headers}
        if target.authorization:
            headers["Authorization"] = target.authorization
        return await self._pools.guarded.request("POST", url, headers, to_json(payload), body_wait=body_wait)

    def _check_url(self, value: str) -> str:
        target = parse_url(value)
        if target.ip is not None and not may_reach(target.ip, self._pools.allowed_networks):
            raise ValueError(refusal(target.ip))
        return target.text

    def display(self, address: str) -> str:
        return parse_url(address).display

    def secrets(self, address: str) -> Iterable[str]:
        return parse_url(address).secrets
