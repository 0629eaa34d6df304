"""Replays dead letters, and leaves those that a replay would end without sending."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from pydantic import Field

from shared.broker.admin import administer
from shared.broker.topology import Lane
from shared.channels.base import Channel
from shared.db.database import Database
from shared.delivery.strategy import decide
from shared.features.capacity.shares import Shares
from shared.features.capacity.threads import in_thread
from shared.features.dead_letters.replay_store import Candidate, ReplayStore
from shared.features.dead_letters.store import STEP, DeadLetterFilter
from shared.features.notifications.rows import address_hashes_of
from shared.features.notifications.validate import validate
from shared.lifecycle.replay import Replays
from shared.lifecycle.states import Status
from shared.model.errors import BrokerUnavailableError, InvalidInputError, MalformedBodyError, SetupError
from shared.model.intake import MAX_BODY_BYTES, decode_json
from shared.model.messages import DeadReason
from shared.model.notification import DEFAULT_CLIENT, DEFAULT_LANE, ERASED, NewerFormatError, Notification
from shared.model.suppression import Suppression, SuppressionReason
from shared.model.views import View
from shared.settings import PREFIX, BrokerSettings

MAX_EXAMPLES = 5
_BROKER_TIMEOUT = 3.0
#: Of the bodies that are being checked.
_MAX_HELD_BYTES = 3 * 1024 * 1024
#: Replays take turns at long work as one client, and none has this name.
_TURN = "/dlq"
#: Twilio's refusal of a number that has replied STOP. It is recorded as a dead contact.
_REPLIED_STOP = "Twilio error 21610"


class Skip(StrEnum):
    SUPPRESSED = "suppressed"
    OPTED_OUT = "opted-out"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    INVALID = "invalid"
    UNKNOWN_LANE = "unknown-lane"
    ERASED = "erased"


_EXPLANATIONS = {
    Skip.SUPPRESSED: "Every remaining contact is suppressed, at least one only because its provider refused it."
    " A replay can be asked to lift that.",
    Skip.OPTED_OUT: "Every remaining contact is suppressed by an unsubscribe or a manual entry,"
    " which a replay never lifts.",
    Skip.EXPIRED: "The notification has expired.",
    Skip.CANCELLED: "The notification's campaign was cancelled.",
    Skip.INVALID: "The message is no valid notification.",
    Skip.UNKNOWN_LANE: "Its lane is not in TIDINGS_LANES, or is another program's and has no queue.",
    Skip.ERASED: "The notification was erased.",
}

#: Why a dead letter stays, or else the suppressions to lift with it.
_Verdict = Skip | Collection[str]


class Skipped(View):
    reason: Skip
    explanation: str
    count: int = 0
    examples: list[str] = Field(default=[], description=f"The ids of up to {MAX_EXAMPLES} of them.")


class Changed(View):
    count: int = Field(description="How many were replayed or discarded, or would be.")
    dry_run: bool
    queue_agrees: bool = Field(default=True, description="False while the `dlq` queue is still being swept.")


class Replayed(Changed):
    skipped: int = Field(description="How many stay dead letters, as a replay would send nothing.")
    skip_reasons: list[Skipped]
    lifted: int = Field(description="How many suppressions were lifted, or would be.")
    liftable: int = Field(exclude=True, description="How many it may lift, whether or not it was asked to.")


@dataclass
class Replay:
    """One replay, in short commits."""

    database: Database
    channels: Mapping[str, Channel]
    lanes: Collection[str]
    broker: BrokerSettings | None = None
    lift_suppressions: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        self._store, self._replays = ReplayStore(self.database), Replays(self.database)
        self._lanes = {DEFAULT_LANE, *self.lanes}
        self._room = Shares(_MAX_HELD_BYTES)
        self._count = 0
        self._lifted: set[str] = set()
        self._liftable: set[str] = set()
        self._skipped: dict[Skip, Skipped] = {}
        self._has_queue: dict[str, bool] = {}

    async def run(self, wanted: DeadLetterFilter, advance: Callable[[int], object] = int) -> Replayed:
        before = None
        while candidates := await self._store.candidates(wanted, before, STEP):
            if changed := await self._replay(candidates):
                # Cancelled or expired since they were read, or gone.
                await self._replay(await self._store.candidates(DeadLetterFilter(changed), None, STEP))
            before = candidates[-1].id
            advance(len(candidates))
        reasons = sorted(self._skipped.values(), key=lambda each: (-each.count, each.reason))
        return Replayed(
            count=self._count,
            dry_run=self.dry_run,
            skipped=sum(each.count for each in reasons),
            skip_reasons=reasons,
            lifted=len(self._lifted),
            liftable=len(self._liftable),
        )

    async def _replay(self, candidates: Sequence[Candidate]) -> list[str]:
        """Returns the dead letters that the commit refused."""
        for lane in {each.lane for each in candidates if not each.key} - self._lanes - self._has_queue.keys():
            self._has_queue[lane] = not self.broker or await _has_queue(self.broker, lane)
        verdicts = {candidate.id: self._check(candidate) for candidate in candidates}
        unread = {each.id: self._check_by_body(each) for each in candidates if verdicts[each.id] is None}
        verdicts.update(zip(unread, await asyncio.gather(*unread.values()), strict=True))
        lifts = {}
        for candidate in candidates:
            if isinstance(verdict := verdicts[candidate.id], Skip):
                self._skip(candidate, verdict)
            elif verdict is not None:
                lifts[candidate.id] = verdict
        if self.dry_run or not lifts:
            replayed, lifted = list(lifts), [entry for entries in lifts.values() for entry in entries]
        else:
            replayed, lifted = await self._replays.replay(lifts)
        self._count += len(replayed)
        self._lifted.update(lifted)
        return list(lifts.keys() - replayed)

    def _skip(self, candidate: Candidate, reason: Skip) -> None:
        if reason not in self._skipped:
            self._skipped[reason] = Skipped(reason=reason, explanation=_EXPLANATIONS[reason])
        skipped = self._skipped[reason]
        skipped.count += 1
        if skipped.count <= MAX_EXAMPLES:
            skipped.examples.append(candidate.message_id or candidate.id)

    def _check(self, candidate: Candidate) -> _Verdict | None:
        """None if it takes the body to tell."""
        if candidate.key and not candidate.addresses:
            return Skip.ERASED
        if candidate.cancelled:
            return Skip.CANCELLED
        if candidate.expired:
            return Skip.EXPIRED
        if candidate.lane not in self._lanes:
            # Only Tidings' own consumer stores a message, or finds it invalid.
            is_foreign = not candidate.key and candidate.reason != DeadReason.INVALID
            return () if is_foreign and self._has_queue[candidate.lane] else Skip.UNKNOWN_LANE
        if not candidate.key or candidate.reason == DeadReason.INVALID:
            return None
        if not candidate.entries or (candidate.addresses == 1 and candidate.reached):
            return ()
        only_address = [candidate.entries[0].address_hash]
        return self._check_contacts(only_address, candidate.entries) if candidate.addresses == 1 else None

    async def _check_by_body(self, candidate: Candidate) -> _Verdict | None:
        """None if the dead letter is gone."""
        if not candidate.key and candidate.size > MAX_BODY_BYTES:
            return Skip.INVALID
        async with self._room.holding(_TURN, candidate.size):
            if (body := await self._store.body(candidate)) is None:
                return None
            if not candidate.key:
                return await self._check_message(candidate, body)
            return await in_thread(_TURN, self._check_stored, candidate, body)

    def _check_stored(self, candidate: Candidate, body: bytes) -> _Verdict:
        try:
            notification = Notification.from_json(body)
        except NewerFormatError:
            notification = Notification.known_part_of(body.decode())
        except ValueError:
            return Skip.INVALID
        return self._check_notification(notification, candidate.reached or (), candidate.entries)

    async def _check_message(self, candidate: Candidate, body: bytes) -> _Verdict:
        """As the worker that adopts it will."""
        try:
            notification = await in_thread(
                _TURN, lambda: validate(decode_json(body), self.channels, self._lanes)
            )
        except (MalformedBodyError, InvalidInputError) as error:
            # The worker may have a setting that this process lacks. If not, it writes the dead letter again.
            return () if PREFIX in str(error) else Skip.INVALID
        if notification.expires_at and notification.expires_at <= candidate.now:
            return Skip.EXPIRED
        address_hashes = list(address_hashes_of(notification, self.channels))
        entries = await self._store.entries(address_hashes, DEFAULT_CLIENT, notification.category)
        return self._check_notification(notification, (), entries)

    def _check_notification(
        self, notification: Notification, reached: Collection[int], entries: Sequence[Suppression]
    ) -> _Verdict:
        contacts = notification.contacts
        if notification.to or not all(contact.type in self.channels for contact in contacts):
            return ()  # the worker reads a recipient's contacts, and a newer worker has the channel
        progress = [Status.SENT if index in reached else Status.QUEUED for index in range(len(contacts))]
        if decide(notification.strategy, progress) is Status.SENT:
            return ()  # it failed after its last call, and the replay only corrects its status
        remaining = [
            self.channels[contact.type].address_hash(contact.value)
            for index, contact in enumerate(contacts)
            if index not in reached
        ]
        return self._check_contacts(remaining, entries)

    def _check_contacts(self, remaining: Collection[str], entries: Sequence[Suppression]) -> _Verdict:
        opted_out = {entry.address_hash for entry in entries if not _may_lift(entry)}
        reachable = set(remaining) - opted_out
        if not reachable:
            return Skip.OPTED_OUT
        refused = {entry.id: entry.address_hash for entry in entries if entry.address_hash in reachable}
        self._liftable.update(refused)
        if self.lift_suppressions:
            return refused
        return () if reachable.difference(refused.values()) else Skip.SUPPRESSED


def _may_lift(entry: Suppression) -> bool:
    """Only a provider's finding. A manual entry may record a person's wish, and an erased one no longer says."""
    return (
        entry.reason == SuppressionReason.DEAD_CONTACT
        and _REPLIED_STOP not in entry.detail
        and entry.address != ERASED
    )


async def _has_queue(broker: BrokerSettings, lane: str) -> bool:
    """True if the broker cannot be asked: a dead letter that its queue refuses is listed again."""
    with suppress(BrokerUnavailableError, SetupError):
        async with administer(broker, timeout=_BROKER_TIMEOUT) as admin:
            return await admin.depth(Lane(lane).work_queue) is not None
    return True
