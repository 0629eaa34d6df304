"""Lists, adds and lifts opt-outs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import Field

from shared.channels.base import Channel
from shared.features.suppressions.store import SuppressionFilter, SuppressionStore
from shared.model.keys import created_at, new_key
from shared.model.notification import Contact
from shared.model.suppression import Suppression, SuppressionReason
from shared.model.views import Page, View, paged


class SuppressionView(View):
    id: str
    client: str
    type: str
    value: str
    category: str | None = Field(description="Null if it holds for everything.")
    reason: SuppressionReason
    detail: str
    created_at: datetime


class Suppressions:
    def __init__(self, store: SuppressionStore, channels: Mapping[str, Channel]) -> None:
        self._store = store
        self._channels = channels

    async def add(
        self,
        client: str,
        contact: Contact,
        reason: SuppressionReason,
        category: str | None = None,
        detail: str = "",
    ) -> SuppressionView:
        """The contact must be clean. An entry that it already has keeps the stronger reason, and both notes."""
        channel = self._channels[contact.type]
        address_hash, shown = self._address_hash(contact), channel.display(contact.value)
        added = Suppression(
            new_key(), client, address_hash, category or "", channel.name, shown, reason, detail
        )
        return _view(await self._store.add(added))

    async def page(self, wanted: SuppressionFilter, cursor: str | None, limit: int) -> Page[SuppressionView]:
        return paged(await self._store.page(wanted, cursor, limit + 1), limit, lambda entry: entry.id, _view)

    async def of_contacts(self, client: str, contacts: Sequence[Contact]) -> list[SuppressionView]:
        """The entries that hold for everything, so at most one for each of these clean contacts."""
        return list(
            map(_view, await self._store.for_everything(client, list(map(self._address_hash, contacts))))
        )

    async def count(self, wanted: SuppressionFilter) -> Counter[SuppressionReason]:
        return await self._store.count(wanted)

    async def lift(self, wanted: SuppressionFilter) -> int:
        return await self._store.lift(wanted)

    def _address_hash(self, contact: Contact) -> str:
        return self._channels[contact.type].address_hash(contact.value)


def _view(entry: Suppression) -> SuppressionView:
    return SuppressionView(
        id=entry.id,
        client=entry.client,
        type=entry.channel,
        value=entry.address,
        category=entry.category or None,
        reason=entry.reason,
        detail=entry.detail,
        created_at=created_at(entry.id),
    )
