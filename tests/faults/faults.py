"""Each fault breaks a loaded system, waits until the damage shows, repairs the cause, and waits for recovery.

Only what was killed is started again. Each returns what it timed, in seconds.
"""

import shutil
import signal
import time
from contextlib import contextmanager

from tests.faults.ledger import kind_of
from tests.support.waiting import eventually


def _some(ledger, random, role):
    return random.choice([each for each in ledger.system.services if each.name.startswith(role)])


def _claimed(system):
    """Without the noisy client's, which may hang whoever holds them."""
    claimed = (
        "SELECT key FROM states JOIN notifications USING (key) WHERE phase = 'claimed' AND client = 'default'"
    )
    return [row[0] for row in system.sql(claimed)]


def _wait_until_taken_over(system, keys):
    eventually(lambda: not system.count("states WHERE key = ANY($1) AND status = 'queued'", keys), 60, 0.1)


@contextmanager
def _excusing_repeats(ledger):
    started = time.monotonic()
    yield started
    ledger.excuse_repeats(started, time.monotonic())


def _kill(ledger, random, role):
    victim = _some(ledger, random, role)
    with _excusing_repeats(ledger) as killed_at:
        victim.kill()
    claimed = _claimed(ledger.system)
    victim.start()
    _wait_until_taken_over(ledger.system, claimed)
    timed = {"work resumed after a kill": time.monotonic() - killed_at}
    victim.ready()
    return timed


def kill_worker(ledger, random):
    return _kill(ledger, random, "worker")


def kill_gateway(ledger, random):
    return _kill(ledger, random, "gateway")


def kill_router(ledger, random):
    router = _some(ledger, random, "router")
    router.kill()
    ledger.wait_for_progress()
    router.start().ready()
    return {}


def freeze_worker(ledger, random):
    victim = _some(ledger, random, "worker")
    with _excusing_repeats(ledger) as frozen_at:
        victim.send_signal(signal.SIGSTOP)
        _wait_until_taken_over(ledger.system, _claimed(ledger.system))
        timed = {"work resumed after a freeze": time.monotonic() - frozen_at}
        ledger.wait_for_progress()
        victim.send_signal(signal.SIGCONT)
    victim.ready()
    return timed


def restart_gracefully(ledger, random):
    service, started = random.choice(ledger.system.services), time.monotonic()
    with ledger.noisy.answering():
        assert service.stop() == 0, service.log_tail()
    timed = {"exit after SIGTERM": time.monotonic() - started}
    service.start().ready()
    return timed


def _replies_between(ledger, begin, end, code, count):
    """Keeps the outage up until `count` replies have had that code."""
    begin()
    seen = len(ledger.exchanges)
    ledger.wait_for_replies(code, count)
    replies = ledger.exchanges[seen:]
    end()
    return replies


def _time_recovery(ledger, server, replies):
    back_at = time.monotonic()
    ledger.wait_for_progress(count=1)
    caught_up = time.monotonic() - back_at
    queued = (
        call.at for call in list(ledger.receiver.calls) if call.at > back_at and kind_of(call.id) == "plain"
    )
    return {
        f"slowest reply without the {server}": max((each.seconds for each in replies), default=0),
        f"delivery resumed after the {server}'s return": next(queued, back_at) - back_at,
        f"caught up after the {server}'s return": caught_up,
    }


def _broker_outage(ledger, begin, end):
    replies = _replies_between(ledger, begin, end, 202, ledger.outage_length)
    assert {each.code for each in replies} <= {200, 202, 207, 424}
    return _time_recovery(ledger, "broker", replies)


def kill_broker(ledger, random):
    broker = ledger.system.servers.rabbitmq
    return _broker_outage(ledger, lambda: broker.send_signal(signal.SIGKILL), broker.start)


def freeze_broker(ledger, random):
    send = ledger.system.servers.rabbitmq.send_signal
    return _broker_outage(ledger, lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))


def raise_memory_alarm(ledger, random):
    def set_watermark(fraction):
        erlang = f"ok = vm_memory_monitor:set_vm_memory_high_watermark({fraction})."
        return lambda: ledger.system.servers.evaluate_on_broker(erlang)

    return _broker_outage(ledger, set_watermark(0.0), set_watermark(0.6))


def close_broker_connections(ledger, random):
    ledger.system.servers.close_connections(ledger.system.queues.url)
    ledger.wait_for_progress()
    return {}


def _repair_queues(system):
    for command in ("migrate", "reconcile"):
        result = system.cli(command)
        assert result.returncode == 0, result.stderr
    # RabbitMQ saves a new queue's name a moment later. If it is killed first, that queue never answers again.
    system.servers.evaluate_on_broker("lists:foreach(fun dets:sync/1, dets:all()).")


def delete_queue(ledger, random):
    system, worker = ledger.system, _some(ledger, random, "worker")

    def delete():
        system.queues.delete("notifications")
        eventually(lambda: worker.health()["status"] == "unavailable")

    return _broker_outage(ledger, delete, lambda: _repair_queues(system))


def wipe_broker(ledger, random):
    servers = ledger.system.servers

    def wipe():
        servers.rabbitmq.send_signal(signal.SIGKILL)
        shutil.rmtree(servers.rabbitmq.directory / "data")

    def rebuild():
        servers.rabbitmq.start()
        servers.restore_vhost(ledger.system.queues.url)
        _repair_queues(ledger.system)

    return _broker_outage(ledger, wipe, rebuild)


def reconcile_needlessly(ledger, random):
    _repair_queues(ledger.system)
    return {}


def _database_outage(ledger, begin, end):
    with _excusing_repeats(ledger):
        replies = _replies_between(ledger, begin, end, 503, None)
    return _time_recovery(ledger, "database", replies)


def kill_database(ledger, random):
    database = ledger.system.servers.postgres
    return _database_outage(ledger, lambda: database.send_signal(signal.SIGKILL), database.start)


def freeze_database(ledger, random):
    send = ledger.system.servers.postgres.send_signal
    return _database_outage(ledger, lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))


PROCESS_FAULTS = [kill_worker, kill_gateway, kill_router, freeze_worker, restart_gracefully]
BROKER_FAULTS = [
    kill_broker,
    freeze_broker,
    raise_memory_alarm,
    close_broker_connections,
    delete_queue,
    wipe_broker,
    reconcile_needlessly,
]
DATABASE_FAULTS = [kill_database, freeze_database]


def deploy(system):
    """Two gateways, two senders and a router."""
    for _ in range(2):
        system.launch("gateway")
        system.launch("worker", "--only", "batch")
    system.launch("worker", "--only", "retry").name = "router"
    for service in system.services:
        service.ready()
    return system
