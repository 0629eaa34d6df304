"""Keeps two imports from both finding that nobody has an address, and both creating that person."""

import asyncio

from shared.db.database import STATEMENT_TIMEOUT, Database
from shared.db.leader_lease import LeaderLease

#: Longer than the statements of one batch may take.
_LEASE = 5 * STATEMENT_TIMEOUT
_POLL = 0.05


class MatchingLock:
    """One for each client, across processes. It is held from the search for a batch's addresses to its commit."""

    def __init__(self, database: Database, client: str) -> None:
        self._lease = LeaderLease(database, f"import:{client}", _LEASE)

    async def __aenter__(self) -> None:
        while not await self._lease.hold():  # noqa: ASYNC110 - another process has it
            await asyncio.sleep(_POLL)

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # A write that failed may still commit, so then the lease is left to run out.
        if failure is None:
            await self._lease.release()
