"""Slack: a channel through the operator's bot, or the URL of an incoming webhook or a workflow."""

import re
from collections.abc import Iterable
from typing import Annotated, ClassVar

from pydantic import SecretStr

from shared.channels.chat import Slack, escape_for_slack
from shared.channels.settings import BaseUrl, ChannelSettings, matching, reveal
from shared.channels.url import is_url
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.http import Pools
from shared.net.reply import Reply
from shared.providers.base import Envelope
from shared.providers.http_provider import UrlProvider

_AS_TYPED = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}

_ARCHIVED = {"is_archived", "channel_is_archived"}
# Another workspace's token gives these too, and so does a private channel that has not invited the bot.
_NOT_FOUND = {"channel_not_found", "user_not_found"}
_BAD_MESSAGE = {"no_text", "msg_too_long", "invalid_payload"}
_BAD_WEBHOOK = {"no_service", "no_service_id", "no_active_hooks", "invalid_token", "no_team", "team_disabled"}
_PERMANENT = _ARCHIVED | _NOT_FOUND | _BAD_MESSAGE | _BAD_WEBHOOK
_RATE_LIMITED = {"ratelimited", "rate_limited"}
_ACCOUNT_FAULTS = re.compile(
    r"not_authed|invalid_auth|account_inactive|token_(?:revoked|expired)|missing_scope"
    r"|not_allowed_token_type|message_limit_exceeded"
)
_SET_UP_FAULTS = re.compile(
    rf"{_ACCOUNT_FAULTS.pattern}|not_in_channel|no_permission|restricted_action\w*|ekm_access_denied"
)


class SlackSettings(ChannelSettings):
    required = ("slack_token",)

    slack_token: Annotated[SecretStr, matching(r"[!-~]+", "a bot's token, such as xoxb-123")] | None = None
    slack_api_url: BaseUrl = "https://slack.com/api"


class SlackProvider(UrlProvider):
    channel_type = Slack
    settings_type = SlackSettings
    default_rates: ClassVar = {"slack.channel": Rate(1, 1)}

    def __init__(self, settings: SlackSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        self._token, self._url = reveal(settings.slack_token), settings.slack_api_url

    def secrets(self, address: str) -> Iterable[str]:
        return super().secrets(address) if is_url(address) else [self._token, self._token.partition("-")[2]]

    async def _send(self, envelope: Envelope) -> Outcome:
        message = {"text": escape_for_slack(envelope.text), **_AS_TYPED}
        if is_url(envelope.address):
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
        headers = {"Authorization": f"Bearer {self._token}"}
        return await self._call_provider(f"{self._url}/{method}", payload, headers)


def _error(reply: Reply) -> str:
    """The API and workflows name an error in JSON, mostly behind a 200; a webhook names it in plain text."""
    match reply.json():
        case {"error": str(error)} if error:
            return error
        case {"ok": False}:
            return reply.text
    text = reply.text
    return text if text in _PERMANENT or text in _RATE_LIMITED or _SET_UP_FAULTS.fullmatch(text) else ""


def _failure(reply: Reply) -> Outcome:
    error = _error(reply)
    if error in _RATE_LIMITED:
        return reply.throttled(error)
    if error in _PERMANENT:
        return Outcome.permanent(reply.describe(error))
    if _SET_UP_FAULTS.fullmatch(error):
        return Outcome.misconfigured(
            reply.describe(error), account_wide=bool(_ACCOUNT_FAULTS.fullmatch(error))
        )
    if error == "service_unavailable":
        return Outcome.transient(reply.describe(error), account_wide=True)
    return reply.failure(error)
