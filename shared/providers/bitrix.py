"""Bitrix24's system notifications, through an inbound webhook."""

import re
from collections.abc import Iterable
from typing import Annotated, ClassVar

from pydantic import SecretStr

from shared.channels.chat import Bitrix
from shared.channels.settings import ChannelSettings, checked_by, reveal
from shared.channels.text import ZERO_WIDTH_SPACE
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.net.urls import parse_url
from shared.providers.base import Envelope
from shared.providers.http_provider import HttpProvider

# The portal shows a webhook's URL with a sample method at its end, and people paste that.
_WEBHOOK = re.compile(r"(https?://[^?@]+/rest/[0-9]+/([^/?]+))(?:/.*)?")
_BB_TAG = re.compile(r"\[(?=/?[A-Za-z]+[\]=\s])")
_ACCOUNT_FAULTS = {
    "ACCESS_DENIED",
    "INSUFFICIENT_SCOPE",
    "INVALID_CREDENTIALS",
    "NO_AUTH_FOUND",
    "OVERLOAD_LIMIT",
    "PORTAL_DELETED",
    "WRONG_AUTH_TYPE",
}
_PAUSES = {"QUERY_LIMIT_EXCEEDED": 0.0, "OPERATION_TIME_LIMIT": 60.0}  # time is freed minute by minute


def _root_and_code(url: str) -> tuple[str, str]:
    if match := _WEBHOOK.fullmatch(parse_url(url).text):
        return match[1], match[2]
    raise ValueError("must look like https://PORTAL/rest/USER_ID/CODE/")


class BitrixSettings(ChannelSettings):
    required = ("bitrix_webhook_url",)

    bitrix_webhook_url: Annotated[SecretStr, checked_by(_root_and_code)] | None = None


class BitrixProvider(HttpProvider):
    channel_type = Bitrix
    settings_type = BitrixSettings
    default_rates: ClassVar = {"bitrix": Rate(2, 1)}

    def __init__(self, settings: BitrixSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        url = reveal(settings.bitrix_webhook_url)
        self._root, self._code = _root_and_code(url) if url else ("", "")

    def secrets(self, address: str) -> Iterable[str]:
        return [self._code]

    async def _send(self, envelope: Envelope) -> Outcome:
        text = _BB_TAG.sub(f"[{ZERO_WIDTH_SPACE}", envelope.text)
        message = {"USER_ID": int(envelope.address), "MESSAGE": text}
        reply = await self._call_provider(f"{self._root}/im.notify.system.add", message)
        match reply.json():
            case {"error": str(error)} if error:
                return _failure(reply)
            case {"result": False}:
                return Outcome.permanent("Bitrix24 created no notification; check the user's id")
            case {"result": int(notification_id)} if reply.ok:
                return Outcome.sent(provider_id=str(notification_id))
            case {"error_description": str(cause)} if cause:
                return reply.failure(cause)
        return Outcome.sent(f"HTTP {reply.status}") if reply.accepted else _failure(reply)

    async def _verify(self) -> Outcome:
        reply = await self._call_provider(f"{self._root}/scope", {})
        match reply.json():
            case {"result": list(scopes)} if "im" in scopes:
                return Outcome.sent("the webhook is valid")
            case {"result": list()}:
                return Outcome.misconfigured("the webhook in TIDINGS_BITRIX_WEBHOOK_URL lacks the im scope")
        return _failure(reply)


def _failure(reply: Reply) -> Outcome:
    match reply.json():
        case {"error": str(error), **rest}:
            code, cause = error.upper(), f"{error} {rest.get('error_description', '')}".strip()
            if code in _PAUSES:
                return reply.throttled(cause, default=_PAUSES[code], account_wide=True)
            if code in _ACCOUNT_FAULTS or reply.status == 401:
                detail = f"{reply.describe(cause)} (check TIDINGS_BITRIX_WEBHOOK_URL)"
                return Outcome.misconfigured(detail, account_wide=True)
            if code in ("USER_ID_EMPTY", "MESSAGE_EMPTY"):
                return Outcome.permanent(reply.describe(cause))
            return reply.failure(cause)
    return reply.failure()
