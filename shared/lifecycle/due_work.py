"""Whether the worker's jobs have anything to do. One statement asks for all, since an idle worker does little else."""

from typing import NamedTuple

from shared.db.database import Database
from shared.lifecycle.outbox import FIRST_ENTRIES
from shared.lifecycle.sql import PARKED, QUIET_HOURS, UNCLAIMED

# With `min`, which always takes an index. EXISTS may scan the table when it expects a match early.
_DUE = f"""{FIRST_ENTRIES}
SELECT EXISTS (SELECT FROM first_entries WHERE due_at <= now()),
       (SELECT min(due_at) FROM dead_letters) <= now() IS TRUE,
       (SELECT min(waits_for) FROM states WHERE phase = {PARKED}) < '{QUIET_HOURS}' IS TRUE,
       (SELECT min(expires_at) FROM states WHERE {UNCLAIMED}) <= now() IS TRUE
       OR (SELECT min(updated_at) FROM states WHERE cancel_requested AND {UNCLAIMED}) IS NOT NULL,
       (SELECT min(due_at) FROM callbacks) <= now() IS TRUE,
       (SELECT min(due_at) FROM refusals) <= now() IS TRUE,
       (SELECT min(due_at) FROM broadcasts) <= now() IS TRUE,
       (SELECT min(expires_at) FROM sensitive_contents) <= now() IS TRUE,
       (SELECT min(due_at) FROM digest_items) <= now() IS TRUE,
       (SELECT min(due_at) FROM schedule_changes) <= now() IS TRUE
"""


class DueWork(NamedTuple):
    outbox: bool
    dead_letters: bool
    parked: bool  # rows behind a destination or a rate limit, due or not
    expiry: bool  # also of rows whose cancel had to wait for a claim
    callbacks: bool
    doubted_refusals: bool
    broadcasts: bool
    sensitive_contents: bool
    digests: bool
    schedule_changes: bool


async def due_work(database: Database) -> DueWork:
    [row] = await database.fetch(_DUE)
    return DueWork(*row)
