"""Deletes a recipient's row, and the other rows that name them."""

import asyncio

from shared.db.database import LONG_TIMEOUT, Store
from shared.features.recipients.store import PREFERENCES_CHANGED
from shared.lifecycle.erasure import BEFORE_NEXT_HOLDER, Person
from shared.model.broadcast import BroadcastState
from shared.model.recipient import READ_LIFE, Recipient, read_recipient

_LEAVE_TOPICS = f"""
DELETE FROM topic_members WHERE recipient = $2 AND client = $1 AND added_at < {BEFORE_NEXT_HOLDER} RETURNING 1
"""

_DELETE = f"""
WITH left_topics AS ({_LEAVE_TOPICS}), inbox AS (DELETE FROM inboxes WHERE key = $3)
DELETE FROM recipients WHERE (client, id, key) = ($1, $2, $3) RETURNING body
"""

# A page that is being expanded holds its broadcast's lock.
_WAIT_FOR_EXPANSION = """
SELECT FROM broadcasts WHERE due_at IS NOT NULL AND coalesce(client = $1, true) ORDER BY key FOR SHARE
"""

# The cursor moves back to the previous id in the audience, so the same people come after it.
_LEAVE_BROADCASTS = f"""
UPDATE broadcasts b SET named = array_remove(named, $2), excluded = array_remove(excluded, $2), last_recipient = CASE
    WHEN last_recipient <> $2 THEN last_recipient
    WHEN is_expanded OR state = '{BroadcastState.CANCELLED}' AND total IS NOT NULL THEN ''
    ELSE greatest('', (SELECT max(name) FROM unnest(named) AS n (name) WHERE name < $2), (
        SELECT max(recipient) FROM unnest(topics) AS t (name), LATERAL (
            SELECT recipient FROM topic_members WHERE client = $1 AND topic = t.name AND recipient < $2
            ORDER BY recipient DESC LIMIT 1
        ) previous
    ))
END
WHERE client = $1 AND (last_recipient = $2 OR $2 = ANY(named) OR $2 = ANY(excluded))
  AND to_timestamp(('x' || left(replace(key::text, '-', ''), 12))::bit(48)::bigint / 1000.0) < {BEFORE_NEXT_HOLDER}
RETURNING 1
"""

# One that is not due has been taken by a worker, which deletes it once it has become a notification.
_DROP_CALLBACKS = f"""
WITH theirs AS (
    SELECT id FROM callbacks
    WHERE client = $1 AND event = '{PREFERENCES_CHANGED}' AND detail ->> 'recipient' = $2 AND at < {BEFORE_NEXT_HOLDER}
), dropped AS (
    DELETE FROM callbacks WHERE id = ANY(ARRAY(TABLE theirs)) AND due_at <= now() RETURNING 1
)
SELECT (SELECT count(*) FROM theirs) > (SELECT count(*) FROM dropped)
"""


class DeletionStore(Store):
    async def delete(self, person: Person) -> Recipient | None:
        """Returns it as it was at that moment."""
        rows = await self._database.fetch(_DELETE, *person, timeout=LONG_TIMEOUT)
        return read_recipient(rows[0][0]) if rows else None

    async def wait_for_readers(self, client: str | None) -> None:
        """Until what was made from recipients as they were before this call has been committed."""
        await asyncio.sleep(READ_LIFE)
        await self._database.fetch(_WAIT_FOR_EXPANSION, client, timeout=LONG_TIMEOUT)

    async def leave_audiences(self, person: Person) -> bool:
        """Whether they were in any. Only once their row is gone, or an excluded person could be reached."""
        topics = await self._database.fetch(_LEAVE_TOPICS, *person, timeout=LONG_TIMEOUT)
        broadcasts = await self._database.fetch(_LEAVE_BROADCASTS, *person, timeout=LONG_TIMEOUT)
        return bool(topics or broadcasts)

    async def drop_callbacks(self, person: Person) -> None:
        """Those about their preferences that have not become notifications yet."""
        while (await self._database.fetch(_DROP_CALLBACKS, *person, timeout=LONG_TIMEOUT))[0][0]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
