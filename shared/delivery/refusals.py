"""Checks an account's "no such address" against its other replies.

A relay that is set up wrongly says so of everyone. So a long run of such replies, across several domains and with
no success, is doubted: those refusals are retried, and the suppressions that the run has caused are reverted.
"""

import asyncio
import time
from contextlib import suppress

from shared.db.batcher import Batcher
from shared.delivery.refusal_store import RefusalStore, RefusedAddress
from shared.model.errors import StoreUnavailableError
from shared.model.keys import hash_address
from shared.providers.base import Envelope

_REPORT_INTERVAL = 1.0


class RefusalChecker:
    def __init__(self, store: RefusalStore) -> None:
        self._store = store
        self._unreported_successes: dict[str, float] = {}
        self._reporting = asyncio.Lock()
        self._check = Batcher(self._check_all, 500).submit

    def note_success(self, account: str) -> None:
        self._unreported_successes[account] = time.monotonic()

    async def is_credible(self, account: str, envelope: Envelope, address_hash: str, domain: str) -> bool:
        refused = RefusedAddress(
            envelope.key,
            envelope.claim_number,
            envelope.contact_index,
            account,
            address_hash,
            hash_address("domain", domain),
        )
        try:
            return await self._check(refused)
        except StoreUnavailableError:
            return False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_INTERVAL)
            with suppress(StoreUnavailableError):
                await self._report_successes()

    async def _check_all(self, refused: list[RefusedAddress]) -> list[bool]:
        await self._report_successes()
        return await self._store.add(refused)

    async def _report_successes(self) -> None:
        async with self._reporting:
            if successes := dict(self._unreported_successes):
                await self._store.end_runs(successes)
                self._unreported_successes = dict(self._unreported_successes.items() - successes.items())
