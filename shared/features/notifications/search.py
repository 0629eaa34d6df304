"""The statement that finds notifications by any mix of filters.

Which filter is the narrowest depends on its value, and the planner's guess, once cached, can scan a million rows.
So it is given no choice. Each filter has an index in order of key, and the search walks down all of them at once:
every step skips to the lowest of their next keys, since nothing above that can be in all of them. That takes at
most as many steps as the narrowest filter has rows, and ends as soon as the page is full.

It is plain SQL, since its exact wording is what fixes the plan.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from shared.lifecycle.sql import ESCALATING, PARKED
from shared.lifecycle.states import Status
from shared.model.keys import AFTER_ALL_KEYS, BEFORE_ALL_KEYS, broadcast_keys, first_key_at

# `used` has each address with each client that wrote to it.
# A large body is left out, to be read when there is room for it.
# Without ORDER BY, which would walk to the end first: the rows come in the order of the walk.
_FOUND = """
WITH RECURSIVE used (wanted, sender) AS (
    SELECT wanted, client FROM unnest($4::uuid[]) wanted, LATERAL (
        SELECT client FROM address_index WHERE address_hash = wanted AND client >= coalesce($5, '')
        ORDER BY client LIMIT 1
    ) r WHERE coalesce(client = $5, true)
    UNION ALL
    SELECT wanted, client FROM used, LATERAL (
        SELECT client FROM address_index WHERE address_hash = wanted AND client > sender ORDER BY client LIMIT 1
    ) r WHERE $5::text IS NULL
), walk (key) AS ({walk})
SELECT found.* FROM walk, LATERAL (
    SELECT n.key::text, CASE WHEN octet_length(body) <= 2048 THEN body END,
           octet_length(body), cardinality(address_hashes), client, status, epoch, updated_at,
           CASE WHEN phase = {parked} THEN due_at ELSE retry_at END, error,
           (SELECT reason FROM dead_letters WHERE key = n.key LIMIT 1), recipient IS NOT NULL, seen_at,
           CASE WHEN {escalating} THEN
               greatest(next_step_at, CASE WHEN phase = {parked} THEN due_at ELSE retry_at END, updated_at) END,
           (SELECT digest::text FROM digest_items WHERE key = n.key)
    FROM (SELECT * FROM notifications WHERE key = walk.key LIMIT 1) n,
         (SELECT * FROM states WHERE key = walk.key LIMIT 1) s
    WHERE {conditions} LIMIT 1
) found
WHERE walk.key >= $1::uuid AND walk.key < $2::uuid LIMIT $3
"""
_WALK = "SELECT $2::uuid UNION ALL SELECT least({next_keys}) FROM walk WHERE key > $1::uuid"
# A cast hides the primary key's order, which the planner would otherwise scan.
_BY_ID = "SELECT key FROM notifications WHERE id = {0} ORDER BY key::text DESC"
_HAS_CONTACT = "address_hashes && $4"

_NEXT = "SELECT key FROM notifications WHERE key < walk.key ORDER BY key DESC LIMIT 1"
# Unlike `=`, a range keeps the column in the order that is asked for, which only the filter's own index has.
_NEXT_WITH = """
SELECT key FROM {table} WHERE {column} >= {value} AND ({column}, key) < ({value}, walk.key)
ORDER BY {column} DESC, key DESC LIMIT 1
"""
_NEXT_TO_CONTACT = """
SELECT key FROM used, LATERAL (
    SELECT key FROM address_index WHERE (address_hash, client) = (wanted, sender) AND key < walk.key
    ORDER BY key DESC LIMIT 1
) r ORDER BY key DESC LIMIT 1
"""


class Search(NamedTuple):
    client: str | None = None  # None looks through every client's notifications
    key: str | None = None
    id: str | None = None
    status: Status | None = None
    address_hashes: Sequence[str] = ()  # of the addresses that a contact may be stored as
    correlation_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    recipient: str | None = None
    broadcast_key: str | None = None
    before_key: str | None = None
    limit: int = 50


def search_statement(search: Search) -> tuple[str, *tuple[Any, ...]]:
    """The SQL, then its arguments."""
    lowest = first_key_at(search.since) if search.since else BEFORE_ALL_KEYS
    until = first_key_at(search.until) if search.until else AFTER_ALL_KEYS
    if search.broadcast_key:
        first, last = broadcast_keys(search.broadcast_key)
        lowest, until = max(lowest, first), min(until, last)
    arguments: list[Any] = [
        lowest,
        min(until, search.before_key or until),
        search.limit,
        search.address_hashes,
        search.client,
    ]

    def bind(value: str, kind: str = "text") -> str:
        arguments.append(value)
        return f"${len(arguments)}::{kind}"

    conditions, next_keys = ([_HAS_CONTACT], [_NEXT_TO_CONTACT]) if search.address_hashes else ([], [])
    for table, column in (
        ("notifications", "client"),
        ("notifications", "correlation_id"),
        ("notifications", "recipient"),
        ("states", "status"),
    ):
        if (wanted := getattr(search, column)) is not None:
            conditions.append(f"{column} = {(value := bind(wanted))}")
            next_keys.append(_NEXT_WITH.format(table=table, column=column, value=value))
    walk = _WALK.format(
        next_keys=", ".join(f"coalesce(({each}), '{BEFORE_ALL_KEYS}')" for each in next_keys or [_NEXT])
    )
    if search.id is not None:
        conditions.append(f"id = {(value := bind(search.id))}")
        walk = _BY_ID.format(value)
    if search.key is not None:
        walk = f"SELECT {bind(search.key, 'uuid')}"
    where = " AND ".join(conditions) or "true"
    return _FOUND.format(parked=PARKED, escalating=ESCALATING, walk=walk, conditions=where), *arguments
