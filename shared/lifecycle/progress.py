"""How far each contact has got. The audit trail is the only record of it, so the two cannot disagree."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from shared.lifecycle.records import Attempt
from shared.lifecycle.states import Status
from shared.model.outcome import Result

_AFTER_FAILURE: dict[str, Status] = {
    Result.TRANSIENT: Status.RETRYING,
    Result.PERMANENT: Status.FAILED,
    Result.SUPPRESSED: Status.SUPPRESSED,
}


@dataclass(slots=True)
class Progress:
    #: A call with an unknown outcome may have arrived, so there may be only as many as there are tries.
    max_unknown_calls: float = math.inf
    unknown_calls: int = 0
    #: `queued` until it is called in this try; `retrying` if it then failed, and may work in the next.
    status: Status = Status.QUEUED
    parts_sent: int = 0
    failure: Attempt | None = None
    #: By number, the copies (`cc` and `bcc`) that did not go with this contact's message.
    copies: dict[int, Progress] = field(default_factory=dict)

    def note(self, attempt: Attempt) -> None:
        if attempt.is_probe:
            return
        if attempt.copy is not None:
            copy = self.copies.setdefault(attempt.copy, Progress(self.max_unknown_calls))
            copy.note(attempt._replace(part=0, parts=1))
        elif attempt.outcome == Result.SENT:
            self.parts_sent = max(self.parts_sent, attempt.part + 1)
            if self.parts_sent >= attempt.parts:
                self.status = Status.SENT
        elif attempt.outcome in _AFTER_FAILURE and self.status not in (Status.SENT, Status.FAILED):
            self.unknown_calls += attempt.may_have_arrived
            is_last = self.unknown_calls >= self.max_unknown_calls
            self.status = Status.FAILED if is_last else _AFTER_FAILURE[attempt.outcome]
            self.failure = attempt

    def begin_try(self, try_number: int) -> None:
        """A success or a permanent failure stands. Anything else counts only for its own try."""
        failure = self.failure
        if failure and failure.try_number != try_number and self.status is not Status.FAILED:
            self.status, self.failure = Status.SENT if self.status is Status.SENT else Status.QUEUED, None
        for copy in self.copies.values():
            copy.begin_try(try_number)


def progress_of(
    contacts: int, attempts: Iterable[Attempt], epoch: int, try_number: int | None, tries: float = math.inf
) -> list[Progress]:
    """As the try `try_number` finds it, or as the latest try left it. A replay forgets all but successes."""
    progress = [Progress(tries) for _ in range(contacts)]
    for attempt in attempts:
        if attempt.epoch == epoch or attempt.outcome == Result.SENT:
            progress[attempt.contact].note(attempt)
    if try_number is not None:
        for contact in progress:
            contact.begin_try(try_number)
    return progress
