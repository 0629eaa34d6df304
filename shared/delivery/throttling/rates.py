"""Rate limits that hold across every process, kept as clocks in PostgreSQL.

A call books the clock's next turn if that is near, and sleeps until then. Otherwise its row is parked with
no due time, and `release` lets parked rows out at the clock's pace. Nothing is booked far ahead, so an urgent
notification never queues behind a backlog, and an outage leaves no burst behind it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shared.channels.base import Channel
from shared.db.batcher import Batcher
from shared.delivery.throttling.store import RATE_PREFIX, ThrottlingStore
from shared.lifecycle.records import Priority
from shared.model.client import Client
from shared.model.errors import SetupError
from shared.model.fields import suggest
from shared.model.units import Rate

#: How many seconds ahead each kind of call may book. The longer reach wins when turns are scarce.
_RELEASE_HORIZON = 0.75
_NEWCOMER_HORIZON = 1.0
_RETURNING_HORIZON = 2.0
_IMMEDIATE_HORIZON = 3.0

_MAX_RELEASE = 1000
_PER_DESTINATION = "destination"


class RateBucket(NamedTuple):
    name: str
    spacing: float


class _Request(NamedTuple):
    clock: RateBucket
    horizon: float
    yield_to: int


def _request(clock: RateBucket, priority: int, *, returning: bool) -> _Request:
    if priority == Priority.IMMEDIATE:
        return _Request(clock, _IMMEDIATE_HORIZON, -1)
    return (
        _Request(clock, _RETURNING_HORIZON, priority - 1)
        if returning
        else _Request(clock, _NEWCOMER_HORIZON, priority)
    )


def rates_in_force(channels: Mapping[str, Channel], configured: Mapping[str, Rate | None]) -> dict[str, Rate]:
    defaults = {name: rate for channel in channels.values() for name, rate in channel.default_rates.items()}
    known = sorted({*channels, *defaults, *(f"{name}.{_PER_DESTINATION}" for name in channels)})
    for name in configured.keys() - known:
        raise SetupError(f"TIDINGS_RATE_LIMITS: there is no limit `{name}`; {suggest(name, known)}")
    return {name: rate for name, rate in {**defaults, **configured}.items() if rate}


class RateLimits:
    def __init__(self, store: ThrottlingStore, rates: Mapping[str, Rate]) -> None:
        self._rates = rates
        self._limited_channels = {name.partition(".")[0] for name in self._rates}
        self._store = store
        self._requests = Batcher(self._book_all, 10_000)

    def clocks(self, channel: Channel, address: str) -> list[RateBucket]:
        """The narrowest first, so that a busy chat does not use up the whole channel's turns."""
        if channel.name not in self._limited_channels:
            return []
        units = {
            **channel.rate_units(address),
            f"{channel.name}.{_PER_DESTINATION}": channel.destination(address),
            channel.name: "",
        }
        clocks = [
            RateBucket(f"{RATE_PREFIX}{limit}:{unit}".rstrip(":"), self._rates[limit].interval)
            for limit, unit in units.items()
            if limit in self._rates
        ]
        return sorted(clocks, key=lambda clock: -clock.spacing)

    async def take_turns(
        self, clocks: Sequence[RateBucket], priority: int, released_by: str | None, *, resuming: bool
    ) -> RateBucket | None:
        """Sleeps until the call may go. If it must be parked instead, returns the clock to park it behind."""
        # Having waited in a clock's line, it does not queue again for that clock or a narrower one.
        names = [clock.name for clock in clocks]
        waited_for = len(clocks) if resuming else names.index(released_by) + 1 if released_by in names else 0
        requests = [
            _request(clock, priority, returning=place < waited_for) for place, clock in enumerate(clocks)
        ]
        if len(clocks) > 1:
            # The wait for a wider clock can bring two calls on the narrowest too close together again.
            last_word = clocks[0]._replace(name=f"spacing {clocks[0].name}")
            requests.append(_Request(last_word, _IMMEDIATE_HORIZON + last_word.spacing, -1))
        for clock, request in zip([*clocks, clocks[0]], requests, strict=False):
            if (delay := await self._requests.submit(request)) is None:
                return clock
            await asyncio.sleep(delay)
        return None

    async def allow(self, client: Client, wanted: int) -> tuple[int, float]:
        """How many of a client's notifications are within its rate, and the seconds until the rest would be.

        Turns are booked a whole period ahead and not waited for, so a period's worth may come at once.
        """
        if client.rate is None:
            return wanted, 0.0
        clock = RateBucket(f"client:{client.name}", client.rate.interval)
        request = _Request(clock, client.rate.seconds - clock.spacing * 0.999, -1)
        turns = await asyncio.gather(*(self._requests.submit(request) for _ in range(wanted)))
        refused = turns.count(None)
        return wanted - refused, min(refused * clock.spacing, client.rate.seconds)

    async def release(self) -> dict[str, int]:
        """How many of the rows parked behind each clock may come out now."""
        places: dict[str, int] = {}
        wanted = {}
        for name, next_turn_in, spacing in await self._store.waited_for_clocks():
            rate = self._rates.get(name.split(":")[1])
            if rate is None:
                places[name] = _MAX_RELEASE
            elif next_turn_in <= _RELEASE_HORIZON or spacing != rate.interval:
                # A second clock, since a released row books its turn only once it is back.
                wanted[f"release {name}"] = (rate.interval, _MAX_RELEASE)
        if wanted:
            for name, booking in (await self._store.book(wanted, _RELEASE_HORIZON)).items():
                places[name.removeprefix("release ")] = booking.turns
        return {name: count for name, count in places.items() if count}

    async def _book_all(self, requests: list[_Request]) -> list[float | None]:
        kinds: dict[tuple[float, int], dict[RateBucket, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, (clock, horizon, yield_to) in enumerate(requests):
            kinds[-horizon, yield_to][clock].append(position)
        delays: list[float | None] = [None] * len(requests)
        for (negated_horizon, yield_to), by_clock in sorted(kinds.items()):
            wanted = {clock.name: (clock.spacing, len(positions)) for clock, positions in by_clock.items()}
            bookings = await self._store.book(wanted, -negated_horizon, yield_to)
            for clock, positions in by_clock.items():
                if booking := bookings.get(clock.name):
                    for turn, position in enumerate(positions[: booking.turns]):
                        delays[position] = booking.first_in + turn * clock.spacing
        return delays
