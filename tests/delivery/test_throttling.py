"""Slow and throttling destinations, and rate limits: waiting is not failing."""

import time
from email.utils import formatdate

import pytest

from shared.delivery.throttling.limiter import INITIAL_LIMIT
from tests.support.providers import TelegramStandIn
from tests.support.receiver import HOLD
from tests.support.smtp_server import HANG, SmtpServer
from tests.support.system import notification
from tests.support.waiting import eventually


def tries(found):
    return [(attempt["retryCount"], attempt["outcome"]) for attempt in found["attempts"]]


def published(system):
    return sum(
        service.metrics().get('tidings_published_total{queue="notifications",result="stored"}', 0)
        for service in system.services
    )


@pytest.mark.parametrize(
    "spelling", [lambda: "1", lambda: formatdate(time.time() + 2.5, usegmt=True)], ids=["seconds", "date"]
)
def test_retry_after_is_waited_out_and_spends_no_try(system, new_receiver, spelling):
    receiver = new_receiver(lambda call: (429, {"Retry-After": spelling()}))
    found = system.wait_for(system.send(receiver.contact()), "sent")
    assert tries(found) == [(0, "throttled"), (0, "sent")]
    assert receiver.gaps()[0] >= 1
    assert [event["type"] for event in found["events"]] == ["waiting"]


def test_a_pause_holds_that_destination_in_every_process_and_no_other(system, new_receiver, receiver):
    throttling = new_receiver((429, {"Retry-After": "3"}))
    first = system.post(notification(throttling.contact(), isImmediate=True))
    assert (first.status_code, first.json()["status"]) == (202, "queued")
    others = system.send_many(throttling.contact(), 1, isImmediate=True)
    # The worker learns of the gateway's pause at its next look, so traffic elsewhere must outlast that.
    eventually(
        lambda: (
            system.wait_for(system.send(receiver.contact()), "sent")
            and time.monotonic() > throttling.calls[0].at + 1.5
        )
    )
    others += system.send_many(throttling.contact(), 20)
    for sent in others:
        assert tries(system.wait_for(sent, "sent")) == [(0, "sent")]
    assert throttling.gaps()[0] >= 3


def test_an_smtp_reply_that_speaks_of_rate_spends_no_try(new_system):
    with SmtpServer() as smtp:
        system = new_system(smtp_url=smtp.url, email_from="tidings@example.com").start()
        smtp.script("RCPT", "451 4.7.0 Rate limit exceeded, slow down")
        sent = system.send({"type": "email", "value": "a@example.com"})
        found = eventually(lambda: (found := system.get(sent))["nextTryAt"] and found)
    assert (found["status"], tries(found), system.count("pauses")) == ("queued", [(0, "throttled")], 1)


def test_a_destination_that_holds_a_try_back_for_max_wait_fails_that_try(new_system, new_receiver):
    system = new_system(max_wait="2s", retry_delays="1h").start()
    endless, nagging = (new_receiver(then=(429, {"Retry-After": delay})) for delay in ("999999999", "1"))
    for sent in [system.send(receiver.contact()) for receiver in (endless, nagging)]:
        found = system.wait_for(sent, "retrying")
        assert tries(found)[0] == (0, "throttled")
        assert tries(found)[-1] == (0, "transient")
        assert "held this try back for 2s" in found["error"]
    assert len(nagging.calls) <= 3


def test_a_server_that_never_replies_is_audited_as_unknown_and_the_retry_keeps_its_message_id(new_system):
    with SmtpServer() as smtp:
        system = new_system(
            smtp_url=smtp.url, email_from="a@example.com", send_timeout="1s", retry_delays="100ms"
        )
        smtp.script("DATA", HANG)
        found = system.start().wait_for(system.send({"type": "email", "value": "b@example.com"}), "sent")
    assert "outcome is unknown" in found["attempts"][0]["detail"]
    first, second = smtp.bodies
    assert first.message["Message-ID"] == second.message["Message-ID"]


def test_a_backlog_for_receivers_that_hang_neither_blocks_others_nor_spends_tries(
    new_system, new_receiver, receiver
):
    system = new_system(send_timeout="2m", prefetch=200).start()
    hanging = [new_receiver(then=HOLD) for _ in range(5)]
    stuck = {each: system.send_many(each.contact(), 200) for each in hanging}
    for sent in system.send_many(receiver.contact(), 20):
        system.wait_for(sent, "sent")
    assert (
        [each.open_calls for each in hanging] == [len(each.calls) for each in hanging] == [INITIAL_LIMIT] * 5
    )
    for each in hanging:
        each.release()
    system.wait_until_finished()
    assert all(each.counts() == dict.fromkeys(ids, 1) for each, ids in stuck.items())
    assert system.count("attempts") == 1020


def test_a_slow_but_healthy_receiver_earns_more_concurrency(system, new_receiver):
    receiver = new_receiver(delay=0.2)
    ids = system.send_many(receiver.contact(), 600)
    eventually(lambda: len(receiver.calls) == 600)
    assert receiver.counts() == dict.fromkeys(ids, 1)
    assert receiver.most_open_calls > 4 * INITIAL_LIMIT


def test_a_rate_limit_holds_across_processes_and_its_backlog_is_not_republished_in_a_loop(
    new_system, receiver
):
    system = new_system(rate_limits="webhook=50/s", max_wait="1s")
    gateways = [system.launch("gateway") for _ in range(2)]
    system.start(workers=2)
    started = time.monotonic()
    backlog = system.send_many(receiver.contact(), 1200)
    eventually(lambda: len(receiver.calls) > 100)
    replies = system.post_at_once(
        [notification(receiver.contact(), isImmediate=True) for _ in range(20)],
        [each.url for each in gateways],
    )
    assert {code for code, _ in replies} == {200}
    eventually(lambda: len(receiver.calls) > 300)
    assert all(number <= 50 * (call.at - started) + 1 for number, call in enumerate(list(receiver.calls)))
    assert published(system) < len(backlog) + 2 * len(receiver.calls)
    assert system.count("attempts WHERE outcome <> 'sent'") == 0

    for worker in system.workers:
        worker.stop()
    system.launch("worker", rate_limits=None)
    system.wait_until_finished()
    assert set(receiver.counts().values()) == {1}
    assert len(receiver.calls) == 1220


def test_a_backlog_behind_tidings_own_concurrency_limit_never_counts_toward_max_wait(
    new_system, new_receiver
):
    system, receiver = new_system(max_wait="500ms", prefetch=10).start(), new_receiver(delay=0.3)
    ids = system.send_many(receiver.contact(), 50)
    system.wait_until_finished()
    assert (receiver.counts(), system.count("attempts")) == (dict.fromkeys(ids, 1), 50)
    assert system.count("events WHERE kind = 'waiting'")


def test_a_first_contact_that_times_out_does_not_hold_back_the_fallback(new_system, new_receiver, receiver):
    system, hanging = new_system(send_timeout="1s").start(), new_receiver(then=HOLD)
    system.wait_for(system.send(hanging.contact(), receiver.contact()), "sent")
    ids = [system.send(hanging.contact(), receiver.contact()) for _ in range(40)]
    system.wait_until_finished()
    assert set(ids) < set(receiver.counts())
    assert len(hanging.calls) < 20


def test_a_backlog_over_many_chats_keeps_each_chats_pace_and_lets_the_default_lane_through(new_system):
    with TelegramStandIn() as telegram:
        system = new_system(**telegram.settings, lanes="bulk", rate_limits="telegram=20/s").start()
        chats = [{"type": "telegram", "value": str(number)} for number in range(1000, 1040)]
        assert (
            system.post([notification(chat, lane="bulk") for _ in range(25) for chat in chats]).status_code
            == 202
        )
        eventually(lambda: len(telegram.calls) > 130)
        calls_before = len(telegram.calls)
        system.wait_for(system.send({"type": "telegram", "value": "7"}), "sent")
        assert len(telegram.calls) - calls_before < 150
    # Three in a row, so that one call's delay on a busy machine does not matter.
    spans = system.sql(
        """SELECT min(span) FROM (
               SELECT at - lag(at, 2) OVER (PARTITION BY address_hashes ORDER BY at) AS span
               FROM attempts JOIN notifications USING (key)
           ) spans"""
    )
    assert spans[0][0].total_seconds() > 1
