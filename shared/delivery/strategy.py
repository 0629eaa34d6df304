"""What the statuses of a notification's contacts, taken together, mean under its strategy."""

from collections.abc import Collection

from shared.lifecycle.states import Status
from shared.model.notification import Strategy


def decide(strategy: Strategy, contacts: Collection[Status]) -> Status:
    """`queued` means that this try is not over, as some contact has not been called in it."""
    if Status.SUPPRESSED in contacts:
        others = [status for status in contacts if status is not Status.SUPPRESSED]
        return decide(strategy, others) if others else Status.SUPPRESSED
    enough = all if strategy is Strategy.ALL else any
    if enough(status is Status.SENT for status in contacts):
        return Status.SENT
    if Status.QUEUED in contacts:
        return Status.QUEUED
    # Even when `all` can no longer succeed, the contacts that can still be reached get their tries.
    return Status.RETRYING if Status.RETRYING in contacts else Status.FAILED


def with_copies(decision: Status, copies: Collection[Status], *, is_last_try: bool) -> Status:
    """A `cc` or `bcc` that was put off gets the remaining tries, but never fails its notification."""
    if decision is Status.QUEUED or Status.QUEUED in copies:
        return Status.QUEUED
    return Status.RETRYING if Status.RETRYING in copies and not is_last_try else decision
