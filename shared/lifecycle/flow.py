"""A flow is the unit of fair queuing: the notifications of one client that wait in one line."""

from collections import defaultdict
from enum import IntEnum, StrEnum
from functools import lru_cache
from zlib import crc32

_MAX_TOPICS = 200
_SHARED_TOPICS = 50


class Priority(IntEnum):
    """The order among one client's flows. Flows of the same priority take turns."""

    IMMEDIATE = 0
    DEFAULT_LANE = 1
    OTHER_LANE = 2


class Source(StrEnum):
    """How a notification came in."""

    SINGLE = "single"
    ARRAY = "array"
    DIRECT = "direct"  # another program published it
    CALLBACK = "callback"
    BROADCAST = "broadcast"
    DIGEST = "digest"
    RESUMED = "resumed"  # after quiet hours, which end for many people at once


class Flow(str):
    """As it is stored: `shop 1 default array:offers`. Its topic is a category or a template, if any."""

    __slots__ = ("client", "lane", "priority", "topic")
    client: str
    priority: int
    lane: str
    topic: str


@lru_cache(maxsize=10_000)
def read_flow(stored: str) -> Flow:
    flow = Flow(stored)
    flow.client, priority, flow.lane, name = stored.split(" ", 3)
    flow.priority, flow.topic = int(priority), name.partition(":")[2]
    return flow


def new_flow(client: str, priority: Priority, lane: str, source: Source, topic: str = "") -> Flow:
    return read_flow(f"{client} {priority} {lane} {source}:{topic}")


class Topics:
    """Each round of scheduling visits every flow. So a client with a category for each order gets only so many."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = defaultdict(set)

    def bounded(self, client: str, topic: str) -> str:
        seen = self._seen[client]
        if len(seen) < _MAX_TOPICS:
            seen.add(topic)
        return topic if topic in seen else shared_topic(topic)


def shared_topic(name: str) -> str:
    return f"#{crc32(name.encode()) % _SHARED_TOPICS}"
