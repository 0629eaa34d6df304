"""Why a call cannot go now, and for how long its row is parked."""

from enum import IntEnum, auto
from typing import NamedTuple


class Cause(IntEnum):
    """A row waits in one place: for the first of these that any of its contacts has met."""

    HAND_OVER = auto()  # this process will not go on with it, and any other may at once
    RATE_LIMIT = auto()
    BUSY = auto()  # the destination answers, but has as many calls as Tidings allows it
    PAUSE = auto()  # the destination asked for one
    TIMEOUTS = auto()  # it has as many calls as it is allowed, and its last one timed out


class Wait(NamedTuple):
    cause: Cause
    seconds: float | None  # None: until a rate limit releases it
    waits_for: str | None = None

    @property
    def is_destinations_doing(self) -> bool:
        """Only such waits count toward TIDINGS_MAX_WAIT. Tidings' own limits never do."""
        return self.cause in (Cause.PAUSE, Cause.TIMEOUTS)


HAND_OVER = Wait(Cause.HAND_OVER, 0.0)
