"""Text messages to phone numbers."""

from typing import Annotated

from pydantic import AfterValidator

from shared.channels.base import Channel
from shared.channels.settings import ChannelSettings
from shared.channels.text import utf16_length
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification
lazy from shared.channels.phone import REGIONS, clean_number

TEXT_LIMIT = 1600


def _region(text: str) -> str:
    if text.upper() not in REGIONS:
        raise ValueError("must be a country's two-letter code, such as US")
    return text.upper()


class SmsSettings(ChannelSettings):
    sms_region: Annotated[str, AfterValidator(_region)] | None = None


class Sms(Channel):
    name = "sms"

    def __init__(self, settings: SmsSettings) -> None:
        super().__init__(settings)
        self._region = settings.sms_region

    def _parse(self, value: str) -> str:
        return clean_number(value, self._region)

    def check(self, notification: Notification) -> None:
        if (length := utf16_length(notification.message)) > TEXT_LIMIT:
            cause = f"is {length} characters long (an emoji counts as two), and an SMS holds {TEXT_LIMIT}"
            raise InvalidInputError.of("message", cause)
