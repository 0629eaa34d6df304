"""What Tidings writes in a queue message, and what it reads from one."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from pamqp.commands import Basic
from pamqp.header import ContentHeader

from shared.broker.frames import PERSISTENT, AnyProperties, JsonProperties
from shared.broker.lenient import writable
from shared.broker.topology import DEAD_QUEUE, Lane
from shared.model.fields import printable
from shared.model.keys import is_key
from shared.model.messages import DeadLetter, DeadReason, QueueMessage
from shared.telemetry.traces import read_traceparent, traceparent_of

RETRY_COUNT = "x-retry-count"
KEY = "x-tidings-key"
EPOCH = "x-tidings-epoch"
DEAD_LETTER_ID = "x-tidings-letter"
DEAD_ERROR = "x-dead-error"
DEAD_REASON = "x-dead-reason"

#: From RabbitMQ 4.0 it overtakes the messages in a quorum queue. Earlier versions ignore it.
_HIGH_PRIORITY = 5
_MAX_COUNT = 2**31 - 2
_DIGITS = re.compile(r"\s*[0-9]{1,10}\s*")
#: The broker's own history, which 3.10 would take for a dead-letter cycle, the headers of an earlier dead letter,
#: and extra routing keys.
_NOT_FORWARDED = re.compile(
    r"x-(death|(first|last)-death-.*|delivery-count|acquired-count|tidings-letter|dead-reason|dead-error)|B?CC"
)
#: The properties that the broker acts on stay behind.
_FOR_THE_BROKER = {"headers", "delivery_mode", "priority", "expiration", "user_id", "cluster_id"}
_FORWARDED_PROPERTIES = set(Basic.Properties.attributes()) - _FOR_THE_BROKER


class Outgoing[Properties: (Basic.Properties, JsonProperties) = Basic.Properties](NamedTuple):
    queue: str
    body: bytes
    properties: Properties


class Incoming:
    __slots__ = ("body", "epoch", "headers", "key", "properties", "retry_count", "size")

    def __init__(self, body: bytes, properties: AnyProperties) -> None:
        self.body, self.size = body, len(body)
        self.properties = properties
        self.headers: Mapping[str, Any] = properties.headers or {}
        key: Any = self.headers.get(KEY)
        self.key: str | None = key if is_key(key) else None
        self.epoch = _whole_number(self.headers.get(EPOCH, 0)) or 0
        #: None if the header is no whole number from 0 up.
        self.retry_count = _whole_number(self.headers.get(RETRY_COUNT, 0))

    @property
    def message_id(self) -> str | None:
        return printable(self.properties.message_id, 255) if self.properties.message_id else None

    @property
    def traceparent(self) -> str | None:
        return read_traceparent(self.headers.get("traceparent"))

    @property
    def dead_letter_id(self) -> str | None:
        return self.headers[DEAD_LETTER_ID] if is_key(self.headers.get(DEAD_LETTER_ID)) else None

    @property
    def delivery_count(self) -> int:
        """How often it has gone back to its queue."""
        return _whole_number(self.headers.get("x-delivery-count")) or 0

    @property
    def death_reason(self) -> str | None:
        """Why the broker last dead-lettered it."""
        match self.headers.get("x-death"):
            case [{"reason": str(reason)}, *_]:
                return reason
        return None

    def forwarded(self, queue: str, headers: Mapping[str, Any]) -> Outgoing:
        kept = writable(
            {name: value for name, value in self.headers.items() if not _NOT_FORWARDED.fullmatch(name)}
        )
        full = self.properties.in_full() if isinstance(self.properties, JsonProperties) else self.properties
        properties = {name: getattr(full, name) for name in _FORWARDED_PROPERTIES}
        properties |= {"headers": kept | dict(headers), "delivery_mode": PERSISTENT}
        return Outgoing(queue, self.body, Basic.Properties(**properties))

    def dead_letter(self, lane: Lane, reason: DeadReason, error: str | None) -> DeadLetter:
        dead = DeadLetter(reason, lane.name, error, self.retry_count, key=self.key, epoch=self.epoch)
        if reason is DeadReason.ROUTING_ERROR and self.retry_count is None:
            dead.headers = {"x-unexpected-retry-count": _json_scalar(self.headers[RETRY_COUNT])}
        elif reason is DeadReason.ROUTING_ERROR:
            dead.headers = {"x-retry-consumer-failure": True}
        if self.key is None:
            dead.message_id = self.message_id
            dead.body = self.body
            dead.properties = ContentHeader(properties=self.forwarded(DEAD_QUEUE, {}).properties).marshal()
        return dead

    def foreign_dead_letter(self) -> DeadLetter:
        """For a message that is in `dlq` though Tidings did not put it there."""
        self.key = None
        error = "its routing key matches no lane, or another program put it in dlq"
        dead = self.dead_letter(Lane(), DeadReason.ROUTING_ERROR, error)
        dead.headers = {}
        return dead


def work_message(
    message: QueueMessage, traceparent: str | None, *, is_urgent: bool = False
) -> Outgoing[JsonProperties]:
    headers: dict[str, Any] = {
        RETRY_COUNT: message.retry_count,
        "x-task-type": "SEND_NOTIFICATION",
        "traceparent": traceparent_of(message.key, traceparent),
        KEY: message.key,
    }
    if message.epoch:
        headers[EPOCH] = message.epoch
    priority, correlation_id = _HIGH_PRIORITY if is_urgent else None, message.correlation_id or message.id
    properties = JsonProperties(headers, priority, _short(correlation_id), _short(message.id))
    return Outgoing(Lane(message.lane).work_queue, message.body, properties)


def dead_letter_message(dead: DeadLetter, message: QueueMessage | None) -> Outgoing:
    """A dead letter on its way to `dlq`, or back to its work queue."""
    if message:
        original = Incoming(message.body, work_message(message, message.traceparent).properties)
    else:
        header = ContentHeader()
        header.unmarshal(dead.properties or b"")
        original = Incoming(dead.body or b"", header.properties)
    if dead.replaying:
        return original.forwarded(Lane(dead.lane).work_queue, {RETRY_COUNT: 0})
    error = {DEAD_ERROR: dead.error} if dead.error else {}
    return original.forwarded(
        DEAD_QUEUE, {**dead.headers, **error, DEAD_REASON: str(dead.reason), DEAD_LETTER_ID: dead.id}
    )


def _whole_number(value: Any) -> int | None:
    """Digits in a string count too: that is all that RabbitMQ's own web console can publish."""
    if type(value) is not int:
        if not (isinstance(value, str) and _DIGITS.fullmatch(value)):
            return None
        value = int(value)
    return value if 0 <= value <= _MAX_COUNT else None


def _json_scalar(value: Any) -> str | int | float | bool:
    """A float holds all ten digits of an AMQP decimal. JSON has no NaN or infinity."""
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return float(value)
    return value if isinstance(value, int) else printable(str(value))


def _short(text: str) -> str:
    """An AMQP property holds 255 bytes, which 128 characters can exceed."""
    return text if text.isascii() else text.encode()[:255].decode(errors="ignore")
