"""The chat channels. The subject goes above the message, and long text goes in parts."""

import html
import re
from collections.abc import Sequence
from typing import ClassVar

from pydantic_core import to_json

from shared.channels.base import Channel
from shared.channels.text import split, utf16_length
from shared.channels.url import UrlChannel, is_url
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification

_TELEGRAM_ID = re.compile(r"-?[0-9]{1,18}")
_TELEGRAM_NAME = re.compile(r"(?:@|(?:https?://)?t\.me/)([a-z][a-z0-9_]{2,31})/?")
# In lower case, only its length and a digit tell an id from a channel's name.
_SLACK_ID = re.compile(r"[CDGUW][A-Z0-9]{2,20}|[cdguw][0-9][a-z0-9]{7,19}")
_SLACK_NAME = re.compile(r"#[\w.-]{1,80}")
# Each match ends in the one character that needs a backslash.
DISCORD_MARKUP = re.compile(r"[\\*_~`|\[<]|^ *(?:[>#+-]|[0-9]+\.(?= ))", re.MULTILINE)


class Chat(Channel):
    text_limit: ClassVar[int]

    def measure(self, text: str) -> int:
        """What `text` counts toward the limit, once escaped. At least its length, and more for more text."""
        return utf16_length(text)

    def check(self, notification: Notification) -> None:
        if _whole_text(notification).isspace():
            raise InvalidInputError.of("message", f"holds only white space, which {self.name} refuses")

    def parts(self, notification: Notification) -> Sequence[str]:
        return split(_whole_text(notification), self.text_limit, self.measure)


class Telegram(Chat):
    name = "telegram"
    text_limit = 4096

    def _parse(self, value: str) -> str:
        if _TELEGRAM_ID.fullmatch(value) and int(value):
            return str(int(value))
        if name := _TELEGRAM_NAME.fullmatch(value.lower()):
            return f"@{name[1]}"
        raise ValueError("must be a chat id, such as 123456 or -100123456, or a public @channel")


class Slack(Chat, UrlChannel):
    name = "slack"
    text_limit = 4000

    def unconfigured(self, address: str) -> str:
        cause = "" if is_url(address) else super().unconfigured(address)
        return cause and f"{cause}, or give an incoming webhook's URL"

    def _parse(self, value: str) -> str:
        if is_url(value):
            return super()._parse(value)
        if _SLACK_ID.fullmatch(value):
            return value.upper()
        if _SLACK_NAME.fullmatch(value):
            return value.lower()
        raise ValueError("must be a channel's or user's id, such as C0123ABCD, a #channel, or a webhook URL")

    def measure(self, text: str) -> int:
        return utf16_length(escape_for_slack(text))


class Discord(Chat, UrlChannel):
    name = "discord"
    text_limit = 2000

    def measure(self, text: str) -> int:
        return utf16_length(text) + len(DISCORD_MARKUP.findall(text))


class Teams(Chat, UrlChannel):
    name = "teams"
    text_limit = 24_000  # bytes; Teams takes about 28 KB, card included, and drops more unseen

    def measure(self, text: str) -> int:
        # Microsoft does not say in which encoding it counts.
        return max(len(to_json(text)), len(text.encode("utf-16-le")))


class Bitrix(Chat):
    name = "bitrix"
    text_limit = 10_000  # Bitrix24 documents none

    def _parse(self, value: str) -> str:
        if not re.fullmatch(r"[0-9]{1,18}", value) or not int(value):
            raise ValueError("must be a Bitrix24 user's id, such as 42")
        return str(int(value))


def escape_for_slack(text: str) -> str:
    """Escapes <!channel>, <@user> and disguised links. Slack decodes only these three entities."""
    return html.escape(text, quote=False)


def _whole_text(notification: Notification) -> str:
    subject = notification.subject
    return f"{subject}\n\n{notification.message}" if subject else notification.message
