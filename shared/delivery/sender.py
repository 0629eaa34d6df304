"""Asks the policies about one call, takes its destination's slot, and makes it."""

from collections.abc import Sequence

from shared.delivery.attachments import Attachments
from shared.delivery.call import Call, PlannedCall, call_provider
from shared.delivery.policies import REQUEUE, Policy, Shutdown, Wait, requeue_if_late, skip_suppressed
from shared.delivery.throttling.rates import RateLimits
from shared.delivery.throttling.throttle import Throttle
from shared.model.errors import StoreFaultError, StoreUnavailableError
from shared.model.outcome import Outcome, Result
from shared.model.units import format_duration
from shared.settings import DeliverySettings
from shared.telemetry.traces import Tracer

#: Unlike an outage, a fault in the database would meet the next worker too, and at once.
_AFTER_FAULT = REQUEUE._replace(seconds=15.0)


class Sender:
    def __init__(
        self,
        throttle: Throttle,
        rates: RateLimits,
        attachments: Attachments,
        tracer: Tracer,
        settings: DeliverySettings,
    ) -> None:
        self.shutdown = Shutdown()
        self._before_slot: Sequence[Policy] = (
            self.shutdown.requeue,
            skip_suppressed,
            throttle.wait_if_paused_or_congested,
            rates.wait_for_rate,
            attachments.load_small,
        )
        # The wait for a slot takes time, so what may have changed is asked again.
        self._with_slot: Sequence[Policy] = (
            throttle.wait_if_paused,
            attachments.load_large,
            self.shutdown.requeue,
            requeue_if_late,
        )
        self._throttle = throttle
        self._tracer = tracer
        self._settings = settings

    async def send(self, planned: PlannedCall) -> tuple[Call | None, Wait | None]:
        """What to record, and what to wait for. A call that the provider throttles gives both."""
        try:
            result = await _ask(self._before_slot, planned) or await self._call_with_slot(planned)
        except StoreUnavailableError as error:
            result = _AFTER_FAULT if isinstance(error, StoreFaultError) else REQUEUE
        if isinstance(result, Wait):
            return self._within_max_wait(planned, None, result)
        if result.outcome.result is not Result.THROTTLED:
            return result, None
        pause = self._throttle.pause(planned.destination, result.outcome.retry_after, self._settings.max_wait)
        return self._within_max_wait(planned, result, pause)

    async def _call_with_slot(self, planned: PlannedCall) -> Call | Wait:
        limiter, claim = self._throttle.limiter(planned), planned.claim
        if not await limiter.acquire(self._throttle.slot_timeout(planned, limiter), claim.priority):
            return self._throttle.wait_for_destination(planned)
        try:
            if answer := await _ask(self._with_slot, planned):
                return answer
            with self._tracer.span(planned.channel.name, "client", claim.traceparent) as span:
                call = await call_provider(planned.provider, planned.envelope, self._settings.send_timeout)
                span.note(failed=call.outcome.result is not Result.SENT, outcome=call.outcome.result)
            limiter.learn_from(call)
            return call
        finally:
            limiter.release()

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


async def _ask(policies: Sequence[Policy], planned: PlannedCall) -> Call | Wait | None:
    """The first answer that is not "send"."""
    for policy in policies:
        if answer := await policy(planned):
            return answer if isinstance(answer, Wait) else Call(answer)
    return None
