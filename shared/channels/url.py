"""Channels whose address is a URL from a request."""

from functools import lru_cache

from shared.channels.base import Channel
from shared.channels.settings import ChannelSettings
from shared.net.guard import may_reach, refusal
from shared.net.urls import parse_url


class UrlChannel(Channel):
    def __init__(self, settings: ChannelSettings) -> None:
        super().__init__(settings)
        self._allowed_networks = settings.allowed_networks
        self._clean_url = lru_cache(maxsize=4096)(self._check_url)

    def _parse(self, value: str) -> str:
        return self._clean_url(value)

    def _check_url(self, value: str) -> str:
        target = parse_url(value)
        if target.ip is not None and not may_reach(target.ip, self._allowed_networks):
            raise ValueError(refusal(target.ip))
        return target.text

    def receiver(self, address: str) -> str | None:
        return parse_url(address).origin if is_url(address) else None

    def display(self, address: str) -> str:
        return parse_url(address).display if is_url(address) else address


class Webhook(UrlChannel):
    name = "webhook"


def is_url(value: str) -> bool:
    return "://" in value
