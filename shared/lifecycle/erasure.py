"""Scrubs what belongs to one person."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.inbox_writes import remove_items
from shared.db.schema import MAY_HOLD_AN_ADDRESS
from shared.lifecycle.addressees import unindex
from shared.lifecycle.attachments import DELETE_UNUSED_FILES, delete_attachments
from shared.model.notification import ERASED
from shared.model.recipient import recipient_hash

#: In a statement whose first arguments are a `Person`: when their id was given to someone else, if it has been.
BEFORE_NEXT_HOLDER = """coalesce(
    (SELECT created_at FROM recipients WHERE (client, id) = ($1, $2) AND key <> $3), 'infinity'
)"""

_SENT_TO = f"""
SELECT key::text, id, body, format, callback_url FROM notifications
WHERE key = ANY(ARRAY(
    SELECT key FROM notifications WHERE recipient = $2 AND client || '' = $1 AND created_at < {BEFORE_NEXT_HOLDER}
    ORDER BY recipient, key LIMIT $5
) || ARRAY(
    SELECT key FROM address_index r, LATERAL (SELECT created_at FROM notifications WHERE key = r.key LIMIT 1) n
    WHERE address_hash = $4::uuid AND client = $1 AND created_at < {BEFORE_NEXT_HOLDER} LIMIT $5
))
"""

_ADDRESSED = """
SELECT key::text, n.* FROM address_index r, LATERAL (
    SELECT id, body, format, callback_url FROM notifications WHERE key = r.key LIMIT 1
) n
WHERE address_hash = $1::uuid AND coalesce(client = $2, true)
  AND ($4::text[] IS NULL OR body::jsonb ? 'event' AND body::jsonb -> 'data' ->> 'id' = ANY($4))
LIMIT $3
"""

_OF_CLIENT = """
SELECT key::text, n.* FROM address_index r, LATERAL (
    SELECT id, body, format, callback_url FROM notifications WHERE key = r.key LIMIT 1
) n
WHERE address_hash = $1::uuid AND client = $2 AND key > $3::uuid ORDER BY r.key LIMIT $4
"""

_CALLING_BACK = f"""
SELECT key::text, id, body, format, callback_url FROM notifications
WHERE {MAY_HOLD_AN_ADDRESS} AND key > $1::uuid AND coalesce(client = $2, true) AND callback_url ILIKE ALL($4::text[])
ORDER BY key LIMIT $3
"""

_SCRUB = f"""
WITH scrubbed AS (
    SELECT * FROM unnest($1::uuid[], $2::bytea[], $3::bool[], $4::bool[]) AS s (key, body, whole, drops_callback)
), dropped AS (
    SELECT key, client, unnest(CASE WHEN whole THEN address_hashes ELSE ARRAY[$5::uuid] END) AS address_hash
    FROM scrubbed JOIN notifications USING (key)
), contents AS (
    UPDATE notifications n SET
        body = convert_from(s.body, 'UTF8'),
        address_hashes = CASE WHEN whole THEN '{{}}' ELSE array_remove(address_hashes, $5) END,
        recipient = CASE WHEN NOT whole THEN recipient END,
        callback_url = CASE WHEN NOT drops_callback THEN callback_url END
    FROM scrubbed s WHERE n.key = s.key
), unindexed AS ({unindex("TABLE dropped")}
), calls AS (
    UPDATE attempts SET detail = '{ERASED}', provider_id = NULL WHERE key = ANY($1)
), errors AS (
    UPDATE states SET
        error = CASE WHEN error IS NOT NULL THEN '{ERASED}' END,
        destination = CASE WHEN key <> ALL(ARRAY(SELECT key FROM scrubbed WHERE whole)) THEN destination END
    WHERE key = ANY(ARRAY(SELECT key FROM states WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE))
), receipts AS (
    UPDATE events SET detail = detail - 'providerId' || '{{"detail": "{ERASED}"}}'
    WHERE key = ANY($1) AND kind = 'receipt'
), unread AS (
    DELETE FROM sensitive_contents WHERE key = ANY(ARRAY(SELECT key FROM scrubbed WHERE whole))
), {delete_attachments("SELECT key FROM scrubbed WHERE whole")}, letters AS (
    DELETE FROM dead_letters WHERE key = ANY(ARRAY(SELECT key FROM scrubbed WHERE whole)) RETURNING 1
), other_letters AS (
    UPDATE dead_letters SET error = '{ERASED}' WHERE key = ANY(ARRAY(SELECT key FROM scrubbed WHERE NOT whole))
    RETURNING 1
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'erased', '{{}}' FROM scrubbed
)
SELECT (SELECT count(*) FROM letters) + (SELECT count(*) FROM other_letters)
"""

# Apart from _SCRUB, since an inbox is locked only after a notification's row.
_EMPTY_INBOXES = f"WITH {remove_items('SELECT unnest($1::uuid[])')} SELECT"

_ROWLESS_BODIES = """
SELECT id::text, body FROM dead_letters WHERE key IS NULL AND id > $1::uuid ORDER BY id LIMIT $2
"""

# The address hash stays: an opt-out must outlive the address.
_FORGET_ADDRESS = f"""
UPDATE suppressions SET address = '{ERASED}', detail = ''
WHERE address_hash = ANY($1::uuid[]) AND coalesce(client = $2, true)
"""

# A reply can quote anything of a person's, in any spelling. An open incident is soon worded again.
_UNQUOTE = "UPDATE incidents SET summary = regexp_replace(summary, ' (Latest|Most): .*', '')"

# So that no callback is made of a final status between the scrub of its callbacks and that of its own row.
_STOP_CALLBACKS = """
WITH unsent AS (DELETE FROM callbacks WHERE key = ANY($1::uuid[]))
UPDATE states SET calls_back = false
WHERE key = ANY(ARRAY(SELECT key FROM states WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE))
"""


class Person(NamedTuple):
    client: str
    id: str
    key: str  # empty if their row is gone


class Addressed(NamedTuple):
    key: str
    id: str
    body: str
    format: int
    callback_url: str | None


class Scrubbed(NamedTuple):
    key: str
    body: bytes
    whole: bool  # False if the person is only named in someone else's
    drops_callback: bool


class Erasure(Store):
    async def addressed_to(
        self, address_hash: str, client: str | None, limit: int, about: Sequence[str] | None
    ) -> list[Addressed]:
        """What has been scrubbed is no longer found."""
        rows = await self._database.fetch(
            _ADDRESSED, address_hash, client, limit, about, timeout=LONG_TIMEOUT
        )
        return [Addressed(*row) for row in rows]

    async def of_client(self, address_hash: str, client: str, limit: int, after: str) -> list[Addressed]:
        """In key order, for a caller that leaves some as they are."""
        rows = await self._database.fetch(
            _OF_CLIENT, address_hash, client, after, limit, timeout=LONG_TIMEOUT
        )
        return [Addressed(*row) for row in rows]

    async def sent_to(self, person: Person, limit: int) -> list[Addressed]:
        """With the callbacks about them. What has been scrubbed is no longer found."""
        rows = await self._database.fetch(
            _SENT_TO, *person, recipient_hash(person.id), limit, timeout=LONG_TIMEOUT
        )
        return [Addressed(*row) for row in rows]

    async def calling_back(
        self, words: Sequence[str], client: str | None, limit: int, after: str
    ) -> list[Addressed]:
        """Those whose callback URL may hold an address, and has all the words, in key order."""
        patterns = [f"%{word}%" for word in words]
        rows = await self._database.fetch(_CALLING_BACK, after, client, limit, patterns, timeout=LONG_TIMEOUT)
        return [Addressed(*row) for row in rows]

    async def scrub(self, rows: Sequence[Scrubbed], address_hash: str | None) -> int:
        """Returns the number of dead letters that went with them. The hash is for the rows that are not `whole`."""
        await self._database.fetch(
            _EMPTY_INBOXES, [row.key for row in rows if row.whole], timeout=LONG_TIMEOUT
        )
        [(letters,)] = await self._database.fetch(
            _SCRUB, *zip(*rows, strict=True), address_hash, timeout=LONG_TIMEOUT
        )
        await self._database.fetch(DELETE_UNUSED_FILES, timeout=LONG_TIMEOUT)
        return int(letters)

    async def rowless_bodies(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        rows = await self._database.fetch(_ROWLESS_BODIES, after, limit, timeout=LONG_TIMEOUT)
        return [(letter_id, body or b"") for letter_id, body in rows]

    async def forget_addresses(self, address_hashes: Collection[str], client: str | None) -> None:
        await self._database.fetch(_FORGET_ADDRESS, list(address_hashes), client)

    async def stop_callbacks(self, keys: Sequence[str]) -> None:
        await self._database.fetch(_STOP_CALLBACKS, keys)

    async def unquote(self) -> None:
        """Removes the providers' replies that alerts repeat."""
        await self._database.fetch(_UNQUOTE)
