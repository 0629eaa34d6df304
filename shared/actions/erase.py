"""Erases one person: cancels what is pending for them, and scrubs what is stored."""

import asyncio
import json
import re
import time
from collections.abc import Mapping

from shared.actions.views import View
from shared.channels.base import Channel
from shared.channels.contacts import stored_forms
from shared.model.errors import ConflictError, InvalidInputError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.model.notification import ERASED, Contact, Notification
from shared.model.status import UNFINISHED
from shared.store.database import Database
from shared.store.endings import Endings
from shared.store.erasure import Addressed, Erasure, Scrubbed
from shared.store.letters import LetterStore

_PAGE = 100
_PATIENCE = 30.0
#: Anything shorter could be a part of anybody's unreadable message.
_MIN_SEARCHABLE = 6


class Erased(View):
    notifications: int = 0
    cancelled: int = 0
    dead_letters: int = 0


class Eraser:
    def __init__(self, database: Database, channels: Mapping[str, Channel]) -> None:
        self._erasure = Erasure(database)
        self._endings = Endings(database)
        self._letters = LetterStore(database)
        self._channels = channels

    async def erase(self, text: str, client: str | None) -> Erased:
        """Safe to repeat. `dlq` needs a sweep afterwards."""
        forms = stored_forms(text, self._channels)
        if len(forms) > 1 and not re.search(r".@.|://|^\s*\+", text):
            raise InvalidInputError.of(
                "contact", "could be on several channels; write it as `channel:address`"
            )
        erased = Erased()
        for digest, contact in forms.items():
            after = BEFORE_ALL_KEYS
            while page := await self._erasure.addressed_to(digest, after, _PAGE):
                after = page[-1].key
                rows = [self._scrubbed(row, contact) for row in page if client in (None, row.client)]
                erased.cancelled += await self._cancel([row.key for row in rows if row.whole])
                erased.dead_letters += await self._erasure.scrub(rows, digest)
                erased.notifications += len(rows)
            await self._erasure.forget_address(digest, client, contact.value)
        if client is None:
            erased.dead_letters += await self._discard_mentions({contact.value for contact in forms.values()})
        return erased

    def _scrubbed(self, row: Addressed, person: Contact) -> Scrubbed:
        notification = Notification.model_validate_json(row.body)
        identity = self._channels[person.type].identity

        def is_person(address: str) -> bool:
            return identity(address) == identity(person.value)

        if any(contact.type == person.type and is_person(contact.value) for contact in notification.contacts):
            blanks = [Contact(type=contact.type, value=ERASED) for contact in notification.contacts]
            blank = Notification.model_construct(
                id=notification.id,
                contacts=blanks,
                message=ERASED,
                correlation_id=notification.correlation_id,
            )
            return Scrubbed(row.key, blank.to_json(), whole=True)
        notification.cc = [address for address in notification.cc or () if not is_person(address)] or None
        notification.bcc = [address for address in notification.bcc or () if not is_person(address)] or None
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

    async def _discard_mentions(self, addresses: set[str]) -> int:
        """Of dead letters that never became notifications, and so have no index of contacts."""
        spellings = {each for address in addresses for each in (address, json.dumps(address)[1:-1])}
        wanted = [re.escape(each.encode()) for each in spellings if len(each) >= _MIN_SEARCHABLE]
        mention = re.compile(rb"(?<![\w.+-])(?:%s)(?![\w-]|\.\w)" % b"|".join(wanted), re.IGNORECASE)
        discarded, after = 0, BEFORE_ALL_KEYS
        while wanted and (page := await self._erasure.rowless_bodies(after, _PAGE)):
            after = page[-1][0]
            if ids := [letter_id for letter_id, body in page if mention.search(body)]:
                discarded += await self._letters.discard(ids)
        return discarded
