"""Finds out whether notifications can be stored and sent, by running their statements and rolling them back."""

import math
import secrets
import time
from typing import Any, cast

from pydantic_core import to_json

from shared.db.database import Database, Store
from shared.db.failures import UnwritableError
from shared.lifecycle.acceptance import Acceptance, NewRow
from shared.lifecycle.claims import ClaimRequest, Claims, Commit
from shared.lifecycle.flow import Priority, Source, new_flow
from shared.model.errors import StoreFaultError, StoreUnavailableError
from shared.model.keys import new_key
from shared.model.notification import DEFAULT_CLIENT, DEFAULT_LANE

_SUCCESS_LIFETIME = 5.0
#: How long a failure is remembered, whether it was found here or by a real write.
FAILURE_LIFETIME = 2.0
#: Several pages, so that a quota on the tables' size shows too.
_LARGE_BODY_BYTES = 64 * 1024

# On a full disk, a row may still fit into a page that exists. This spills 1 MB into a new temporary file, in the
# database's tablespace; it needs no privilege, and leaves nothing to vacuum.
_TAKE_SPACE = """
DO $$ BEGIN
    SET LOCAL work_mem = '64kB';
    SET LOCAL temp_tablespaces = '';
    PERFORM count(*) FROM unnest(array_fill(repeat('x', 8192), '{128}'));
EXCEPTION WHEN configuration_limit_exceeded THEN NULL;
END $$
"""


class _RollingBack(Store):
    """Takes the place of the database for a store, and undoes each of its statements."""

    batch_size = 1

    async def fetch(self, sql: str, *arguments: Any) -> list[Any]:
        return await self._database.fetch(sql, *arguments, roll_back=True)


async def check_writes(database: Database, *, thorough: bool = False) -> None:
    """Raises StoreUnavailableError with the cause. It needs no traffic to notice a failure or its end."""
    tracker = database.failures
    lifetime = FAILURE_LIFETIME if tracker.write_failure else _SUCCESS_LIFETIME
    if time.monotonic() - tracker.writes_checked_at >= lifetime:
        # Whoever asks meanwhile gets the last result.
        tracker.writes_checked_at = time.monotonic()
        try:
            await _probe(database, thorough or tracker.write_failure is not None)
        except StoreUnavailableError:
            tracker.writes_checked_at = -math.inf
            raise
    if failure := tracker.write_failure:
        raise type(failure)(*failure.args)


async def _probe(database: Database, thorough: bool) -> None:
    trial, key = cast(Database, _RollingBack(database)), new_key()
    claims = Claims(trial, lease=1.0)
    row = NewRow(
        key=key,
        client=DEFAULT_CLIENT,
        id=key,
        body=to_json({"message": secrets.token_urlsafe(_LARGE_BODY_BYTES if thorough else 1)}),
        is_inline=False,
        flow=new_flow(DEFAULT_CLIENT, Priority.DEFAULT_LANE, DEFAULT_LANE, Source.SINGLE),
        due_in=0.0,
        address_hashes=key,
        lane=DEFAULT_LANE,
    )
    can_send = False
    try:
        await claims.claim(ClaimRequest(key, epoch=0, retry_count=0, max_crashes=0))
        await claims.commit(Commit(key, attempts=()))
        await database.fetch(_TAKE_SPACE)
        can_send = True
        await Acceptance(trial).insert(row)
    except (UnwritableError, StoreFaultError) as failure:
        stops_leases = not can_send or isinstance(failure, UnwritableError)
        database.failures.note_writes(failure, stops_leases=stops_leases)
    else:
        database.failures.note_writes(None)
