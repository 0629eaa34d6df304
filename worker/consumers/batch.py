"""The BatchConsumer: claims the row that a message names, delivers it, and knows no retry schedule."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from functools import partial

from shared.broker.acks import Verdict
from shared.broker.messages import Incoming
from shared.db.database import persistently
from shared.delivery.conclusion import unsendable
from shared.delivery.deliver import Delivery
from shared.lifecycle.claims import ClaimRequest, Claims, Denial
from shared.lifecycle.outbox import Outbox, Postponement
from shared.lifecycle.states import Phase

#: A crash ends every claim of its process, so one expired lease says little about a row. From the second on, such
#: rows are sent one at a time, so that a message that kills its worker adds to no other's count.
_CRASHES_BEFORE_ISOLATION = 1
_ANY_CRASHES = 2**31 - 1
_ISOLATION_TIMEOUT = 2.0


def needs_body(message: Incoming) -> bool:
    """A claim brings the body of a message that has a row."""
    return message.key is None


@dataclass
class BatchConsumer:
    claims: Claims
    outbox: Outbox
    delivery: Delivery
    channels: Container[str]
    delivery_limit: int
    isolation: asyncio.Lock  # shared by the consumers of one process
    adopt: Callable[[Incoming, int], Awaitable[None]]  # for a message that has no row
    is_congested: Callable[[], bool]

    async def handle(self, message: Incoming) -> Verdict:
        if message.retry_count is None:
            return Verdict.REJECT
        if message.key is None:
            await self.adopt(message, message.retry_count)
            return Verdict.ACK
        if message.retry_count and message.death_reason == "expired" and self.is_congested():
            # A retry queue puts its messages straight into the work queue. They too must wait for their turn.
            return await self._postpone(Postponement(message.key, message.epoch, 0.0, message.retry_count))
        max_crashes = min(_CRASHES_BEFORE_ISOLATION, self.delivery_limit - 1)
        return await self._deliver(
            ClaimRequest(message.key, message.epoch, message.retry_count, max_crashes, message.size)
        )

    async def _deliver(self, request: ClaimRequest) -> Verdict:
        while True:
            claim = await persistently(partial(self.claims.claim, request))
            if claim is Denial.CRASHED:
                return await self._deliver_in_isolation(request)
            if isinstance(claim, Denial):
                return Verdict.REJECT if claim is Denial.BEHIND else Verdict.ACK
            if ending := unsendable(claim, self.delivery_limit, self.channels):
                transition = await self.delivery.abandon(claim, ending)
            else:
                transition = await self.delivery.deliver(claim)
            if transition:
                return Verdict.REJECT if transition.phase is Phase.READY else Verdict.ACK
            # The claim was lost, or the answer to its commit was. The row says what this message is still good for.

    async def _deliver_in_isolation(self, request: ClaimRequest) -> Verdict:
        try:
            await asyncio.wait_for(self.isolation.acquire(), _ISOLATION_TIMEOUT)
        except TimeoutError:
            delay = random.uniform(1, 3) * _ISOLATION_TIMEOUT
            return await self._postpone(Postponement(request.key, request.epoch, delay))
        try:
            return await self._deliver(request._replace(max_crashes=_ANY_CRASHES))
        finally:
            self.isolation.release()

    async def _postpone(self, postponement: Postponement) -> Verdict:
        await persistently(lambda: self.outbox.postpone(postponement))
        return Verdict.ACK
