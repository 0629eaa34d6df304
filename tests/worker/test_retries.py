"""The retry queues and each branch of the RetryConsumer, on the real broker."""

import json
import struct
import uuid
from decimal import Decimal

import pytest
from pamqp.commands import Basic

from tests.support.receiver import HOLD
from tests.support.system import System, notification
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.broker


@pytest.fixture(scope="module")
def router(servers):
    """Only a RetryConsumer, and delays too long to end during a test."""
    with System(servers, retry_delays="1h,2h") as system:
        system.launch("worker", "--only", "retry").ready()
        yield system


def reject_into_router(system, headers):
    message_id = uuid.uuid4().hex
    system.queues.publish(
        "retry-router", b"\xff not JSON", headers=headers, message_id=message_id, app_id="billing"
    )
    return message_id


def audited(system, message_id):
    rows = system.sql(
        "SELECT kind, detail FROM events WHERE detail->>'messageId' = $1 ORDER BY id", message_id
    )
    return [(kind, json.loads(detail)) for kind, detail in rows]


def return_until_dead_lettered(system):
    """Does to every message in the queue what a crashing worker would."""
    eventually(lambda: system.queues.depth("notifications"))
    eventually(lambda: not system.queues.browse("notifications") and system.queues.depth("retry-router"))


def test_a_receiver_that_always_fails_is_called_three_times_at_the_set_gaps(new_system, new_receiver):
    system, receiver = new_system(retry_delays="1s,2s").start(), new_receiver(then=500)
    sent = system.send(receiver.contact())
    assert eventually(lambda: system.get(sent)["nextTryAt"])
    [dead] = system.dead_messages(sent)
    first, second = receiver.gaps()
    assert 1 <= first < 2 <= second
    assert (dead.headers["x-dead-reason"], dead.headers["x-retry-count"]) == ("retries-exhausted", 2)
    assert json.loads(dead.body)["message"] == "Hello"
    found = system.get(sent)
    assert (found["status"], found["deadReason"], len(found["attempts"])) == (
        "failed",
        "retries-exhausted",
        3,
    )
    steps = [(event["type"], event["detail"].get("queue")) for event in found["events"]]
    assert steps == [("routed", "retry-1"), ("routed", "retry-2"), ("dead", None)]
    assert system.count("dead_letters") == 1


def test_another_delay_makes_another_queue_and_another_try(new_system, new_receiver):
    system, receiver = new_system(retry_delays="1s,1s,1s").start(), new_receiver(then=500)
    found = system.wait_for(system.send(receiver.contact()), "failed")
    assert [event["detail"].get("queue") for event in found["events"]] == [
        "retry-1",
        "retry-2",
        "retry-3",
        None,
    ]
    assert len(receiver.calls) == 4


def test_the_gateway_publishes_the_documented_message_and_clears_its_outbox_entry(new_system, receiver):
    system = new_system()
    system.launch("gateway").ready()
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    body = notification(receiver.contact(), correlationId="order-7")
    system.post(body, headers={"traceparent": traceparent})
    eventually(lambda: system.row(body["id"])["due_at"] is None)
    [message] = system.queues.browse("notifications")
    assert json.loads(message.body).items() >= body.items()
    assert (message.message_id, message.correlation_id) == (body["id"], "order-7")
    assert (message.content_type, message.delivery_mode) == ("application/json", 2)
    assert message.headers.pop("traceparent")[:35] == traceparent[:35]
    expected = {
        "x-retry-count": 0,
        "x-task-type": "SEND_NOTIFICATION",
        "x-tidings-key": str(system.row(body["id"])["key"]),
    }
    assert message.headers.items() >= expected.items()


def test_separate_batch_and_retry_workers_do_the_job_together(new_system, new_receiver):
    system, receiver = new_system(retry_delays="100ms").start(workers=0), new_receiver(500)
    system.launch("worker", "--only", "batch").ready()
    sent = system.send(receiver.contact())
    eventually(lambda: system.queues.depth("retry-router") == 1)
    assert system.get(sent)["status"] == "retrying"
    system.launch("worker", "--only", "retry").ready()
    system.wait_for(sent, "sent")
    assert (system.queues.consumers("notifications"), system.queues.consumers("retry-router")) == (1, 1)


@pytest.mark.parametrize(("given", "count"), [(None, 1), (0, 1), (1, 2), ("1", 2)])
def test_count_n_goes_to_the_next_retry_queue_untouched(router, given, count):
    headers = {"tenant": "a", "x-first-death-reason": "rejected"} | (
        {} if given is None else {"x-retry-count": given}
    )
    message_id = reject_into_router(router, headers)
    [message] = eventually(lambda: router.queues.drain(f"retry-{count}"))
    assert (message.message_id, message.body, message.app_id) == (message_id, b"\xff not JSON", "billing")
    assert message.headers.items() >= {"x-retry-count": count, "tenant": "a"}.items()
    assert "x-first-death-reason" not in message.headers
    [(kind, detail)] = audited(router, message_id)
    assert (kind, detail["queue"], detail["retryCount"]) == ("routed", f"retry-{count}", count)


@pytest.mark.parametrize("count", [2, 99])
def test_a_count_past_the_last_delay_goes_to_dlq(router, count):
    message_id = reject_into_router(router, {"x-retry-count": count})
    [dead] = router.dead_messages(message_id)
    assert (dead.body, dead.headers["x-dead-reason"]) == (b"\xff not JSON", "retries-exhausted")
    assert [kind for kind, _ in audited(router, message_id)] == ["dead"]


def test_a_count_that_is_no_whole_number_goes_to_dlq_and_a_number_stays_a_number(router):
    kept = [-4, 2**40, -(2**63), 1.5, 2.0, 0.1, -1e-300, 1e300, True, False, "soon", "-4"]
    changed = [
        (Decimal("-1.5"), -1.5),
        (Decimal("21474836.47"), 21474836.47),
        ([1], "[1]"),
    ]
    sent = [
        (reject_into_router(router, {"x-retry-count": count}), count, expected)
        for count, expected in [*zip(kept, kept, strict=True), *changed]
    ]
    for message_id, count, expected in sent:
        [dead] = router.dead_messages(message_id)
        found = dead.headers["x-unexpected-retry-count"]
        assert (found, type(found)) == (expected, type(expected))
        assert (dead.headers["x-retry-count"], dead.headers["x-dead-reason"]) == (count, "routing-error")


def test_a_routing_error_goes_to_dlq(router):
    router.queues.delete("retry-2")
    try:
        [dead] = router.dead_messages(reject_into_router(router, {"x-retry-count": 1}))
    finally:
        router.migrate()
    assert (dead.headers["x-retry-consumer-failure"], dead.headers["x-dead-reason"]) == (
        True,
        "routing-error",
    )


def test_equal_message_ids_in_flight_are_each_accounted_for(router):
    router.queues.delete("retry-2")
    try:
        router.queues.publish("retry-router", *[b"{}"] * 20, headers={"x-retry-count": 1}, message_id="same")
        assert len(router.dead_messages("same", count=20)) == 20
    finally:
        router.migrate()


def test_dlq_keeps_a_message_however_often_it_is_browsed(new_system):
    system = new_system()
    system.queues.publish("dlq", b"kept")
    for _ in range(25):
        assert eventually(lambda: [message.body for message in system.queues.browse("dlq")]) == [b"kept"]


def test_a_message_past_the_queues_ttl_goes_to_dlq(new_system, receiver):
    system = new_system(message_ttl="200ms").start(workers=0)
    system.launch("worker", "--only", "retry")
    sent = system.send(receiver.contact())
    [dead] = system.dead_messages(sent)
    assert (dead.headers["x-dead-reason"], system.get(sent)["status"], receiver.calls) == (
        "queue-ttl",
        "failed",
        [],
    )


def test_a_message_without_a_row_past_the_delivery_limit_goes_to_dlq(new_system):
    system = new_system(delivery_limit=1)
    system.queues.publish("notifications", b"poison", message_id="poison")
    return_until_dead_lettered(system)
    system.launch("worker", "--only", "retry")
    assert system.dead_messages("poison")[0].headers["x-dead-reason"] == "delivery-limit"


def test_a_row_that_only_the_broker_counted_out_is_sent(new_system, receiver):
    system = new_system(delivery_limit=1, claim_lease="1s").start(workers=0)
    sent = system.send(receiver.contact())
    return_until_dead_lettered(system)
    system.launch("worker")
    assert [attempt["retryCount"] for attempt in system.wait_for(sent, "sent")["attempts"]] == [0]


def test_messages_whose_handlers_raise_wait_and_go_on_once_the_cause_is_fixed(new_system, receiver):
    system = new_system(delivery_limit=1, claim_lease="2s").start()
    system.sql("ALTER TABLE states ADD CONSTRAINT broken CHECK (phase <> 'claimed')")
    system.sql("ALTER TABLE dead_letters ADD CONSTRAINT broken CHECK (false)")
    sent, unroutable = system.send(receiver.contact()), reject_into_router(system, {"x-retry-count": 9})
    eventually(lambda: system.count("states WHERE phase = 'parked' AND due_at > now()"))
    for table in ("states", "dead_letters"):
        system.sql(f"ALTER TABLE {table} DROP CONSTRAINT broken")
    assert [attempt["retryCount"] for attempt in system.wait_for(sent, "sent")["attempts"]] == [0]
    assert system.dead_messages(unroutable)[0].headers["x-dead-reason"] == "retries-exhausted"
    bugs = [entry for entry in system.workers[0].entries() if "could not be handled" in entry["message"]]
    assert sorted(entry["queue"] for entry in bugs if entry["stack"]) == ["notifications", "retry-router"]
    assert "Hello" not in system.workers[0].log.read_text()


def test_while_the_queue_is_full_new_work_waits_in_the_outbox(new_system, receiver):
    system = new_system(max_queue_length=50)
    # As with a limit from a broker's policy, it learns of it only by a refusal.
    system.launch("gateway", max_queue_length=None).ready()
    ids = [sent for _ in range(10) for sent in system.send_many(receiver.contact(), 10)]
    eventually(
        lambda: system.gateway.metrics().get(
            'tidings_published_total{queue="notifications",result="refused"}'
        )
    )
    system.launch("worker")
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys(ids, 1)


class TestPublishedStraightToTheQueue:
    @pytest.mark.parametrize(("exchange", "key"), [("", "notifications"), ("notifications.x", "default")])
    def test_it_is_stored_and_sent_once(self, system, receiver, exchange, key):
        body = notification(receiver.contact(), isImmediate=True)
        system.queues.publish(key, body, body, exchange=exchange)
        assert len(system.wait_for(body["id"], "sent")["attempts"]) == 1
        assert (system.post(body).status_code, len(receiver.calls)) == (200, 1)

    def test_it_gets_the_usual_tries(self, system, new_receiver):
        body = notification(new_receiver(then=500).contact())
        system.queues.publish("notifications", body)
        assert len(system.wait_for(body["id"], "failed")["attempts"]) == 3

    def test_without_an_id_it_takes_the_messages(self, system, receiver):
        system.queues.publish(
            "notifications", notification(receiver.contact(), id=None), message_id="from-amqp"
        )
        assert system.wait_for("from-amqp", "sent")

    @pytest.mark.parametrize(
        ("body", "cause"),
        [(b"\xff\x00{", "not"), (b"", "not JSON"), (b"[]", "object"), (b'{"message": "Hi"}', "contacts")],
    )
    def test_an_invalid_one_goes_to_dlq_whole(self, system, body, cause):
        message_id = uuid.uuid4().hex
        system.queues.publish(
            "notifications", body, message_id=message_id, headers={"raw": bytearray(b"\xff")}
        )
        [dead] = system.dead_messages(message_id)
        assert (dead.body, dead.headers["x-dead-reason"], dead.headers["raw"]) == (body, "invalid", b"\xff")
        [(stored, error)] = system.sql(
            "SELECT body, error FROM dead_letters WHERE message_id = $1", message_id
        )
        assert stored == body
        assert cause in error

    def test_a_used_id_with_other_content_goes_to_dlq(self, system, receiver):
        sent = system.send(receiver.contact())
        system.queues.publish(
            "notifications", notification(receiver.contact(), id=sent, message="Other"), message_id=sent
        )
        assert "other content" in system.dead_messages(sent)[0].headers["x-dead-error"]

    def test_a_bad_count_goes_to_dlq_unsent(self, system, receiver):
        body = notification(receiver.contact())
        system.queues.publish("notifications", body, message_id=body["id"], headers={"x-retry-count": -3})
        assert (system.dead_messages(body["id"])[0].headers["x-unexpected-retry-count"], receiver.calls) == (
            -3,
            [],
        )

    def test_a_key_that_is_no_lane_falls_through_to_dlq(self, system):
        system.queues.publish("no-such-lane", b"stray", exchange="notifications.x", message_id="stray")
        assert system.dead_messages("stray")[0].body == b"stray"


def test_duplicate_queue_messages_add_neither_sends_nor_tries(new_system, new_receiver):
    system = new_system(retry_delays="300ms,300ms").start(workers=0)
    good, bad = new_receiver(HOLD), new_receiver(then=500)
    sent, failed = system.send(good.contact()), system.send(bad.contact())
    eventually(lambda: system.queues.depth("notifications") == 2)
    originals = system.queues.browse("notifications")

    def publish_duplicates():
        for message in originals:
            headers = {name: message.headers[name] for name in ("x-retry-count", "x-tidings-key")}
            system.queues.publish(
                "notifications", *[message.body] * 3, headers=headers, message_id=message.message_id
            )

    publish_duplicates()
    worker = system.launch("worker")
    eventually(lambda: good.calls and bad.calls)
    publish_duplicates()
    good.release()
    system.wait_for(sent, "sent")
    system.dead_messages(failed)
    publish_duplicates()
    queues = ("notifications", "retry-router", "retry-1", "retry-2")
    eventually(lambda: not any(system.queues.depth(queue) for queue in queues))
    assert worker.stop() == 0
    assert (len(good.calls), len(bad.calls), len(system.dead_messages(failed))) == (1, 3, 1)


def table(*entries):
    content = b"".join(bytes([len(name)]) + name + value for name, value in entries)
    return len(content).to_bytes(4) + content


ODD_PROPERTIES = {
    "a timestamp in microseconds": (0x0040, (1_800_000_000 * 10**6).to_bytes(8)),
    "a binary correlation id": (0x0400, b"\x03\xff\xfe\x00"),
    "a header name that is not UTF-8": (0x2000, table((b"\xff", b"t\x01"))),
    "a double that is too large for a float": (0x2000, table((b"n", b"d" + struct.pack(">d", 1.7e308)))),
    "a header that nearly fills a frame": (
        0x2000,
        table((b"n", b"S" + (130_950).to_bytes(4) + b"x" * 130_950)),
    ),
}


class RawProperties(Basic.Properties):
    def __init__(self, flags, encoded):
        super().__init__()
        self.encoded = flags.to_bytes(2) + encoded

    def marshal(self):
        return self.encoded


@pytest.mark.parametrize("odd", ODD_PROPERTIES)
def test_odd_properties_block_nothing(system, receiver, odd):
    valid, invalid = notification(receiver.contact()), uuid.uuid4().hex.encode()

    async def publish(channel):
        underlying = await channel.get_underlay_channel()
        for queue, body in (("notifications", json.dumps(valid).encode()), ("retry-router", invalid)):
            await underlying.basic_publish(
                body, routing_key=queue, properties=RawProperties(*ODD_PROPERTIES[odd])
            )

    system.queues.on_channel(publish)
    system.wait_for(valid["id"], "sent")
    eventually(lambda: system.count("dead_letters WHERE body = $1 AND due_at IS NULL", invalid))


def test_a_row_that_cannot_be_read_fails_alone(new_system, receiver):
    system = new_system().start(workers=0)
    damaged, *sound = system.send_many(receiver.contact(), 20)
    system.sql("UPDATE notifications SET body = '{}' WHERE id = $1", damaged)
    system.launch("worker")
    assert system.dead_messages(damaged)[0].headers["x-dead-reason"] == "invalid"
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys(sound, 1)


def test_a_retry_that_was_being_routed_when_the_broker_lost_its_queues_is_no_dead_letter(servers):
    with (
        TcpProxy(servers.new_vhost()) as broker,
        TcpProxy(servers.new_database()) as database,
        System(servers, amqp_url=broker.direct_url, database_url=database.direct_url) as system,
    ):
        worker = system.launch("worker", "--only", "retry", amqp_url=broker.url, database_url=database.url)
        worker.ready()

        def published(result):
            return worker.metrics().get(f'tidings_published_total{{queue="retry-1",result="{result}"}}', 0)

        database.disconnect()
        reject_into_router(system, {})
        eventually(lambda: system.queues.depth("retry-router") == 0)
        broker.disconnect()
        eventually(lambda: system.queues.drain("retry-router"))
        system.queues.delete("retry-1")
        database.reconnect()
        eventually(lambda: published("unknown"))
        broker.reconnect()
        eventually(lambda: published("refused") == 3)
        worker.stop()

        assert (system.count("dead_letters"), system.queues.depth("dlq")) == (0, 0)
