"""One provider call: bounded in time, turned into an outcome whatever happens, and fit for the audit trail."""

import asyncio
import time
from typing import NamedTuple

from shared.channels.base import Channel, Envelope
from shared.delivery.throttling.limiter import AdaptiveLimiter
from shared.model.fields import printable
from shared.model.outcome import Outcome, Result
from shared.model.units import format_duration
from shared.telemetry.logs import get_logger

MAX_DETAIL_LENGTH = 500
MAX_PROVIDER_ID_LENGTH = 255

log = get_logger("Delivery")


class Call(NamedTuple):
    outcome: Outcome
    seconds: float


async def call_provider(channel: Channel, envelope: Envelope, gate: AdaptiveLimiter, timeout: float) -> Call:
    started = time.monotonic()
    try:
        async with asyncio.timeout(timeout):
            outcome = await channel.send(envelope)
    except TimeoutError:
        gate.timed_out()
        cause = f"no reply within {format_duration(timeout)}"
        if envelope.may_have_arrived:
            outcome = Outcome.unknown(f"{cause}; the outcome is unknown")
        else:
            outcome = Outcome.transient(f"{cause}; nothing was sent")
    except Exception as error:
        log.exception("A channel failed unexpectedly", channel=channel.name, key=envelope.key)
        outcome = Outcome.unknown(f"the channel failed with {type(error).__name__}; the outcome is unknown")
    else:
        if outcome.result is Result.THROTTLED:
            gate.overloaded()
        else:
            gate.answered(time.monotonic() - started, success=outcome.result is Result.SENT)
    outcome.detail = redact(outcome.detail, channel, envelope.address)
    for copy in outcome.copies.values() if outcome.copies else ():
        copy.detail = redact(copy.detail, channel, envelope.address)
    if outcome.provider_id:
        outcome.provider_id = printable(outcome.provider_id, MAX_PROVIDER_ID_LENGTH)
    return Call(outcome, time.monotonic() - started)


def redact(detail: str, channel: Channel, address: str) -> str:
    for secret in channel.secrets(address):
        detail = detail.replace(secret, "***") if secret else detail
    return printable(detail, MAX_DETAIL_LENGTH)
