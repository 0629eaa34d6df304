"""The row that a notification starts as."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from shared.channels.base import Channel
from shared.lifecycle.acceptance import NewRow
from shared.lifecycle.flow import Priority, Source, Topics, new_flow
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.model.client import Client
from shared.model.keys import new_key
from shared.model.messages import QueueMessage
from shared.model.notification import DEFAULT_LANE, Notification


class Submitter(NamedTuple):
    client: Client
    traceparent: str | None = None
    #: Whether the sender still waits for an answer. Without it, nothing is sent inline.
    is_listening: Callable[[], Awaitable[bool]] | None = None
    retry_count: int = 0
    source: Source = Source.SINGLE


def new_row(
    notification: Notification,
    submitter: Submitter,
    channels: Mapping[str, Channel],
    lease: float,
    topics: Topics,
) -> NewRow:
    """Gives the notification an id, if it has none."""
    key = new_key()
    if not notification.id:
        notification.id = key
    is_inline = notification.is_immediate and submitter.is_listening is not None
    lane, topic = notification.lane or DEFAULT_LANE, notification.category or notification.template or ""
    queued_priority = Priority.DEFAULT_LANE if lane == DEFAULT_LANE else Priority.OTHER_LANE
    priority = Priority.IMMEDIATE if notification.is_immediate else queued_priority
    return NewRow(
        key,
        submitter.client.name,
        notification.id,
        notification.to_json(),
        is_inline,
        new_flow(
            submitter.client.name,
            priority,
            lane,
            submitter.source,
            topic and topics.bounded(submitter.client.name, topic),
        ),
        lease if is_inline else PUBLISH_GRACE,
        ",".join(address_hashes_of(notification, channels)),
        lane,
        submitter.retry_count,
        notification.correlation_id,
        submitter.traceparent,
        notification.category,
        None if notification.event else notification.callback_url or submitter.client.callback_url,
        notification.send_at,
        notification.expires_at,
        [attachment.content for attachment in notification.attachments] if notification.attachments else (),
    )


def address_hashes_of(notification: Notification, channels: Mapping[str, Channel]) -> set[str]:
    address_hashes = set()
    for contact in notification.contacts:
        channel = channels[contact.type]
        for address in (contact.value, *channel.other_addresses(notification)):
            address_hashes.add(channel.address_hash(address))
    return address_hashes


def message_of(row: NewRow) -> QueueMessage:
    return QueueMessage(
        row.key, 0, 0, row.try_number, row.lane, row.id, row.correlation_id, row.traceparent, row.body
    )
