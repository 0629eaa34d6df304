"""The frames of a message, written and split without aiormq's tasks, locks and objects for each.

That saves a fifth of a gateway's CPU time, and a tenth of a worker's. All other frames are aiormq's.
"""

import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from aiormq.exceptions import InvalidFrameError
from pamqp import frame
from pamqp.commands import Basic
from pamqp.constants import FRAME_BODY, FRAME_END, FRAME_END_CHAR, FRAME_HEADER, FRAME_METHOD
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat

PERSISTENT = 2

#: Its type, its channel and the size of its payload.
_FRAME = struct.Struct(">BHI")
#: The class, a weight of 0, and the size of the body. The properties follow.
_CONTENT = struct.Struct(">HHQ")
_DELIVER = Basic.Deliver.index.to_bytes(4)
_JSON = "application/json"
_JSON_FLAGS = sum(
    Basic.Properties.flags[name]
    for name in ("content_type", "headers", "delivery_mode", "correlation_id", "message_id")
)
_PRIORITY_FLAG = Basic.Properties.flags["priority"]
_JSON_TYPE = len(_JSON).to_bytes() + _JSON.encode()
#: The types of a header's value.
_TEXT, _NUMBER = b"SI"


class JsonProperties(NamedTuple):
    """Those of a persistent JSON message."""

    headers: dict[str, Any]  # of text, or whole numbers from 0 up
    priority: int | None
    correlation_id: str
    message_id: str

    def in_full(self) -> Basic.Properties:
        return Basic.Properties(content_type=_JSON, delivery_mode=PERSISTENT, **self._asdict())

    def marshal(self) -> bytes:
        table = b""
        for name, value in self.headers.items():
            if isinstance(value, int):
                table += _name(name) + b"I" + value.to_bytes(4)
            else:
                table += _name(name) + b"S" + len(text := value.encode()).to_bytes(4) + text
        flags, modes = _JSON_FLAGS, [PERSISTENT]
        if self.priority:
            flags, modes = flags | _PRIORITY_FLAG, [PERSISTENT, self.priority]
        start = flags.to_bytes(2) + _JSON_TYPE + len(table).to_bytes(4)
        return start + table + bytes(modes) + _short_text(self.correlation_id) + _short_text(self.message_id)

    @classmethod
    def unmarshal(cls, data: bytes) -> JsonProperties | None:
        """None unless `marshal` could have written them. pamqp takes three times as long."""
        flags, table = int.from_bytes(data[:2]), 2 + len(_JSON_TYPE) + 4
        if flags & ~_PRIORITY_FLAG != _JSON_FLAGS or not data.startswith(_JSON_TYPE, 2):
            return None
        mode = table + int.from_bytes(data[table - 4 : table])
        try:
            headers = _read_headers(data[table:mode])
            priority = data[mode + 1] if flags & _PRIORITY_FLAG else None
            first = mode + 1 if priority is None else mode + 2
            second = first + 1 + data[first]
            if data[mode] != PERSISTENT or second + 1 + data[second] != len(data):
                return None
            return cls(headers, priority, data[first + 1 : second].decode(), data[second + 1 :].decode())
        except ValueError, IndexError:
            return None


type AnyProperties = Basic.Properties | JsonProperties
type Receive = Callable[[int, AnyProperties, bytes], None]


def publish_frames(channel: int, queue: str, properties: bytes, body: bytes, max_part: int) -> bytes:
    """A mandatory publish to the default exchange. `max_part` is below 0 if the broker sets no limit."""
    max_part = max_part if max_part > 0 else len(body) + 1
    header = _CONTENT.pack(Basic.frame_id, 0, len(body)) + properties
    parts = [
        _publish(channel, queue),
        _FRAME.pack(FRAME_HEADER, channel, len(header)),
        header,
        FRAME_END_CHAR,
    ]
    for start in range(0, len(body), max_part):
        part = body[start : start + max_part]
        parts += _FRAME.pack(FRAME_BODY, channel, len(part)), part, FRAME_END_CHAR
    return b"".join(parts)


class DeliveryReader:
    """Takes the deliveries out of the bytes of a connection that has one channel, and passes the rest on."""

    def __init__(self, pass_on: Callable[[bytes], None], receive: Receive) -> None:
        self._pass_on = pass_on
        self._receive = receive
        self._unread = b""
        #: Of the delivery that is being read.
        self._tag = 0
        self._properties: AnyProperties = Basic.Properties()
        self._parts: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> None:
        data, start, has_content = self._unread + data, 0, False
        while (payload := start + _FRAME.size) <= len(data):
            kind, _, size = _FRAME.unpack_from(data, start)
            if (end := payload + size) >= len(data):
                break
            if data[end] != FRAME_END:
                raise InvalidFrameError("a frame does not end where its size says")
            if kind == FRAME_METHOD and data.startswith(_DELIVER, payload):
                after_consumer = payload + len(_DELIVER) + 1 + data[payload + len(_DELIVER)]
                self._tag = int.from_bytes(data[after_consumer : after_consumer + 8])
            elif self._tag and kind in (FRAME_HEADER, FRAME_BODY):
                self._add_content(kind, data[payload:end])
                has_content = True
            else:
                self._pass_on(data[start : end + 1])
            start = end + 1
        self._unread = data[start:]
        if has_content:
            # RabbitMQ sends no heartbeats beside other frames, and aiormq would take the silence for its death.
            self._pass_on(Heartbeat.marshal())

    def _add_content(self, kind: int, payload: bytes) -> None:
        if kind == FRAME_HEADER:
            _, _, self._missing = _CONTENT.unpack_from(payload)
            self._properties = JsonProperties.unmarshal(payload[_CONTENT.size :]) or _read_any(payload)
        else:
            self._parts.append(payload)
            self._missing -= len(payload)
        if not self._missing:
            tag, body, self._tag, self._parts = self._tag, b"".join(self._parts), 0, []
            self._receive(tag, self._properties, body)


def _read_headers(table: bytes) -> dict[str, Any]:
    """Raises ValueError or IndexError unless it has only text and whole numbers from 0 up."""
    headers: dict[str, Any] = {}
    start = 0
    while start < len(table):
        kind = start + 1 + table[start]
        name, start = table[start + 1 : kind].decode(), kind + 5
        number = int.from_bytes(table[kind + 1 : start])
        if table[kind] == _TEXT:
            headers[name] = table[start : start + number].decode()
            start += number
        elif table[kind] == _NUMBER and number < 2**31:
            headers[name] = number
        else:
            raise ValueError(name)
    return headers


def _read_any(payload: bytes) -> Basic.Properties:
    header = ContentHeader()
    # Properties that cannot be read must not block the queue.
    with suppress(Exception):
        header.unmarshal(payload)
    return header.properties


@lru_cache(256)
def _publish(channel: int, queue: str) -> bytes:
    return frame.marshal(Basic.Publish(routing_key=queue, mandatory=True), channel)


def _short_text(text: str) -> bytes:
    return len(encoded := text.encode()).to_bytes() + encoded


_name = lru_cache(_short_text)
