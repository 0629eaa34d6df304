"""`sendAt`, `expiresAt` and cancelling."""

import json
import signal
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from shared.delivery.throttling.limiter import INITIAL_LIMIT
from tests.support.receiver import HOLD
from tests.support.system import System, notification
from tests.support.waiting import eventually


def after(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def cancel(system, notification_id):
    return system.api.delete(f"/notifications/{notification_id}").status_code


@pytest.fixture(scope="module")
def slow(servers):
    """With the default retry delays, of half an hour and more."""
    with System(servers) as system:
        yield system.start()


def test_a_scheduled_one_waits_for_its_time_across_a_restart(slow, receiver):
    body = notification(receiver.contact(), sendAt=after(3))
    reply = slow.post(body)
    assert (reply.status_code, reply.json()["status"]) == (202, "scheduled")
    assert datetime.fromisoformat(slow.get(body["id"])["nextTryAt"]) == datetime.fromisoformat(body["sendAt"])
    slow.workers[0].kill()
    slow.workers[0].start()
    [attempt] = slow.wait_for(body["id"], "sent")["attempts"]
    assert datetime.fromisoformat(attempt["at"]) >= datetime.fromisoformat(body["sendAt"])
    assert slow.post(body).json() == {"id": body["id"], "status": "sent", "repeated": True}


def test_a_time_that_has_passed_sends_now_or_not_at_all(system, receiver):
    system.wait_for(system.send(receiver.contact(), sendAt="2020-01-01 12:00 +0300"), "sent")
    stale = system.post(notification(receiver.contact(), expiresAt=after(-1), isImmediate=True))
    assert (stale.status_code, stale.json()["status"], len(receiver.calls)) == (424, "expired", 1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sendAt": "2100-01-01T09:00:00"}, "no UTC offset"),
        ({"expiresAt": "2100-01-01"}, "no UTC offset"),
        ({"sendAt": 4102444800}, "ISO 8601"),
        ({"sendAt": "2100-01-02T00:00Z", "expiresAt": "2100-01-01T00:00Z"}, "after `sendAt`"),
        ({"sendAt": "2100-01-02T00:00Z", "isImmediate": True}, "isImmediate"),
    ],
)
def test_an_unclear_time_is_refused(system, receiver, fields, cause):
    reply = system.post(notification(receiver.contact(), **fields))
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_it_expires_wherever_it_waits_and_is_no_dead_letter(new_system, new_receiver, receiver):
    system = new_system().start(workers=0)
    queued = system.send(receiver.contact(), expiresAt=after(0.3))
    eventually(lambda: system.count("states WHERE expires_at < now()"))
    system.launch("worker").ready()
    throttling, failing, slow_first = (
        new_receiver((429, {"Retry-After": "600"})),
        new_receiver(500),
        new_receiver(500, delay=2.5),
    )
    waiting = [
        system.send(throttling.contact(), expiresAt=after(2)),
        system.send(failing.contact(), expiresAt=after(2)),
        system.send(slow_first.contact(), receiver.contact(), expiresAt=after(2)),
    ]
    assert [len(system.wait_for(each, "expired")["attempts"]) for each in [queued, *waiting]] == [0, 1, 1, 1]
    assert (receiver.calls, system.count("dead_letters")) == ([], 0)


def test_one_that_would_expire_before_its_retry_is_retried_sooner_and_until_it_expires(slow, new_receiver):
    receiver = new_receiver(*[500] * 4)
    sent = slow.send(receiver.contact(), expiresAt=after(600))

    def delays():
        return [
            event["detail"]["delaySeconds"] for event in slow.get(sent)["events"] if event["type"] == "routed"
        ]

    for retries in (2, 3, 4):
        eventually(lambda: len(delays()) == retries)  # noqa: B023
        slow.api.post("/retry-now")
    slow.wait_for(sent, "sent")
    assert (delays(), receiver.gaps()[0] >= 5) == ([5, 15, 60, 60], True)


def test_a_cancel_that_answers_200_stops_it_wherever_it_waits(slow, new_receiver, receiver):
    failing = new_receiver(500)
    scheduled, retrying = slow.send(receiver.contact(), sendAt=after(3600)), slow.send(failing.contact())
    eventually(lambda: slow.get(retrying)["nextTryAt"])
    [worker] = slow.workers
    worker.send_signal(signal.SIGSTOP)
    try:
        queued = slow.send(receiver.contact())
        assert [cancel(slow, each) for each in (scheduled, retrying, queued, queued)] == [200] * 4
    finally:
        worker.send_signal(signal.SIGCONT)
    slow.api.post("/retry-now")
    later = slow.send(receiver.contact())
    slow.wait_for(later, "sent")
    assert (list(receiver.counts()), len(failing.calls)) == ([later], 1)
    assert {slow.get(each)["status"] for each in (scheduled, retrying, queued)} == {"cancelled"}


def test_one_that_is_on_its_way_or_sent_cannot_be_cancelled(system, new_receiver):
    receiver = new_receiver(HOLD)
    sent = system.send(receiver.contact())
    eventually(lambda: receiver.calls)
    assert cancel(system, sent) == 409
    receiver.release()
    system.wait_for(sent, "sent")
    assert (cancel(system, sent), cancel(system, "unheard-of")) == (409, 404)


def test_cancels_that_race_the_worker_never_answer_200_for_one_that_is_sent(system, receiver):
    answers = {}
    for _ in range(150):
        sent = system.send(receiver.contact())
        answers[sent] = cancel(system, sent)
    for each, code in answers.items():
        system.wait_for(each, "cancelled" if code == 200 else "sent")
    assert set(receiver.counts()) == {each for each, code in answers.items() if code != 200}


def test_a_campaign_is_stopped_whole_and_counted(slow, new_receiver, receiver):
    campaign, hanging = uuid.uuid4().hex, new_receiver(then=HOLD)
    slow.wait_for(slow.send(receiver.contact(), correlationId=campaign), "sent")
    slow.send_many(receiver.contact(), 1200, correlationId=campaign, sendAt=after(3600))
    slow.send_many(hanging.contact(), INITIAL_LIMIT, correlationId=campaign)
    other = slow.send(receiver.contact(), sendAt=after(3600))
    eventually(lambda: hanging.open_calls == INITIAL_LIMIT)

    def counts():
        found = slow.api.get("/notifications/counts", params={"correlationId": campaign}).json()["counts"]
        return {status: count for status, count in found.items() if count}

    assert counts() == {"sent": 1, "scheduled": 1200, "queued": INITIAL_LIMIT}
    stopped = json.loads(slow.cli("cancel", "--correlation-id", campaign, "--json").stdout)
    assert stopped == {"cancelled": 1200, "onTheirWay": INITIAL_LIMIT, "alreadyFinished": 1}
    # Their calls fail, which would otherwise earn each a retry.
    hanging.release(500)
    eventually(lambda: counts() == {"sent": 1, "cancelled": 1200 + INITIAL_LIMIT})
    again = slow.api.delete("/notifications", params={"correlationId": campaign}).json()
    assert (again["cancelled"], slow.get(other)["status"]) == (0, "scheduled")
    assert slow.api.delete("/notifications").status_code == 422
