"""Erases one person: cancels what is pending for them, and scrubs what is stored."""

import asyncio
import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Collection, Mapping
from itertools import starmap
from urllib.parse import unquote

from pydantic import Field

from shared.channels.base import Channel
from shared.channels.contacts import stored_forms
from shared.channels.pasted import clean_pasted, split_channel
from shared.db.database import Database
from shared.features.clients.service import find_client
from shared.features.clients.store import ClientStore
from shared.features.dead_letters.queue import SWEEP_TIMEOUT, Sweep
from shared.features.dead_letters.store import DeadLetterStore
from shared.features.privacy.deletion_store import DeletionStore
from shared.features.privacy.opt_outs import keep_opt_outs
from shared.features.recipients.changes import without_addresses
from shared.features.recipients.store import RecipientStore
from shared.features.suppressions.store import SuppressionStore
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.erasure import Addressed, Erasure, Person, Scrubbed
from shared.model.errors import ConflictError, InvalidInputError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.model.notification import DEFAULT_CLIENT, ERASED, Contact, NewerFormatError, Notification
from shared.model.recipient import Recipient, StoredContact
from shared.model.views import View

_PAGE = 100
#: An email address, a URL or an international number. Other addresses are bare ids, which could be anything.
_SELF_EVIDENT = re.compile(r".@.|://|^\s*\+")
# Where an address ends, by its kind.
_AS_WORD = r"(?<![^\W_]){}(?![^\W_])"
_AS_URL = r"(?<![^\W_]){}(?![\w@/?-]|\.\w)"
_AS_ADDRESS = r"(?<![\w.+@-]){}(?![\w@-]|\.\w)"
#: A shorter one could be an ordinary word.
_SHORTEST_BASE64 = 8


class Erased(View):
    notifications: int = 0
    cancelled: int = 0
    dead_letters: int = 0
    recipients: int = Field(
        default=0,
        exclude_if=lambda count: not count,
        description="That lost the contact. Absent if none did.",
    )


class Eraser:
    def __init__(
        self, database: Database, channels: Mapping[str, Channel], send_timeout: float, sweep: Sweep
    ) -> None:
        self._erasure = Erasure(database)
        self._cancellation = Cancellation(database, send_timeout)
        self._dead_letters = DeadLetterStore(database)
        self._clients = ClientStore(database)
        self._recipients = RecipientStore(database)
        self._suppressions = SuppressionStore(database)
        self._deletions = DeletionStore(database)
        self._channels = channels
        self._sweep = sweep

    async def erase(self, text: str, client: str | None) -> Erased:
        """Safe to repeat."""
        text = clean_pasted(text)
        if split_channel(text)[0] not in self._channels and not _SELF_EVIDENT.search(text):
            raise InvalidInputError.of(
                "contact", "could be on several channels; write it as `channel:address`"
            )
        forms = stored_forms(text, self._channels, strictly=True)
        if client is not None and client != DEFAULT_CLIENT:
            await find_client(self._clients, client)
        erased = Erased(recipients=await self._take_from_recipients(forms.keys(), client))
        for address_hash, contact in forms.items():
            await self._erase_contact(contact, client, erased)
            await self._erase_from_callback_urls(contact, client, erased)
            await self._erasure.forget_addresses([address_hash], client)
        if client is None:
            erased.dead_letters += await self._discard_mentions(forms.values())
        await self.finish(erased, always_unquote=client is None)
        return erased

    async def erase_sent_to(self, person: Person, erased: Erased) -> None:
        """A recipient's notifications, and the suppressed addresses that they had then and nobody else has."""
        while page := await self._erasure.sent_to(person, _PAGE):
            if cancelled := await self._cancel([row.key for row in page]):
                # They are read again, since a try may have changed their contacts.
                erased.cancelled += cancelled
                continue
            stored = (Notification.known_part_of(row.body) for row in page)
            hashes = {self._hash(contact) for each in stored if each.to for contact in each.contacts}
            hashes -= await self._recipients.held_by_others(person.client, person.key, hashes)
            await self._erasure.forget_addresses(hashes, person.client)
            await self._erase_page(page, None, person.client, erased)

    async def erase_unshared(self, client: str, stored: StoredContact, erased: Erased) -> None:
        """As `erase`, but it spares the notifications of recipients who used to have this contact."""
        contact, after = Contact(type=stored.type, value=stored.value), BEFORE_ALL_KEYS
        while page := await self._erasure.of_client(stored.hash, client, _PAGE, after):
            after = page[-1].key
            if theirs := [row for row in page if not self._is_anothers(row, contact)]:
                await self._erase_page(theirs, contact, client, erased)
        await self._erase_from_callback_urls(contact, client, erased)
        await self._erasure.forget_addresses([stored.hash], client)

    async def finish(self, erased: Erased, *, always_unquote: bool = False) -> None:
        """Removes the copies that alerts and `dlq` have."""
        if erased.notifications or always_unquote:
            await self._erasure.unquote()
        if erased.dead_letters:
            await self._sweep(SWEEP_TIMEOUT)

    async def _take_from_recipients(self, address_hashes: Collection[str], client: str | None) -> int:
        """First, so that nothing new picks the contact up."""

        async def take_from(owner: str, recipient: Recipient) -> None:
            held = [each for each in recipient.contacts if each.hash in address_hashes]
            await keep_opt_outs(self._suppressions, owner, recipient, held)
            await self._recipients.change_if_present(
                owner, recipient.id, lambda old: without_addresses(old, held, self._channels)
            )

        if holders := await self._recipients.holders(client, address_hashes):
            await asyncio.gather(*starmap(take_from, holders))
            await self._deletions.wait_for_readers(client)
        return len(holders)

    async def _erase_contact(
        self, contact: Contact, client: str | None, erased: Erased, about: list[str] | None = None
    ) -> None:
        """With `about`, only the callbacks about the notifications with those ids."""
        while page := await self._erasure.addressed_to(self._hash(contact), client, _PAGE, about):
            await self._erase_page(page, contact, client, erased)

    async def _erase_from_callback_urls(self, contact: Contact, client: str | None, erased: Erased) -> None:
        """Of other people's notifications. Not for a bare id, which there could be anything."""
        if "://" in contact.value or not _SELF_EVIDENT.search(contact.value):
            return
        words, after = re.findall("[A-Za-z0-9]+", contact.value), BEFORE_ALL_KEYS
        while page := await self._erasure.calling_back(words, client, _PAGE, after):
            after = page[-1].key
            if named := [row for row in page if _holds(row.callback_url, contact.value)]:
                await self._erase_page(named, contact, client, erased)

    async def _erase_page(
        self, page: list[Addressed], contact: Contact | None, client: str | None, erased: Erased
    ) -> None:
        """Without a contact, each is erased whole."""
        rows = [self._scrubbed(row, contact) for row in page]
        # First, as these rows are the only way to find their callbacks should this be cut short.
        if named := [row for row, new in zip(page, rows, strict=True) if new.drops_callback]:
            await self._erasure.stop_callbacks([row.key for row in named])
            for url in {row.callback_url or "" for row in named}:
                receiver = Contact(type="webhook", value=url)
                await self._erase_contact(receiver, client, erased, about=[row.id for row in named])
        erased.cancelled += await self._cancel([row.key for row in rows if row.whole])
        erased.dead_letters += await self._erasure.scrub(rows, self._hash(contact) if contact else None)
        erased.notifications += len(rows)

    def _hash(self, contact: Contact) -> str:
        return self._channels[contact.type].address_hash(contact.value)

    def _goes_to(self, notification: Notification, person: Contact) -> bool:
        same_channel = (each for each in notification.contacts if each.type == person.type)
        return self._hash(person) in map(self._hash, same_channel)

    def _is_anothers(self, row: Addressed, contact: Contact) -> bool:
        notification = Notification.known_part_of(row.body)
        return bool(notification.to) and self._goes_to(notification, contact)

    def _scrubbed(self, row: Addressed, person: Contact | None) -> Scrubbed:
        notification = Notification.known_part_of(row.body)
        if person is None or self._goes_to(notification, person):
            return _blanked(row, notification)
        try:
            notification = Notification.from_json(row.body, row.format)
        except NewerFormatError:
            raise ConflictError(
                "A newer version of Tidings stored some of it; erase with that version"
            ) from None
        self._channels[person.type].remove_other_address(notification, person.value)
        if drops_callback := _holds(row.callback_url, person.value):
            notification.callback_url = None
        return Scrubbed(row.key, notification.to_json(), False, drops_callback)

    async def _cancel(self, keys: list[str]) -> int:
        """Waits for calls under way, whose outcomes may quote the address."""
        try:
            return await self._cancellation.stop_and_wait(keys)
        except TimeoutError:
            raise ConflictError(
                "A notification for this contact is still on its way; erase again shortly"
            ) from None

    async def _discard_mentions(self, contacts: Collection[Contact]) -> int:
        """Of dead letters that never became notifications, and so have no index of contacts."""
        discarded, after = 0, BEFORE_ALL_KEYS
        while page := await self._erasure.rowless_bodies(after, _PAGE):
            after = page[-1][0]
            if ids := [row_id for row_id, body in page if _mentions(body, contacts)]:
                discarded += await self._dead_letters.discard(ids)
        return discarded


def _blanked(row: Addressed, notification: Notification) -> Scrubbed:
    blank = Notification.model_construct(
        id=notification.id,
        contacts=[Contact(type=contact.type, value=ERASED) for contact in notification.contacts],
        message=ERASED,
        correlation_id=notification.correlation_id,
    )
    drops_callback = any(_holds(row.callback_url, each.value) for each in notification.contacts)
    return Scrubbed(row.key, blank.to_json(), True, drops_callback)


def _mentions(body: bytes, contacts: Collection[Contact]) -> bool:
    """A bare id counts only in a body that names its channel too."""
    text = body.decode(errors="replace")
    known = (
        each for each in contacts if _SELF_EVIDENT.search(each.value) or f'"{each.type}"' in text.lower()
    )
    return any(_holds(text, each.value) for each in known)


def _holds(text: str | None, address: str) -> bool:
    """In any letter case, and percent-encoded, as JSON or as base64. A phone number may lack its `+`.

    Part of a longer address does not count, since that is someone else's.
    """
    bare = address.removeprefix("+")
    spellings = {unquote(unquote(bare)), bare.replace("+", " "), json.dumps(bare)[1:-1]}
    bounds = _AS_WORD if address.startswith("+") else _AS_URL if "://" in address else _AS_ADDRESS
    encoded = {encode(address.encode()).decode().rstrip("=") for encode in (b64encode, urlsafe_b64encode)}
    patterns = [bounds.format(re.escape(each)) for each in spellings]
    patterns += [_AS_WORD.format(re.escape(each)) for each in encoded if len(each) >= _SHORTEST_BASE64]
    decoded = unquote(unquote(text or ""))
    return any(re.search(pattern, decoded, re.IGNORECASE) for pattern in patterns)
