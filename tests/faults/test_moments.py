"""Faults at chosen moments: in the middle of a provider call, or between its answer and the commit."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shared.delivery.throttling.limiter import INITIAL_LIMIT
from shared.lifecycle.expansion import AHEAD
from tests.support.people import People
from tests.support.receiver import HOLD
from tests.support.system import notification
from tests.support.waiting import eventually


def tries(found):
    return [(attempt["retryCount"], attempt["outcome"]) for attempt in found["attempts"]]


def test_a_gateway_killed_in_an_inline_send_is_taken_over_by_a_worker(new_system, new_receiver):
    system = new_system(claim_lease="1s").start()
    receiver = new_receiver(lambda call: system.gateway.kill() or 200)
    body = notification(receiver.contact(), isImmediate=True)
    with pytest.raises(httpx.TransportError):
        system.post(body)
    eventually(lambda: system.row(body["id"])["status"] == "sent")
    first, repeat = receiver.calls
    assert first.headers["webhook-id"] == repeat.headers["webhook-id"]


def test_an_inline_send_that_outlasts_its_lease_is_not_republished_and_sigterm_lets_it_finish(
    new_system, new_receiver
):
    system, receiver = new_system(claim_lease="2s").start(), new_receiver(HOLD)
    body = notification(receiver.contact(), isImmediate=True)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(system.post, body)
        eventually(lambda: system.count("notifications WHERE created_at < now() - interval '3 seconds'"))
        system.gateway.send_signal(signal.SIGTERM)
        eventually(lambda: "Shutdown" in system.gateway.log_tail())
        receiver.release()
        assert reply.result().status_code == 200
    assert (system.gateway.process.wait(30), len(receiver.calls), system.count("events")) == (0, 1, 0)


@pytest.mark.broker
def test_sigterm_finishes_the_calls_that_have_begun_and_parks_the_rest(new_system, new_receiver):
    system, receiver = new_system(delivery_limit=1).start(), new_receiver(then=HOLD)
    ids = system.send_many(receiver.contact(), 50)
    eventually(lambda: receiver.open_calls == INITIAL_LIMIT)
    [worker] = system.workers
    worker.send_signal(signal.SIGTERM)
    eventually(lambda: worker.health()["status"] == "unavailable")
    receiver.release()
    assert (worker.process.wait(30), len(receiver.calls), system.count("attempts")) == (
        0,
        INITIAL_LIMIT,
        INITIAL_LIMIT,
    )
    worker.start()
    system.wait_until_finished()
    assert (receiver.counts(), system.count("attempts")) == (dict.fromkeys(ids, 1), 50)


def test_a_worker_that_wakes_from_a_freeze_calls_no_further_contact(new_system, new_receiver):
    system = new_system(claim_lease="1s").start()
    [frozen] = system.workers
    first = new_receiver(lambda call: frozen.send_signal(signal.SIGSTOP) or 500, then=500)
    second = new_receiver()
    sent = system.send(first.contact(), second.contact())
    eventually(lambda: first.calls)
    system.launch("worker")
    eventually(lambda: system.count("events WHERE kind = 'claim-expired'"))
    system.wait_for(sent, "sent")
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: len(system.get(sent)["attempts"]) == 3)
    assert (frozen.stop(), len(second.calls), system.get(sent)["status"]) == (0, 1, "sent")


def test_a_contact_recorded_as_sent_is_not_sent_again_after_a_crash(new_system, new_receiver):
    system = new_system(claim_lease="1s").start()
    done, pending = new_receiver(), new_receiver(HOLD)
    sent = system.send(done.contact(), pending.contact(), strategy="send_to_all_available")
    eventually(lambda: pending.calls and system.count("attempts"))
    system.workers[0].kill()
    system.workers[0].start()
    system.wait_for(sent, "sent")
    assert (len(done.calls), len(pending.calls)) == (1, 2)


def test_outcomes_are_kept_through_a_database_outage_longer_than_the_lease(
    new_system_on_own_postgres, new_receiver
):
    system = new_system_on_own_postgres(claim_lease="2s", retry_delays="1h").start(workers=2)
    good, bad = new_receiver(then=HOLD), new_receiver(lambda call: 500, delay=1)
    sent, failing = system.send_many(good.contact(), 4), system.send(bad.contact())
    inline = notification(good.contact(), isImmediate=True)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(system.post, inline)
        eventually(lambda: good.open_calls == 5 and bad.calls)
        system.servers.postgres.send_signal(signal.SIGSTOP)
        try:
            good.release()
            refused = system.post(notification(good.contact(), id="refused"))
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert (reply.result().status_code, system.gateway.health()["status"]) == (202, "unavailable")
        finally:
            system.servers.postgres.send_signal(signal.SIGCONT)
    for each in [*sent, inline["id"]]:
        assert (len(system.wait_for(each, "sent")["attempts"]), len(good.calls_for(each))) == (1, 1)
    assert (tries(system.wait_for(failing, "retrying")), len(bad.calls)) == ([(0, "transient")], 1)


@pytest.mark.broker
def test_a_message_that_kills_its_worker_fails_alone(new_system, new_receiver):
    system = new_system(claim_lease="1s", delivery_limit=3).start(workers=0)
    neighbours = new_receiver(delay=0.05)
    poison = new_receiver(then=lambda call: worker.kill() or 200)
    innocent = system.send_many(neighbours.contact(), 10)
    deadly = system.send(poison.contact())
    innocent += system.send_many(neighbours.contact(), 10)
    worker = system.launch("worker")

    def finished_under_a_supervisor():
        if not worker.running:
            worker.start()
        return not system.count("states WHERE phase <> 'done'")

    eventually(finished_under_a_supervisor, timeout=90, interval=0.1)
    assert system.dead_messages(deadly)[0].headers["x-dead-reason"] == "delivery-limit"
    assert {system.get(each)["status"] for each in innocent} == {"sent"}
    assert len(poison.calls) <= 4


@pytest.mark.broker
def test_a_send_that_fails_after_its_connection_to_the_broker_was_lost_is_retried(new_system, new_receiver):
    system, receiver = new_system(retry_delays="100ms").start(), new_receiver(HOLD)
    sent = system.send(receiver.contact())
    eventually(lambda: receiver.calls)
    system.servers.close_connections(system.queues.url)
    eventually(lambda: "Settled a batch" in system.workers[0].log.read_text())
    receiver.release(500)
    assert tries(system.wait_for(sent, "sent")) == [(0, "transient"), (1, "sent")]


def test_a_cancel_is_refused_while_a_frozen_workers_call_may_still_be_open(new_system, new_receiver):
    system, receiver = new_system(claim_lease="1s").start(), new_receiver(HOLD)
    system.launch("worker", "--only", "relay")
    sent = system.send(receiver.contact())
    eventually(lambda: receiver.calls)
    system.workers[0].send_signal(signal.SIGSTOP)
    eventually(lambda: system.row(sent)["phase"] == "ready")
    assert system.api.delete(f"/notifications/{sent}").status_code == 409


def test_a_broadcast_whose_processes_are_killed_in_its_expansion_gives_everyone_one_notification(
    new_system, receiver
):
    system, count = new_system(claim_lease="1s").start(workers=0), AHEAD + 600
    people = People(system)
    topic = people.topic([{"id": f"p{n}", "contacts": [receiver.contact(f"/p{n}")]} for n in range(count)])
    people.call("POST", "/broadcasts", {"id": "sale", "topics": [topic], "message": "Hello"})
    system.gateway.kill()
    worker = system.launch("worker")
    eventually(lambda: receiver.calls)
    worker.kill()
    system.launch("worker")
    system.gateway.start().ready()
    assert people.finished("sale")["counts"]["sent"] == count
    assert len({call.path for call in receiver.calls}) == len(receiver.counts()) == count
