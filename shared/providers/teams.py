"""Microsoft Teams, through a Workflows webhook. Its 202 means only that the flow has started."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from pydantic_core import to_json

from shared.channels.base import Envelope, fingerprint
from shared.channels.chat import Chat
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.reply import Reply
from shared.providers.http_provider import UrlChannel

_REFUSED = (400, 404, 413)
# An Office 365 connector answers 200 whatever happened, and gives the real status in its text.
_CONNECTOR_ERROR = re.compile(r"HTTP error ([45][0-9]{2})\b", re.IGNORECASE)


class Teams(Chat, UrlChannel):
    name = "teams"
    text_limit = 24_000  # bytes; Teams takes about 28 KB, card included, and drops more unseen
    default_rates: ClassVar = {"teams.webhook": Rate(25, 300)}

    def measure(self, text: str) -> int:
        # Microsoft does not say in which encoding it counts.
        return max(len(to_json(text)), len(text.encode("utf-16-le")))

    def destination(self, address: str) -> str:
        return fingerprint(address)

    def rate_units(self, address: str) -> Mapping[str, str]:
        return {"teams.webhook": fingerprint(address)}

    async def _send(self, envelope: Envelope) -> Outcome:
        # A TextRun, unlike a TextBlock, is not read as Markdown.
        block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": envelope.text}]}
        attachment = {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": None,
            "content": {"type": "AdaptiveCard", "version": "1.2", "body": [block]},
        }
        message = {"type": "message", "attachments": [attachment]}
        return _outcome(await self._call_contact(envelope.address, message, body_wait=2))


def _outcome(reply: Reply) -> Outcome:
    match reply.json():
        case {"error": {"code": str(code)}}:
            # Its owner can turn a flow on again, or open it to callers without a token.
            if reply.status in _REFUSED and code != "WorkflowTriggerIsNotEnabled":
                return Outcome.permanent(reply.describe())
            return reply.failure(reply.text)
    if reply.ok and (error := _CONNECTOR_ERROR.search(reply.text)):
        real = replace(reply, status=int(error[1]))
        return Outcome.permanent(real.describe()) if real.status in _REFUSED else real.failure()
    if "delivery failed" in reply.text.lower():
        return reply.failure(reply.text)
    return Outcome.sent(f"HTTP {reply.status}") if reply.accepted else reply.failure()
