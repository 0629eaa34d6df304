"""The BatchConsumer: claims the row that a message names, delivers it, and knows no retry schedule."""

import asyncio
import random
from functools import partial

from shared.broker.acks import Verdict
from shared.broker.messages import Incoming
from shared.broker.topology import Lane
from shared.db.database import persistently
from shared.delivery.conclusion import unsendable
from shared.features.notifications.rows import Origin
from shared.lifecycle.claims import ClaimRequest, Postponement, Refusal
from shared.lifecycle.records import Phase
from shared.lifecycle.states import DeadReason
from shared.model.errors import ConflictError, InvalidInputError, MalformedBodyError
from shared.model.fields import printable
from shared.model.intake import MAX_BODY_BYTES, decode_json
from shared.model.notification import DEFAULT_LANE, MAX_ID_LENGTH
from shared.runtime import Runtime
from worker.consumers.dead_letters import bury

#: One expired claim is most often a neighbour's doing. After the second, a row is sent apart from other
#: suspects, so that the innocent are charged no more.
_INNOCENT_CRASHES = 1
_ANY_CRASHES = 2**31 - 1
_SUSPECT_PATIENCE = 2.0


class BatchConsumer:
    def __init__(self, runtime: Runtime, lane: Lane, suspects: asyncio.Lock) -> None:
        self._runtime = runtime
        self._lane = lane
        self._suspects = suspects
        self._delivery_limit = runtime.broker_settings.delivery_limit

    async def handle(self, message: Incoming) -> Verdict:
        if message.retry_count is None:
            return Verdict.REJECT
        if message.key is None:
            await self._adopt(message, message.retry_count)
            return Verdict.ACK
        innocent = min(_INNOCENT_CRASHES, self._delivery_limit - 1)
        return await self._deliver(
            ClaimRequest(message.key, message.epoch, message.retry_count, innocent, len(message.body))
        )

    async def _deliver(self, bid: ClaimRequest) -> Verdict:
        delivery = self._runtime.delivery
        while True:
            claim = await persistently(partial(self._runtime.claims.claim, bid))
            if claim is Refusal.SUSPECT:
                return await self._deliver_suspect(bid)
            if isinstance(claim, Refusal):
                return Verdict.REJECT if claim is Refusal.BEHIND else Verdict.ACK
            if ending := unsendable(claim, self._delivery_limit, self._runtime.channels):
                settlement = await delivery.abandon(claim, ending)
            else:
                settlement = await delivery.deliver(claim)
            if settlement:
                return Verdict.REJECT if settlement.phase is Phase.READY else Verdict.ACK
            # The claim was lost, or its commit went through unheard. The row says what this copy is good for.

    async def _deliver_suspect(self, bid: ClaimRequest) -> Verdict:
        try:
            await asyncio.wait_for(self._suspects.acquire(), _SUSPECT_PATIENCE)
        except TimeoutError:
            postponement = Postponement(bid.key, bid.epoch, random.uniform(1, 3) * _SUSPECT_PATIENCE)
            await persistently(lambda: self._runtime.claims.postpone(postponement))
            return Verdict.ACK
        try:
            return await self._deliver(bid._replace(max_crashes=_ANY_CRASHES))
        finally:
            self._suspects.release()

    async def _adopt(self, message: Incoming, retry_count: int) -> None:
        """Stores another program's message, which from then on travels like any other notification."""
        origin = Origin(self._runtime.keys.default_client, message.traceparent, None, retry_count)
        try:
            if len(message.body) > MAX_BODY_BYTES:
                raise MalformedBodyError(f"The body is larger than {MAX_BODY_BYTES:,} bytes")
            notification = self._runtime.validate(decode_json(message.body))
            # Without an id of some kind, a redelivery would be stored again.
            notification.id = notification.id or (message.message_id or "")[:MAX_ID_LENGTH]
            if self._lane.name != DEFAULT_LANE:
                notification.lane = notification.lane or self._lane.name
            await persistently(partial(self._runtime.acceptor.accept_one, notification, origin))
        except (MalformedBodyError, InvalidInputError, ConflictError) as error:
            letter = message.dead_letter(self._lane, DeadReason.INVALID, printable(str(error), 500))
            await bury(self._runtime, letter, message.traceparent)
