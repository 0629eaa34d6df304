"""A notification as its sender and the operator see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from shared.channels.base import Channel
from shared.channels.contacts import display, stored_forms
from shared.features.notifications.store import Event, Lookup, Search, Stored
from shared.lifecycle.progress import Progress, progress_of
from shared.lifecycle.records import INLINE_TRY, Attempt
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.filters import AnyCase, AnyContact, ClientFilters, Cursor, Limit, Moment, Text
from shared.model.keys import created_at
from shared.model.messages import DeadReason
from shared.model.notification import DEFAULT_LANE, Notification, Strategy, Wording
from shared.model.outcome import Result
from shared.model.receipt import final_status
from shared.model.request import Contact
from shared.model.views import Page, View, paged


class ContactView(View):
    type: str
    value: str = Field(description="Without the secret part, if it has one.")
    status: str = Field(
        description="`pending`, `retrying`, `sent`, `failed`, `suppressed`, or `skipped` if it was not tried."
        " A receipt turns `sent` into `delivered` or `undelivered`."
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


class AttachmentView(View):
    filename: str
    content_type: str | None
    size: int


class Summary(View):
    id: str
    client: str
    status: Status
    created_at: datetime
    updated_at: datetime
    next_try_at: datetime | None
    correlation_id: str | None
    lane: str
    subject: str | None
    contacts: list[ContactView]
    error: str | None = Field(description="The latest failure, unless it has been sent since.")
    dead_reason: DeadReason | None = Field(description="Set while it is in `dlq`.")


class Detail(Summary):
    message: str
    html: str | None
    wordings: dict[str, Wording] | None = Field(
        description="By channel, what is sent there in place of `subject`, `message` and `html`."
    )
    data: dict[str, Any] | None
    strategy: Strategy
    is_immediate: bool
    send_at: datetime | None
    expires_at: datetime | None
    template: str | None
    template_version: int | None
    category: str | None
    cc: list[str] | None
    bcc: list[str] | None
    copies: list[ContactView] = Field(description="Each `cc` and `bcc`, with a status of its own.")
    attachments: list[AttachmentView]
    attempts: list[AttemptView]
    events: list[EventView] = Field(
        description="Routing steps, waits, receipts, dead-lettering and operators' actions."
    )


class NotificationQuery(ClientFilters):
    correlation_id: Text | None = None
    id: Text | None = None
    status: Annotated[Status, AnyCase] | None = None
    contact: AnyContact = None
    since: Moment | None = Field(default=None, description="Accepted at or after this time.")
    until: Moment | None = Field(default=None, description="Accepted before this time.")
    cursor: Cursor | None = None
    limit: Limit = 50


class _Trail(NamedTuple):
    stored: Stored
    attempts: list[Attempt]
    events: list[Event]
    progress: list[Progress]


@dataclass
class Reporter:
    lookup: Lookup
    channels: Mapping[str, Channel]

    async def find(self, search: Search) -> Detail | None:
        return next(iter((await self.details(search._replace(limit=1))).values()), None)

    async def details(self, search: Search) -> dict[str, Detail]:
        """By key, newest first."""
        return {trail.stored.key: self._detail(trail) for trail in await self._trails(search)}

    async def page(self, client: str | None, query: NotificationQuery) -> Page[Summary]:
        search = Search(
            client,
            address_hashes=list(stored_forms(query.contact, self.channels)) if query.contact else (),
            before_key=query.cursor,
            limit=query.limit + 1,
            **query.model_dump(include={"id", "status", "correlation_id", "since", "until"}),
        )
        return paged(await self._trails(search), query.limit, lambda trail: trail.stored.key, self._summary)

    async def _trails(self, search: Search) -> list[_Trail]:
        found = {stored.key: _Trail(stored, [], [], []) for stored in await self.lookup.search(search)}
        if not found:
            return []
        for attempt in await self.lookup.attempts(list(found)):
            found[attempt.key].attempts.append(attempt)
        for event in await self.lookup.events(list(found)):
            found[event.key or ""].events.append(event)
        for stored, attempts, _, progress in found.values():
            progress += progress_of(len(stored.notification.contacts), attempts, stored.epoch, None)
        return list(found.values())

    def _detail(self, trail: _Trail) -> Detail:
        stored, attempts, events, progress = trail
        summary, notification = self._summary(trail), stored.notification
        copied = Detail.model_fields.keys() & Notification.model_fields.keys() - Summary.model_fields.keys()
        copies = self._copies(stored, progress)
        return Detail(
            **dict(summary),
            copies=copies,
            **{name: getattr(notification, name) for name in copied - {"attachments"}},
            attachments=[AttachmentView(**dict(each)) for each in notification.attachments or ()],
            attempts=[_attempt_view(attempt, summary.contacts, copies) for attempt in attempts],
            events=[EventView(at=event.at, type=event.kind, detail=event.detail) for event in events],
        )

    def _copies(self, stored: Stored, progress: Sequence[Progress]) -> list[ContactView]:
        """A copy with no attempt of its own went with a contact's email, if one has gone."""
        notification = stored.notification
        mailed = [
            each
            for contact, each in zip(notification.contacts, progress, strict=True)
            if contact.type == "email" and each.status is Status.SENT
        ]
        views = []
        for number, address in enumerate(self.channels["email"].copies(notification)):
            statuses = [
                each.copies[number].status if number in each.copies else Status.SENT for each in mailed
            ]
            status = min(statuses, key=lambda each: each is Status.SENT, default=Status.QUEUED)
            views.append(
                ContactView(type="email", value=address, status=_contact_status(status, stored.status))
            )
        return views

    def _summary(self, trail: _Trail) -> Summary:
        stored, _, events, progress = trail
        notification = stored.notification
        return Summary(
            id=notification.id,
            client=stored.client,
            status=stored.status,
            created_at=created_at(stored.key),
            updated_at=stored.updated_at,
            next_try_at=stored.next_try_at,
            correlation_id=notification.correlation_id,
            lane=notification.lane or DEFAULT_LANE,
            subject=notification.subject,
            contacts=[
                ContactView(
                    type=contact.type,
                    value=display(contact, self.channels) if contact.type in self.channels else "",
                    status=_receipt_status(events, index)
                    or _contact_status(progress[index].status, stored.status),
                )
                for index, contact in enumerate(notification.contacts)
            ],
            error=stored.error,
            dead_reason=stored.dead_reason,
        )


def _receipt_status(events: Sequence[Event], contact: int) -> str | None:
    receipts = (each.detail for each in events if each.kind == "receipt")
    return final_status({each["status"] for each in receipts if each["contact"] == contact})


def _contact_status(contact: Status, notification: Status) -> str:
    if notification in UNFINISHED:
        return "pending" if contact is Status.QUEUED else contact
    return {Status.QUEUED: "skipped", Status.RETRYING: Status.FAILED}.get(contact, contact)


def _attempt_view(attempt: Attempt, contacts: list[ContactView], copies: list[ContactView]) -> AttemptView:
    contact = contacts[attempt.contact]
    # An erased notification has no copies left, and its contact is blank too.
    shown = copies[attempt.copy] if attempt.copy is not None and copies else contact
    return AttemptView(
        at=attempt.at,
        contact=Contact(type=contact.type, value=shown.value),
        retry_count=max(attempt.try_number, 0),
        inline=attempt.try_number == INLINE_TRY,
        part=attempt.part + 1 if attempt.copy is None else 1,
        outcome=Result(attempt.outcome),
        detail=attempt.detail,
        provider_id=attempt.provider_id,
        duration_ms=attempt.duration_ms,
    )
