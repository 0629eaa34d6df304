"""All that is stored about one recipient, as one JSON object that is written a piece at a time."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from shared.channels.base import Channel
from shared.features.inbox.model import InboxItem
from shared.features.inbox.service import Inboxes
from shared.features.notifications.report import Detail, Reporter
from shared.features.notifications.store import Search
from shared.features.recipients.store import Listed, RecipientStore, no_such_recipient
from shared.features.recipients.topics import Topics
from shared.features.recipients.views import RecipientView, view_of
from shared.features.suppressions.store import SuppressionFilter, SuppressionStore
from shared.model import exact_json
from shared.model.keys import created_at
from shared.model.notification import Notification
from shared.model.recipient import Preferences, Recipient, recipient_hash
from shared.model.recipient_change import read_recipient_id
from shared.model.suppression import SuppressionReason
from shared.model.views import View

_PAGE = 200


class OptOut(View):
    type: str
    value: str
    category: str | None = Field(description="Null if it holds for everything.")
    reason: SuppressionReason
    detail: str
    created_at: datetime


class _Profile(RecipientView):
    created_at: datetime
    updated_at: datetime
    preferences: Preferences


class RecipientData(_Profile):
    topics: list[str]
    opt_outs: list[OptOut]
    inbox: list[InboxItem]
    notifications: list[Detail]


@dataclass
class RecipientExport:
    recipients: RecipientStore
    topics: Topics
    suppressions: SuppressionStore
    inboxes: Inboxes
    reporter: Reporter
    channels: Mapping[str, Channel]

    async def open(self, client: str, given_id: str) -> AsyncIterator[bytes]:
        """A `RecipientData`. An unknown id is raised here, before the first piece."""
        for found in await self.recipients.page(client, "", 1, ids=[read_recipient_id(given_id, "id")]):
            return self._pieces(client, found)
        raise no_such_recipient()

    async def _pieces(self, client: str, found: Listed) -> AsyncIterator[bytes]:
        recipient = found.recipient
        profile = _Profile(
            **dict(view_of(recipient, with_secrets=False)),
            created_at=found.created_at,
            updated_at=found.updated_at,
            preferences=recipient.preferences,
        )
        topics = await self.topics.of_recipient(client, recipient.id)
        yield exact_json.dumps(profile.model_dump() | {"topics": topics}).removesuffix(b"}")
        for name, items in (
            (b"optOuts", self._opt_outs(client, recipient)),
            (b"inbox", self.inboxes.all_items(recipient.key)),
            (b"notifications", self._notifications(client, recipient)),
        ):
            yield b',"%s":[' % name
            separator = b""
            async for item in items:
                yield separator + exact_json.dumps(item.model_dump() if isinstance(item, View) else item)
                separator = b","
            yield b"]"
        yield b"}"

    async def _opt_outs(self, client: str, recipient: Recipient) -> AsyncIterator[OptOut]:
        values, before = {contact.hash: contact.value for contact in recipient.contacts}, None
        wanted = SuppressionFilter(client, address_hashes=list(values))
        while values and (page := await self.suppressions.page(wanted, before, _PAGE)):
            before = page[-1].id
            for each in page:
                yield OptOut(
                    type=each.channel,
                    value=values[each.address_hash.replace("-", "")],
                    category=each.category or None,
                    reason=each.reason,
                    detail=each.detail,
                    created_at=created_at(each.id),
                )

    async def _notifications(self, client: str, recipient: Recipient) -> AsyncIterator[Detail]:
        """Those with `to`; then callbacks about them, and plain ones to an address that is theirs alone."""
        async for detail in self.reporter.in_full(Search(client, recipient=recipient.id, limit=_PAGE)):
            yield detail
        own = {each.hash for each in await self.recipients.unshared_contacts(client, recipient)}
        search = Search(client, address_hashes=[recipient_hash(recipient.id), *own], limit=_PAGE)

        def is_theirs(notification: Notification) -> bool:
            """Not someone else's that has them in `cc`."""
            hashes = (self.channels[each.type].address_hash(each.value) for each in notification.contacts)
            return not notification.to and (bool(notification.event) or not own.isdisjoint(hashes))

        async for detail in self.reporter.in_full(search, is_theirs):
            yield detail
