"""Discord's webhooks."""

import re
from typing import ClassVar

from shared.channels.chat import DISCORD_MARKUP, Discord
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.reply import Reply
from shared.providers.base import Envelope, fingerprint
from shared.providers.http_provider import UrlProvider

# Discord reads no markup inside a link, so there a backslash would stay and break it.
_LINK_OR_MARKUP = re.compile(rf"""(https?://[^\s<]+[^\s<.,:;"')\]])|{DISCORD_MARKUP.pattern}""", re.MULTILINE)
# Discord's edge may block a client that does not name itself in this form.
_HEADERS = {"User-Agent": "DiscordBot (Tidings, 1)"}
_NO_LINK_PREVIEWS = 4
_UNKNOWN_CHANNEL, _UNKNOWN_WEBHOOK, _BLOCKED_BY_EDGE, _LOCKED_THREAD = 10003, 10015, 40333, 160005


class DiscordProvider(UrlProvider):
    channel_type = Discord
    default_rates: ClassVar = {"discord": Rate(50, 1), "discord.webhook": Rate(5, 2)}

    def destination(self, address: str) -> str:
        # The threads of one webhook, which differ in their query, share its limit.
        return fingerprint(address.partition("?")[0])

    async def _send(self, envelope: Envelope) -> Outcome:
        message = {
            "content": _LINK_OR_MARKUP.sub(_escape, envelope.text),
            "allowed_mentions": {"parse": []},
            "flags": _NO_LINK_PREVIEWS,
        }
        # Without `wait`, Discord answers 204 even when it drops the message.
        reply = await self._call_contact(envelope.address, message, _HEADERS, query={"wait": "true"})
        match reply.json():
            case {"id": str(message_id)} if reply.ok:
                return Outcome.sent(provider_id=message_id)
            case {"retry_after": seconds} if reply.status == 429:
                return reply.throttled("too many requests", asked=seconds)
            case {"code": int(code), "message": str(text)}:
                return _failure(reply, code, f"{text} ({code})")
        return Outcome.sent(f"HTTP {reply.status}") if reply.accepted else reply.failure()


def _escape(match: re.Match[str]) -> str:
    return match[1] or f"{match[0][:-1]}\\{match[0][-1]}"


def _failure(reply: Reply, code: int, cause: str) -> Outcome:
    if reply.status in (400, 401, 403, 404, 413) and code not in (_BLOCKED_BY_EDGE, _LOCKED_THREAD):
        # The URL is the whole of the set-up, so no setting of ours can cause these.
        return Outcome.permanent(
            reply.describe(cause), dead_contact=code in (_UNKNOWN_CHANNEL, _UNKNOWN_WEBHOOK)
        )
    return reply.failure(cause)
