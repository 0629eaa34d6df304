"""No sender waits for another's backlog. Each test counts the calls that went first, not the seconds."""

import asyncio
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from shared.delivery.work_queue import QUEUE_TARGET
from shared.features.notifications.callbacks import CallbackStore
from shared.lifecycle.cancellation import Cancellation
from tests.console.visitor import Visitor
from tests.support.receiver import HOLD
from tests.support.system import notification
from tests.support.waiting import eventually


def place_of(receiver, sent):
    eventually(lambda: receiver.calls_for(sent))
    return [call.id for call in receiver.calls].index(sent)


def in_outbox(system):
    return system.gateway.metrics()["tidings_outbox_due"]


@pytest.mark.broker
def test_a_backlog_waits_in_the_outbox_where_it_is_counted_and_others_go_ahead_of_it(new_system, receiver):
    system = new_system(prefetch=100, alert_backlog=3000, alert_window="1s").start(workers=0)
    shop = system.new_client("shop")
    backlog = system.send_many(receiver.contact(), 4000, shop)
    others = [
        system.send(receiver.contact()),
        system.send(receiver.contact(), headers=shop),
        *system.send_many(receiver.contact(), 1, shop, category="receipts"),
    ]
    eventually(lambda: system.queues.depth("notifications") + in_outbox(system) == 4003)
    assert system.queues.depth("notifications") <= 2 * QUEUE_TARGET
    eventually(lambda: system.count("incidents WHERE name = 'backlog'"))
    with Visitor(system.gateway.url) as operator:
        assert "notifications 4,003" in operator.sign_in().read("/console")
    system.launch("worker")
    assert max(place_of(receiver, each) for each in others) < 3 * QUEUE_TARGET
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys(backlog + others, 1)


def test_two_clients_get_equal_shares_however_many_flows_each_has(new_system, receiver):
    system = new_system(prefetch=100).start(workers=0)
    shop = system.new_client("shop")
    for category in "abcd":
        system.send_many(receiver.contact("/shop"), 800, shop, category=category)
    system.send_many(receiver.contact("/default"), 2500)
    ahead = system.queues.depth("notifications")
    system.launch("worker")
    eventually(lambda: len(receiver.calls) > ahead + 2200)
    shares = Counter(call.path for call in receiver.calls[ahead + 200 : ahead + 2200])
    assert 850 < shares["/default"] < 1150


@pytest.mark.parametrize("release", ["schedule", "retry queue", "retry-now", "replay", "direct"])
def test_what_falls_due_in_bulk_takes_turns_too_and_keeps_its_count(new_system, new_receiver, release):
    delays = "1ms" if release in ("retry queue", "replay") else "1h"
    system = new_system(prefetch=100, retry_delays=delays).start(workers=0)
    shop, noisy, count = system.new_client("shop"), new_receiver(then=500), 2500
    if release == "schedule":
        system.send_many(noisy.contact(), count, sendAt=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
        system.sql("UPDATE states SET due_at = now()")
    elif release == "direct":
        bodies = [notification(noisy.contact()) for _ in range(count)]
        system.queues.publish("notifications", *bodies, headers={"x-retry-count": 1})
    elif release == "retry queue":
        # One consumer after the other, so that every retry comes back while nobody sends.
        worker = system.launch("worker", "--only", "batch")
        system.send_many(noisy.contact(), count)
        eventually(lambda: system.count("states WHERE try_number = 1") == count)
        worker.stop()
        router = system.launch("worker", "--only", "retry")
        eventually(lambda: system.queues.depth("notifications") >= count)
        router.stop()
    else:
        worker = system.launch("worker")
        system.send_many(noisy.contact(), count)
        ended = "status = 'failed'" if release == "replay" else "retry_at IS NOT NULL"
        eventually(lambda: system.count(f"states WHERE {ended}") == count, timeout=120, interval=0.1)
        worker.stop()
        path, body = ("/dlq/replay", {"all": True}) if release == "replay" else ("/retry-now", {})
        system.api.post(path, json=body).raise_for_status()
    noisy.then, before, waiting = 200, len(noisy.calls), system.count("states WHERE phase <> 'done'") or count
    sent = system.send(noisy.contact(), headers=shop)
    system.launch("worker")
    assert place_of(noisy, sent) - before < 3 * QUEUE_TARGET
    eventually(lambda: len(noisy.calls) == before + waiting + 1)
    system.wait_until_finished()
    expected = 0 if release in ("schedule", "replay") else 1
    tries = system.sql(
        "SELECT DISTINCT try_number FROM attempts JOIN notifications USING (key)"
        " WHERE outcome = 'sent' AND client = 'default'"
    )
    assert [each for (each,) in tries] == [expected]


async def test_a_campaign_that_expires_delays_no_other_clients_expiry_or_callback(in_process, receiver):
    process = await in_process()
    database, fields = (
        process.runtime.database,
        {"callbackUrl": receiver.url, "expiresAt": "2100-01-01T00:00:00Z"},
    )
    await process.sql("DELETE FROM callbacks")
    await asyncio.gather(*(process.accept(receiver.contact(), client="noisy", **fields) for _ in range(60)))
    await process.sql("UPDATE states SET expires_at = now() - interval '1 minute' WHERE flow LIKE 'noisy %'")
    await Cancellation(database, 1).expire(15)
    key = await process.accept(receiver.contact(), client="quiet", **fields)
    await process.sql("UPDATE states SET expires_at = now() WHERE key = $1", key)
    await Cancellation(database, 1).expire(5)
    assert Counter(each.client for each in await CallbackStore(database).take(5)) == {"noisy": 5, "quiet": 1}


def test_a_lane_whose_queue_is_full_starves_no_other(new_system, receiver):
    system = new_system(lanes="bulk", max_queue_length=20).start(workers=0)
    system.launch("worker", "--lane", "default")
    system.send_many(receiver.contact(), 3000, lane="bulk")
    ids = system.send_many(receiver.contact(), 300)
    eventually(lambda: receiver.counts() == dict.fromkeys(ids, 1))
    assert system.queues.depth("bulk.notifications") <= 60


@pytest.mark.parametrize("workers", [1, 2])
def test_behind_a_rate_limit_clients_and_flows_take_turns(new_system, receiver, workers):
    system = new_system(rate_limits="webhook=25/s").start(workers)
    shop = system.new_client("shop")
    system.send_many(receiver.contact("/shop"), 1500, shop)
    eventually(lambda: system.count("states WHERE phase = 'parked'") > 1200)
    assert system.gateway.metrics()["tidings_outbox_parked"] > 1000
    for headers in (None, shop):
        before = len(receiver.calls)
        assert place_of(receiver, system.send(receiver.contact(), headers=headers)) - before < 100
    system.send_many(receiver.contact("/default"), 200)
    eventually(lambda: not system.count("states WHERE phase = 'ready'") or len(receiver.calls) > 300)
    start = len(receiver.calls) + 30
    eventually(lambda: len(receiver.calls) >= start + 60)
    assert 20 <= Counter(call.path for call in receiver.calls[start : start + 60])["/default"] <= 40


def test_a_flood_of_immediate_sends_leaves_another_client_its_share_of_a_rate(new_system, receiver):
    system = new_system(rate_limits="webhook=40/s").start()
    shop = system.new_client("shop")
    backlog = system.send_many(receiver.contact("/shop"), 300, shop)
    eventually(lambda: system.count("states WHERE phase = 'parked'") > 150)
    enough = threading.Event()

    def flood():
        while not enough.is_set():
            system.send_many(receiver.contact("/immediate"), 20, isImmediate=True)

    with ThreadPoolExecutor(16) as pool:
        floods = [pool.submit(flood) for _ in range(16)]
        eventually(lambda: system.count("states WHERE phase = 'parked' AND flow LIKE 'default 0 %'"))
        start = len(receiver.calls) + 160
        eventually(lambda: len(receiver.calls) >= start + 100)
        enough.set()
    assert [each.result() for each in floods] == [None] * 16
    assert sum(call.id in backlog for call in receiver.calls[start : start + 100]) >= 20


def test_a_flow_gets_a_slot_while_another_holds_all_of_a_destinations(new_system, new_receiver):
    system = new_system(send_timeout="2m").start()
    receiver = new_receiver(then=lambda call: HOLD if call.path == "/slow" else 200)
    system.send_many(receiver.contact("/slow"), 300)
    eventually(lambda: system.count("states WHERE phase = 'parked'") > 250)
    system.wait_for(system.send(receiver.contact()), "sent")


def test_calls_that_hang_at_many_origins_leave_room_for_their_own_flow_and_for_others(new_system, receiver):
    system = new_system(send_timeout="2m", prefetch=100).start()
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(350)]
        contacts = [
            {"type": "webhook", "value": f"http://127.0.0.1:{each.getsockname()[1]}"} for each in silent
        ]
        system.post([notification(contact) for contact in contacts[:100] * 3])
        system.wait_for(system.send_many(receiver.contact(), 1)[0], "sent")
        system.post([notification(contact) for contact in contacts[100:]])
        eventually(lambda: system.count("states WHERE waits_for = 'capacity'"))
        system.wait_for(system.send(receiver.contact()), "sent")
        assert system.count("attempts") == 2


def test_large_notifications_are_held_in_memory_only_so_many_at_a_time(new_system, new_receiver, receiver):
    system = new_system(send_timeout="2m").start()
    holding = [new_receiver(then=HOLD) for _ in range(20)]
    large = {"message": "m" * 100_000, "html": "h" * 500_000}
    ids = [system.send(each.contact(), **large) for each in holding * 3]
    eventually(
        lambda: system.count("states WHERE phase = 'parked'") + sum(len(e.calls) for e in holding) == 60
    )
    assert sum(each.open_calls for each in holding) * 600_000 < 22 * 2**20
    system.wait_for(system.send_many(receiver.contact(), 1)[0], "sent")
    for each in holding:
        each.release()
    system.wait_until_finished()
    assert sum((each.counts() for each in holding), Counter()) == dict.fromkeys(ids, 1)


def test_more_bodies_than_a_worker_may_hold_are_all_read_in_the_end(new_system, receiver):
    system = new_system()
    bodies = [notification(receiver.contact(), html="h" * 500_000) for _ in range(120)]
    system.queues.publish("notifications", *bodies)
    system.launch("worker")
    eventually(lambda: receiver.counts() == {body["id"]: 1 for body in bodies})
