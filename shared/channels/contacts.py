"""Contacts as they are typed into a request, a search or a setting."""

from collections.abc import Mapping
from contextlib import suppress

from shared.channels.base import Channel
from shared.model.errors import InvalidInputError
from shared.model.fields import printable, suggest
from shared.model.keys import contact_digest
from shared.model.notification import ERASED, Contact


def channel_named(name: str, channels: Mapping[str, Channel], field: str) -> Channel:
    if channel := channels.get(name):
        return channel
    raise InvalidInputError.of(
        field, f"there is no channel `{printable(name, 30)}`; {suggest(name, list(channels))}"
    )


def clean_contact(contact: Contact, channels: Mapping[str, Channel], path: str = "") -> Channel:
    """Puts the contact's value into its clean form, and returns its channel."""
    channel = channel_named(contact.type, channels, f"{path}type")
    try:
        address = channel.parse(contact.value)
    except ValueError as error:
        raise InvalidInputError.of(f"{path}value", str(error)) from None
    if address != contact.value:
        contact.value = address
    return channel


def read_typed_contact(text: str, channels: Mapping[str, Channel], field: str) -> Contact:
    """Reads `channel:address`, and cleans it."""
    kind, colon, value = (part.strip() for part in text.partition(":"))
    if not (colon and value):
        raise InvalidInputError.of(field, "must be `channel:address`, as in email:ops@example.com")
    try:
        contact = Contact.model_construct(type=kind.lower(), value=value)
        clean_contact(contact, channels)
    except InvalidInputError as error:
        raise InvalidInputError.of(field, error.faults[0].cause) from None
    return contact


def stored_forms(text: str, channels: Mapping[str, Channel]) -> dict[str, Contact]:
    """By digest, what an address may have been stored as. It may start with `channel:`."""
    kind, _, rest = text.partition(":")
    if named := channels.get(kind.strip().lower()):
        text, channels = rest, {named.name: named}
    forms = {}
    for channel in channels.values():
        # As typed, too: the channel may no longer be configured.
        address = text.strip()
        with suppress(ValueError):
            address = channel.parse(address)
        contact = Contact.model_construct(type=channel.name, value=address)
        forms[contact_digest(channel.name, channel.identity(address))] = contact
    return forms


def display(contact: Contact, channels: Mapping[str, Channel]) -> str:
    return contact.value if contact.value == ERASED else channels[contact.type].display(contact.value)
