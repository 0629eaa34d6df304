"""Fetches attachments' bytes, which are stored beside their notification and enter no queue message."""

import asyncio
from collections import defaultdict

from shared.db.batcher import MAX_BATCH_BYTES, Batcher
from shared.db.database import Database
from shared.delivery.call import PlannedCall
from shared.model.keys import broadcast_keys

#: In bytes, for one notification.
_SMALL = 32 * 1024
#: A campaign's files are read once in this time, while all that is kept is under that size.
_KEEP_SECONDS = 2.0
_MAX_KEPT_BYTES = 24 * 1024 * 1024

_CONTENTS = """
SELECT key::text, coalesce(content, (SELECT content FROM files WHERE hash = file)) FROM attachments
WHERE key = ANY($1::uuid[]) ORDER BY position
"""


class Attachments:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._batched = Batcher(self._contents, MAX_BATCH_BYTES // _SMALL).submit
        #: By the client and the files' hashes.
        self._kept: dict[tuple[str, ...], asyncio.Task[list[list[bytes]]]] = {}
        self._kept_bytes = 0

    async def load_small(self, call: PlannedCall) -> None:
        """Before the wait for a slot, so that no connection to the destination idles meanwhile."""
        notification = call.envelope.notification
        if (
            notification.attachments
            and call.channel.carries_attachments
            and notification.attachment_bytes <= _SMALL
        ):
            call.envelope.attachments = await self._batched(_owner(call))

    async def load_large(self, call: PlannedCall) -> None:
        """With a slot in hand, so that no more of them are in memory than there are calls."""
        notification = call.envelope.notification
        if not notification.attachments or not call.channel.carries_attachments or call.envelope.attachments:
            return
        name, size = (
            (call.claim.client, *(each.sha256 for each in notification.attachments)),
            notification.attachment_bytes,
        )
        if not (reading := self._kept.get(name)):
            reading = asyncio.create_task(self._contents([_owner(call)]))
            if self._kept_bytes + size <= _MAX_KEPT_BYTES:
                self._kept[name], self._kept_bytes = reading, self._kept_bytes + size
                reading.get_loop().call_later(_KEEP_SECONDS, self._forget, name, size)
        [call.envelope.attachments] = await asyncio.shield(reading)

    def _forget(self, name: tuple[str, ...], size: int) -> None:
        del self._kept[name]
        self._kept_bytes -= size

    async def _contents(self, keys: list[str]) -> list[list[bytes]]:
        found = defaultdict(list)
        for key, content in await self._database.fetch(_CONTENTS, keys):
            found[key].append(content)
        return [found[key] for key in keys]


def _owner(call: PlannedCall) -> str:
    return broadcast_keys(call.claim.key)[0] if call.claim.notification.broadcast else call.claim.key
