"""Marks notifications as seen, which ends their escalation."""

from collections.abc import Sequence
from dataclasses import dataclass

from shared.channels.links import SeenLink
from shared.features.notifications.store import Lookup, Stored
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.seen import SeenStore
from shared.model.errors import NotFoundError, StoreUnavailableError
from shared.model.keys import created_at

#: In seconds. A row may be younger than its link: it is stored after the rendering, or by a host with another clock.
_LEEWAY = 60.0


@dataclass
class Seen:
    store: SeenStore
    lookup: Lookup
    cancellation: Cancellation

    async def mark(self, keys: Sequence[str]) -> None:
        """Once this returns, no later step starts. So it waits for a try that is under way."""
        if escalating := await self.store.mark(keys):
            try:
                await self.cancellation.stop_and_wait(escalating)
            except TimeoutError:
                if await self.store.may_call(escalating):
                    raise StoreUnavailableError("A step is still under way") from None

    async def mark_by_id(self, client: str, notification_id: str) -> None:
        await self.mark([(await self.lookup.by_id(client, notification_id)).key])

    async def linked(self, link: SeenLink, retention: float | None) -> Stored:
        """Raises NotFoundError once it has been erased or deleted, even if its id has been used again."""
        found = await self.lookup.by_id(link.client, link.id)
        # An id is free only once retention has passed since its row's last change, which came after the link.
        is_later = created_at(found.key).timestamp() > link.made_at / 1000 + min(
            _LEEWAY, retention or _LEEWAY
        )
        is_erased = not (found.addresses or found.has_recipient)
        if is_later or is_erased:
            raise NotFoundError("This link's notification is gone")
        return found
