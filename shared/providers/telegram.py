"""Telegram's Bot API. With no `parse_mode`, text needs no escaping."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar

from pydantic import SecretStr

from shared.channels.chat import Telegram
from shared.channels.settings import BaseUrl, ChannelSettings, matching, reveal
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.providers.base import Envelope, fingerprint
from shared.providers.http_provider import HttpProvider

_ACCOUNT_FAULTS = re.compile(r"rights|_forbidden|chat_restricted|admin_required|logged out")
# Not `chat not found`, `not a member` or a user who never started the bot: another bot's token gives those too.
_GONE = re.compile(r"blocked by the user|kicked|deactivated|chat was deleted")


class TelegramSettings(ChannelSettings):
    required = ("telegram_token",)

    telegram_token: (
        Annotated[SecretStr, matching(r"[\w:-]+", "a bot's token, such as 123456:ABC-def")] | None
    ) = None
    telegram_api_url: BaseUrl = "https://api.telegram.org"


class TelegramProvider(HttpProvider):
    channel_type = Telegram
    settings_type = TelegramSettings
    default_rates: ClassVar = {
        "telegram": Rate(30, 1),
        "telegram.chat": Rate(1, 1),
        "telegram.group": Rate(20, 60),
    }

    def __init__(self, settings: TelegramSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        self._token = reveal(settings.telegram_token)
        self._url = f"{settings.telegram_api_url}/bot{self._token}"

    def destination(self, address: str) -> str:
        # A 429 does not say whose limit was hit, and one busy group must not pause every other chat.
        return fingerprint(address)

    def rate_units(self, address: str) -> Mapping[str, str]:
        limits = ("telegram.chat", "telegram.group") if address[0] in "-@" else ("telegram.chat",)
        return dict.fromkeys(limits, fingerprint(address))

    def secrets(self, address: str) -> Iterable[str]:
        return [self._token, self._token.rpartition(":")[2]]

    async def _send(self, envelope: Envelope) -> Outcome:
        address, note = envelope.address, ""
        reply = await self._send_text(address if address[0] == "@" else int(address), envelope.text)
        answer = reply.json()
        match answer:
            case {"ok": False, "parameters": {"migrate_to_chat_id": int(moved)}}:
                reply = await self._send_text(moved, envelope.text)
                answer, note = reply.json(), f"the group is now chat {moved}; update the contact"
        match answer:
            case {"ok": True, "result": {"message_id": int(message_id)}}:
                return Outcome.sent(note, str(message_id))
            case {"ok": False}:
                return _failure(reply)
        return Outcome.sent(note) if reply.accepted else _failure(reply)

    async def _verify(self) -> Outcome:
        reply = await self._call_provider(f"{self._url}/getMe", {})
        match reply.json():
            case {"ok": True, "result": {"username": str(username)}}:
                return Outcome.sent(f"the token is @{username}'s")
        return _failure(reply)

    async def _send_text(self, chat_id: int | str, text: str) -> Reply:
        # A preview would fetch the link, and so use up a one-time one.
        message = {"chat_id": chat_id, "text": text, "link_preview_options": {"is_disabled": True}}
        return await self._call_provider(f"{self._url}/sendMessage", message)


def _failure(reply: Reply) -> Outcome:
    match reply.json():
        case {"ok": False, "parameters": {"retry_after": seconds}}:
            return reply.throttled("too many requests", asked=seconds)
        case {"ok": False, "description": str(cause), **rest}:
            code, words, detail = rest.get("error_code", reply.status), cause.lower(), reply.describe(cause)
            if code in (401, 404):
                return Outcome.misconfigured(f"{detail} (check TIDINGS_TELEGRAM_TOKEN)", account_wide=True)
            if code in (400, 403) and _ACCOUNT_FAULTS.search(words):
                return Outcome.misconfigured(detail, account_wide="logged out" in words)
            if code in (400, 403):
                return Outcome.permanent(detail, dead_contact=bool(_GONE.search(words)))
            return reply.failure(cause)
        case {"ok": False}:
            return reply.failure(reply.text)
    return reply.failure()
