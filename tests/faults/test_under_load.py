"""The short, seeded form of the fault suite: every kind of fault once, under load."""

import random

import pytest

from tests.faults import faults
from tests.faults.ledger import FAILING_OFTEN, HEALTHY, LIGHT, Ledger
from tests.support.system import System

QUICK = {"retry_delays": "300ms,300ms", "claim_lease": "3s"}


def run_faults(system, kinds, mix=FAILING_OFTEN):
    chance = random.Random(1)
    with Ledger(faults.deploy(system), mix=mix, **LIGHT) as ledger:
        for fault in chance.sample(kinds, len(kinds)):
            fault(ledger, chance)
            ledger.wait_for_progress()
        return ledger.balance()


def test_processes_are_killed_frozen_and_restarted(new_system):
    balance = run_faults(new_system(**QUICK), faults.PROCESS_FAULTS)
    assert balance.sound, str(balance)


@pytest.mark.broker
def test_the_broker_fails_in_every_way_and_nothing_is_sent_twice(servers):
    with (
        servers.with_own_rabbitmq() as own,
        System(own, retry_delays="300ms,300ms") as system,
    ):
        balance = run_faults(system, faults.BROKER_FAULTS)
    assert (balance.sound, balance.repeats) == (True, 0), str(balance)


def test_retries_go_on_after_the_work_queue_was_deleted(new_system):
    balance = run_faults(new_system(**QUICK), [faults.delete_queue], mix={"plain": 1, "flaky": 1})
    assert (balance.sound, balance.repeats) == (True, 0), str(balance)


def test_the_database_is_killed_and_frozen(new_system_on_own_postgres):
    balance = run_faults(new_system_on_own_postgres(**QUICK), faults.DATABASE_FAULTS)
    assert balance.sound, str(balance)


def test_ten_rolling_restarts_double_nothing_and_spend_no_attempt(new_system):
    system = faults.deploy(new_system(delivery_limit=1))
    with Ledger(system, mix=HEALTHY, **LIGHT) as ledger:
        for service in system.services * 2:
            assert service.stop() == 0
            service.start().ready()
            ledger.wait_for_progress()
        balance = ledger.balance()
    assert (balance.sound, balance.repeats) == (True, 0), str(balance)
    assert system.count("attempts WHERE outcome <> 'sent' OR try_number > 0") == 0
    assert (system.count("events WHERE kind = 'claim-expired'"), system.queues.depth("dlq")) == (0, 0)
