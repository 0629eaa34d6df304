"""The short fault suite: RabbitMQ."""

import pytest

from tests.faults import faults
from tests.faults.short import QUICK, run_faults
from tests.support.system import System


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
