"""One provider call: bounded in time, turned into an outcome whatever happens, and fit for the audit trail."""

import asyncio
import time
from dataclasses import dataclass
from typing import NamedTuple

from shared.channels.base import Channel
from shared.delivery.sensitive import without_reply
from shared.lifecycle.records import Claim
from shared.model.errors import LocalLimitError
from shared.model.fields import printable
from shared.model.outcome import Outcome
from shared.model.units import format_duration
from shared.providers.base import Envelope, Provider
from shared.telemetry.logs import get_logger

MAX_DETAIL_LENGTH = 500
MAX_PROVIDER_ID_LENGTH = 255

log = get_logger("Delivery")


@dataclass(slots=True, eq=False)
class PlannedCall:
    claim: Claim
    channel: Channel
    provider: Provider
    envelope: Envelope
    parts: int  # of the contact's whole message
    destination: str
    account: str | None
    #: What a circuit breaker for this call belongs to: the account, or else the destination.
    subject: str
    is_answering: bool = False  # the destination, lately
    units: int = 0  # of the process's capacity, while it holds them


class Call(NamedTuple):
    outcome: Outcome
    seconds: float = 0.0
    timed_out: bool = False
    circuit: str | None = None
    is_probe: bool = False


async def call_provider(provider: Provider, envelope: Envelope, timeout: float) -> Call:
    started, timed_out = time.monotonic(), False
    try:
        async with asyncio.timeout(timeout):
            outcome = await provider.send(envelope)
    except TimeoutError:
        cause, timed_out = f"no reply within {format_duration(timeout)}", True
        if envelope.may_have_arrived:
            outcome = Outcome.unknown(f"{cause}; the outcome is unknown")
        else:
            outcome = Outcome.transient(f"{cause}; nothing was sent")
    except LocalLimitError:
        raise
    except Exception as error:
        channel = envelope.notification.contacts[envelope.contact_index].type
        log.exception("A channel failed unexpectedly", channel=channel, key=envelope.key)
        outcome = Outcome.unknown(f"the channel failed with {type(error).__name__}; the outcome is unknown")
    for each in (outcome, *outcome.copies.values()) if outcome.copies else (outcome,):
        each.detail = redact(each.detail, provider, envelope.address)
        if envelope.notification.sensitive:
            each.detail = without_reply(each.detail)
    if outcome.provider_id:
        outcome.provider_id = printable(outcome.provider_id, MAX_PROVIDER_ID_LENGTH)
    return Call(outcome, time.monotonic() - started, timed_out)


def redact(detail: str, provider: Provider, address: str) -> str:
    for secret in provider.secrets(address):
        detail = detail.replace(secret, "***") if secret else detail
    return printable(detail, MAX_DETAIL_LENGTH)
