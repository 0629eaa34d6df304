"""The row that a notification starts as."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from shared.channels.base import Channel
from shared.model.client import Client
from shared.model.keys import new_key
from shared.model.notification import DEFAULT_LANE, Notification
from shared.model.status import Status
from shared.model.work import Copy, Phase, Priority
from shared.store.intake import NewRow
from shared.store.outbox import PUBLISH_GRACE


class Origin(NamedTuple):
    client: Client
    traceparent: str | None = None
    #: Whether the sender still waits for an answer. Without it, nothing is sent inline.
    is_listening: Callable[[], Awaitable[bool]] | None = None
    retry_count: int = 0


def new_row(
    notification: Notification, origin: Origin, channels: Mapping[str, Channel], lease: float
) -> NewRow:
    """Gives the notification an id, if it has none."""
    key = new_key()
    if not notification.id:
        notification.id = key
    status, phase, send_at = Status.QUEUED, Phase.READY, None
    due_in: float | None = PUBLISH_GRACE
    if notification.expires_at and notification.expires_at.timestamp() <= time.time():
        status, phase, due_in = Status.EXPIRED, Phase.DONE, None
    elif notification.send_at and notification.send_at.timestamp() > time.time():
        status, phase, send_at = Status.SCHEDULED, Phase.PARKED, notification.send_at
    elif notification.is_immediate and origin.is_listening:
        # Stored already claimed, so that no relay publishes it in the middle of its inline send.
        phase, due_in = Phase.CLAIMED, lease
    queued_priority = Priority.OTHER_LANE if notification.lane else Priority.DEFAULT_LANE
    return NewRow(
        key,
        origin.client.name,
        notification.id,
        notification.to_json(),
        status,
        phase,
        Priority.IMMEDIATE if notification.is_immediate else queued_priority,
        due_in,
        ",".join(digests_of(notification, channels)),
        notification.lane or DEFAULT_LANE,
        origin.retry_count,
        notification.correlation_id,
        origin.traceparent,
        notification.category,
        None if notification.event else notification.callback_url or origin.client.callback_url,
        send_at,
        notification.expires_at,
        [attachment.content for attachment in notification.attachments] if notification.attachments else (),
    )


def digests_of(notification: Notification, channels: Mapping[str, Channel]) -> set[str]:
    digests = set()
    for contact in notification.contacts:
        channel = channels[contact.type]
        for address in (contact.value, *channel.other_addresses(notification)):
            digests.add(channel.digest(address))
    return digests


def copy_of(row: NewRow, version: int = 0) -> Copy:
    return Copy(
        row.key, version, 0, row.try_number, row.lane, row.id, row.correlation_id, row.traceparent, row.body
    )
