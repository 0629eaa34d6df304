"""Whether the worker's jobs have anything to do. One statement asks for all, since an idle worker does little else."""

from typing import NamedTuple

from shared.db.database import Database
from shared.lifecycle.records import Priority
from shared.lifecycle.sql import DONE, PARKED

# With `min`, which always takes an index. EXISTS may scan the table when it expects a match early.
_FIRST_ENTRIES = ", ".join(f"(SELECT min(due_at) FROM states WHERE priority = {each})" for each in Priority)
_DUE = f"""
SELECT least({_FIRST_ENTRIES}, (SELECT min(due_at) FROM dead_letters)) <= now() IS TRUE,
       (SELECT min(waits_for) FROM states WHERE phase = {PARKED}) IS NOT NULL,
       (SELECT min(expires_at) FROM states WHERE phase <> {DONE}) <= now() IS TRUE
       OR (SELECT min(updated_at) FROM states WHERE cancel_requested AND phase <> {DONE}) IS NOT NULL,
       (SELECT min(due_at) FROM callbacks) <= now() IS TRUE,
       (SELECT min(due_at) FROM refusals) <= now() IS TRUE
"""


class DueWork(NamedTuple):
    outbox: bool  # entries of notifications or dead letters
    parked: bool  # rows behind a destination or a rate limit, due or not
    expiry: bool  # also of rows whose cancel had to wait for a claim
    callbacks: bool
    doubted_refusals: bool


async def due_work(database: Database) -> DueWork:
    [row] = await database.fetch(_DUE)
    return DueWork(*row)
