"""Shows and changes what a person wants to get, for the API, their own app and the preference page alike."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shared.channels.base import Channel
from shared.channels.links import OptOut, RecipientLink
from shared.features.categories.service import Categories
from shared.features.preferences import changes
from shared.features.preferences.changes import Change, Choices, Timing
from shared.features.preferences.store import OptOutStore
from shared.features.preferences.switches import Entry, Person, Switches
from shared.features.recipients.changes import next_version
from shared.features.recipients.service import Recipients
from shared.features.suppressions.filters import EVERYTHING
from shared.model.errors import InvalidInputError, NotFoundError
from shared.model.keys import new_key
from shared.model.recipient import EVERY_CATEGORY, Recipient, StoredContact
from shared.model.suppression import Suppression, SuppressionReason


@dataclass
class PreferenceService:
    recipients: Recipients
    categories: Categories
    opt_outs: OptOutStore
    channels: Mapping[str, Channel]

    async def person(self, client: str, given_id: str) -> Person:
        return Person.of(client, await self.recipients.get(client, given_id))

    async def linked(self, link: OptOut | RecipientLink) -> Person:
        """Raises NotFoundError once its recipient has been deleted."""
        if isinstance(link, OptOut):
            hashed = self.channels["email"].address_hash(link.address)
            return Person(link.client, [StoredContact("email", link.address, hashed)])
        return Person.of(link.client, _same(await self.recipients.get(link.client, link.id), link.key))

    async def switches(self, person: Person, *also: str) -> Switches:
        """`also` names categories to include even if they were never defined."""
        entries = await self.opt_outs.entries(person)
        categories = dict(await self.categories.defined(person.client, limit=changes.MAX_CATEGORIES))
        named = {*also, *person.preferences, *(entry.category for entry in entries)}
        others = sorted(named - {"", EVERY_CATEGORY, *categories})
        rules = await asyncio.gather(*(self.categories.rules((person.client, name)) for name in others))
        return Switches(person, categories | dict(zip(others, rules, strict=True)), entries)

    async def patch(self, person: Person, raw: Any, timing: Timing | None = None) -> Switches:
        """`raw` is as the user gave it. If any of it is refused, nothing changes."""
        choices = changes.read_choices(raw, self.channels)
        _check(choices, await self.switches(person, *choices))
        person, _ = await self.apply(person, changes.change_for(person, choices, timing))
        return await self.switches(person)

    async def patch_own(self, person: Person, raw: Any) -> Switches:
        """As `patch`, and `raw` may also have their zone and quiet hours."""
        return await self.patch(person, *changes.split_own(raw))

    async def choose(
        self, person: Person, choices: Choices, timing: Timing | None = None
    ) -> tuple[Person, Change]:
        """As `apply`, for what was chosen on the page or by one click."""
        choices = changes.without_exceptions(choices, person.preferences)
        return await self.apply(person, changes.change_for(person, choices, timing))

    async def apply(self, person: Person, change: Change) -> tuple[Person, Change]:
        """Returns the person as they now are, and the change that undoes this one."""
        client, recipient, undo = person.client, person.recipient, Change()

        def changed(old: Recipient) -> Recipient:
            preferences = changes.applied(change.preferences, old.preferences)
            return replace(old, preferences=preferences, **change.timing or {})

        # Raises now for one that would be too large, before any opt-out is touched.
        calls_back = (
            recipient and next_version(recipient, changed(recipient)).preferences != person.preferences
        )
        # Opt-outs go first, so that the recipient's own callback shows them too.
        undo.lifted = await self._add(person, change.added)
        if change.lifted:
            spared = recipient.id if recipient and calls_back else ""
            undo.added = await self.opt_outs.lift(client, change.lifted, spared)
        if recipient and (change.preferences or change.timing):
            old, new = await self.recipients.store.change(
                client, recipient.id, lambda old: changed(_same(old, recipient.key))
            )
            undo.preferences = changes.reverting(change.preferences, old.preferences if old else {})
            undo.timing = changes.reverting_timing(change.timing or {}, old or recipient)
            person = Person.of(client, new)
        return person, undo

    async def event(self, client: str, recipient_id: str) -> dict[str, Any] | None:
        """The data of a callback. It is read when the callback is made; None if the recipient is gone by then."""
        if not (recipient := await self.recipients.store.get((client, recipient_id))):
            return None
        switches = await self.switches(Person.of(client, recipient))
        return {"recipient": recipient_id, "preferences": switches.settings()}

    async def _add(self, person: Person, entries: Sequence[Entry]) -> list[Entry]:
        """Returns those that are new."""
        contacts = {contact.hash: contact for contact in person.contacts}

        async def is_new(category: str, hashed: str) -> bool:
            if not (contact := contacts.get(hashed)):
                return False
            shown, reason = self.channels[contact.type].display(contact.value), SuppressionReason.UNSUBSCRIBED
            return await self.opt_outs.add(
                Suppression(new_key(), person.client, hashed, category, contact.type, shown, reason)
            )

        return [entry for entry in entries if await is_new(*entry)]


def _same(recipient: Recipient | None, key: str) -> Recipient:
    if recipient is None or recipient.key != key:
        raise NotFoundError("This recipient has been deleted")
    return recipient


def _check(choices: Choices, switches: Switches) -> None:
    settings = switches.settings()
    for name, chosen in choices.items():
        if name == EVERY_CATEGORY:
            continue
        # A notification's category may itself be named `all`, and a person may have unsubscribed from it.
        if EVERYTHING.fullmatch(name) and name not in settings:
            raise InvalidInputError.of(name, "is no category; write `*` for every category")
        if switches.categories[name].required and False in chosen.values():
            raise InvalidInputError.of(name, "is a required category, so it cannot be switched off")
