"""The main job, through real processes."""

import pytest
from standardwebhooks import Webhook

from shared.providers.webhook.signing import webhook_secret
from tests.support.receiver import HOLD
from tests.support.system import SECRET_KEY, notification
from tests.support.waiting import eventually


def outcomes(found):
    return [(attempt["contact"]["value"], attempt["outcome"]) for attempt in found["attempts"]]


def statuses(found):
    return [contact["status"] for contact in found["contacts"]]


def test_a_deferred_email_arrives_as_typed_and_is_audited(system, smtp):
    body = notification({"type": "email", "value": "cyrillic@example.com"}, message="Ваш заказ обработан")
    reply = system.post(body)
    assert (reply.status_code, reply.json()) == (202, {"id": body["id"], "status": "queued"})
    found = system.wait_for(body["id"], "sent")
    [mail] = smtp.accepted_for("cyrillic@example.com")
    assert mail.text.strip() == "Ваш заказ обработан"
    assert str(system.row(body["id"])["key"]) in mail.message["Message-ID"]
    [attempt] = found["attempts"]
    assert attempt["contact"] == body["contacts"][0]
    assert (attempt["outcome"], attempt["retryCount"], attempt["inline"]) == ("sent", 0, False)
    assert attempt["at"] >= found["createdAt"][:19]
    assert statuses(found) == ["sent"]


def test_a_webhook_is_signed_and_never_sees_the_other_contacts(system, receiver):
    other = {"type": "email", "value": "private@example.com"}
    sent = system.send(receiver.contact(), other, subject="Hi", data={"order": 7})
    assert statuses(system.wait_for(sent, "sent")) == ["sent", "skipped"]
    [call] = receiver.calls
    event = Webhook(webhook_secret(SECRET_KEY, "default", receiver.url)).verify(call.body, call.headers)
    assert event.pop("timestamp")
    assert event == {
        "type": "notification",
        "id": sent,
        "subject": "Hi",
        "message": "Hello",
        "data": {"order": 7},
    }


def test_an_immediate_one_is_sent_before_the_reply(system, receiver):
    reply = system.post(notification(receiver.contact(), isImmediate=True))
    assert (reply.status_code, reply.json()["status"], len(receiver.calls)) == (200, "sent", 1)
    assert [attempt["inline"] for attempt in system.get(reply.json()["id"])["attempts"]] == [True]


def test_an_immediate_one_that_fails_for_now_gets_the_usual_tries(system, new_receiver):
    receiver = new_receiver(then=500)
    reply = system.post(notification(receiver.contact(), isImmediate=True))
    assert (reply.status_code, reply.json()["status"]) == (202, "queued")
    assert "500" in reply.json()["detail"]
    found = system.wait_for(reply.json()["id"], "failed")
    tries = [(attempt["inline"], attempt["retryCount"]) for attempt in found["attempts"]]
    assert tries == [(True, 0), (False, 0), (False, 1), (False, 2)]
    assert len({call.headers["webhook-id"] for call in receiver.calls}) == 1


def test_an_inline_failure_that_is_reported_to_the_caller_is_no_dead_letter(system, new_receiver):
    body = notification(new_receiver(410).contact(), isImmediate=True)
    for reply in (system.post(body), system.post(body)):
        assert (reply.status_code, reply.json()["status"]) == (424, "failed")
        assert "410" in reply.json()["detail"]
    assert system.get(body["id"])["deadReason"] is None


def test_an_inline_failure_whose_caller_has_left_is_a_dead_letter(system, new_receiver):
    body = notification(new_receiver(410, delay=1).contact(), isImmediate=True)
    with pytest.raises(Exception, match="timed out"):
        system.post(body, timeout=0.3)
    assert system.wait_for(body["id"], "failed")["deadReason"] == "permanent"


def test_no_such_mailbox_is_tried_once(system, smtp):
    smtp.always("RCPT", "550 5.1.1 No such user", to="gone@example.com")
    sent = system.send({"type": "email", "value": "gone@example.com"})
    [dead] = system.dead_messages(sent)
    assert dead.headers["x-dead-reason"] == "permanent"
    found = system.get(sent)
    assert (found["status"], outcomes(found)) == ("failed", [("gone@example.com", "permanent")])
    assert smtp.recipients.count("gone@example.com") == 1


def test_a_webhook_that_always_answers_403_gets_three_recorded_tries(system, new_receiver):
    found = system.wait_for(system.send(new_receiver(then=403).contact()), "failed")
    assert [(attempt["retryCount"], attempt["outcome"]) for attempt in found["attempts"]] == [
        (count, "transient") for count in range(3)
    ]
    assert statuses(found) == ["failed"]


def test_a_refusal_after_the_final_dot_is_retried_only_if_it_is_temporary(system, smtp):
    smtp.script("DATA", "451 4.3.0 Try later", to="later@example.com")
    smtp.script("DATA", "554 5.7.1 Spam", to="spam@example.com")
    later, spam = (
        system.send({"type": "email", "value": f"{name}@example.com"}) for name in ("later", "spam")
    )
    assert [attempt["outcome"] for attempt in system.wait_for(later, "sent")["attempts"]] == [
        "transient",
        "sent",
    ]
    assert [attempt["outcome"] for attempt in system.wait_for(spam, "failed")["attempts"]] == ["permanent"]


@pytest.mark.parametrize("immediate", [False, True])
class TestStrategies:
    def test_first_moves_on_after_any_failure_and_stops_at_a_success(self, system, new_receiver, immediate):
        receivers = [new_receiver(500), new_receiver(410), new_receiver(), new_receiver()]
        sent = system.send(*(receiver.contact() for receiver in receivers), isImmediate=immediate)
        assert statuses(system.wait_for(sent, "sent")) == ["failed", "failed", "sent", "skipped"]
        assert [len(receiver.calls) for receiver in receivers] == [1, 1, 1, 0]

    def test_first_waits_out_a_rate_limit_without_calling_earlier_contacts_again(
        self, system, new_receiver, immediate
    ):
        receivers = [new_receiver(then=500), new_receiver((429, {"Retry-After": "1"})), new_receiver()]
        sent = system.send(*(receiver.contact() for receiver in receivers), isImmediate=immediate)
        system.wait_for(sent, "sent")
        assert [len(receiver.calls) for receiver in receivers] == [1 + immediate, 2, 0]

    def test_any_calls_all_at_once_and_needs_one(self, system, new_receiver, immediate):
        slow = new_receiver(HOLD)
        failing = new_receiver(lambda call: slow._released.set() or 500)
        sent = system.send(
            slow.contact(), failing.contact(), strategy="send_to_any_available", isImmediate=immediate
        )
        assert statuses(system.wait_for(sent, "sent")) == ["sent", "failed"]
        assert (len(slow.calls), len(failing.calls)) == (1, 1)

    def test_all_retries_only_the_rest(self, system, new_receiver, immediate):
        good, flaky = new_receiver(), new_receiver(500, 500)
        sent = system.send(
            good.contact(), flaky.contact(), strategy="send_to_all_available", isImmediate=immediate
        )
        assert statuses(system.wait_for(sent, "sent")) == ["sent", "sent"]
        assert (len(good.calls), len(flaky.calls)) == (1, 3)

    def test_all_fails_with_one_dead_contact_but_still_reaches_the_others(
        self, system, new_receiver, immediate
    ):
        dead, flaky = new_receiver(410), new_receiver(500)
        sent = system.send(
            dead.contact(), flaky.contact(), strategy="send_to_all_available", isImmediate=immediate
        )
        found = system.wait_for(sent, "failed")
        assert (statuses(found), found["deadReason"], len(dead.calls)) == (["failed", "sent"], "permanent", 1)


@pytest.mark.parametrize("immediate", [False, True])
def test_50_concurrent_posts_of_one_id_send_once(system, new_receiver, immediate):
    receiver = new_receiver(delay=0.05)
    body = notification(receiver.contact(), isImmediate=immediate)
    assert {code for code, _ in system.post_at_once([body] * 50)} <= {200, 202}
    assert len(system.wait_for(body["id"], "sent")["attempts"]) == 1
    assert (system.post(body).status_code, len(receiver.calls)) == (200, 1)


@pytest.mark.broker
def test_three_workers_share_10000_with_none_lost_or_doubled(new_system, receiver):
    system = new_system().start(workers=3)
    ids = system.send_many(receiver.contact(), 10_000)
    system.wait_until_finished()
    eventually(lambda: system.queues.depth("notifications") == 0)
    assert receiver.counts() == dict.fromkeys(ids, 1)
    assert system.count("states WHERE status = 'sent'") == system.count("attempts") == 10_000
    shares = [
        worker.metrics()['tidings_attempts_total{channel="webhook",outcome="sent"}']
        for worker in system.workers
    ]
    assert sum(shares) == 10_000
    assert min(shares) > 0
