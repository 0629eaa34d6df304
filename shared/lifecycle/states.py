"""The states of a notification, and the transitions between them.

PostgreSQL refuses any other with CHECK constraints, so a change here needs a migration. A test compares the two.
"""

from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    """What the sender is told. A contact has one too, within its notification."""

    SCHEDULED = "scheduled"
    QUEUED = "queued"
    RETRYING = "retrying"
    SENT = "sent"
    FAILED = "failed"
    SUPPRESSED = "suppressed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


UNFINISHED = frozenset({Status.SCHEDULED, Status.QUEUED, Status.RETRYING})


class Phase(StrEnum):
    """Who is responsible for the next step."""

    READY = "ready"  # a queue message; also the outbox entry, until the broker confirms that message
    CLAIMED = "claimed"  # the claim's holder; the outbox entry falls due when its lease ends
    PARKED = "parked"  # the outbox, at the entry's due time or when a rate limit has room
    DONE = "done"


class State(NamedTuple):
    status: Status
    phase: Phase

    def __str__(self) -> str:
        return f"{self.status}/{self.phase}"


_SCHEDULED = State(Status.SCHEDULED, Phase.PARKED)
_READY, _CLAIMED, _PARKED = (
    [State(Status.QUEUED, phase), State(Status.RETRYING, phase)]
    for phase in (Phase.READY, Phase.CLAIMED, Phase.PARKED)
)
_QUEUED, _RETRYING = _READY
#: An item whose digest has been made. The digest holds the claim.
_DIGESTED = State(Status.SCHEDULED, Phase.CLAIMED)
#: An escalation that has reached someone, and has a step left.
_STEP_READY, _STEP_CLAIMED, _STEP_PARKED = (
    State(Status.SENT, phase) for phase in (Phase.READY, Phase.CLAIMED, Phase.PARKED)
)
_SENT = State(Status.SENT, Phase.DONE)
_FAILED = State(Status.FAILED, Phase.DONE)
_SUPPRESSED = State(Status.SUPPRESSED, Phase.DONE)
_EXPIRED = State(Status.EXPIRED, Phase.DONE)
_CANCELLED = State(Status.CANCELLED, Phase.DONE)
_UNCLAIMED = [_SCHEDULED, *_READY, *_PARKED]
_UNSENT = [_FAILED, _SUPPRESSED, _EXPIRED, _CANCELLED]

STATES = frozenset(
    {*_UNCLAIMED, *_CLAIMED, *_UNSENT, _SENT, _DIGESTED, _STEP_READY, _STEP_CLAIMED, _STEP_PARKED}
)

#: By cause, each allowed (from, to). None is a notification that is not stored yet.
TRANSITIONS: dict[str, set[tuple[State | None, State]]] = {
    "accept": {(None, new) for new in (_SCHEDULED, _QUEUED, _CLAIMED[0], _EXPIRED)},
    "publish": {(_SCHEDULED, _QUEUED), *zip(_PARKED + _READY, _READY * 2, strict=True)},
    "claim": set(zip(_READY, _CLAIMED, strict=True)),
    "expire lease": set(zip(_CLAIMED, _READY, strict=True)),
    "wait": set(zip(_CLAIMED + _READY, _PARKED * 2, strict=True)),
    "retry": {(old, _RETRYING) for old in _CLAIMED}
    | {(_CLAIMED[0], _QUEUED)},  # the inline try is not counted
    "send": {(old, _SENT) for old in _CLAIMED + _READY + _PARKED + _UNSENT},  # also after a lost claim
    "suppress": {(old, _SUPPRESSED) for old in _CLAIMED},
    "fail": {(old, _FAILED) for old in _CLAIMED + _READY + _PARKED},
    "expire": {(old, _EXPIRED) for old in _UNCLAIMED},
    "cancel": {(old, _CANCELLED) for old in (*_UNCLAIMED, _FAILED)},
    "replay": {(_FAILED, _QUEUED)},
    "withdraw": {(_SENT, _CANCELLED)},
    "escalate": {(old, new) for old in _CLAIMED + _READY + _PARKED for new in (_STEP_READY, _STEP_PARKED)},
    "take a later step": {
        *((old, _STEP_READY) for old in (_STEP_READY, _STEP_CLAIMED, _STEP_PARKED)),
        *((old, _STEP_PARKED) for old in (_STEP_READY, _STEP_CLAIMED)),
        *((old, _SENT) for old in (_STEP_READY, _STEP_CLAIMED, _STEP_PARKED)),
        (_STEP_READY, _STEP_CLAIMED),
    },
    "join or leave a digest": {(_SCHEDULED, _DIGESTED), (_DIGESTED, _SCHEDULED)},
    "follow a digest": {
        *((_DIGESTED, new) for new in (*_UNSENT, _SENT)),
        *((old, _SENT) for old in _UNSENT),
        *((old, _CANCELLED) for old in (_FAILED, _SENT)),
    },
    "revert a refusal": {(old, _RETRYING) for old in (*_READY, *_PARKED, _FAILED, _SUPPRESSED)},
}
