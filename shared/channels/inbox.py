"""A recipient's in-app inbox. Its address is their id."""

from shared.channels.base import Channel
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification
from shared.model.recipient import INBOX, inbox_hash


class Inbox(Channel):
    name = INBOX

    def _parse(self, value: str) -> str:
        raise ValueError("the inbox has no address; send with `to`, and name `inbox` in `channels`")

    def address_hash(self, address: str) -> str:
        return inbox_hash(address)

    def check(self, notification: Notification) -> None:
        if notification.sensitive:
            raise sensitive_in_inbox()


def sensitive_in_inbox() -> InvalidInputError:
    return InvalidInputError.of("sensitive", "cannot go with the `inbox` channel, which keeps its items")
