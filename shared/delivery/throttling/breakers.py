"""Circuit breakers, each as narrow as its evidence: one client's address, one flow, or a whole account.

An open breaker lets no call through. After its time it is half-open, and lets one probe through at a time. Any reply
but the failure that opened it then closes it; otherwise it opens again, for twice as long.
"""

import asyncio
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from shared.delivery.call import Call, PlannedCall
from shared.delivery.policies import Wait, WaitCause, backoff
from shared.delivery.throttling.outages import Outages
from shared.delivery.throttling.store import CIRCUIT, Pause, ThrottlingStore
from shared.model.errors import StoreUnavailableError
from shared.model.outcome import Outcome, Result
from shared.providers.base import fingerprint


class Kind(StrEnum):
    """The first word of a breaker's name. Then come its account or destination, and what it holds there."""

    ADDRESS = "address"  # one client's address has been throttled
    PAUSE = "pause"  # a flow or everything has been throttled
    CIRCUIT = CIRCUIT  # the account is at fault or down, for a flow or for everything


_EVERYTHING = "*"
#: So many addresses, notifications or flows must fail with no success between, to show that the cause is wider.
_EVIDENCE = 3

_MIN_SECONDS = 1.0
_MAX_RETRY_AFTER = 3600.0
_MAX_BACKOFF = {Kind.ADDRESS: 600.0, Kind.PAUSE: 60.0, Kind.CIRCUIT: 30.0}
#: Addresses or flows that are throttled say little about one that has not been tried, so they hold it only this long.
_MAX_INFERRED_BACKOFF = 2.0

#: After a breaker closes, this many of its rows are released in the first period, and twice as many in each next.
_FIRST_RELEASE = 8
_MAX_RELEASE = 1000
_KEEP_CLOSED = 5.0
_KEEP_FOR = {Kind.ADDRESS: 60.0, Kind.PAUSE: 60.0, Kind.CIRCUIT: 3600.0}
_MAX_BREAKERS_OF_ONE_ACCOUNT = 50_000
_REFRESH_INTERVAL = 0.5
_REFRESHES_BETWEEN_CLEANUPS = 20


@dataclass(slots=True)
class _Breaker:
    kind: Kind
    name: str
    created_at: float = field(default_factory=time.monotonic)
    evidence: set[str] = field(default_factory=set)
    until: float = 0.0  # 0 while it is closed
    backoff: float = 0.0
    probe: PlannedCall | None = None
    next_release_at: float = 0.0


class Breakers:
    def __init__(self, store: ThrottlingStore, outages: Outages, max_wait: float) -> None:
        self._store = store
        self._outages = outages
        self._max_wait = max_wait
        #: By account or destination, then by name. A healthy one has no entry, so it costs one lookup.
        self._breakers: dict[str, dict[str, _Breaker]] = {}
        #: By name: when it closed, and how many rows to release next.
        self._closed: dict[str, tuple[float, int]] = {}

    async def wait_if_open(self, call: PlannedCall) -> Wait | None:
        for breaker in self._tripped(call):
            if breaker.probe or time.monotonic() < breaker.until:
                return _wait_for(breaker, call)
        return None

    async def wait_or_probe(self, call: PlannedCall) -> Wait | None:
        """The last policy: if it says send, the call is made, and `end_probe` must follow."""
        if call.subject not in self._breakers:
            return None
        if not (wait := await self.wait_if_open(call)):
            for breaker in self._tripped(call):
                breaker.probe = call
        return wait

    def end_probe(self, call: PlannedCall) -> None:
        for breaker in self._tripped(call):
            if breaker.probe is call:
                breaker.probe = None

    def learn_from(self, planned: PlannedCall, call: Call) -> tuple[Call, Wait | None]:
        """The call as it is to be recorded, and a wait if its failure is to spend no try."""
        outcome = call.outcome
        if outcome.result is Result.THROTTLED:
            return call, self._throttled(planned, outcome)
        if outcome.result is not Result.TRANSIENT or not planned.account or not _blames_account(call):
            if planned.subject in self._breakers:
                self._answered(planned)
            return call, None
        if outcome.account_wide or (call.timed_out and not outcome.may_have_arrived):
            breaker = self._note(Kind.CIRCUIT, planned, _EVERYTHING, planned.claim.key)
            self._outages.watch(breaker.name, planned.provider, is_open=bool(breaker.until))
        else:
            breaker = self._widen(Kind.CIRCUIT, planned)
        # A call that may have arrived always counts, so that repeats never outnumber the tries.
        is_probe = bool(breaker.until) and not outcome.may_have_arrived
        wait = _wait_for(breaker, planned) if is_probe else None
        return call._replace(circuit=breaker.name, is_probe=is_probe), wait

    def closed_names(self) -> list[str]:
        return list(self._closed)

    def releasable(self, name: str) -> int:
        """How many of the rows that are parked behind this breaker may come out now."""
        now, breaker = time.monotonic(), self._breakers.get(name.split(" ")[1], {}).get(name)
        if breaker is None or not breaker.until:
            _, count = self._closed.get(name, (now, _FIRST_RELEASE))
            self._closed[name] = now, min(2 * count, _MAX_RELEASE)
            return count
        if breaker.probe or now < max(breaker.until, breaker.next_release_at):
            return 0
        breaker.next_release_at = now + _MIN_SECONDS
        return 1

    async def run(self) -> None:
        """Learns of other processes' breakers, and forgets those that are no longer in use."""
        read_at = -math.inf
        while True:
            for _ in range(_REFRESHES_BETWEEN_CLEANUPS):
                with suppress(StoreUnavailableError):
                    started = time.monotonic()
                    for name, seconds in (await self._store.pauses(started - read_at)).items():
                        self._adopt(name, seconds)
                    read_at = started
                await asyncio.sleep(_REFRESH_INTERVAL)
            self._forget_unused()
            with suppress(StoreUnavailableError):
                await self._store.delete_expired()

    def _throttled(self, planned: PlannedCall, outcome: Outcome) -> Wait:
        is_wide = planned.account and (outcome.account_wide or outcome.lacks_connection)
        kind, scope = (Kind.PAUSE, _EVERYTHING) if is_wide else (Kind.ADDRESS, _address_of(planned))
        breaker = self._breaker(kind, planned.subject, scope)
        is_repeat = bool(breaker.until)  # and so no new evidence
        self._open(breaker, _MAX_BACKOFF[kind], outcome.retry_after, is_shared=not outcome.lacks_connection)
        if not is_wide and not is_repeat:
            self._widen(Kind.PAUSE, planned)
        left = max(0.0, breaker.until - time.monotonic())
        return Wait(WaitCause.PAUSE, left, breaker.name, at_least=left)

    def _widen(self, kind: Kind, planned: PlannedCall) -> _Breaker:
        """The flow's breaker, which opens once enough of its addresses have failed. Enough flows pause everything."""
        flow, scope = planned.claim.flow, _flow_of(planned)
        was_open = self._breaker(kind, planned.subject, scope).until
        max_backoff = _MAX_INFERRED_BACKOFF if kind is Kind.PAUSE else None
        breaker = self._note(kind, planned, scope, _address_of(planned), max_backoff)
        if breaker.until and not was_open:
            # One list may be sent singly, in arrays and at once.
            self._note(Kind.PAUSE, planned, _EVERYTHING, f"{flow.client} {flow.topic}", _MAX_INFERRED_BACKOFF)
        return breaker

    def _note(
        self, kind: Kind, planned: PlannedCall, scope: str, failed: str, max_backoff: float | None = None
    ) -> _Breaker:
        """Adds to a breaker's evidence, and opens it if that is enough."""
        breaker = self._breaker(kind, planned.subject, scope)
        if not breaker.until:
            breaker.evidence.add(failed)
        if breaker.until or len(breaker.evidence) >= _EVIDENCE:
            self._open(breaker, max_backoff or _MAX_BACKOFF[kind])
        return breaker

    def _open(
        self, breaker: _Breaker, max_backoff: float, retry_after: float = 0.0, *, is_shared: bool = True
    ) -> None:
        """In this process at once, and in the others within half a second."""
        now = time.monotonic()
        # Calls that were under way when it opened say nothing new.
        if now < breaker.until and not retry_after:
            return
        breaker.backoff = min(max(_MIN_SECONDS, 2 * breaker.backoff), max_backoff)
        seconds = min(max(_MIN_SECONDS, retry_after or breaker.backoff), _MAX_RETRY_AFTER, self._max_wait)
        breaker.until = max(breaker.until, now + seconds)
        self._closed.pop(breaker.name, None)
        if is_shared:
            # If this is lost, the others learn of it from the provider itself.
            self._store.pause(Pause(breaker.name, seconds)).add_done_callback(asyncio.Future.exception)

    def _answered(self, planned: PlannedCall) -> None:
        breakers, now = self._breakers[planned.subject], time.monotonic()
        for breaker in self._covering(planned):
            # A call that began before it opened shows nothing.
            if now >= breaker.until:
                del breakers[breaker.name]
                if breaker.until:
                    self._closed[breaker.name] = now, _FIRST_RELEASE
                if breaker.kind is Kind.CIRCUIT:
                    self._outages.end(breaker.name, planned.channel.name, was_open=bool(breaker.until))
        if not breakers:
            del self._breakers[planned.subject]

    def _tripped(self, call: PlannedCall) -> list[_Breaker]:
        return [each for each in self._covering(call) if each.until] if call.subject in self._breakers else []

    def _covering(self, call: PlannedCall) -> list[_Breaker]:
        """The narrowest first."""
        breakers, subject = self._breakers[call.subject], call.subject
        names = [
            f"{Kind.ADDRESS} {subject} {_address_of(call)}",
            *(
                f"{kind} {subject} {scope}"
                for scope in (_flow_of(call), _EVERYTHING)
                for kind in (Kind.CIRCUIT, Kind.PAUSE)
            ),
        ]
        return [breakers[name] for name in names if name in breakers]

    def _breaker(self, kind: Kind, subject: str, scope: str) -> _Breaker:
        breakers, name = self._breakers.setdefault(subject, {}), f"{kind} {subject} {scope}"
        if name not in breakers:
            if len(breakers) >= _MAX_BREAKERS_OF_ONE_ACCOUNT:
                del breakers[next(iter(breakers))]
            breakers[name] = _Breaker(kind, name)
        return breakers[name]

    def _adopt(self, name: str, seconds: float) -> None:
        kind, subject, scope = name.split(" ", 2)
        if seconds > 0 or (kind == Kind.CIRCUIT and name not in self._closed):
            breaker, until = self._breaker(Kind(kind), subject, scope), time.monotonic() + seconds
            if until > breaker.until + _REFRESH_INTERVAL or not breaker.until:
                breaker.until, breaker.backoff = until, max(breaker.backoff, seconds)

    def _forget_unused(self) -> None:
        now = time.monotonic()
        self._closed = {name: each for name, each in self._closed.items() if now - each[0] < _KEEP_CLOSED}
        for subject, breakers in list(self._breakers.items()):
            for name, each in list(breakers.items()):
                if not each.probe and now > (each.until or each.created_at) + _KEEP_FOR[each.kind]:
                    del breakers[name]
            if not breakers:
                del self._breakers[subject]


def releases_newest(name: str) -> bool:
    """A paused flow's older rows may be a stale list, and a circuit's oldest the one message that keeps failing."""
    if name.startswith(f"{Kind.CIRCUIT} "):
        return random.choice((True, False))
    return name.startswith(f"{Kind.PAUSE} ") and not name.endswith(_EVERYTHING)


def _blames_account(call: Call) -> bool:
    outcome = call.outcome
    return outcome.account_wide or call.timed_out or (outcome.bad_credentials and not outcome.is_doubted)


def _flow_of(call: PlannedCall) -> str:
    """A relay may refuse one `from` and take the flow's others."""
    sender = call.envelope.notification.sender
    return f"{call.claim.flow} from {fingerprint(sender)}" if sender else call.claim.flow


def _address_of(call: PlannedCall) -> str:
    return fingerprint(f"{call.claim.client} {call.envelope.copy or call.envelope.address}")


def _wait_for(breaker: _Breaker, call: PlannedCall) -> Wait:
    left = max(0.0, breaker.until - time.monotonic())
    cause = WaitCause.OUTAGE if breaker.kind is Kind.CIRCUIT else WaitCause.PAUSE
    return Wait(cause, left + backoff(call.claim), breaker.name, at_least=left)
