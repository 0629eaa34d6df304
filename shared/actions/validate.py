"""Turns a decoded JSON value into a notification that its channels can carry."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shared.channels.base import Channel
from shared.model.errors import InvalidInputError
from shared.model.fields import printable, suggest
from shared.model.intake import read_notification
from shared.model.notification import Contact, Notification


def validate(raw: Any, channels: Mapping[str, Channel]) -> Notification:
    notification = read_notification(raw)
    distinct: dict[tuple[str, str], Contact] = {}
    for index, contact in enumerate(notification.contacts):
        channel = channels.get(contact.type)
        if channel is None:
            cause = f"there is no channel `{printable(contact.type, 30)}`; {suggest(contact.type, list(channels))}"
            raise InvalidInputError.of(f"contacts[{index}].type", cause)
        try:
            address = channel.parse(contact.value)
        except ValueError as error:
            raise InvalidInputError.of(f"contacts[{index}].value", str(error)) from None
        if address != contact.value:
            contact.value = address
        channel.check(notification)
        distinct.setdefault((contact.type, channel.identity(address)), contact)
    if len(distinct) < len(notification.contacts):
        notification.contacts = list(distinct.values())
    return notification


def spellings_of(address: str, channels: Mapping[str, Channel]) -> list[str]:
    """The stored forms that an address typed into a search may have. It may start with `channel:`."""
    kind, _, rest = address.partition(":")
    if channel := channels.get(kind.strip().lower()):
        address, channels = rest, {channel.name: channel}
    spellings = {address.strip()}
    for channel in channels.values():
        with suppress(ValueError):
            spellings.add(channel.parse(address.strip()))
    return sorted(spellings)
