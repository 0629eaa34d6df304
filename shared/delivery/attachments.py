"""Fetches attachments' bytes, which are stored beside their notification and enter no queue message."""

from collections import defaultdict

from shared.db.batcher import MAX_BATCH_BYTES, Batcher
from shared.db.database import Database
from shared.delivery.call import PlannedCall

#: In bytes, for one notification.
_SMALL = 32 * 1024

_CONTENTS = "SELECT key::text, content FROM attachments WHERE key = ANY($1::uuid[]) ORDER BY position"


class Attachments:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._batched = Batcher(self._contents, MAX_BATCH_BYTES // _SMALL).submit

    async def load_small(self, call: PlannedCall) -> None:
        """Before the wait for a slot, so that no connection to the destination idles meanwhile."""
        notification = call.envelope.notification
        if (
            notification.attachments
            and call.channel.carries_attachments
            and notification.attachment_bytes <= _SMALL
        ):
            call.envelope.attachments = await self._batched(call.claim.key)

    async def load_large(self, call: PlannedCall) -> None:
        """With a slot in hand, so that no more of them are in memory than there are calls."""
        if (
            call.envelope.notification.attachments
            and call.channel.carries_attachments
            and not call.envelope.attachments
        ):
            [call.envelope.attachments] = await self._contents([call.claim.key])

    async def _contents(self, keys: list[str]) -> list[list[bytes]]:
        found = defaultdict(list)
        for key, content in await self._database.fetch(_CONTENTS, keys):
            found[key].append(content)
        return [found[key] for key in keys]
