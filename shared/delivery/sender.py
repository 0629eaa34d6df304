"""Asks the policies about one call, takes its destination's slot, and makes it."""

import time
from bisect import bisect
from collections.abc import Sequence

from shared.delivery.attachments import Attachments
from shared.delivery.call import Call, PlannedCall, call_provider
from shared.delivery.policies import (
    REQUEUE,
    Policy,
    Shutdown,
    Wait,
    requeue_if_late,
    skip_suppressed,
    wait_after,
)
from shared.delivery.preferences import skip_unwanted, wait_in_quiet_hours
from shared.delivery.throttling.breakers import Breakers
from shared.delivery.throttling.capacity import Capacity
from shared.delivery.throttling.destinations import Destinations, slot_timeout, wait_for_slot
from shared.delivery.throttling.rates import RateLimits
from shared.model.errors import LocalLimitError, StoreUnavailableError
from shared.model.outcome import Outcome, Result
from shared.model.units import format_duration
from shared.settings import DeliverySettings
from shared.telemetry.traces import Tracer

_AFTER_LOCAL_LIMIT = REQUEUE._replace(seconds=1.0)
#: A call that has taken this long is counted as waiting.
_SLOW_SECONDS = 0.3


class Sender:
    def __init__(
        self,
        breakers: Breakers,
        destinations: Destinations,
        capacity: Capacity,
        rates: RateLimits,
        attachments: Attachments,
        tracer: Tracer,
        settings: DeliverySettings,
    ) -> None:
        self._shutdown = Shutdown()
        self._before_slot: Sequence[Policy] = (
            self._shutdown.requeue,
            skip_suppressed,
            skip_unwanted,
            wait_in_quiet_hours,
            breakers.wait_if_open,
            destinations.wait_if_congested,
            capacity.reserve,
            rates.wait_for_rate,
            attachments.load_small,
        )
        # The wait for a slot takes time, so what may have changed is asked again.
        self._with_slot: Sequence[Policy] = (
            attachments.load_large,
            self._shutdown.requeue,
            requeue_if_late,
            breakers.wait_or_probe,
        )
        self._breakers = breakers
        self._destinations = destinations
        self._capacity = capacity
        self._rates = rates
        self._tracer = tracer
        self._settings = settings
        self._calls_began: dict[PlannedCall, float] = {}

    async def send(self, planned: PlannedCall) -> tuple[Call | None, Wait | None]:
        """What to record, and what to wait for. A throttled call and a failed probe give both."""
        call = None
        try:
            if answer := await _ask(self._before_slot, planned):
                call, wait = answer
            else:
                call, wait = await self._call_with_slot(planned)
        except StoreUnavailableError as error:
            wait = wait_after(error)
        except LocalLimitError:
            wait = _AFTER_LOCAL_LIMIT
        finally:
            self._capacity.release(planned, was_made=call is not None)
        return self._within_max_wait(planned, call, wait) if wait else (call, None)

    def stop(self) -> None:
        self._shutdown.has_begun = True
        self._capacity.empty_lines()

    def count_waiting(self) -> int:
        """The calls that are slow to be answered, or that sleep until their rate allows them."""
        slow_if_before = time.monotonic() - _SLOW_SECONDS
        return bisect(list(self._calls_began.values()), slow_if_before) + self._rates.sleeping

    async def _call_with_slot(self, planned: PlannedCall) -> tuple[Call | None, Wait | None]:
        limiter, flow = self._destinations.limiter(planned), planned.claim.flow
        if not await limiter.acquire(slot_timeout(planned, limiter), flow):
            return None, wait_for_slot(planned, limiter)
        try:
            if answer := await _ask(self._with_slot, planned):
                return answer
            call = await self._call(planned)
            limiter.learn_from(call, flow, planned.envelope.address)
            return self._breakers.learn_from(planned, call)
        finally:
            limiter.release(flow)

    async def _call(self, planned: PlannedCall) -> Call:
        self._calls_began[planned] = time.monotonic()
        try:
            with self._tracer.span(planned.channel.name, "client", planned.claim.traceparent) as span:
                call = await call_provider(planned.provider, planned.envelope, self._settings.send_timeout)
                span.note(failed=call.outcome.result is not Result.SENT, outcome=call.outcome.result)
            return call
        finally:
            del self._calls_began[planned]
            self._breakers.end_probe(planned)

    def _within_max_wait(
        self, planned: PlannedCall, call: Call | None, wait: Wait
    ) -> tuple[Call | None, Wait | None]:
        """Past TIDINGS_MAX_WAIT the try fails, so that nothing waits for ever."""
        if not wait.counts_toward_max_wait:
            return call, wait
        if (left := self._settings.max_wait - planned.claim.held_seconds) > 0:
            return call, wait._replace(seconds=min(wait.seconds or 0.0, left))
        held = f"the destination held this try back for {format_duration(self._settings.max_wait)}"
        detail = f"{held}; last reply: {call.outcome.detail}" if call else held
        return Call(Outcome.transient(detail), call.seconds if call else 0.0), None


async def _ask(policies: Sequence[Policy], planned: PlannedCall) -> tuple[Call | None, Wait | None] | None:
    """The first answer that is not "send"."""
    for policy in policies:
        if answer := await policy(planned):
            return (None, answer) if isinstance(answer, Wait) else (Call(answer), None)
    return None
