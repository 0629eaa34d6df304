"""A flow is the unit of fair queuing: the notifications of one client that wait in one line."""

from enum import IntEnum, StrEnum
from functools import lru_cache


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


class Flow(str):
    """As it is stored: `shop 1 default array:offers`. The last word is a category or a template, if there is one."""

    __slots__ = ("client", "lane", "priority")
    client: str
    priority: int
    lane: str


@lru_cache(maxsize=10_000)
def read_flow(stored: str) -> Flow:
    flow = Flow(stored)
    flow.client, priority, flow.lane, _ = stored.split(" ", 3)
    flow.priority = int(priority)
    return flow


def new_flow(client: str, priority: Priority, lane: str, source: Source, topic: str = "") -> Flow:
    return read_flow(f"{client} {priority} {lane} {source}:{topic}")
