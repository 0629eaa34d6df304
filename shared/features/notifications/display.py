"""Fills in a notification's content for the sender or the operator to read."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from shared.features.categories.service import Categories
from shared.features.digests.content import DigestContent
from shared.features.notifications.contents import Contents
from shared.features.recipients.store import RecipientStore
from shared.features.templates.service import Templates
from shared.model.errors import InvalidInputError, NotRenderedError
from shared.model.notification import Notification


@dataclass
class Display:
    contents: Contents
    recipients: RecipientStore
    templates: Templates
    categories: Categories
    digests: DigestContent

    async def fill_in(self, client: str, key: str, notification: Notification) -> None:
        """What cannot be rendered stays empty."""
        if notification.broadcast and (shared := await self.contents.of_broadcast(key)):
            vars(notification).update(shared.content)
        if not (notification.needs_rendering or notification.is_digest):
            return
        if notification.to and (recipient := await self.recipients.get((client, notification.to))):
            # With another key, so that the links in it open nothing.
            notification.recipient = replace(recipient, key="")
        channels = list(dict.fromkeys(contact.type for contact in notification.contacts)) or [""]
        with suppress(InvalidInputError, NotRenderedError):
            if notification.is_digest:
                notification.rules = await self.categories.rules((client, notification.category or ""))
                await self.digests.show(client, key, notification)
                return
            template = await self.templates.pinned(client, notification)
            await self.templates.render_pinned(client, notification, template, channels)
