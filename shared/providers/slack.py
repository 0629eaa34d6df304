"""Slack: a channel through the operator's bot, or the URL of an incoming webhook or a workflow."""

import html
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar

from pydantic import SecretStr

from shared.channels.base import Envelope, NotConfiguredError, fingerprint
from shared.channels.chat import Chat, utf16_length
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.providers.http_provider import UrlChannel
from shared.providers.settings import BaseUrl, matching
from shared.settings import Section, load

# In lower case, only its length and a digit tell an id from a channel's name.
_ID = re.compile(r"[CDGUW][A-Z0-9]{2,20}|[cdguw][0-9][a-z0-9]{7,19}")
_NAME = re.compile(r"#[\w.-]{1,80}")
_AS_TYPED = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}

_ARCHIVED = {"is_archived", "channel_is_archived"}
# Another workspace's token gives these too, and so does a private channel that has not invited the bot.
_NOT_FOUND = {"channel_not_found", "user_not_found"}
_BAD_MESSAGE = {"no_text", "msg_too_long", "invalid_payload"}
_BAD_WEBHOOK = {"no_service", "no_service_id", "no_active_hooks", "invalid_token", "no_team", "team_disabled"}
_PERMANENT = _ARCHIVED | _NOT_FOUND | _BAD_MESSAGE | _BAD_WEBHOOK
_RATE_LIMITED = {"ratelimited", "rate_limited"}
_OPERATORS = re.compile(
    r"not_in_channel|not_authed|invalid_auth|account_inactive|token_(?:revoked|expired)|missing_scope"
    r"|not_allowed_token_type|no_permission|restricted_action\w*|ekm_access_denied|message_limit_exceeded"
)


class SlackSettings(Section):
    slack_token: Annotated[SecretStr, matching(r"[!-~]+", "a bot's token, such as xoxb-123")] | None = None
    slack_api_url: BaseUrl = "https://slack.com/api"


class Slack(Chat, UrlChannel):
    name = "slack"
    text_limit = 4000
    default_rates: ClassVar = {"slack.channel": Rate(1, 1)}

    def __init__(self, pools: Pools) -> None:
        super().__init__(pools)
        self._settings = load(SlackSettings)

    def parse(self, value: str) -> str:
        if _is_url(value):
            return super().parse(value)
        self._token()
        if _ID.fullmatch(value):
            return value.upper()
        if _NAME.fullmatch(value):
            return value.lower()
        raise ValueError("must be a channel's or user's id, such as C0123ABCD, a #channel, or a webhook URL")

    def measure(self, text: str) -> int:
        return utf16_length(_escape(text))

    def destination(self, address: str) -> str:
        return fingerprint(address)

    def rate_units(self, address: str) -> Mapping[str, str]:
        return {"slack.channel": fingerprint(address)}

    def display(self, address: str) -> str:
        return super().display(address) if _is_url(address) else address

    def secrets(self, address: str) -> Iterable[str]:
        if _is_url(address):
            return super().secrets(address)
        token = self._settings.slack_token
        return [token.get_secret_value(), token.get_secret_value().partition("-")[2]] if token else []

    async def _send(self, envelope: Envelope) -> Outcome:
        message = {"text": _escape(envelope.text), **_AS_TYPED}
        if _is_url(envelope.address):
            reply = await self._call_contact(envelope.address, message)
        else:
            reply = await self._call("chat.postMessage", {"channel": envelope.address, **message})
        match reply.json():
            case {"ok": True, "ts": str(timestamp)}:
                return Outcome.sent("ok", timestamp)
        if reply.accepted and not _error(reply):
            return Outcome.sent("ok")
        outcome = _failure(reply)
        # Unlike an id, a name may be that of an archived channel in the wrong workspace.
        outcome.dead_contact = _error(reply) in _ARCHIVED and not envelope.address.startswith("#")
        return outcome

    async def _verify(self) -> Outcome:
        reply = await self._call("auth.test", {})
        match reply.json():
            case {"ok": True}:
                return Outcome.sent("the token is valid")
        return _failure(reply)

    async def _call(self, method: str, payload: object) -> Reply:
        headers = {"Authorization": f"Bearer {self._token()}"}
        return await self._call_provider(f"{self._settings.slack_api_url}/{method}", payload, headers)

    def _token(self) -> str:
        if self._settings.slack_token is None:
            raise NotConfiguredError(self.name, "TIDINGS_SLACK_TOKEN, or give an incoming webhook's URL")
        return self._settings.slack_token.get_secret_value()


def _is_url(value: str) -> bool:
    return "://" in value


def _escape(text: str) -> str:
    """Disarms <!channel>, <@user> and disguised links. Slack decodes only these three entities."""
    return html.escape(text, quote=False)


def _error(reply: Reply) -> str:
    """The API and workflows name an error in JSON, mostly behind a 200; a webhook names it in plain text."""
    match reply.json():
        case {"error": str(error)} if error:
            return error
        case {"ok": False}:
            return reply.text
    text = reply.text
    return text if text in _PERMANENT or text in _RATE_LIMITED or _OPERATORS.fullmatch(text) else ""


def _failure(reply: Reply) -> Outcome:
    error = _error(reply)
    if error in _RATE_LIMITED:
        return reply.throttled(error)
    if error in _PERMANENT:
        return Outcome.permanent(reply.describe(error))
    if _OPERATORS.fullmatch(error):
        return Outcome.misconfigured(reply.describe(error))
    return reply.failure(error)
