"""Lists, shows and discards dead letters."""

import re
from collections.abc import Callable
from datetime import datetime

from pydantic import Field

from shared.features.dead_letters.store import STEP, DeadLetterFilter, DeadLetterStore, Letter
from shared.features.notifications.report import Detail, Reporter
from shared.features.notifications.store import Search
from shared.model.errors import ConflictError, NotFoundError
from shared.model.keys import created_at
from shared.model.messages import DeadReason
from shared.model.views import Page, View, paged
from shared.net.urls import parse_url

MAX_GROUPS = 100
MAX_SHOWN_BODY = 100_000
#: Everything of a URL but its origin, also where JSON has escaped its slashes.
_URL = re.compile(r"""(https?:\\?/\\?/)(?:[^\s"'/@]*@)?([^\s"'/\\?#]*)[^\s"]*""", re.IGNORECASE)
_DESTINATION = "The origin of the URL that failed. Null on a channel that calls the operator's provider."


class LetterView(View):
    id: str = Field(description="The letter's own id.")
    message_id: str | None = Field(description="The notification's id, or another program's message id.")
    client: str | None = Field(description="Null for a message that never became a notification.")
    died_at: datetime
    reason: DeadReason
    lane: str
    channel: str | None
    destination: str | None = Field(description=_DESTINATION)
    error: str | None
    retry_count: int | None


class LetterDetail(LetterView):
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


class DeadLetters:
    """A discard changes the table in short commits. `DeadLetterQueue.sweep` then makes `dlq` agree."""

    def __init__(self, store: DeadLetterStore, reporter: Reporter) -> None:
        self._store = store
        self._reporter = reporter

    async def page(self, wanted: DeadLetterFilter, cursor: str | None, limit: int) -> Page[LetterView]:
        return paged(
            await self._store.page(wanted, cursor, limit + 1), limit, lambda letter: letter.id, _view
        )

    async def causes(self, wanted: DeadLetterFilter) -> Causes:
        groups, total = await self._store.groups(wanted, MAX_GROUPS)
        return Causes(total=total, groups=[GroupView(**each._asdict(), count=each.size) for each in groups])

    async def show(self, any_id: str, client: str | None = None) -> LetterDetail:
        letters = await self._store.page(DeadLetterFilter(ids=[any_id], client=client), None, 2)
        if not letters:
            raise NotFoundError("There is no dead letter with this id")
        if len(letters) > 1:
            raise ConflictError(
                "Several dead letters have this message id; list them, and use a letter's own id"
            )
        [letter] = letters
        body = await self._store.body(letter.id)
        text = body and body[:MAX_SHOWN_BODY].decode(errors="backslashreplace")
        return LetterDetail(
            **dict(_view(letter)),
            notification=await self._reporter.find(Search(key=letter.key)) if letter.key else None,
            body=None if body is None else _URL.sub(r"\1\2/…", text or ""),
        )

    async def discard(self, wanted: DeadLetterFilter, advance: Callable[[int], object] = int) -> int:
        discarded, before = 0, None
        while letters := await self._store.page(wanted, before, STEP):
            discarded += await self._store.discard([letter.id for letter in letters])
            before = letters[-1].id
            advance(len(letters))
        return discarded


def read_destination(text: str) -> str:
    """A longer URL is refused: its origin would match the letters of every other path too."""
    target = parse_url(text.removesuffix("…"))
    if target.text != f"{target.origin}/":
        raise ValueError(f"must be an origin, without a login, path or query, as in {target.origin}")
    return target.origin


def _view(letter: Letter) -> LetterView:
    return LetterView(**letter._asdict(), died_at=created_at(letter.id))
