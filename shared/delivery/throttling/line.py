"""One flow's large notifications that wait in memory for capacity. Parking each would cost as much as sending it.

They occupy prefetch meanwhile, so a line is only as long as it can get through in a few seconds.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable

REVIEW_SECONDS = 1.0
MAX_WAIT_SECONDS = 5.0
#: While other flows, which need no line, make more than this share of the calls, it must leave them prefetch.
_OTHERS_SHARE = 0.2
#: With none, nobody would be served again, and so the pace would stay at zero.
MIN_PLACES = 4


class Line:
    def __init__(self) -> None:
        self._waiting: deque[tuple[Callable[[], bool], asyncio.Future[None]]] = deque()
        self._limit = math.inf
        #: Both since the last review.
        self._served = self.calls_of_others = 0

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def free_places(self) -> float:
        return max(0, self._limit - len(self))

    async def wait(self, take: Callable[[], bool], *, at_front: bool) -> None:
        """Returns once `take` has succeeded, or when it is not worth waiting for that."""
        if not (at_front or self.free_places):
            return
        entry = take, asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if at_front else self._waiting.append)(entry)
        try:
            await asyncio.wait([entry[1]], timeout=MAX_WAIT_SECONDS)
        finally:
            if not entry[1].done():
                self._waiting.remove(entry)

    def serve_first(self) -> bool:
        if not (self._waiting and self._waiting[0][0]()):
            return False
        self._waiting.popleft()[1].set_result(None)
        self._served += 1
        return True

    def review(self) -> None:
        """Sets the length by the pace since the last review, and sends the newest away."""
        is_alone = self.calls_of_others <= _OTHERS_SHARE * (self._served + self.calls_of_others)
        self.shorten(max(MIN_PLACES, self._served * (MAX_WAIT_SECONDS / REVIEW_SECONDS if is_alone else 1)))
        self._served = self.calls_of_others = 0

    def shorten(self, limit: float) -> None:
        self._limit = limit
        while len(self) > limit:
            self._waiting.pop()[1].set_result(None)
