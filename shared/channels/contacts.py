"""Contacts as they are typed into a request, a search or a setting."""

from collections.abc import Mapping

from shared.channels.base import Channel
from shared.channels.pasted import clean_pasted, split_channel
from shared.model.errors import InvalidInputError
from shared.model.fields import printable, read_with, suggest
from shared.model.notification import ERASED, Contact


def channel_named(name: str, channels: Mapping[str, Channel], field: str) -> Channel:
    if channel := channels.get(name):
        return channel
    raise InvalidInputError.of(
        field, f"there is no channel `{printable(name, 30)}`; {suggest(name, list(channels))}"
    )


def clean_contact(contact: Contact, channels: Mapping[str, Channel], path: str = "") -> Channel:
    """Puts the contact's value into its clean form, and returns its channel."""
    if not contact.type.isascii():
        contact.type = clean_pasted(contact.type)
    channel = channel_named(contact.type, channels, f"{path}type")
    address = read_with(channel.parse, clean_pasted(contact.value), f"{path}value")
    if address != contact.value:
        contact.value = address
    return channel


def read_typed_contact(text: str, channels: Mapping[str, Channel], field: str) -> Contact:
    """Reads `channel:address`, and cleans it."""
    kind, value = split_channel(text)
    if not (kind and value):
        raise InvalidInputError.of(field, "must be `channel:address`, as in email:ops@example.com")
    try:
        contact = Contact.model_construct(type=kind, value=value)
        clean_contact(contact, channels)
    except InvalidInputError as error:
        raise InvalidInputError.of(field, error.faults[0].cause) from None
    return contact


def stored_forms(text: str, channels: Mapping[str, Channel], *, strictly: bool = False) -> dict[str, Contact]:
    """By address hash, what an address may have been stored as. It may start with `channel:`.

    A search also takes it as typed, since its channel may no longer be configured. `strictly`, it must be readable.
    """
    kind, rest = split_channel(text)
    if named := channels.get(kind):
        text, channels = rest, {named.name: named}
    text = clean_pasted(text)
    forms, causes = {}, {}
    for channel in channels.values():
        address = text
        try:
            address = channel.parse(address)
        except ValueError as error:
            causes[channel.name] = str(error)
            if strictly:
                continue
        contact = Contact.model_construct(type=channel.name, value=address)
        forms[channel.address_hash(address)] = contact
    if not forms:
        likeliest = "webhook" if "://" in text else "email" if "@" in text else "sms"
        raise InvalidInputError.of("contact", causes[named.name if named else likeliest])
    return forms


def display(contact: Contact, channels: Mapping[str, Channel]) -> str:
    return contact.value if contact.value == ERASED else channels[contact.type].display(contact.value)
