"""Email: its addresses, senders, copies and attachments."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from shared.channels.base import Channel
from shared.channels.email.address import clean_address, split_name
from shared.channels.email.attachments import check_attachments
from shared.channels.email.parties import Senders, allowed_sender, check_recipients, copies_of, read_party
from shared.channels.links import Links
from shared.channels.settings import ChannelSettings
from shared.model.errors import InvalidInputError
from shared.model.notification import ERASED, Notification
from shared.settings import CommaList


def _sender(text: str) -> str:
    clean_address(text, any_host=True)
    return text


class EmailSettings(ChannelSettings):
    email_from: Annotated[str, AfterValidator(_sender)] | None = None
    email_senders: CommaList[Annotated[str, AfterValidator(allowed_sender)]] = Field(default=[])


class Email(Channel):
    name = "email"
    carries_attachments = True

    def __init__(self, settings: EmailSettings) -> None:
        super().__init__(settings)
        self.links = Links(settings)
        if settings.email_from:
            self.senders = Senders(settings.email_from, settings.email_senders)

    def _parse(self, value: str) -> str:
        return clean_address(value)

    def display_name(self, value: str) -> str | None:
        return read_party(value).name or None

    def identity(self, address: str) -> str:
        return address.lower()

    def clean(self, notification: Notification) -> None:
        self.senders.check(notification)
        check_recipients(notification)
        if notification.attachments:
            check_attachments(notification.attachments)

    def check(self, notification: Notification) -> None:
        self.clean(notification)
        if notification.may_unsubscribe and self.links.unavailable:
            raise InvalidInputError.of("category", self.links.unavailable)
        if notification.may_unsubscribe and (notification.cc or notification.bcc):
            cause = "cannot go with `cc` or `bcc`, whose readers would get the contact's unsubscribe link"
            raise InvalidInputError.of("category", cause)

    def copies(self, notification: Notification) -> Sequence[str]:
        return copies_of(notification)

    def other_addresses(self, notification: Notification) -> Sequence[str]:
        reply_to = [split_name(notification.reply_to)[1]] if notification.reply_to else []
        return [*copies_of(notification), *reply_to]

    def remove_other_address(self, notification: Notification, address: str) -> None:
        def scrubbed(written: str) -> str:
            return ERASED if self.identity(split_name(written)[1]) == self.identity(address) else written

        notification.cc = notification.cc and list(map(scrubbed, notification.cc))
        notification.bcc = notification.bcc and list(map(scrubbed, notification.bcc))
        if notification.reply_to and scrubbed(notification.reply_to) == ERASED:
            notification.reply_to = None
