"""Creates, changes and finds a client's recipients."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import BeforeValidator, Field

from shared.channels.base import Channel
from shared.channels.contact_search import read_contact_search
from shared.features.capacity.threads import in_thread
from shared.features.recipients import changes
from shared.features.recipients.devices import Devices
from shared.features.recipients.store import Changed, RecipientStore, existing
from shared.features.recipients.topics import read_topic
from shared.features.recipients.views import RecipientQuery, RecipientView, view_of
from shared.model.errors import InvalidInputError, NotFoundError
from shared.model.fields import build
from shared.model.filters import Filters, Text
from shared.model.recipient import Recipient, StoredContact
from shared.model.recipient_change import (
    GivenContact,
    RecipientChange,
    check_secret,
    read_change,
    read_given,
    read_recipient_id,
)
from shared.model.units import parse_duration
from shared.model.views import Page, paged

_MAX_OVERLAP = 30 * 24 * 3600


class Rotation(Filters):
    value: Text = Field(description="The webhook's URL.")
    secret: Text | None = Field(default=None, description="The new one. Generated if absent.")
    overlap: Annotated[
        float, BeforeValidator(lambda text: parse_duration(str(text)), str), Field(le=_MAX_OVERLAP)
    ] = Field(
        default=changes.DEFAULT_OVERLAP,
        description="How long the old one signs too, as `24h`. `0s` ends it now. "
        "While it does, a third secret is a 409 unless this is `0s`.",
    )


@dataclass
class Recipients:
    """Ids and `raw` are as the user gave them; what is wrong with them is raised as InvalidInputError."""

    store: RecipientStore
    devices: Devices
    channels: Mapping[str, Channel]

    async def save(self, client: str, given_id: str, raw: Any, *, replaces: bool) -> Changed:
        change = read_change(raw, known_id=read_recipient_id(given_id, "id"), replaces=replaces)
        changes.clean(change, self.channels)
        return await self.apply(client, change)

    async def save_all(self, client: str, items: Sequence[Any]) -> list[Changed | InvalidInputError]:
        """Each as PATCH would. One that is refused stops no other."""

        async def apply(change: RecipientChange | InvalidInputError) -> Changed | InvalidInputError:
            try:
                return change if isinstance(change, InvalidInputError) else await self.apply(client, change)
            except InvalidInputError as error:
                return error

        read = await in_thread(client, lambda: list(map(self._read, items)))
        changes.give_devices_to_last([each for each in read if isinstance(each, RecipientChange)])
        return await asyncio.gather(*map(apply, read))

    async def apply(self, client: str, change: RecipientChange) -> Changed:
        """Its contacts must be clean."""
        result = await self.store.change(client, change.id, lambda old: changes.changed(old, change))
        await self.devices.take_from_others(client, change.contacts)
        return result

    async def get(self, client: str, given_id: str) -> Recipient:
        return existing(await self.store.get((client, read_recipient_id(given_id, "id"))))

    async def page(self, client: str, query: RecipientQuery) -> Page[RecipientView]:
        search = await read_contact_search(query.contact, self.channels)
        found = await self.store.page(
            client,
            query.cursor or "",
            query.limit + 1,
            address_hashes=search.address_hashes + search.guesses,
            topic=query.topic and read_topic(query.topic, "topic"),
        )
        if search.fault and not (found or query.cursor):
            raise InvalidInputError.of("contact", search.fault)
        people = [each.recipient for each in found]
        return paged(
            people, query.limit, lambda each: each.id, lambda each: view_of(each, with_secrets=False)
        )

    async def add_contact(self, client: str, given_id: str, raw: Any) -> Recipient:
        given = self._read_contact(raw)
        recipient = await self.change(client, given_id, lambda old: changes.with_contact(old, given))
        await self.devices.take_from_others(client, [given])
        return recipient

    async def remove_contact(self, client: str, given_id: str, raw: Any) -> Recipient:
        """Safe to repeat."""
        given = read_given(raw)

        def remove(old: Recipient) -> Recipient:
            # As it is stored, it can be removed even if its channel is no longer configured.
            if not (contact := old.contact(given.type, given.value)):
                changes.clean_given(given, self.channels)
            return changes.without_contact(old, contact.hash if contact else given.hash)

        return await self.change(client, given_id, remove)

    async def rotate_secret(self, client: str, given_id: str, raw: Any) -> StoredContact:
        rotation = build(Rotation, raw)
        if rotation.secret:
            check_secret(rotation.secret, "secret")
        wanted = self._read_contact({"type": "webhook", "value": rotation.value}).hash

        def rotate(old: Recipient) -> Recipient:
            if not (webhook := next((each for each in old.contacts if each.hash == wanted), None)):
                raise NotFoundError("This recipient has no such webhook")
            changes.check_rotation(webhook, rotation.secret, rotation.overlap)
            contacts = [
                changes.rotated(each, rotation.secret, rotation.overlap) if each.hash == wanted else each
                for each in old.contacts
            ]
            return replace(old, contacts=tuple(contacts))

        return next(
            each for each in (await self.change(client, given_id, rotate)).contacts if each.hash == wanted
        )

    async def change(self, client: str, given_id: str, apply: Callable[[Recipient], Recipient]) -> Recipient:
        """Of one that exists."""
        recipient_id = read_recipient_id(given_id, "id")
        return (await self.store.change(client, recipient_id, lambda old: apply(existing(old)))).new

    def _read(self, raw: Any) -> RecipientChange | InvalidInputError:
        try:
            changes.clean(change := read_change(raw), self.channels)
        except InvalidInputError as error:
            return InvalidInputError(error.faults)
        return change

    def _read_contact(self, raw: Any) -> GivenContact:
        changes.clean_given(given := read_given(raw), self.channels)
        return given
