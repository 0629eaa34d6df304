"""The records that pass between the database and delivery while a notification is under way."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from shared.lifecycle.flow import Flow
from shared.lifecycle.states import Phase, Status
from shared.model.keys import Key
from shared.model.messages import DeadReason
from shared.model.notification import Notification

#: The try made by the gateway for an immediate notification. It comes before the usual ones, counted from 0.
INLINE_TRY = -1


@dataclass(slots=True, eq=False)
class Claim:
    """The right to send, for as long as the row's version stays `version` and `deadline` has not passed."""

    key: str
    version: int
    number: int  # 1 for the first claim of this notification
    epoch: int
    try_number: int
    status: Status
    flow: Flow
    client: str
    notification: Notification
    deadline: float  # on time.monotonic()
    size: int = 0  # about the bytes that `notification` takes in memory
    has_had_room: bool = False  # in this process's capacity
    crashes: int = 0
    held_seconds: float = 0.0  # how long destinations have held this try back
    waited_for: str | None = None
    traceparent: str | None = None
    suppressed: Collection[str] = ()  # the hashes of its addresses that are suppressed
    expires_by: float = math.inf  # on time.monotonic(), as the database's clock says
    claimed_at: datetime | None = None  # by the database's clock; None for an inline claim
    #: These two are on time.monotonic(): when its recipient's quiet hours end, and when its next step may start.
    quiet_until: float | None = None
    next_step_at: float | None = None
    #: A newer version stored it. Then, and if no version could read it, `notification` has no contacts.
    is_newer: bool = False
    #: With `to`: by channel, why it cannot carry the content.
    unfit: Mapping[str, str] = frozendict()


class Attempt(NamedTuple):
    """One provider call, or the reason why none was made."""

    key: Key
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
    circuit: str | None = None  # that its failure counted toward
    is_probe: bool = False  # that circuit was open, so it spent no try

    @property
    def copy(self) -> int | None:
        """For an attempt at a `cc` or `bcc` alone, its number. Such attempts follow the contact's own parts."""
        return self.part - self.parts if self.part >= self.parts else None


class Transition(NamedTuple):
    """The state in which a claim leaves its row."""

    key: Key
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
    destination: str | None = None
    error: str | None = None
    dead_reason: DeadReason | None = None
    contacts_reached: bool = False  # however it ends, it is `sent`
    next_step_in: float | None = None
