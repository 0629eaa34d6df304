"""Statements that add, change and remove inbox items.

Each locks an inbox's row before its items, in key order. So the row's count is exact, and items are numbered in the
order of their commits.
"""

from typing import NamedTuple

from shared.db.statement import Statement
from shared.model.keys import Key


class NewItem(NamedTuple):
    key: Key  # its notification's
    inbox: str  # its recipient's key
    id: str
    category: str | None
    url: str | None
    subject: str | None
    message: str


ADD_ITEMS = Statement(
    """
WITH fresh AS MATERIALIZED (
    SELECT *, row_number() OVER (PARTITION BY inbox ORDER BY key DESC) - 1 AS newer_ones FROM @items
    WHERE NOT EXISTS (SELECT FROM inbox_items WHERE key = items.key OFFSET 0)
), counted AS (
    INSERT INTO inboxes AS i (key, version, last_number, unread)
    SELECT inbox, 0, count(*), count(*) FROM fresh GROUP BY inbox ORDER BY inbox COLLATE "C"
    ON CONFLICT (key) DO UPDATE SET last_number = i.last_number + excluded.unread, unread = i.unread + excluded.unread
    RETURNING key AS inbox, last_number
)
INSERT INTO inbox_items (@items.*, number)
SELECT @items.*, last_number - newer_ones FROM fresh JOIN counted USING (inbox)
""",
    items=NewItem,
)

# Locking an item gives its latest version, whatever the statement's snapshot has. A null changes nothing.
CHANGE_ITEMS = Statement(
    """
WITH inbox_locked AS MATERIALIZED (
    SELECT key FROM inboxes WHERE key = @inbox FOR NO KEY UPDATE
), locked AS MATERIALIZED (
    SELECT key, NOT (read OR archived) AS was_unread FROM inbox_items
    WHERE key = ANY(@keys) AND inbox || '' = (TABLE inbox_locked) AND (read <> @read OR archived <> @archived)
    FOR NO KEY UPDATE
), changed AS (
    UPDATE inbox_items SET read = coalesce(@read, read), archived = coalesce(@archived, archived)
    WHERE key = ANY(ARRAY(SELECT key FROM locked))
    RETURNING NOT (read OR archived) AS is_unread
), recounted AS (
    UPDATE inboxes SET version = version + 1, unread = unread
        + (SELECT count(*) FROM changed WHERE is_unread) - (SELECT count(*) FROM locked WHERE was_unread)
    WHERE key = @inbox AND EXISTS (TABLE changed)
)
SELECT count(*) FROM changed
""",
    inbox=str,
    keys=list[Key],
    read=bool,
    archived=bool,
)


def remove_items(keys: str) -> str:
    """Common table expressions. `keys` is a query, and `items_removed` has those that had an item."""
    return f"""
inboxes_locked AS MATERIALIZED (
    SELECT key FROM inboxes WHERE key = ANY(ARRAY(SELECT inbox FROM inbox_items WHERE key = ANY(ARRAY({keys}))))
    ORDER BY key FOR NO KEY UPDATE
), items_removed AS (
    DELETE FROM inbox_items WHERE key = ANY(ARRAY({keys})) AND (SELECT count(*) FROM inboxes_locked) >= 0
    RETURNING key, inbox, NOT (read OR archived) AS was_unread
), inboxes_recounted AS (
    UPDATE inboxes i SET version = version + 1,
        unread = unread - (SELECT count(*) FROM items_removed WHERE inbox = i.key AND was_unread)
    WHERE key = ANY(ARRAY(TABLE inboxes_locked))
)"""
