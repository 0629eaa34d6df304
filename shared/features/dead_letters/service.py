"""Lists, shows, replays and discards dead letters."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from shared.channels.base import Channel
from shared.db.database import Database
from shared.features.dead_letters.queue import SWEEP_TIMEOUT, Sweep
from shared.features.dead_letters.replay import Changed, Replay, Replayed
from shared.features.dead_letters.store import STEP, DeadLetterFilter, DeadLetterRow, DeadLetterStore
from shared.features.notifications.report import Detail, Reporter
from shared.features.notifications.store import Search
from shared.model.errors import ConflictError, NotFoundError
from shared.model.keys import created_at
from shared.model.messages import DeadReason
from shared.model.views import Page, View, paged
from shared.settings import BrokerSettings

MAX_GROUPS = 100
MAX_SHOWN_BODY = 100_000
#: Everything of a URL but its origin, also where JSON has escaped its slashes.
_URL = re.compile(r"""(https?:\\?/\\?/)(?:[^\s"'/@]*@)?([^\s"'/\\?#]*)[^\s"]*""", re.IGNORECASE)
_DESTINATION = "The origin of the URL that failed. Null on a channel that calls the operator's provider."


class DeadLetterView(View):
    id: str = Field(description="The dead letter's own id.")
    message_id: str | None = Field(description="The notification's id, or another program's message id.")
    client: str | None = Field(description="Null for a message that never became a notification.")
    died_at: datetime
    reason: DeadReason
    lane: str
    channel: str | None
    destination: str | None = Field(description=_DESTINATION)
    error: str | None
    retry_count: int | None


class DeadLetterDetail(DeadLetterView):
    notification: Detail | None
    body: str | None = Field(
        description="Of a message that never became a notification, with URLs cut short."
    )


class GroupView(View):
    reason: DeadReason
    channel: str | None
    destination: str | None = Field(description=_DESTINATION)
    cause: str = Field(description="The kind of failure, with `*` for what varies. Use it as a filter.")
    count: int
    latest: datetime


class Causes(View):
    total: int
    groups: list[GroupView] = Field(description=f"The largest {MAX_GROUPS}.")


@dataclass
class DeadLetters:
    """A replay or a discard changes the table in short commits, and then sweeps `dlq`."""

    database: Database
    reporter: Reporter
    channels: Mapping[str, Channel]
    lanes: Collection[str]
    #: None for a command that is run without the broker's settings.
    broker: BrokerSettings | None
    sweep: Sweep

    def __post_init__(self) -> None:
        self._store = DeadLetterStore(self.database)

    async def page(self, wanted: DeadLetterFilter, cursor: str | None, limit: int) -> Page[DeadLetterView]:
        return paged(await self._store.page(wanted, cursor, limit + 1), limit, lambda row: row.id, _view)

    async def causes(self, wanted: DeadLetterFilter) -> Causes:
        groups, total = await self._store.groups(wanted, MAX_GROUPS)
        return Causes(total=total, groups=[GroupView(**each._asdict(), count=each.size) for each in groups])

    async def show(self, any_id: str, client: str | None = None) -> DeadLetterDetail:
        rows = await self._store.page(DeadLetterFilter(ids=[any_id], client=client), None, 2)
        if not rows:
            raise NotFoundError("There is no dead letter with this id")
        if len(rows) > 1:
            raise ConflictError(
                "Several dead letters have this message id; list them, and use a dead letter's own id"
            )
        [row] = rows
        body = await self._store.body(row.id, MAX_SHOWN_BODY)
        text = (body or b"").decode(errors="backslashreplace")
        return DeadLetterDetail(
            **dict(_view(row)),
            notification=await self.reporter.find(Search(key=row.key)) if row.key else None,
            body=None if body is None else _URL.sub(r"\1\2/…", text),
        )

    async def replay(
        self,
        wanted: DeadLetterFilter,
        *,
        lift_suppressions: bool = False,
        dry_run: bool = False,
        advance: Callable[[int], object] = int,
        sweep_timeout: float = SWEEP_TIMEOUT,
    ) -> Replayed:
        replay = Replay(self.database, self.channels, self.lanes, self.broker, lift_suppressions, dry_run)
        replayed = await replay.run(wanted, advance)
        replayed.queue_agrees = dry_run or not replayed.count or await self.sweep(sweep_timeout)
        return replayed

    async def discard(
        self,
        wanted: DeadLetterFilter,
        *,
        dry_run: bool = False,
        advance: Callable[[int], object] = int,
        sweep_timeout: float = SWEEP_TIMEOUT,
    ) -> Changed:
        if dry_run:
            return Changed(count=(await self.causes(wanted)).total, dry_run=True)
        count, before = 0, None
        while rows := await self._store.page(wanted, before, STEP):
            count += await self._store.discard([row.id for row in rows])
            before = rows[-1].id
            advance(len(rows))
        return Changed(count=count, dry_run=False, queue_agrees=not count or await self.sweep(sweep_timeout))


def _view(row: DeadLetterRow) -> DeadLetterView:
    return DeadLetterView(**row._asdict(), died_at=created_at(row.id))
