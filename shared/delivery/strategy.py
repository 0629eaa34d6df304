"""What a notification's contacts, taken together, mean under its strategy."""

from collections.abc import Collection
from enum import Enum, auto

from shared.lifecycle.progress import Reach
from shared.model.notification import Strategy


class Decision(Enum):
    SENT = auto()
    UNFINISHED = auto()  # some contact has not had its turn in this try
    RETRY = auto()
    FAILED = auto()
    SUPPRESSED = auto()


def decide(strategy: Strategy, contacts: Collection[Reach]) -> Decision:
    if Reach.SUPPRESSED in contacts:
        others = [reach for reach in contacts if reach is not Reach.SUPPRESSED]
        return decide(strategy, others) if others else Decision.SUPPRESSED
    enough = all if strategy is Strategy.ALL else any
    if enough(reach is Reach.SENT for reach in contacts):
        return Decision.SENT
    if Reach.PENDING in contacts:
        return Decision.UNFINISHED
    # Even when `all` can no longer succeed, the contacts that can still be reached get their tries.
    return Decision.RETRY if Reach.RETRYING in contacts else Decision.FAILED


def with_copies(decision: Decision, copies: Collection[Reach], *, is_last_try: bool) -> Decision:
    """A `cc` or `bcc` that was put off gets the remaining tries, but never fails its notification."""
    if Reach.PENDING in copies:
        return Decision.UNFINISHED
    if Reach.RETRYING in copies and decision is not Decision.UNFINISHED and not is_last_try:
        return Decision.RETRY
    return decision
