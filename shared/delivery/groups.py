"""With `to`, the strategy applies across channels. Within one, every contact is sent to, and one success reaches it."""

from collections.abc import Sequence

from shared.delivery.strategy import decide
from shared.lifecycle.states import Status
from shared.model.notification import Notification, Strategy

#: The indexes of a notification's contacts on one channel.
Group = Sequence[int]


def groups_of(notification: Notification) -> list[Group]:
    """In the order in which they are tried. Channels that are no longer wanted come last.

    An escalation goes on after the last channel reached, so there a channel keeps its place, or else comes first.
    """
    recipient, channels = notification.recipient, notification.wanted_channels
    if notification.strategy is Strategy.UNTIL_SEEN:
        order = [
            *(each.type for each in notification.contacts if each.type not in (channels or ())),
            *(channels or ()),
        ]
    else:
        order = [each.type for each in recipient.contacts_on(channels)] if recipient else []
    groups: dict[str, list[int]] = {name: [] for name in order}
    for index, contact in enumerate(notification.contacts):
        groups.setdefault(contact.type, []).append(index)
    return [group for group in groups.values() if group]


def status_of(group: Group, contacts: Sequence[Status]) -> Status:
    return decide(Strategy.ANY, [contacts[index] for index in group])


def left_to_send(
    notification: Notification, groups: Sequence[Group], contacts: Sequence[Status]
) -> list[Status]:
    """Once the person has been reached: of the contacts that had to wait, and the webhooks that are to be retried."""
    if notification.strategy is Strategy.FIRST:
        groups = [group for group in groups if status_of(group, contacts) is Status.SENT]
    return [
        status
        for group in groups
        for index in group
        if (status := contacts[index]) is Status.QUEUED or notification.contacts[index].type == "webhook"
    ]
