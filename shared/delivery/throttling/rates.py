"""Rate limits that hold across every process, kept as token buckets in PostgreSQL.

A call books the bucket's next token if that is near, and sleeps. Each token goes to the sleeper whose turn it is,
whoever booked it. A call that gets none is parked with no due time, and `releasable` releases parked rows at the
bucket's rate. Nothing is booked far ahead, so no flow queues behind another's backlog, and an outage leaves no burst.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.delivery.call import PlannedCall
from shared.delivery.fairness import FairQueue
from shared.delivery.policies import Wait, WaitCause
from shared.delivery.throttling.store import Booking, ThrottlingStore
from shared.lifecycle.flow import Flow, Priority
from shared.model.client import Client
from shared.model.errors import SetupError
from shared.model.fields import suggest
from shared.model.units import Rate
from shared.providers.base import Provider

RATE_PREFIX = "rate:"

#: How many seconds ahead each kind of call may book. The longer horizon wins when tokens are scarce.
_RELEASE_HORIZON = 0.5
_NEW_CALL_HORIZON = 0.6
_RETURNING_HORIZON = 1.0
_IMMEDIATE_HORIZON = 3.0
_CONTENDED_HORIZON = 3.5  # a returning call, while immediate ones keep its bucket booked up
_SHORT_LINE_HORIZON = 4.0
#: In seconds' worth of tokens that a flow's calls already wait for.
_SHORT_LINE = 0.2

#: A sleeper whose tokens keep going to flows of a better priority is parked after this much longer.
_MAX_OVERSLEEP = 3.0

_MAX_RELEASE = 1000
_PER_DESTINATION = "destination"


class RateBucket(NamedTuple):
    name: str
    spacing: float


class _Request(NamedTuple):
    bucket: RateBucket
    horizon: float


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
        #: By bucket.
        self._sleepers: dict[str, FairQueue[asyncio.Future[bool]]] = defaultdict(FairQueue)
        self._parked: Mapping[str, Mapping[Flow, float]] = {}
        self._calls: Counter[tuple[str, Flow]] = Counter()  # that are booking or sleeping
        self._contended: Collection[str] = ()
        self.sleeping = 0

    async def wait_for_rate(self, call: PlannedCall) -> Wait | None:
        """Sleeps until the call may go, unless it must be parked behind one of its buckets."""
        if call.channel.name not in self._limited_channels or not (buckets := self._buckets(call)):
            return None
        # Having waited behind a bucket, it does not queue again for that one or a narrower one.
        names, released_by, flow = [bucket.name for bucket in buckets], call.claim.waited_for, call.claim.flow
        waited_for = (
            len(names) if call.envelope.part else names.index(released_by) + 1 if released_by in names else 0
        )
        for name in names[waited_for:]:
            if self._parked.get(name, {}).get(flow) == math.inf:
                return Wait(WaitCause.RATE_LIMIT, None, name)
        for place, bucket in enumerate(buckets):
            if not await self._take_token(
                bucket, flow, self._horizon(bucket, flow, returning=place < waited_for)
            ):
                return Wait(WaitCause.RATE_LIMIT, None, bucket.name)
        if len(buckets) > 1:
            # The wait for a wider bucket can bring two calls on the narrowest too close together again.
            spacer = buckets[0]._replace(name=f"spacing {names[0]}")
            if not await self._take_token(spacer, flow, _SHORT_LINE_HORIZON + spacer.spacing):
                return Wait(WaitCause.RATE_LIMIT, None, names[0])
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

    async def releasable(self, parked: Mapping[str, Mapping[Flow, float]]) -> dict[str, int]:
        """How many of the rows parked behind each bucket may come out now. A long line's new calls join it."""
        self._parked = parked
        rates = {name: self._rates.get(name.split(":")[1]) for name in parked if name.startswith(RATE_PREFIX)}
        counts = {name: _MAX_RELEASE for name, rate in rates.items() if rate is None}
        if not (spacings := {name: rate.interval for name, rate in rates.items() if rate}):
            return counts
        # A second bucket, since a released row books its token only once it is back. While new calls keep the
        # first booked up, the parked rows get half of the rate.
        next_tokens = await self._store.next_tokens(spacings)
        self._contended = {name for name, ahead in next_tokens.items() if ahead > 2 * _RETURNING_HORIZON}
        wanted = [
            Booking(f"release {name}", spacings[name] * (1 if ahead <= _RELEASE_HORIZON else 2), _MAX_RELEASE)
            for name, ahead in next_tokens.items()
            if ahead <= _CONTENDED_HORIZON
        ]
        granted = await self._store.book(wanted, _RELEASE_HORIZON) if wanted else {}
        return counts | {name.removeprefix("release "): each.tokens for name, each in granted.items()}

    def _horizon(self, bucket: RateBucket, flow: Flow, *, returning: bool) -> float:
        if self._calls[bucket.name, flow] * bucket.spacing < _SHORT_LINE:
            return _SHORT_LINE_HORIZON
        if returning and bucket.name in self._contended:
            return _CONTENDED_HORIZON
        if flow.priority == Priority.IMMEDIATE:
            return _IMMEDIATE_HORIZON
        return _RETURNING_HORIZON if returning else _NEW_CALL_HORIZON

    async def _take_token(self, bucket: RateBucket, flow: Flow, horizon: float) -> bool:
        line = bucket.name, flow
        self._calls[line] += 1
        try:
            if delay := await self._book(_Request(bucket, horizon)):
                return await self._sleep(bucket.name, flow, delay)
            return delay is not None
        finally:
            self._calls[line] -= 1
            if not self._calls[line]:
                del self._calls[line]

    async def _sleep(self, name: str, flow: Flow, delay: float) -> bool:
        loop = asyncio.get_running_loop()
        token: asyncio.Future[bool] = loop.create_future()
        self._sleepers[name].push(flow, token)
        loop.call_later(delay, self._wake_next, name)
        self.sleeping += 1
        try:
            return await asyncio.wait_for(token, delay + _MAX_OVERSLEEP)
        except TimeoutError:
            return False
        finally:
            self.sleeping -= 1

    def _wake_next(self, name: str) -> None:
        sleepers = self._sleepers[name]
        while sleepers:
            if not (token := sleepers.pop()).done():
                token.set_result(True)
                break
        if not sleepers:
            del self._sleepers[name]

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
        kinds: dict[float, dict[RateBucket, list[int]]] = defaultdict(lambda: defaultdict(list))
        for position, (bucket, horizon) in enumerate(requests):
            kinds[horizon][bucket].append(position)
        delays: list[float | None] = [None] * len(requests)
        for horizon, by_bucket in sorted(kinds.items(), reverse=True):
            wanted = [Booking(*bucket, len(positions)) for bucket, positions in by_bucket.items()]
            grants = await self._store.book(wanted, horizon)
            for bucket, positions in by_bucket.items():
                if granted := grants.get(bucket.name):
                    for token, position in enumerate(positions[: granted.tokens]):
                        delays[position] = granted.first_in + token * bucket.spacing
        return delays
