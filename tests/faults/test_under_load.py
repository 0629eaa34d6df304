"""The short fault suite: processes and PostgreSQL."""

from tests.faults import faults
from tests.faults.ledger import HEALTHY, LIGHT, Ledger
from tests.faults.short import QUICK, run_faults


def test_processes_are_killed_frozen_and_restarted(new_system):
    balance = run_faults(new_system(**QUICK), faults.PROCESS_FAULTS)
    assert balance.sound, str(balance)


def test_the_database_is_killed_and_frozen(new_system_on_own_postgres):
    balance = run_faults(new_system_on_own_postgres(**QUICK), faults.DATABASE_FAULTS)
    assert balance.sound, str(balance)


def test_ten_rolling_restarts_double_nothing_and_spend_no_attempt(new_system):
    system = faults.deploy(new_system(delivery_limit=1))
    with Ledger(system, mix=HEALTHY, **LIGHT) as ledger:
        for service in system.services * 2:
            with ledger.noisy.answering():
                assert service.stop() == 0
            service.start().ready()
            ledger.wait_for_progress()
        balance = ledger.balance()
    assert (balance.sound, balance.repeats) == (True, 0), str(balance)
    assert system.count("attempts WHERE outcome NOT IN ('sent', 'throttled') OR try_number > 0") == 0
    assert (system.count("events WHERE kind = 'claim-expired'"), system.queues.depth("dlq")) == (0, 0)
