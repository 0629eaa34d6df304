"""Cancels one notification, or a whole campaign."""

from collections.abc import Callable

from shared.db.database import Database
from shared.features.broadcasts.store import BroadcastStore
from shared.features.dead_letters.queue import Sweep
from shared.features.notifications.store import Lookup, Search
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import ConflictError, NotFoundError
from shared.model.keys import AFTER_ALL_KEYS
from shared.model.views import View


class Stopped(View):
    cancelled: int = 0
    on_their_way: int = 0
    """Each of these is being sent now. It is cancelled afterwards, unless this try finishes it."""
    already_finished: int = 0


class Canceller:
    def __init__(self, database: Database, send_timeout: float, sweep: Sweep) -> None:
        self._cancellation = Cancellation(database, send_timeout)
        self._lookup = Lookup(database)
        self._broadcasts = BroadcastStore(database)
        self._sweep = sweep

    async def cancel(self, client: str, notification_id: str, sweep_timeout: float = 2.0) -> None:
        """If this returns, nothing more will be sent. Its dead letter, if it has one, is discarded."""
        stored = await self._lookup.search(Search(client=client, id=notification_id, limit=1))
        found = await self._cancellation.cancel(stored[0].key) if stored else None
        if found is None:
            raise NotFoundError("There is no notification with this id")
        if found.claimed:
            raise ConflictError("It is already on its way")
        if found.status not in (*UNFINISHED, Status.FAILED, Status.CANCELLED):
            raise ConflictError(f"It has already ended as `{found.status}`")
        if found.letter_discarded:
            await self._sweep(sweep_timeout)

    async def cancel_campaign(
        self, client: str | None, correlation_id: str, advance: Callable[[int], object] = int
    ) -> Stopped:
        """Newest first, since the workers send the oldest first."""
        stopped = Stopped(cancelled=await self._broadcasts.cancel_campaign(client, correlation_id))
        before = AFTER_ALL_KEYS
        while keys := await self._lookup.keys_of_campaign(client, correlation_id, before):
            for found in await self._cancellation.stop(keys):
                if found.claimed:
                    stopped.on_their_way += 1
                elif found.status in UNFINISHED:
                    stopped.cancelled += 1
                else:
                    stopped.already_finished += 1
            before = keys[-1]
            advance(len(keys))
        return stopped
