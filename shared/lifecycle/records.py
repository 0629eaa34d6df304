"""The records that pass between the store, the broker and delivery while a notification is under way."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import NamedTuple

from shared.lifecycle.states import DeadReason, Status
from shared.model.keys import new_key
from shared.model.notification import Notification

#: The try made by the gateway for an immediate notification. It comes before the usual ones, counted from 0.
INLINE_TRY = -1


class Phase(StrEnum):
    """Who answers for a notification's next step."""

    READY = "ready"  # a copy in the queues; also the outbox mark, until the broker confirms that copy
    CLAIMED = "claimed"  # the claim's holder; the mark falls due when its lease ends
    PARKED = "parked"  # the relay, at the mark's due time or when a rate limit has room
    DONE = "done"


class Priority(IntEnum):
    """The order in which waiting notifications are let through."""

    IMMEDIATE = 0
    DEFAULT_LANE = 1
    OTHER_LANE = 2


class QueueMessage(NamedTuple):
    """One version of an outbox mark, with all that its queue message holds."""

    key: str
    version: int
    epoch: int
    retry_count: int
    lane: str
    id: str
    correlation_id: str | None
    traceparent: str | None
    body: bytes


@dataclass(slots=True, eq=False)
class Claim:
    """The right to send, for as long as the row's version stays `version` and `deadline` has not passed."""

    key: str
    version: int
    number: int  # 1 for the first claim of this notification
    epoch: int
    try_number: int
    status: Status
    priority: int
    client: str
    notification: Notification
    deadline: float  # on time.monotonic()
    crashes: int = 0
    held_seconds: float = 0.0  # how long destinations have held this try back
    waited_for: str | None = None
    traceparent: str | None = None
    suppressed: Collection[str] = ()  # the address hashes of its addresses that have opted out
    expires_by: float = math.inf  # on time.monotonic(), as the database's clock says
    #: A newer version stored it. Then, and if no version could read it, `notification` has no contacts.
    is_newer: bool = False


class Attempt(NamedTuple):
    key: str
    claim: int
    contact: int
    part: int
    parts: int
    epoch: int
    try_number: int
    at: datetime
    channel: str
    outcome: str
    detail: str
    provider_id: str | None
    duration_ms: int
    may_have_arrived: bool = False

    @property
    def copy(self) -> int | None:
        """For an attempt at a `cc` or `bcc` alone, its number. Such attempts follow the contact's own parts."""
        return self.part - self.parts if self.part >= self.parts else None


class Transition(NamedTuple):
    """The state in which a claim leaves its row."""

    key: str
    version: int
    status: Status
    phase: Phase
    try_number: int
    crashes: int = 0
    due_in: float | None = None
    waits_for: str | None = None
    held_seconds: float = 0.0
    held_by_destination: bool = False
    channel: str | None = None
    error: str | None = None
    dead_reason: DeadReason | None = None
    letter_id: str | None = None
    destination: str | None = None


@dataclass(slots=True)
class DeadLetter:
    """Either points at a row (`key`), or keeps the whole of a message that has none."""

    reason: DeadReason
    lane: str
    error: str | None = None
    retry_count: int | None = None
    headers: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    key: str | None = None
    epoch: int = 0
    message_id: str | None = None
    body: bytes | None = None
    properties: bytes | None = None
    replaying: bool = False  # it has no row, and is on its way back to its work queue
    id: str = field(default_factory=new_key)
