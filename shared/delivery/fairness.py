"""Round-robin scheduling in two levels: clients take turns, and so do each client's flows of the best priority."""

from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from operator import attrgetter

from shared.lifecycle.flow import Flow

_PRIORITY = attrgetter("priority")


class FairQueue[Item]:
    def __init__(self) -> None:
        #: Both dictionaries are in the order of turns.
        self._clients: dict[str, dict[Flow, deque[Item]]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def push(self, flow: Flow, item: Item) -> None:
        flows = self._clients.setdefault(flow.client, {})
        if flow not in flows:
            flows[flow] = deque()
        flows[flow].append(item)
        self._length += 1

    def pop(self) -> Item:
        client = next(iter(self._clients))
        flows = self._clients.pop(client)
        flow = min(flows, key=_PRIORITY)
        items = flows.pop(flow)
        item = items.popleft()
        if items:
            flows[flow] = items
        if flows:
            self._clients[client] = flows
        self._length -= 1
        return item

    def discard(self, flow: Flow, item: Item) -> None:
        with suppress(KeyError, ValueError):
            flows = self._clients[flow.client]
            flows[flow].remove(item)
            self._length -= 1
            if not flows[flow]:
                del flows[flow]
            if not flows:
                del self._clients[flow.client]

    def length_of(self, flow: Flow) -> int:
        return len(self._clients.get(flow.client, {}).get(flow, ()))

    def ahead_of(self, flow: Flow) -> int:
        """At most this many items would go before one that `flow` pushed now."""
        flows = len(self._clients) * len(self._clients.get(flow.client, " "))
        return min(self._length, (self.length_of(flow) + 1) * flows)


class Rotation:
    """Shares out the room at one place among the flows that wait in PostgreSQL, and remembers whose turn is next."""

    def __init__(self) -> None:
        self._last_turn: dict[str, int] = {}  # of clients and of flows
        self._turns = count(1)

    def allot(self, waiting: Mapping[Flow, float], room: int) -> Counter[Flow]:
        """`waiting` has the length of each flow's line, which may be infinite."""
        last = self._last_turn = {
            name: self._last_turn.get(name, 0) for flow in waiting for name in (flow.client, flow)
        }
        queue: FairQueue[Flow] = FairQueue()
        for flow in sorted(waiting, key=lambda each: (last[each.client], last[each])):
            queue.push(flow, flow)
        allotted: Counter[Flow] = Counter()
        while queue and room > 0:
            flow = queue.pop()
            taken = 1 if queue else int(min(room, waiting[flow] - allotted[flow]))
            allotted[flow] += taken
            room -= taken
            last[flow.client] = last[flow] = next(self._turns)
            if allotted[flow] < waiting[flow]:
                queue.push(flow, flow)
        return allotted
