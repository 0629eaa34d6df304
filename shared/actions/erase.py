"""Erases one person: cancels what is pending for them, and scrubs what is stored."""

import asyncio
import json
import re
import time
from collections.abc import Iterable, Mapping

from shared.actions.clients import find_client
from shared.actions.views import View
from shared.channels.base import Channel
from shared.channels.contacts import stored_forms
from shared.model.errors import ConflictError, InvalidInputError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.model.notification import DEFAULT_CLIENT, ERASED, Contact, Notification
from shared.model.status import UNFINISHED
from shared.store.clients import ClientStore
from shared.store.database import Database
from shared.store.endings import Endings
from shared.store.erasure import Addressed, Erasure, Scrubbed
from shared.store.letters import LetterStore

_PAGE = 100
_PATIENCE = 30.0
#: An email address, a URL or an international number. Other addresses are bare ids, which could be anything.
_SELF_EVIDENT = re.compile(r".@.|://|^\s*\+")


class Erased(View):
    notifications: int = 0
    cancelled: int = 0
    dead_letters: int = 0


class Eraser:
    def __init__(self, database: Database, channels: Mapping[str, Channel]) -> None:
        self._erasure = Erasure(database)
        self._endings = Endings(database)
        self._letters = LetterStore(database)
        self._clients = ClientStore(database)
        self._channels = channels

    async def erase(self, text: str, client: str | None) -> Erased:
        """Safe to repeat. If it met dead letters, `dlq` needs a sweep afterwards."""
        if text.partition(":")[0].strip().lower() not in self._channels and not _SELF_EVIDENT.search(text):
            raise InvalidInputError.of(
                "contact", "could be on several channels; write it as `channel:address`"
            )
        forms = stored_forms(text, self._channels, strictly=True)
        if client not in (None, DEFAULT_CLIENT):
            await find_client(self._clients, client or "")
        erased = Erased()
        for digest, contact in forms.items():
            while page := await self._erasure.addressed_to(digest, client, _PAGE):
                rows = [self._scrubbed(row, contact) for row in page]
                erased.cancelled += await self._cancel([row.key for row in rows if row.whole])
                erased.dead_letters += await self._erasure.scrub(rows, digest)
                erased.notifications += len(rows)
            await self._erasure.forget_address(digest, client)
            if erased.notifications or client is None:
                await self._erasure.unquote(contact.value)
        if client is None:
            erased.dead_letters += await self._discard_mentions(forms.values())
        return erased

    def _scrubbed(self, row: Addressed, person: Contact) -> Scrubbed:
        notification = Notification.model_validate_json(row.body)
        channel = self._channels[person.type]
        identities = {
            (each.type, self._channels[each.type].identity(each.value)) for each in notification.contacts
        }
        if (person.type, channel.identity(person.value)) in identities:
            blanks = [Contact(type=contact.type, value=ERASED) for contact in notification.contacts]
            blank = Notification.model_construct(
                id=notification.id,
                contacts=blanks,
                message=ERASED,
                correlation_id=notification.correlation_id,
            )
            return Scrubbed(row.key, blank.to_json(), whole=True)
        channel.remove_other_address(notification, person.value)
        return Scrubbed(row.key, notification.to_json(), whole=False)

    async def _cancel(self, keys: list[str]) -> int:
        """Waits for calls under way, whose outcomes may quote the address."""
        cancelled, deadline = 0, time.monotonic() + _PATIENCE
        while True:
            found = await self._endings.stop(keys)
            cancelled += sum(each.status in UNFINISHED and not each.claimed for each in found)
            if not any(each.claimed for each in found):
                return cancelled
            if time.monotonic() > deadline:
                raise ConflictError(
                    "A notification for this contact is still on its way; erase again shortly"
                )
            await asyncio.sleep(0.1)

    async def _discard_mentions(self, contacts: Iterable[Contact]) -> int:
        """Of dead letters that never became notifications, and so have no index of contacts."""
        mentions = list(map(_mention, contacts))
        discarded, after = 0, BEFORE_ALL_KEYS
        while page := await self._erasure.rowless_bodies(after, _PAGE):
            after = page[-1][0]
            if ids := [letter_id for letter_id, body in page if any(each.match(body) for each in mentions)]:
                discarded += await self._letters.discard(ids)
        return discarded


def _mention(contact: Contact) -> re.Pattern[bytes]:
    """The whole address and no longer one. A bare id counts only in a body that names its channel too."""
    spellings = b"|".join(
        re.escape(each.encode()) for each in {contact.value, json.dumps(contact.value)[1:-1]}
    )
    channel = b"" if _SELF_EVIDENT.search(contact.value) else rb'(?=.*?"%s")' % contact.type.encode()
    return re.compile(
        rb"%s.*?(?<![\w.+@-])(?:%s)(?![\w@/?-]|\.\w)" % (channel, spellings), re.IGNORECASE | re.DOTALL
    )
