"""What goes into the queues: a notification's message, and a dead letter."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from shared.model.keys import new_key


class QueueMessage(NamedTuple):
    """One version of an outbox entry, with all that its message holds."""

    key: str
    version: int
    epoch: int
    retry_count: int
    lane: str
    id: str
    correlation_id: str | None
    traceparent: str | None
    body: bytes


class DeadReason(StrEnum):
    RETRIES_EXHAUSTED = "retries-exhausted"
    PERMANENT = "permanent"
    INVALID = "invalid"
    QUEUE_TTL = "queue-ttl"
    DELIVERY_LIMIT = "delivery-limit"
    ROUTING_ERROR = "routing-error"


class DeadLetterGroup(NamedTuple):
    reason: DeadReason
    channel: str | None
    cause: str
    size: int
    latest: datetime
    destination: str | None = None


@dataclass(slots=True)
class DeadLetter:
    """Either points at a row (`key`), or keeps the whole of a message that has none."""

    reason: DeadReason
    lane: str
    error: str | None = None
    retry_count: int | None = None
    headers: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    key: str | None = None
    epoch: int = 0
    message_id: str | None = None
    body: bytes | None = None
    properties: bytes | None = None
    replaying: bool = False  # it has no row, and is on its way back to its work queue
    id: str = field(default_factory=new_key)
