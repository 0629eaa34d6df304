"""The short, seeded form of the fault suite: every kind of fault once, under a light load."""

import random

from tests.faults import faults
from tests.faults.ledger import FAILING_OFTEN, LIGHT, Ledger

QUICK = {"retry_delays": "300ms,300ms", "claim_lease": "3s"}


def run_faults(system, kinds, mix=FAILING_OFTEN):
    chance = random.Random(1)
    with Ledger(faults.deploy(system), mix=mix, **LIGHT) as ledger:
        for fault in chance.sample(kinds, len(kinds)):
            fault(ledger, chance)
            ledger.wait_for_progress()
        return ledger.balance()
