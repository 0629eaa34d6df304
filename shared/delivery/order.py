"""Which of a notification's contacts a try sends to, and in what order, as its strategy says."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence

from shared.delivery.groups import Group, groups_of, left_to_send, status_of
from shared.delivery.policies import Wait, WaitCause
from shared.delivery.recorder import Try
from shared.delivery.strategy import decide
from shared.lifecycle.states import Status
from shared.model.notification import Strategy
from shared.model.recipient import INBOX
from shared.model.units import parse_duration

DEFAULT_ESCALATE_AFTER = "10m"
#: The seconds before its expiry at which a notification stops waiting for one contact, and tries the next.
_TIME_FOR_NEXT_CONTACT = 10.0

#: Sends to the contacts with these indexes, at the same time.
Send = Callable[[Try, Sequence[int]], Awaitable[None]]
#: The decision; and for a person who has been reached, the statuses of what may yet be sent.
Decision = tuple[Status, list[Status]]


async def send_by_strategy(current: Try, send: Send) -> Decision:
    notification, groups = current.claim.notification, _groups(current)
    due, was_reached = _due(current, groups), _decide(current, groups) is Status.SENT
    if notification.strategy is Strategy.UNTIL_SEEN:
        decision, left = await _send_step(current, groups, send)
    elif len(groups) > 1 and (
        inbox := [each for each in groups if notification.contacts[each[0]].type == INBOX]
    ):
        decision, left = await _send_with_inbox(current, inbox[0], groups, send)
    else:
        decision, left = await _send_to_groups(current, groups, send)
    # A replay that can send nothing must leave a dead letter again.
    is_replay = current.claim.epoch and not was_reached
    if is_replay and {current.progress[index].status for index in due} == {Status.SUPPRESSED}:
        return Status.FAILED if decision in (Status.SENT, Status.SUPPRESSED) else decision, []
    return decision, left


def has_been_reached(current: Try) -> bool:
    return bool(current.progress) and _decide(current, _groups(current)) is Status.SENT


async def _send_to_groups(current: Try, groups: Sequence[Group], send: Send) -> Decision:
    notification = current.claim.notification
    if _decide(current, groups) is Status.SENT:
        if not notification.to:
            return Status.SENT, []
        if notification.strategy is Strategy.FIRST:
            groups = _reached(current, groups)
    if notification.strategy is Strategy.FIRST:
        await _send_in_order(current, groups, send)
    else:
        await send(current, _due(current, groups))
    decision = _decide(current, groups)
    if decision is Status.SENT and notification.to:
        return decision, left_to_send(notification, groups, _statuses(current))
    return decision, []


async def _send_with_inbox(current: Try, inbox: Group, groups: Sequence[Group], send: Send) -> Decision:
    """It reaches the person, but stops no other channel."""
    await send(current, _due(current, [inbox]))
    of_others, left = await _send_to_groups(current, [each for each in groups if each is not inbox], send)
    both = [status_of(inbox, _statuses(current)), of_others]
    decision = decide(current.claim.notification.strategy, both)
    return decision, left + both if decision is Status.SENT else []


async def _send_step(current: Try, groups: Sequence[Group], send: Send) -> Decision:
    """A step goes through the groups that follow the last one reached, until it reaches another."""
    claim, notification, reached = current.claim, current.claim.notification, _reached(current, groups)
    await send(current, _due(current, reached))
    is_time = not reached or (claim.next_step_at or math.inf) <= time.monotonic()
    if is_time:
        await _send_in_order(current, _following(groups, reached), send)
    if not (now_reached := _reached(current, groups)):
        return _decide(current, groups), []
    if now_reached != reached or claim.next_step_at is None:
        delay = notification.escalate_after or notification.rules.escalate_after or DEFAULT_ESCALATE_AFTER
        claim.next_step_at, claim.held_seconds, is_time = time.monotonic() + parse_duration(delay), 0.0, False
    statuses = _statuses(current)
    left = left_to_send(notification, now_reached, statuses)
    later = [status_of(group, statuses) for group in _following(groups, now_reached)]
    if not is_time and (Status.QUEUED in later or Status.RETRYING in later):
        seconds = max(0.0, claim.next_step_at - time.monotonic())
        current.waits += (Wait(WaitCause.NEXT_STEP, seconds, at_least=seconds),)
        later = [Status.QUEUED]
    return Status.SENT, left + later


async def _send_in_order(current: Try, groups: Sequence[Group], send: Send) -> None:
    groups = [group for group in groups if _due(current, [group])]
    for group in groups:
        await send(current, _due(current, [group]))
        status = status_of(group, _statuses(current))
        if group is groups[-1] or status is Status.SENT:
            return
        if status is Status.QUEUED and _stays_with_contact(current):
            return
        if status is not Status.QUEUED and not current.waits:
            # The next contact must not pay for the time that this one held the try back.
            current.claim.held_seconds = 0.0


def _stays_with_contact(current: Try) -> bool:
    """Whether to wait for the contact that has just been put off. If so, the wait ends in time for the next."""
    wait, left = current.waits[-1], current.claim.expires_by - time.monotonic() - _TIME_FOR_NEXT_CONTACT
    if wait.cause is WaitCause.REQUEUE:
        return True
    if wait.skips_to_next_contact or wait.at_least >= left:
        return False
    if left < (math.inf if wait.seconds is None else wait.seconds):
        current.waits = (*current.waits[:-1], wait._replace(seconds=left))
    return True


def _statuses(current: Try) -> list[Status]:
    return [contact.status for contact in current.progress]


def _groups(current: Try) -> Sequence[Group]:
    """Each plain contact is a group of its own."""
    if current.claim.notification.to:
        return groups_of(current.claim.notification)
    return [(index,) for index in range(len(current.progress))]


def _due(current: Try, groups: Sequence[Group]) -> list[int]:
    return [index for group in groups for index in group if current.progress[index].status is Status.QUEUED]


def _reached(current: Try, groups: Sequence[Group]) -> list[Group]:
    statuses = _statuses(current)
    return [group for group in groups if status_of(group, statuses) is Status.SENT]


def _following(groups: Sequence[Group], reached: Sequence[Group]) -> Sequence[Group]:
    return groups[groups.index(reached[-1]) + 1 :] if reached else groups


def _decide(current: Try, groups: Sequence[Group]) -> Status:
    statuses = _statuses(current)
    return decide(current.claim.notification.strategy, [status_of(group, statuses) for group in groups])
