"""Marks notifications as seen, which ends their escalation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from shared.features.notifications.store import Lookup, Search
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.seen import SeenStore
from shared.model.errors import NotFoundError


@dataclass
class Seen:
    store: SeenStore
    lookup: Lookup
    cancellation: Cancellation

    async def mark(self, keys: Sequence[str]) -> None:
        """Once this returns, no later step starts. So it waits for a try that is under way."""
        if escalating := await self.store.mark(keys):
            # By then the holder's lease has run out, and it starts no call.
            with suppress(TimeoutError):
                await self.cancellation.stop_and_wait(escalating)

    async def mark_by_id(self, client: str, notification_id: str) -> None:
        if not (found := await self.lookup.search(Search(client=client, id=notification_id, limit=1))):
            raise NotFoundError("There is no notification with this id")
        await self.mark([found[0].key])
