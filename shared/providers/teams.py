"""Microsoft Teams, through a Workflows webhook. Its 202 means only that the flow has started."""

import re
from dataclasses import replace
from typing import ClassVar

from shared.channels.chat import Teams
from shared.model.outcome import Outcome
from shared.model.units import Rate
from shared.net.reply import Reply
from shared.providers.base import Envelope
from shared.providers.http_provider import UrlProvider

_REFUSED = (400, 404, 413)
# An Office 365 connector answers 200 whatever happened, and gives the real status in its text.
_CONNECTOR_ERROR = re.compile(r"HTTP error ([45][0-9]{2})\b", re.IGNORECASE)


class TeamsProvider(UrlProvider):
    channel_type = Teams
    default_rates: ClassVar = {"teams.webhook": Rate(25, 300)}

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
