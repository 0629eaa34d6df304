"""A notification as its sender and the operator see it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from shared.channels.base import Channel
from shared.channels.contact_search import read_contact_search
from shared.channels.contacts import display
from shared.features.capacity.shares import Shares
from shared.features.capacity.threads import in_thread
from shared.features.notifications.store import Event, Lookup, Search, Stored
from shared.lifecycle.progress import Progress, progress_of
from shared.lifecycle.records import INLINE_TRY, Attempt
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import InvalidInputError
from shared.model.filters import AnyCase, AnyContact, ClientFilters, Cursor, Limit, Moment, Text
from shared.model.keys import created_at
from shared.model.messages import DeadReason
from shared.model.notification import DEFAULT_LANE, Notification, Strategy, Wording
from shared.model.outcome import Result
from shared.model.receipt import final_status
from shared.model.request import Contact
from shared.model.views import Page, View

#: Rows are read in parts of about this size.
_PART_BYTES = 1024 * 1024
#: In all. A page of long push tokens could be 40 MB.
_MAX_PAGE_ADDRESS_LENGTH = 2_000_000
#: Quick enough to read on the event loop.
_LIGHT_BYTES = 128 * 1024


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
    next_step_at: datetime | None = Field(
        description="Set while it is `sent` and its escalation has a step left."
    )
    seen_at: datetime | None
    correlation_id: str | None
    lane: str
    subject: str | None
    to: str | None
    broadcast: str | None
    digest_id: str | None = Field(
        description="The notification that it was merged into, and whose status it takes."
    )
    contacts: list[ContactView]
    error: str | None = Field(description="The latest failure, unless it has been sent since.")
    dead_reason: DeadReason | None = Field(description="Set while it is in `dlq`.")


class Detail(Summary):
    sensitive: bool = Field(description="If true, its content is not shown.")
    message: str = Field(
        description="A template that is rendered for each try is shown as it would come out now."
    )
    html: str | None
    wordings: dict[str, Wording] | None = Field(
        description="By channel, what is sent there in place of `subject`, `message` and `html`."
    )
    data: dict[str, Any] | None
    strategy: Strategy
    escalate_after: str | None
    digest_key: str | None
    is_immediate: bool
    send_at: datetime | None
    expires_at: datetime | None
    template: str | None
    template_version: int | None
    category: str | None
    channels: list[str] | None
    webhook_type: str | None = Field(alias="type")
    url: str | None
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
    to: Text | None = Field(default=None, description="A recipient's id.")
    broadcast: Text | None = Field(default=None, description="A broadcast's id.")
    since: Moment | None = Field(default=None, description="Accepted at or after this time.")
    until: Moment | None = Field(default=None, description="Accepted before this time.")
    cursor: Cursor | None = None
    limit: Limit = 50


class _Trail(NamedTuple):
    stored: Stored
    notification: Notification
    attempts: list[Attempt]
    events: list[Event]
    progress: list[Progress]


@dataclass
class Reporter:
    lookup: Lookup
    channels: Mapping[str, Channel]
    #: Takes a client, a key and a notification whose content is a broadcast's or is not rendered, and fills it in.
    fill_in: Callable[[str, str, Notification], Awaitable[None]] | None = None
    _room: Shares = field(default_factory=lambda: Shares(3 * _PART_BYTES), init=False)

    async def find(self, search: Search) -> Detail | None:
        found = await self.lookup.search(search._replace(limit=1))
        for trail in await self._views(search, found, lambda trail: trail):
            return await self._filled_in(trail)
        return None

    async def in_full(
        self, search: Search, is_wanted: Callable[[Notification], bool] = lambda _: True
    ) -> AsyncIterator[Detail]:
        """Newest first, each as `find` shows it."""
        async for trails in self._in_parts(search, lambda trail: trail):
            for trail in trails:
                if is_wanted(trail.notification):
                    # A copy, so that only one is held with its content.
                    yield await self._filled_in(trail._replace(notification=trail.notification.model_copy()))

    def details(self, search: Search) -> AsyncIterator[list[Detail]]:
        """Of all that match, newest first, in parts."""
        return self._in_parts(search, self._detail)

    async def page(self, client: str | None, query: NotificationQuery) -> Page[Summary]:
        contact = await read_contact_search(query.contact, self.channels)
        search = Search(
            client,
            address_hashes=contact.address_hashes + contact.guesses,
            recipient=query.to,
            broadcast_key=query.broadcast and await self.lookup.broadcast_key(client, query.broadcast),
            before_key=query.cursor,
            limit=query.limit + 1,
            **query.model_dump(include={"id", "status", "correlation_id", "since", "until"}),
        )
        found = await self.lookup.search(search)
        if contact.fault and not (found or query.cursor):
            raise InvalidInputError.of("contact", contact.fault)
        items: list[Summary] = []
        read = size = 0
        for part in _parts(found[: query.limit]):
            items += (summaries := await self._views(search, part, self._summary))
            read += len(part)
            size += sum(len(contact.value) for each in summaries for contact in each.contacts)
            if size > _MAX_PAGE_ADDRESS_LENGTH:
                break
        return Page(items=items, next_cursor=found[read - 1].key if read < len(found) else None)

    async def _filled_in(self, trail: _Trail) -> Detail:
        stored, notification = trail.stored, trail.notification
        is_apart = notification.broadcast or notification.needs_rendering or notification.is_digest
        if self.fill_in and is_apart and not notification.sensitive:
            await self.fill_in(stored.client, stored.key, notification)
        if _size_of(stored) > _LIGHT_BYTES:
            return await in_thread(stored.client, self._detail, trail)
        return self._detail(trail)

    async def _in_parts[Viewed](
        self, search: Search, view: Callable[[_Trail], Viewed]
    ) -> AsyncIterator[list[Viewed]]:
        while found := await self.lookup.search(search):
            for part in _parts(found):
                yield await self._views(search, part, view)
            search = search._replace(before_key=found[-1].key)

    async def _views[Viewed](
        self, search: Search, part: list[Stored], view: Callable[[_Trail], Viewed]
    ) -> list[Viewed]:
        if not part:
            return []
        client, size = search.client or "", sum(map(_size_of, part))
        async with self._room.holding(client, size):
            bodies = await self.lookup.bodies(part)
            attempts: defaultdict[str, list[Attempt]] = defaultdict(list)
            events: defaultdict[str | None, list[Event]] = defaultdict(list)
            for attempt in await self.lookup.attempts(list(bodies)):
                attempts[attempt.key].append(attempt)
            for event in await self.lookup.events(list(bodies)):
                events[event.key].append(event)

            def view_of(stored: Stored) -> Viewed:
                notification, tried = Notification.known_part_of(bodies[stored.key]), attempts[stored.key]
                progress = progress_of(len(notification.contacts), tried, stored.epoch, None)
                return view(_Trail(stored, notification, tried, events[stored.key], progress))

            views = (view_of(stored) for stored in part if stored.key in bodies)
            return list(views) if size <= _LIGHT_BYTES else await in_thread(client, lambda: list(views))

    def _detail(self, trail: _Trail) -> Detail:
        _, notification, attempts, events, _ = trail
        summary = self._summary(trail)
        copied = Detail.model_fields.keys() & Notification.model_fields.keys() - Summary.model_fields.keys()
        copies = self._copies(trail)
        return Detail(
            **dict(summary),
            copies=copies,
            **{name: getattr(notification, name) for name in copied - {"attachments", "sensitive"}},
            sensitive=bool(notification.sensitive),
            attachments=[AttachmentView(**dict(each)) for each in notification.attachments or ()],
            attempts=[_attempt_view(attempt, summary.contacts, copies) for attempt in attempts],
            events=[EventView(at=event.at, type=event.kind, detail=event.detail) for event in events],
        )

    def _copies(self, trail: _Trail) -> list[ContactView]:
        """A copy with no attempt of its own went with a contact's email, if one has gone."""
        stored, notification, _, _, progress = trail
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
            views.append(ContactView(type="email", value=address, status=_contact_status(status, stored)))
        return views

    def _summary(self, trail: _Trail) -> Summary:
        stored, notification, _, events, progress = trail
        return Summary(
            id=notification.id,
            client=stored.client,
            status=stored.status,
            created_at=created_at(stored.key),
            updated_at=stored.updated_at,
            next_try_at=None if stored.next_step_at else stored.next_try_at,
            next_step_at=stored.next_step_at,
            seen_at=stored.seen_at,
            digest_id=stored.digest_id,
            correlation_id=notification.correlation_id,
            lane=notification.lane or DEFAULT_LANE,
            subject=notification.subject,
            to=notification.to,
            broadcast=notification.broadcast,
            contacts=[
                ContactView(
                    type=contact.type,
                    value=display(contact, self.channels) if contact.type in self.channels else "",
                    status=_receipt_status(events, index) or _contact_status(progress[index].status, stored),
                )
                for index, contact in enumerate(notification.contacts)
            ],
            error=stored.error,
            dead_reason=stored.dead_reason,
        )


def _size_of(stored: Stored) -> int:
    """Each address stands for its attempts too."""
    return stored.size + 2000 * stored.addresses


def _parts(found: list[Stored]) -> Iterator[list[Stored]]:
    start = size = 0
    for end, stored in enumerate(found, 1):
        size += _size_of(stored)
        if size >= _PART_BYTES or end == len(found):
            yield found[start:end]
            start, size = end, 0


def _receipt_status(events: Sequence[Event], contact: int) -> str | None:
    receipts = (each.detail for each in events if each.kind == "receipt")
    return final_status({each["status"] for each in receipts if each["contact"] == contact})


def _contact_status(contact: Status, stored: Stored) -> str:
    if stored.status in UNFINISHED or stored.next_step_at:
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
