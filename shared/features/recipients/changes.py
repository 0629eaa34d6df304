"""What each kind of change makes of a recipient. No I/O: the store repeats one that has been overtaken."""

import secrets
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from shared.channels.base import Channel
from shared.channels.contacts import clean_contact
from shared.model import exact_json
from shared.model.errors import ConflictError, InvalidInputError
from shared.model.fields import read_with
from shared.model.notification import MAX_CONTACTS, Contact
from shared.model.recipient import MAX_RECIPIENT_BYTES, Recipient, StoredContact
from shared.model.recipient_change import GivenContact, RecipientChange, read_given

DEFAULT_OVERLAP = 24 * 3600.0


def clean(change: RecipientChange, channels: Mapping[str, Channel], path: str = "") -> None:
    """Puts its contacts into their clean form. One that is given twice keeps its first place."""
    if change.contacts:
        for index, given in enumerate(change.contacts):
            clean_given(given, channels, f"{path}contacts[{index}].")
        first = {given.hash: given for given in reversed(change.contacts)}
        change.contacts = [given for given in change.contacts if first[given.hash] is given]


def clean_given(given: GivenContact, channels: Mapping[str, Channel], path: str = "") -> None:
    contact = Contact(type=given.type, value=given.value)
    channel = clean_contact(contact, channels, path)
    if contact.value != given.value:
        given.name = read_with(channel.display_name, given.value, f"{path}value")
    given.type, given.value, given.hash = channel.name, contact.value, channel.address_hash(contact.value)
    given.is_device = channel.is_device


def changed(old: Recipient | None, change: RecipientChange) -> Recipient:
    new = replace(old or Recipient(change.id, secrets.token_urlsafe(9), 0), **change.profile)
    if change.replaces_data or change.data:
        data = {} if change.replaces_data else exact_json.loads(new.data)
        data |= change.data or {}
        new.data = msgspec.Raw(
            exact_json.dumps({key: each for key, each in data.items() if each is not None})
        )
    if change.contacts is not None:
        new.contacts = _replaced(new.contacts, change.contacts)
    return new


def give_devices_to_last(batch: Sequence[RecipientChange]) -> None:
    """Of several people who are given one token, only the last stores it, whoever had it before."""
    owners: dict[str, str] = {}
    for change in reversed(batch):
        for given in change.contacts or ():
            if given.is_device:
                given.is_taken = owners.setdefault(given.hash, change.id) != change.id


def with_contact(old: Recipient, given: GivenContact) -> Recipient:
    """A device that they already have is registered again."""
    contacts = {contact.hash: contact for contact in old.contacts}
    contacts[given.hash] = _stored(None if given.is_device else contacts.get(given.hash), given)
    return replace(old, contacts=tuple(contacts.values()))


def without_contact(old: Recipient, address_hash: str) -> Recipient:
    return replace(old, contacts=tuple(contact for contact in old.contacts if contact.hash != address_hash))


def without_registration(old: Recipient, seen: StoredContact) -> Recipient:
    """The device stays if they have registered it again since it was `seen`."""
    return without_contact(old, seen.hash) if seen in old.contacts else old


def without_addresses(
    old: Recipient, contacts: Sequence[StoredContact], channels: Mapping[str, Channel]
) -> Recipient:
    """Also without each key or value of `data`, at any depth, that is one of them in any spelling."""
    hashes, types = {each.hash for each in contacts}, {each.type for each in contacts}

    def is_address(value: Any) -> bool:
        for channel in types:
            with suppress(InvalidInputError):
                clean_given(given := read_given({"type": channel, "value": value}), channels)
                if given.hash in hashes:
                    return True
        return False

    def scrubbed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: scrubbed(v) for key, v in value.items() if not (is_address(key) or is_address(v))}
        return (
            [scrubbed(each) for each in value if not is_address(each)] if isinstance(value, list) else value
        )

    data = msgspec.Raw(exact_json.dumps(scrubbed(exact_json.loads(old.data))))
    return replace(old, data=data, contacts=tuple(each for each in old.contacts if each.hash not in hashes))


def check_rotation(contact: StoredContact, secret: str | None, overlap: float) -> None:
    """Only two secrets sign, so a third would drop one that the receiver may still rely on."""
    is_third = not secret or secret not in (contact.secret, contact.old_secret)
    if is_third and overlap and (contact.old_secret_until or 0) > time.time():
        raise ConflictError(
            "The last rotation's overlap has not ended. Read its secret from the recipient; to rotate again, "
            "first end the overlap by posting that `secret` with an `overlap` of `0s`"
        )


def rotated(contact: StoredContact, secret: str | None, overlap: float) -> StoredContact:
    """The same secret again leaves the overlap as it is, unless it comes with none."""
    if secret and secret == contact.secret and overlap:
        return contact
    old, until = (contact.secret, time.time() + overlap) if contact.secret and overlap else (None, None)
    new = secret or f"whsec_{b64encode(secrets.token_bytes(24)).decode()}"
    return replace(contact, secret=new, old_secret=old, old_secret_until=until)


def next_version(old: Recipient | None, new: Recipient) -> Recipient:
    """`old` itself if nothing has changed."""
    if old and new == old:
        return old
    if len(new.to_json()) > MAX_RECIPIENT_BYTES:
        for part, size in _sizes(new).items():
            # What makes one smaller must always work.
            if size > MAX_RECIPIENT_BYTES and size > (_sizes(old)[part] if old else 0):
                raise InvalidInputError.of("", f"{part} would be larger than {MAX_RECIPIENT_BYTES:,} bytes")
    if len(new.contacts) > MAX_CONTACTS:
        raise InvalidInputError.of("contacts", f"would be more than {MAX_CONTACTS}; remove one first")
    return replace(new, version=new.version + 1)


def _sizes(recipient: Recipient) -> dict[str, int]:
    """Preferences are counted apart, so that nothing else can keep a person from unsubscribing."""
    return {
        "The recipient": len(replace(recipient, preferences={}).to_json()),
        "The preferences": len(msgspec.json.encode(recipient.preferences)),
    }


def _replaced(old: Sequence[StoredContact], given: Sequence[GivenContact]) -> tuple[StoredContact, ...]:
    """Only those of the given types. If others stay, each type keeps its place, which is its priority."""
    known, types = {contact.hash: contact for contact in old}, {each.type for each in given}
    new = [_stored(known.get(each.hash), each) for each in given if not each.is_taken]
    if not (kept := [contact for contact in old if given and contact.type not in types]):
        return tuple(new)
    order = list(dict.fromkeys(contact.type for contact in (*old, *new)))
    return tuple(sorted(kept + new, key=lambda contact: order.index(contact.type)))


def _stored(old: StoredContact | None, given: GivenContact) -> StoredContact:
    if old:
        contact = replace(old, value=given.value, name=given.name)
    else:
        contact = StoredContact(given.type, given.value, given.hash, given.name)
        contact.registered_at = time.time() if given.is_device else None
    if given.type == "webhook" and (given.secret or not contact.secret):
        return rotated(contact, given.secret, DEFAULT_OVERLAP)
    return contact
