"""How far each contact has got. The audit trail is the only record of it, so the two cannot disagree."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from shared.model.outcome import Result
from shared.model.work import Attempt


class Reach(StrEnum):
    PENDING = "pending"
    RETRYING = "retrying"  # failed in this try, and may work in the next
    SENT = "sent"
    FAILED = "failed"
    SUPPRESSED = "suppressed"


_AFTER_FAILURE: dict[str, Reach] = {
    Result.TRANSIENT: Reach.RETRYING,
    Result.PERMANENT: Reach.FAILED,
    Result.SUPPRESSED: Reach.SUPPRESSED,
}


@dataclass(slots=True)
class Progress:
    reach: Reach = Reach.PENDING
    parts_sent: int = 0
    failure: Attempt | None = None

    def note(self, attempt: Attempt) -> None:
        if attempt.outcome == Result.SENT:
            self.parts_sent = max(self.parts_sent, attempt.part + 1)
            if self.parts_sent == attempt.parts:
                self.reach = Reach.SENT
        elif attempt.outcome in _AFTER_FAILURE and self.reach not in (Reach.SENT, Reach.FAILED):
            self.reach = _AFTER_FAILURE[attempt.outcome]
            self.failure = attempt


def progress_of(contacts: int, attempts: Iterable[Attempt], epoch: int, try_number: int) -> list[Progress]:
    """A success counts for ever, a permanent failure until a replay, and anything else for its own try."""
    progress = [Progress() for _ in range(contacts)]
    for attempt in attempts:
        if attempt.outcome == Result.SENT or (
            attempt.epoch == epoch
            and (attempt.outcome == Result.PERMANENT or attempt.try_number == try_number)
        ):
            progress[attempt.contact].note(attempt)
    return progress
