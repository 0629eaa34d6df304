"""What the providers that speak HTTP have in common."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json
from yarl import URL

from shared.channels.url import is_url
from shared.net.reply import Reply
from shared.net.urls import parse_url
from shared.providers.base import Provider, fingerprint

JSON = {"Content-Type": "application/json; charset=utf-8"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class HttpProvider(Provider):
    async def _call_provider(self, url: str, payload: Any, headers: Mapping[str, str] = {}) -> Reply:
        """POSTs JSON to a URL from the operator's settings."""
        return await self._pools.providers.request("POST", URL(url), {**JSON, **headers}, to_json(payload))


class UrlProvider(HttpProvider):
    """Its address is a URL from a request, which it must call through the guarded pool."""

    def account(self, address: str) -> str | None:
        return None if is_url(address) else self.channel.name

    def destination(self, address: str) -> str:
        return fingerprint(address)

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

    def secrets(self, address: str) -> Iterable[str]:
        return parse_url(address).secrets
