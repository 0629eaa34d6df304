"""A notification as its sender and the operator see it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from shared.channels.base import Channel
from shared.model.keys import created_at
from shared.model.notification import Contact, Strategy
from shared.model.outcome import Result
from shared.model.progress import Progress, Reach
from shared.model.status import UNFINISHED, DeadReason, Status
from shared.model.work import INLINE_TRY, Attempt
from shared.store.lookup import Lookup, Search, Stored


class View(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class ContactView(View):
    type: str
    value: str = Field(description="Without the secret part, if it has one.")
    status: str = Field(
        description="`pending`, `retrying`, `sent`, `failed`, or `skipped` if it was not needed."
    )


class AttemptView(View):
    at: datetime
    contact: Contact
    retry_count: int
    inline: bool = Field(description="Made by the gateway, before the usual tries.")
    part: int = Field(description="From 1, for a text that goes in several parts.")
    outcome: Result
    detail: str
    provider_id: str | None
    duration_ms: int


class EventView(View):
    at: datetime
    type: str
    detail: dict[str, Any]


class Summary(View):
    id: str
    status: Status
    created_at: datetime
    updated_at: datetime
    next_try_at: datetime | None
    correlation_id: str | None
    subject: str | None
    contacts: list[ContactView]
    error: str | None = Field(description="The latest failure, unless it has been sent since.")
    dead_reason: DeadReason | None = Field(description="Set while it is in `dlq`.")


class Detail(Summary):
    message: str
    html: str | None
    data: dict[str, Any] | None
    strategy: Strategy
    is_immediate: bool
    attempts: list[AttemptView]
    events: list[EventView] = Field(description="Routing steps, waits, expired claims and deaths.")


class Page(View):
    items: list[Summary]
    next_cursor: str | None = Field(description="Pass it as `cursor` for the next page.")


class Reporter:
    def __init__(self, lookup: Lookup, channels: Mapping[str, Channel]) -> None:
        self._lookup = lookup
        self._channels = channels

    async def detail(self, client: str, notification_id: str) -> Detail | None:
        found = await self._lookup.search(Search(client=client, id=notification_id, limit=1))
        if not found:
            return None
        stored, notification = found[0], found[0].notification
        attempts = await self._lookup.attempts([stored.key])
        summary = self._summary(stored, attempts)
        return Detail(
            **dict(summary),
            message=notification.message,
            html=notification.html,
            data=notification.data,
            strategy=notification.strategy,
            is_immediate=notification.is_immediate,
            attempts=[_attempt_view(attempt, summary.contacts[attempt.contact]) for attempt in attempts],
            events=[
                EventView(at=at, type=kind, detail=detail)
                for at, kind, detail in await self._lookup.events(stored.key)
            ],
        )

    async def page(self, search: Search) -> Page:
        found = await self._lookup.search(search._replace(limit=search.limit + 1))
        shown = found[: search.limit]
        attempts = defaultdict(list)
        for attempt in await self._lookup.attempts([stored.key for stored in shown]):
            attempts[attempt.key].append(attempt)
        return Page(
            items=[self._summary(stored, attempts[stored.key]) for stored in shown],
            next_cursor=shown[-1].key if len(found) > len(shown) else None,
        )

    def _summary(self, stored: Stored, attempts: Sequence[Attempt]) -> Summary:
        notification = stored.notification
        progress = [Progress() for _ in notification.contacts]
        for attempt in attempts:
            if attempt.epoch == stored.epoch or attempt.outcome == Result.SENT:
                progress[attempt.contact].note(attempt)
        return Summary(
            id=notification.id,
            status=stored.status,
            created_at=created_at(stored.key),
            updated_at=stored.updated_at,
            next_try_at=stored.next_try_at,
            correlation_id=notification.correlation_id,
            subject=notification.subject,
            contacts=[
                ContactView(
                    type=contact.type,
                    value=self._channels[contact.type].display(contact.value),
                    status=_contact_status(reached.reach, stored.status),
                )
                for contact, reached in zip(notification.contacts, progress, strict=True)
            ],
            error=stored.error,
            dead_reason=stored.dead_reason,
        )


def _contact_status(reach: Reach, status: Status) -> str:
    if status in UNFINISHED:
        return reach
    return {Reach.PENDING: "skipped", Reach.RETRYING: Reach.FAILED}.get(reach, reach)


def _attempt_view(attempt: Attempt, contact: ContactView) -> AttemptView:
    return AttemptView(
        at=attempt.at,
        contact=Contact(type=contact.type, value=contact.value),
        retry_count=max(attempt.try_number, 0),
        inline=attempt.try_number == INLINE_TRY,
        part=attempt.part + 1,
        outcome=Result(attempt.outcome),
        detail=attempt.detail,
        provider_id=attempt.provider_id,
        duration_ms=attempt.duration_ms,
    )
