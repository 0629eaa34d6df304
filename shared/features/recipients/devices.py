"""A device's token belongs to one recipient: whoever registered it last, and nobody once it is dead."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from shared.channels.base import Channel
from shared.db.batcher import Batcher
from shared.db.database import persistently
from shared.features.recipients.changes import without_contact, without_registration
from shared.features.recipients.store import RecipientStore
from shared.model.errors import StoreUnavailableError
from shared.model.notification import Contact
from shared.model.recipient_change import GivenContact


class Devices:
    def __init__(self, store: RecipientStore, channels: Mapping[str, Channel]) -> None:
        self._store = store
        self._channels = channels
        self._settle = Batcher(self._settle_all, 500).submit
        self._put_off: set[asyncio.Task[None]] = set()

    async def take_from_others(self, client: str, given: list[GivenContact] | None) -> None:
        """After the commit that registers them, so that of two who register at once, one sees both."""
        if hashes := [each.hash for each in given or () if each.is_device]:
            await asyncio.gather(*(self._settle((client, each)) for each in hashes))

    async def take_from_others_or_later(self, client: str, given: list[GivenContact] | None) -> None:
        """For a notification that is committed. After a 503 its sender would post it again."""
        try:
            await self.take_from_others(client, given)
        except StoreUnavailableError:
            task = asyncio.create_task(persistently(lambda: self.take_from_others(client, given)))
            self._put_off.add(task)
            task.add_done_callback(self._put_off.discard)

    async def forget(self, client: str, recipient_id: str, contact: Contact) -> None:
        # It is suppressed in any case.
        if (channel := self._channels[contact.type]).is_device:
            with suppress(StoreUnavailableError):
                remove = partial(without_contact, address_hash=channel.address_hash(contact.value))
                await self._store.change_if_present(client, recipient_id, remove)

    async def _settle_all(self, devices: list[tuple[str, str]]) -> list[None]:
        wanted, holders = set(devices), defaultdict(list)
        for client, recipient in await self._store.holders(None, {each for _, each in devices}):
            for contact in recipient.contacts:
                if (client, contact.hash) in wanted:
                    holders[client, contact.hash].append((contact.registered_at or 0, recipient.id, contact))
        await asyncio.gather(
            *(
                self._store.change_if_present(
                    client, recipient_id, partial(without_registration, seen=contact)
                )
                for (client, _), found in holders.items()
                for _, recipient_id, contact in sorted(found)[:-1]
            )
        )
        return [None] * len(devices)
