"""Rate limits that hold across every process, kept as token buckets in PostgreSQL.

A call books the bucket's next token if that is near, and sleeps until then. Otherwise its row is parked with no due
time, and `releasable` releases parked rows at the bucket's rate. Nothing is booked far ahead, so an urgent
notification never queues behind a backlog, and an outage leaves no burst behind it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.delivery.call import PlannedCall
from shared.delivery.policies import Wait, WaitCause
from shared.delivery.throttling.store import RATE_PREFIX, Booking, ThrottlingStore
from shared.lifecycle.records import Priority
from shared.model.client import Client
from shared.model.errors import SetupError
from shared.model.fields import suggest
from shared.model.units import Rate
from shared.providers.base import Provider

#: How many seconds ahead each kind of call may book. The longer horizon wins when tokens are scarce.
_RELEASE_HORIZON = 0.75
_NEW_CALL_HORIZON = 1.0
_RETURNING_HORIZON = 2.0
_IMMEDIATE_HORIZON = 3.0

_MAX_RELEASE = 1000
_PER_DESTINATION = "destination"


class RateBucket(NamedTuple):
    name: str
    spacing: float


class _Request(NamedTuple):
    bucket: RateBucket
    horizon: float
    yield_to: int = -1  # it gets no token while rows of this priority or better are parked behind the bucket


def _request(bucket: RateBucket, priority: int, *, returning: bool) -> _Request:
    if priority == Priority.IMMEDIATE:
        return _Request(bucket, _IMMEDIATE_HORIZON)
    if returning:
        return _Request(bucket, _RETURNING_HORIZON, priority - 1)
    return _Request(bucket, _NEW_CALL_HORIZON, priority)


def rates_in_force(
    providers: Mapping[str, Provider], configured: Mapping[str, Rate | None]
) -> dict[str, Rate]:
    defaults = {
        name: rate for provider in providers.values() for name, rate in provider.default_rates.items()
    }
    known = sorted({*providers, *defaults, *(f"{name}.{_PER_DESTINATION}" for name in providers)})
    for name in configured.keys() - known:
        raise SetupError(f"TIDINGS_RATE_LIMITS: there is no limit `{name}`; {suggest(name, known)}")
    return {name: rate for name, rate in {**defaults, **configured}.items() if rate}


class RateLimits:
    def __init__(self, store: ThrottlingStore, rates: Mapping[str, Rate]) -> None:
        self._rates = rates
        self._limited_channels = {name.partition(".")[0] for name in self._rates}
        self._store = store
        self._book = Batcher(self._book_all, 10_000).submit

    async def wait_for_rate(self, call: PlannedCall) -> Wait | None:
        """Sleeps until the call may go, unless it must be parked behind one of its buckets."""
        if call.channel.name not in self._limited_channels or not (buckets := self._buckets(call)):
            return None
        # Having waited behind a bucket, it does not queue again for that one or a narrower one.
        names, released_by = [bucket.name for bucket in buckets], call.claim.waited_for
        waited_for = (
            len(names) if call.envelope.part else names.index(released_by) + 1 if released_by in names else 0
        )
        requests = [
            _request(bucket, call.claim.priority, returning=place < waited_for)
            for place, bucket in enumerate(buckets)
        ]
        if len(buckets) > 1:
            # The wait for a wider bucket can bring two calls on the narrowest too close together again.
            spacer = buckets[0]._replace(name=f"spacing {buckets[0].name}")
            requests.append(_Request(spacer, _IMMEDIATE_HORIZON + spacer.spacing))
        for name, request in zip([*names, names[0]], requests, strict=False):
            if (delay := await self._book(request)) is None:
                return Wait(WaitCause.RATE_LIMIT, None, name)
            await asyncio.sleep(delay)
        return None

    async def allow(self, client: Client, wanted: int) -> tuple[int, float]:
        """How many of a client's notifications are within its rate, and the seconds until the rest would be.

        Tokens are booked a whole period ahead and not waited for, so a period's worth may come at once.
        """
        if client.rate is None:
            return wanted, 0.0
        bucket = RateBucket(f"client:{client.name}", client.rate.interval)
        request = _Request(bucket, client.rate.seconds - bucket.spacing * 0.999)
        refused = (await asyncio.gather(*(self._book(request) for _ in range(wanted)))).count(None)
        return wanted - refused, min(refused * bucket.spacing, client.rate.seconds)

    async def releasable(self) -> dict[str, int]:
        """How many of the rows parked behind each bucket may come out now."""
        counts: dict[str, int] = {}
        wanted = []
        for name, next_token_in, spacing in await self._store.waited_for_buckets():
            rate = self._rates.get(name.split(":")[1])
            if rate is None:
                counts[name] = _MAX_RELEASE
            elif next_token_in <= _RELEASE_HORIZON or spacing != rate.interval:
                # A second bucket, since a released row books its token only once it is back.
                wanted.append(Booking(f"release {name}", rate.interval, _MAX_RELEASE))
        if wanted:
            for name, granted in (await self._store.book(wanted, _RELEASE_HORIZON)).items():
                counts[name.removeprefix("release ")] = granted.tokens
        return {name: count for name, count in counts.items() if count}

    def _buckets(self, call: PlannedCall) -> list[RateBucket]:
        """The narrowest first, so that a busy chat does not use up the whole channel's tokens."""
        channel, address = call.channel.name, call.envelope.address
        units = {
            **call.provider.rate_units(address),
            f"{channel}.{_PER_DESTINATION}": call.provider.destination(address),
            channel: "",
        }
        buckets = [
            RateBucket(f"{RATE_PREFIX}{limit}:{unit}".rstrip(":"), self._rates[limit].interval)
            for limit, unit in units.items()
            if limit in self._rates
        ]
        return sorted(buckets, key=lambda bucket: -bucket.spacing)

    async def _book_all(self, requests: list[_Request]) -> list[float | None]:
        kinds: dict[tuple[float, int], dict[RateBucket, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, (bucket, horizon, yield_to) in enumerate(requests):
            kinds[-horizon, yield_to][bucket].append(position)
        delays: list[float | None] = [None] * len(requests)
        for (negated_horizon, yield_to), by_bucket in sorted(kinds.items()):
            wanted = [Booking(*bucket, len(positions)) for bucket, positions in by_bucket.items()]
            grants = await self._store.book(wanted, -negated_horizon, yield_to)
            for bucket, positions in by_bucket.items():
                if granted := grants.get(bucket.name):
                    for token, position in enumerate(positions[: granted.tokens]):
                        delays[position] = granted.first_in + token * bucket.spacing
        return delays
