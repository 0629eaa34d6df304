"""Cancels one notification, or a whole campaign."""

from collections.abc import Callable
from contextlib import suppress

from shared.db.database import Database
from shared.features.broadcasts.store import BroadcastStore
from shared.features.dead_letters.queue import Sweep
from shared.features.notifications.store import Lookup, no_such_notification
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import ConflictError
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

    async def cancel(self, client: str, notification_id: str, sweep_timeout: float = 2.0) -> Status:
        """If this returns, nothing more will be sent. Gives `sent` if some of it had gone, and else `cancelled`.

        Its dead letter is discarded, and an inbox item that is its only delivery is withdrawn.
        """
        stored = await self._lookup.by_id(client, notification_id)
        if stored.digest_id and stored.status is not Status.CANCELLED:
            raise ConflictError(f"It has been merged into the digest `{stored.digest_id}`")
        if (found := await self._cancellation.cancel(stored.key)) is None:
            raise no_such_notification()
        if found.is_in_digest:
            return await self.cancel(client, notification_id, sweep_timeout)
        if found.claimed and not (found.had_next_step and await self._outwait_step(stored.key)):
            raise ConflictError("It is already on its way")
        if found.letter_discarded:
            await self._sweep(sweep_timeout)
        if stored.has_recipient and await self._cancellation.withdraw([stored.key]):
            return Status.CANCELLED
        if found.status in (*UNFINISHED, Status.FAILED, Status.CANCELLED):
            return Status.CANCELLED
        # Stopping only a `cc` or `bcc` does not count.
        if found.had_next_step or (found.was_unfinished and stored.has_recipient):
            return Status.SENT
        raise ConflictError(f"It has already ended as `{found.status}`")

    async def cancel_campaign(
        self, client: str | None, correlation_id: str, advance: Callable[[int], object] = int
    ) -> Stopped:
        """Newest first, since the workers send the oldest first."""
        stopped = Stopped(cancelled=await self._broadcasts.cancel_campaign(client, correlation_id))
        before = AFTER_ALL_KEYS
        while keys := await self._lookup.keys_of_campaign(client, correlation_id, before):
            rows, withdrawn = await self._cancellation.stop(keys), await self._cancellation.withdraw(keys)
            for key, found in rows.items():
                if found.claimed:
                    stopped.on_their_way += 1
                elif found.status in UNFINISHED or key in withdrawn:
                    stopped.cancelled += 1
                else:
                    stopped.already_finished += 1
            before = keys[-1]
            advance(len(keys))
        return stopped

    async def _outwait_step(self, key: str) -> bool:
        with suppress(TimeoutError):
            await self._cancellation.stop_and_wait([key])
            return True
        return False
