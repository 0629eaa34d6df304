"""Releases parked rows as what they wait for gets room, with their flows taking turns."""

from shared.delivery.fairness import Rotation
from shared.delivery.throttling.breakers import Breakers, Kind, releases_newest
from shared.delivery.throttling.capacity import CAPACITY, Capacity
from shared.delivery.throttling.destinations import Destinations
from shared.delivery.throttling.rates import RATE_PREFIX, RateLimits
from shared.lifecycle.outbox import Outbox, Release

#: Every worker looks after what waits for these, whichever process parked it.
_SHARED = (RATE_PREFIX, f"{Kind.PAUSE} ", f"{Kind.CIRCUIT} ", CAPACITY)
_BREAKERS = tuple(f"{kind} " for kind in Kind)


class Releaser:
    def __init__(
        self,
        outbox: Outbox,
        destinations: Destinations,
        breakers: Breakers,
        rates: RateLimits,
        capacity: Capacity,
    ) -> None:
        self._outbox = outbox
        self._destinations = destinations
        self._breakers = breakers
        self._rates = rates
        self._capacity = capacity
        self._rotations: dict[str, Rotation] = {}

    async def release(self, *, any_parked: bool) -> bool:
        """Ends a period. True if rows have fallen due."""
        # Also while nothing is parked, so that room does not pile up.
        room = self._destinations.end_period()
        names = [*room, *(name for name in self._breakers.closed_names() if not name.startswith(_SHARED))]
        waiting = await self._outbox.parked_flows(names, _SHARED) if any_parked else {}
        self._destinations.note_parked(waiting)
        room |= await self._rates.releasable(waiting)
        room |= {name: self._breakers.releasable(name) for name in waiting if name.startswith(_BREAKERS)}
        releases = [
            Release(CAPACITY, flow, self._capacity.releasable(flow)) for flow in waiting.pop(CAPACITY, ())
        ]
        self._capacity.end_period()
        self._rotations = {name: self._rotations.get(name) or Rotation() for name in waiting}
        for name, flows in waiting.items():
            if room.get(name):
                allotted = self._rotations[name].allot(flows, room[name])
                releases += [
                    Release(name, flow, count, releases_newest(name)) for flow, count in allotted.items()
                ]
        if releases:
            await self._outbox.release(releases)
        return bool(releases)
