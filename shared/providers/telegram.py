"""Telegram's Bot API. With no `parse_mode`, text needs no escaping."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar

from pydantic import SecretStr

from shared.channels.base import Envelope, NotConfiguredError, fingerprint
from shared.channels.chat import Chat
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.providers.http_provider import HttpChannel
from shared.providers.settings import BaseUrl, matching
from shared.settings import Section, load

_CHAT_ID = re.compile(r"-?[0-9]{1,18}")
_NAME = re.compile(r"(?:@|(?:https?://)?t\.me/)([a-z][a-z0-9_]{2,31})/?")
_OPERATORS = re.compile(r"rights|_forbidden|chat_restricted|admin_required|logged out")
# Not `chat not found`, `not a member` or a user who never started the bot: another bot's token gives those too.
_GONE = re.compile(r"blocked by the user|kicked|deactivated|chat was deleted")


class TelegramSettings(Section):
    telegram_token: (
        Annotated[SecretStr, matching(r"[\w:-]+", "a bot's token, such as 123456:ABC-def")] | None
    ) = None
    telegram_api_url: BaseUrl = "https://api.telegram.org"


class Telegram(Chat, HttpChannel):
    name = "telegram"
    text_limit = 4096
    default_rates: ClassVar = {
        "telegram": Rate(30, 1),
        "telegram.chat": Rate(1, 1),
        "telegram.group": Rate(20, 60),
    }

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self._settings = load(TelegramSettings)

    def parse(self, value: str) -> str:
        self._token()
        if _CHAT_ID.fullmatch(value) and int(value):
            return str(int(value))
        if name := _NAME.fullmatch(value.lower()):
            return f"@{name[1]}"
        raise ValueError("must be a chat id, such as 123456 or -100123456, or a public @channel")

    def destination(self, address: str) -> str:
        # A 429 does not say whose limit was hit, and one busy group must not pause every other chat.
        return fingerprint(address)

    def rate_units(self, address: str) -> Mapping[str, str]:
        chat = fingerprint(address)
        return (
            {"telegram.chat": chat, "telegram.group": chat} if address[0] in "-@" else {"telegram.chat": chat}
        )

    def secrets(self, address: str) -> Iterable[str]:
        token = self._settings.telegram_token
        return [token.get_secret_value(), token.get_secret_value().rpartition(":")[2]] if token else []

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
        reply = await self._call("getMe", {})
        match reply.json():
            case {"ok": True, "result": {"username": str(username)}}:
                return Outcome.sent(f"the token is @{username}'s")
        return _failure(reply)

    async def _send_text(self, chat_id: int | str, text: str) -> Reply:
        # A preview would fetch the link, and so use up a one-time one.
        message = {"chat_id": chat_id, "text": text, "link_preview_options": {"is_disabled": True}}
        return await self._call("sendMessage", message)

    async def _call(self, method: str, payload: object) -> Reply:
        return await self._call_provider(
            f"{self._settings.telegram_api_url}/bot{self._token()}/{method}", payload
        )

    def _token(self) -> str:
        if self._settings.telegram_token is None:
            raise NotConfiguredError(self.name, "TIDINGS_TELEGRAM_TOKEN")
        return self._settings.telegram_token.get_secret_value()


def _failure(reply: Reply) -> Outcome:
    match reply.json():
        case {"ok": False, "parameters": {"retry_after": seconds}}:
            return reply.throttled("too many requests", asked=seconds)
        case {"ok": False, "description": str(cause), **rest}:
            code, words, detail = rest.get("error_code", reply.status), cause.lower(), reply.describe(cause)
            if code in (401, 404):
                return Outcome.misconfigured(f"{detail} (check TIDINGS_TELEGRAM_TOKEN)")
            if code in (400, 403) and _OPERATORS.search(words):
                return Outcome.misconfigured(detail)
            if code in (400, 403):
                return Outcome.permanent(detail, dead_contact=bool(_GONE.search(words)))
            return reply.failure(cause)
        case {"ok": False}:
            return reply.failure(reply.text)
    return reply.failure()
