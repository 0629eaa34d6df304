"""Lists, adds and lifts suppressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from shared.channels.base import Channel
from shared.channels.contact_search import ContactSearch, read_contact_search
from shared.channels.contacts import clean_contact
from shared.features.clients.access import Keys
from shared.features.suppressions.filters import EVERYTHING, LiftQuery, NewSuppression, SuppressionPageQuery
from shared.features.suppressions.store import SuppressionFilter, SuppressionStore
from shared.model.errors import InvalidInputError
from shared.model.keys import created_at, new_key
from shared.model.notification import Contact
from shared.model.suppression import Suppression, SuppressionReason
from shared.model.views import Page, View, paged

_BY_DOMAIN = ", or search by `domain`"


class SuppressionView(View):
    id: str
    client: str
    type: str
    value: str
    category: str | None = Field(description="Null if it holds for everything.")
    reason: SuppressionReason
    detail: str
    created_at: datetime


class Lifted(View):
    lifted: int
    unsubscribes_kept: int = Field(
        default=0,
        exclude_if=lambda count: not count,
        description="They match, but need `reason=unsubscribed`. Absent if there are none.",
    )
    dry_run: bool = Field(default=False, exclude_if=lambda dry: not dry, description="Absent unless true.")


@dataclass
class Suppressions:
    store: SuppressionStore
    channels: Mapping[str, Channel]
    keys: Keys

    async def add(
        self,
        client: str,
        contact: Contact,
        reason: SuppressionReason,
        category: str | None = None,
        detail: str = "",
    ) -> SuppressionView:
        """The contact must be clean. An entry that it already has keeps the stronger reason, and both notes."""
        channel = self.channels[contact.type]
        address_hash, shown = self._address_hash(contact), channel.display(contact.value)
        added = Suppression(
            new_key(), client, address_hash, category or "", channel.name, shown, reason, detail
        )
        return _view(await self.store.add(added))

    async def add_manual(self, client: str, entry: NewSuppression) -> SuppressionView:
        contact = Contact.model_construct(type=entry.type, value=entry.value)
        clean_contact(contact, self.channels)
        category = None if EVERYTHING.fullmatch(entry.category or "") else entry.category
        return await self.add(client, contact, SuppressionReason.MANUAL, category, entry.detail)

    async def page(
        self, client: str | None, query: SuppressionPageQuery
    ) -> tuple[Page[SuppressionView], list[str]]:
        """Also returns the channels that can read the query's contact."""
        search = await read_contact_search(query.contact, self.channels, _BY_DOMAIN)
        wanted = query.to_filter(client, search.address_hashes + search.guesses)
        if not (rows := await self.store.page(wanted, query.cursor, query.limit + 1)):
            await self._explain_no_match(client, search)
        return paged(rows, query.limit, lambda entry: entry.id, _view), search.channels

    async def of_contacts(self, client: str, contacts: Sequence[Contact]) -> list[SuppressionView]:
        """The entries that hold for everything, so at most one for each of these clean contacts."""
        entries = await self.store.for_everything(client, list(map(self._address_hash, contacts)))
        return list(map(_view, entries))

    async def lift(self, client: str | None, query: LiftQuery) -> Lifted:
        search = await read_contact_search(query.contact, self.channels, _BY_DOMAIN)
        wanted = query.to_lift(client, search.address_hashes)
        lifted = (await self.store.count(wanted)).total() if query.dry_run else await self.store.lift(wanted)
        if not lifted:
            await self._explain_no_match(client, search)
            if search.guesses and await self.store.count(query.to_filter(client, search.guesses)):
                raise InvalidInputError.of("contact", "may be a suppressed phone number; start it with `+`")
        unsubscribes = query.to_filter(client)._replace(reason=SuppressionReason.UNSUBSCRIBED)
        kept = (await self.store.count(unsubscribes)).total() if wanted.without_unsubscribes else 0
        return Lifted(lifted=lifted, unsubscribes_kept=kept, dry_run=query.dry_run)

    async def lift_one(self, client: str | None, entry_id: str) -> SuppressionView | None:
        found = await self.store.page(wanted := SuppressionFilter(client, entry_id), None, 1)
        return _view(found[0]) if found and await self.store.lift(wanted) else None

    async def _explain_no_match(self, client: str | None, search: ContactSearch) -> None:
        """Raises if an empty answer would pass for "not suppressed" when the question was at fault."""
        if client:
            await self.keys.require_client(client)
        if search.fault:
            raise InvalidInputError.of("contact", search.fault)

    def _address_hash(self, contact: Contact) -> str:
        return self.channels[contact.type].address_hash(contact.value)


def _view(entry: Suppression) -> SuppressionView:
    shown = {"type": entry.channel, "value": entry.address, "category": entry.category or None}
    return SuppressionView(**entry._asdict() | shown, created_at=created_at(entry.id))
