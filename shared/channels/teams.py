"""Microsoft Teams, through a Workflows webhook. Its 202 means only that the flow has started."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic_core import to_json

from shared.channels.base import Envelope, fingerprint
from shared.channels.chat import Chat
from shared.channels.http_channel import UrlChannel
from shared.channels.reply import Reply
from shared.model.outcome import Outcome
from shared.model.units import Rate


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
        return _outcome(await self._call_contact(envelope.address, message, body_wait=0.5))


def _outcome(reply: Reply) -> Outcome:
    match reply.json():
        case {"error": {"code": str(code)}}:
            # Its owner can turn a flow on again, or open it to callers without a token.
            if reply.status in (400, 404, 413) and code != "WorkflowTriggerIsNotEnabled":
                return Outcome.permanent(reply.describe())
            return reply.failure(reply.text)
    return Outcome.sent(f"HTTP {reply.status}") if reply.ok else reply.failure()
