"""The row that a notification starts as."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shared.channels.base import Channel
from shared.db.recipient_writes import RecipientRow
from shared.features.digests.rules import item_of
from shared.features.recipients.store import PREFERENCES_CHANGED
from shared.lifecycle.acceptance import NewRow
from shared.lifecycle.attachments import files_of
from shared.lifecycle.flow import Flow, Priority, Source, Topics, new_flow
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.model.client import Client
from shared.model.keys import new_key
from shared.model.messages import QueueMessage
from shared.model.notification import DEFAULT_LANE, Notification
from shared.model.recipient import recipient_hash
from shared.model.repeats import fingerprint_of


class Submitter(NamedTuple):
    client: Client
    traceparent: str | None = None
    #: Whether the sender still waits for an answer. Without it, nothing is sent inline.
    is_listening: Callable[[], Awaitable[bool]] | None = None
    retry_count: int = 0
    source: Source = Source.SINGLE
    #: On time.monotonic(), from before its recipients were read.
    addressed_at: float = 0.0


@dataclass
class Rows:
    channels: Mapping[str, Channel]
    lease: float
    secret_keys: Sequence[str]
    _topics: Topics = field(default_factory=Topics, init=False)

    def new(self, notification: Notification, submitter: Submitter) -> NewRow:
        """Gives the notification an id, if it has none."""
        key, client = new_key(), submitter.client.name
        if not notification.id:
            notification.id = key
        is_inline = notification.is_immediate and submitter.is_listening is not None
        topic = notification.category or notification.template or ""
        flow = flow_of(notification, submitter, topic and self._topics.bounded(client, topic))
        body, sensitive_body = notification.to_json(), None
        if notification.sensitive and self.secret_keys:
            shown = notification.without_content()
            shown.fingerprint = fingerprint_of(body, self.secret_keys[0])
            # Without addresses, so that erasing one need not look there.
            content = Notification.model_construct(contacts=[], **notification.content())
            body, sensitive_body = shown.to_json(), content.to_json()
        recipient = notification.recipient if notification.changes_recipient else None
        return NewRow(
            key,
            client,
            notification.id,
            body,
            is_inline,
            flow,
            self.lease if is_inline else PUBLISH_GRACE,
            ",".join(address_hashes_of(notification, self.channels)),
            flow.lane,
            submitter.retry_count,
            notification.correlation_id,
            submitter.traceparent,
            notification.category,
            None if notification.event else notification.callback_url or submitter.client.callback_url,
            notification.send_at,
            notification.expires_at,
            notification.to,
            sensitive_body,
            files_of(client, notification) if notification.attachments else (),
            RecipientRow.of(client, recipient) if recipient else None,
            item_of(key, notification) if notification.rules.digest and not notification.is_digest else None,
        )


def flow_of(notification: Notification, submitter: Submitter, topic: str) -> Flow:
    lane = notification.lane or DEFAULT_LANE
    queued_priority = Priority.DEFAULT_LANE if lane == DEFAULT_LANE else Priority.OTHER_LANE
    priority = Priority.IMMEDIATE if notification.is_immediate else queued_priority
    return new_flow(submitter.client.name, priority, lane, submitter.source, topic)


def address_hashes_of(notification: Notification, channels: Mapping[str, Channel]) -> set[str]:
    address_hashes = set()
    for contact in notification.contacts:
        channel = channels[contact.type]
        for address in (contact.value, *channel.other_addresses(notification)):
            address_hashes.add(channel.address_hash(address))
    if notification.event == PREFERENCES_CHANGED and notification.data:
        address_hashes.add(recipient_hash(notification.data["recipient"]))
    return address_hashes


def message_of(row: NewRow) -> QueueMessage:
    return QueueMessage(
        row.key, 0, 0, row.try_number, row.lane, row.id, row.correlation_id, row.traceparent, row.body
    )
