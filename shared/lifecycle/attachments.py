"""The parts of statements that store and delete attachments. A client's file is stored once, and counts its uses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shared.model.keys import Key, hash_address
from shared.model.notification import Notification

#: Run it after a statement with `delete_attachments`.
DELETE_UNUSED_FILES = """
DELETE FROM files WHERE hash = ANY(ARRAY(SELECT hash FROM files WHERE uses = 0 FOR UPDATE SKIP LOCKED))
"""


class File(NamedTuple):
    #: None if it is sensitive, and so must go with its notification.
    hash: Key | None
    content: bytes


class AttachmentRow(NamedTuple):
    key: Key
    position: int
    file: Key | None
    #: Of a file, only the first use in a statement brings it.
    content: bytes | None


def files_of(client: str, notification: Notification) -> Sequence[File]:
    return [
        File(None if notification.sensitive else hash_address(client, each.sha256), each.content)
        for each in notification.attachments or ()
    ]


def attachment_rows(owners: Iterable[tuple[str, Sequence[File]]]) -> list[AttachmentRow]:
    rows, seen = [], set()
    for key, files in owners:
        for position, file in enumerate(files):
            rows.append(AttachmentRow(key, position, file.hash, None if file.hash in seen else file.content))
            if file.hash:
                seen.add(file.hash)
    return rows


def add_attachments(stored: str) -> str:
    """Common table expressions, for the rows of the input `@attached` whose keys are in `stored`."""
    return f"""
attachments_added AS (
    INSERT INTO attachments (key, position, file, content)
    SELECT key, position, file, CASE WHEN file IS NULL THEN content END FROM @attached
    WHERE (key IN (SELECT key FROM {stored})) IS TRUE
    RETURNING file
), files_added AS (
    INSERT INTO files AS f (hash, uses, content)
    SELECT file, uses, content FROM (SELECT file, count(*) AS uses FROM attachments_added GROUP BY file) counted
    JOIN @attached USING (file) WHERE content IS NOT NULL ORDER BY file
    ON CONFLICT (hash) DO UPDATE SET uses = f.uses + excluded.uses
)"""


def delete_attachments(keys: str) -> str:
    """Common table expressions. `keys` is a query."""
    return f"""
attachments_gone AS (
    DELETE FROM attachments WHERE key = ANY(ARRAY({keys})) RETURNING file
), files_locked AS MATERIALIZED (
    SELECT hash FROM files WHERE hash = ANY(ARRAY(SELECT file FROM attachments_gone)) ORDER BY hash FOR NO KEY UPDATE
), files_released AS (
    UPDATE files f SET uses = uses - (SELECT count(*) FROM attachments_gone WHERE file = f.hash)
    WHERE hash = ANY(ARRAY(TABLE files_locked))
)"""
