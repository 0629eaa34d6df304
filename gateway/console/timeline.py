"""A notification's audit trail, in order and in words."""

from dataclasses import dataclass
from datetime import datetime

from gateway.console.formats import duration
from shared.features.notifications.report import AttemptView, Detail, EventView
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.outcome import Result


@dataclass
class Entry:
    at: datetime | None
    tone: str
    title: str
    note: str = ""
    reply: str = ""


_OUTCOMES = {
    Result.SENT: ("good", "Sent to"),
    Result.TRANSIENT: ("warn", "Failed for now:"),
    Result.THROTTLED: ("warn", "Asked to slow down by"),
    Result.PERMANENT: ("bad", "Failed for good:"),
    Result.SUPPRESSED: ("quiet", "Suppressed, so not sent to"),
}
_EVENTS = {
    "cancelled": ("quiet", "Cancelled"),
    "expired": ("quiet", "Expired before it could be sent"),
    "copies-stopped": ("quiet", "Copies that had not gone were stopped"),
    "steps-stopped": ("quiet", "Its later steps were stopped"),
    "seen": ("good", "Seen"),
    "withdrawn": ("quiet", "Withdrawn from the inbox"),
    "replayed": ("info", "Replayed by an operator"),
    "discarded": ("quiet", "Discarded by an operator"),
    "released": ("info", "Released early by an operator"),
    "outage-ended": ("info", "Released early, as its provider works again"),
    "erased": ("quiet", "Its content and contacts were erased"),
    "refusal-doubted": ("info", "The relay refuses everyone, so its refusal was taken back"),
    "claim-expired": ("warn", "The process that was sending it stopped, so another took over"),
}


def timeline_of(detail: Detail) -> list[Entry]:
    past = [(attempt.at, _attempt(attempt)) for attempt in detail.attempts]
    past += [(event.at, _event(event)) for event in detail.events]
    entries = [
        Entry(detail.created_at, "info", "Accepted", f"From {detail.client}, in the {detail.lane} lane"),
        *(entry for _, entry in sorted(past, key=lambda pair: pair[0])),
    ]
    if detail.digest_id:
        entries.append(Entry(None, "info", "Merged into a digest", detail.digest_id))
    elif detail.next_step_at:
        entries.append(Entry(detail.next_step_at, "next", "Next step, unless it is seen"))
    elif detail.status is Status.SCHEDULED and not detail.next_try_at:
        entries.append(Entry(None, "next", "Waiting for its digest"))
    elif detail.status in UNFINISHED:
        due = "Scheduled to be sent" if detail.status is Status.SCHEDULED else "Next try"
        title = due if detail.next_try_at else "Waiting for its turn"
        entries.append(Entry(detail.next_try_at, "next", title))
    return entries


def _attempt(attempt: AttemptView) -> Entry:
    tone, verb = _OUTCOMES[attempt.outcome]
    facts = (
        "Inline try" if attempt.inline else f"Try {attempt.retry_count + 1}",
        attempt.contact.type,
        attempt.part > 1 and f"part {attempt.part}",
        duration(attempt.duration_ms / 1000),
        attempt.provider_id and f"provider's id {attempt.provider_id}",
    )
    note = " · ".join(fact for fact in facts if fact)
    return Entry(attempt.at, tone, f"{verb} {attempt.contact.value}", note, attempt.detail)


def _event(event: EventView) -> Entry:
    match event.type, event.detail:
        case "routed", {"delaySeconds": seconds}:
            where = event.detail.get("queue", "the outbox")
            return Entry(event.at, "quiet", f"Waits {duration(seconds)} in {where}")
        case "waiting", {"for": limit}:
            return Entry(event.at, "quiet", f"Waits for {limit}", "Waiting spends no try")
        case "template-failed", {"cause": cause}:
            return Entry(event.at, "warn", "Its template failed, so it goes as a plain list", reply=cause)
        case "dead", {"reason": reason}:
            return Entry(event.at, "bad", "Became a dead letter", reason)
        case "receipt", {"status": status, **rest}:
            facts = (f"{name}: {value}" for name, value in rest.items() if value and name != "contact")
            tone = "good" if status == "delivered" else "info"
            return Entry(event.at, tone, f"Receipt: {status}", reply=", ".join(facts))
    return Entry(event.at, *_EVENTS.get(event.type, ("quiet", event.type)))
