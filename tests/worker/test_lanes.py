"""Lanes: Tidings' own, and another program's."""

import asyncio

import pytest

from tests.support.system import notification
from tests.support.waiting import eventually


def test_a_lane_has_its_own_queues_and_workers_and_shares_dlq(new_system, new_receiver):
    system = new_system(lanes="Bulk", retry_delays="50ms").start(workers=0)
    system.launch("worker", "--lane", "default")
    receiver, broken = new_receiver(), new_receiver(then=500)
    campaign = system.send_many(receiver.contact(), 50, lane="BULK")
    failing = system.send(broken.contact(), lane="bulk")
    foreign = notification(receiver.contact())
    system.queues.publish("bulk", foreign, exchange="notifications.x")
    receipt = system.send(receiver.contact(), lane="default")
    system.wait_for(receipt, "sent")
    eventually(lambda: system.queues.depth("bulk.notifications") == 52)
    assert list(receiver.counts()) == [receipt]
    assert (
        "did you mean `bulk`" in system.post(notification(receiver.contact(), lane="bulks")).json()["detail"]
    )

    system.launch("worker", "--lane", "bulk")
    assert system.wait_for(foreign["id"], "sent")["lane"] == "bulk"
    assert system.dead_messages(failing)
    assert system.get(failing)["events"][0]["detail"]["queue"] == "bulk.retry-1"
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys([*campaign, receipt, foreign["id"]], 1)


def test_under_a_shared_rate_limit_immediate_goes_first_then_the_default_lane(new_system, receiver):
    system = new_system(lanes="bulk", rate_limits="webhook=20/s").start()
    system.send_many(receiver.contact(), 2000, lane="bulk")
    eventually(lambda: system.count("states WHERE phase = 'parked'") > 1500)
    receipts = system.send_many(receiver.contact(), 80)
    eventually(lambda: system.count("states WHERE phase = 'parked' AND flow LIKE 'default 1 %'"))
    urgent = system.post(notification(receiver.contact(), isImmediate=True))
    assert urgent.status_code == 200
    eventually(lambda: all(each in receiver.counts() for each in receipts))
    order = [call.id for call in receiver.calls]
    places = sorted(map(order.index, receipts))
    assert order.index(urgent.json()["id"]) < places[-20]
    # Only slots that were already reserved can come between them.
    assert places[-1] - places[0] < 80 + 40


@pytest.mark.broker
def test_it_is_a_retry_service_for_another_programs_queues(new_system):
    system = new_system(retry_delays="100ms,200ms")
    theirs = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "billing.retry-router"}
    system.queues.on_channel(
        lambda channel: channel.declare_queue("billing.notifications", durable=True, arguments=theirs)
    )
    assert (
        "run `tidings migrate --lane billing`"
        in system.cli("worker", "--only", "retry", "--lane", "billing").stderr
    )
    assert system.cli("migrate", "--lane", "billing").returncode == 0
    assert "--only retry" in system.cli("worker", "--lane", "billing").stderr
    system.launch("worker", "--only", "retry", "--lane", "billing")
    system.launch("gateway").ready()
    body = b"\x08\x96\x01 not JSON \xff"
    system.queues.publish(
        "billing.notifications",
        body,
        message_id="invoice-1",
        headers={"tenant": "a"},
        content_type="application/x-protobuf",
    )

    def consume(count):
        async def reject_each(channel):
            seen = []
            async with (
                asyncio.timeout(30),
                (await channel.get_queue("billing.notifications")).iterator() as messages,
            ):
                async for message in messages:
                    seen.append(
                        (
                            message.body,
                            message.content_type,
                            message.headers["tenant"],
                            message.headers.get("x-retry-count"),
                        )
                    )
                    await message.reject()
                    if len(seen) == count:
                        return seen
            return seen

        return system.queues.on_channel(reject_each)

    assert consume(3) == [(body, "application/x-protobuf", "a", count) for count in (None, 1, 2)]
    assert system.dead_messages("invoice-1")[0].body == body
    assert system.api.post("/dlq/replay", json={"lane": "billing"}).json()["count"] == 1
    assert consume(1) == [(body, "application/x-protobuf", "a", 0)]
    kinds = [row[0] for row in system.sql("SELECT kind FROM events ORDER BY id")]
    assert kinds[:4] == ["routed", "routed", "dead", "replayed"]
