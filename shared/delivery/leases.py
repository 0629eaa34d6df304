"""Renews the claims that this process holds. If it dies or freezes they run out, and others take over."""

import asyncio
import time
from contextlib import suppress

from shared.lifecycle.claims import Claims
from shared.lifecycle.records import Claim
from shared.model.errors import StoreUnavailableError


class Leases:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self.held: set[Claim] = set()

    async def run(self) -> None:
        lease = self._claims.lease
        while True:
            await asyncio.sleep(min(0.5, lease / 8))
            # Most claims end long before this, and cost no renewal.
            horizon = time.monotonic() + lease * 0.75
            if ageing := [claim for claim in self.held if claim.deadline < horizon]:
                with suppress(StoreUnavailableError):
                    await self._claims.renew(ageing)
