"""`send_until_seen`, and the inbox as a channel."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.people import email, quiet_now, unique
from tests.support.receiver import HOLD
from tests.support.waiting import eventually

UNTIL_SEEN = {"strategy": "send_until_seen"}


def escalating(people, sent):
    return eventually(lambda: (found := people.get(sent))["nextStepAt"] and found)


def hurry(people, sent):
    """Lets the next step fall due."""
    query = "UPDATE states SET due_at = now(), next_step_at = now() WHERE key = $1::text::uuid"
    people.system.sql(query, sent)


def statuses(detail):
    return [detail["status"], *(each["status"] for each in detail["contacts"])]


def test_each_step_follows_the_last_send_and_at_once_after_a_failure(people, new_receiver, receiver):
    first, broken, third, fourth = new_receiver(), new_receiver(then=410), new_receiver(), new_receiver(503)
    contacts, campaign = [each.contact() for each in (first, broken, third, fourth)], unique()
    fields = {"escalateAfter": "400ms", "correlationId": campaign, "callbackUrl": receiver.url}
    ended = people.ended(people.system.send(*contacts, **UNTIL_SEEN, **fields))

    assert statuses(ended) == ["sent", "sent", "failed", "sent", "sent"]
    assert [each["outcome"] for each in ended["attempts"]] == [
        "sent",
        "permanent",
        "sent",
        "transient",
        "sent",
    ]
    assert min(broken.calls[0].at - first.calls[0].at, fourth.calls[0].at - third.calls[0].at) >= 0.4
    assert (ended["error"], ended["deadReason"]) == (None, None)
    assert people.call("GET", "/notifications/counts", correlationId=campaign)["total"] == 1
    eventually(
        lambda: (
            receiver.calls
            and not people.system.count("states WHERE phase <> 'done'") + people.system.count("callbacks")
        )
    )
    assert [json.loads(call.body)["type"] for call in receiver.calls] == ["notification.sent"]


def test_it_fails_only_if_every_step_does(people, new_receiver, receiver):
    broken = [new_receiver(then=code).contact() for code in (410, 503)]
    failed = people.ended(people.system.send(*broken, **UNTIL_SEEN))
    broken[0] = new_receiver(then=410).contact()
    people.call("POST", f"/notifications/{failed['id']}/seen")
    assert people.call("POST", "/dlq/replay", {"id": [failed["id"]]})["skipped"] == 1
    assert (statuses(failed), failed["deadReason"]) == (["failed"] * 3, "retries-exhausted")
    sent = people.ended(people.system.send(receiver.contact(), *broken, **UNTIL_SEEN, escalateAfter="1ms"))
    assert (statuses(sent), sent["deadReason"]) == (["sent", "sent", "failed", "failed"], None)
    assert len(sent["attempts"]) == 5


def test_seen_stops_the_rest_and_fires_one_callback(people, smtp, receiver):
    person, category = (
        people.add(address := email()),
        people.category(channels=["inbox", "email"], **UNTIL_SEEN),
    )
    sent = people.send(person, category=category, callbackUrl=receiver.url, id="a/seen/b" + unique())
    waiting = escalating(people, sent)
    assert statuses(waiting) == ["sent", "sent", "pending"]
    assert 590 < (datetime.fromisoformat(waiting["nextStepAt"]) - datetime.now(UTC)).total_seconds() <= 600
    for _ in range(2):
        people.call("POST", f"/notifications/{sent}/seen")
    seen = people.get(sent)
    assert (statuses(seen), seen["nextStepAt"], bool(seen["seenAt"])) == (
        ["sent", "sent", "skipped"],
        None,
        True,
    )
    assert [each["type"] for each in seen["events"]] == ["seen", "steps-stopped"]
    eventually(lambda: len(receiver.calls) == 2)
    assert sorted(json.loads(call.body)["type"] for call in receiver.calls) == [
        "notification.seen",
        "notification.sent",
    ]
    assert not smtp.accepted_for(address["value"])
    assert people.request("POST", "/notifications/unknown/seen").status_code == 404


def test_seen_is_answered_only_once_no_step_can_start(people, new_receiver, receiver):
    held = new_receiver(HOLD)
    sent = people.system.send(held.contact(), receiver.contact(), **UNTIL_SEEN, escalateAfter="1ms")
    eventually(lambda: held.calls)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(people.call, "POST", f"/notifications/{sent}/seen")
        eventually(lambda: people.get(sent)["seenAt"])
        assert not answer.done()
        held.release()
        answer.result()
    assert statuses(people.ended(sent)) == ["sent", "sent", "skipped"]
    assert not receiver.calls


def test_seen_cancels_an_escalation_that_has_not_begun_and_no_other_notification(people, receiver):
    plain, steps = (
        people.system.send(receiver.contact(), sendAt="2100-01-01T00:00:00Z", **each)
        for each in ({}, UNTIL_SEEN)
    )
    for each in (plain, steps):
        people.call("POST", f"/notifications/{each}/seen")
    assert [people.get(each)["status"] for each in (plain, steps)] == ["scheduled", "cancelled"]
    people.call("DELETE", f"/notifications/{plain}")


def test_later_steps_respect_preferences_quiet_hours_and_removed_contacts(people, smtp, receiver):
    device = {"type": "push", "value": unique()}
    person = people.add(receiver.contact(), device, address := email(), quietHours=quiet_now())
    category = people.category(
        channels=["inbox", "webhook", "push", "email"], escalateAfter="1h", **UNTIL_SEEN
    )
    escalating(people, sent := people.send(person, category=category))
    people.call("PATCH", f"/recipients/{person}/preferences", {category: {"webhook": False}})
    people.call("DELETE", f"/recipients/{person}/contacts", device)
    hurry(people, sent)
    eventually(lambda: people.get(sent)["events"])
    assert statuses(people.get(sent)) == ["sent", "sent", "suppressed", "suppressed", "pending"]
    people.call("PATCH", f"/recipients/{person}", {"quietHours": None})
    assert statuses(people.ended(sent))[-1] == "sent"
    assert (len(smtp.accepted_for(address["value"])), receiver.calls) == (1, [])


def test_it_goes_on_after_the_contact_that_it_reached_has_been_removed(people, smtp):
    person = people.add(device := {"type": "push", "value": unique()}, address := email())
    escalating(people, sent := people.send(person, **UNTIL_SEEN))
    people.call("DELETE", f"/recipients/{person}/contacts", device)
    hurry(people, sent)
    assert statuses(people.ended(sent)) == ["sent", "sent", "sent"]
    assert len(smtp.accepted_for(address["value"])) == 1


async def test_after_a_crash_between_a_step_and_its_commit_the_next_still_waits(in_process, new_receiver):
    process, receivers = await in_process(), [new_receiver() for _ in range(3)]
    key = await process.accept(*(each.contact() for each in receivers), **UNTIL_SEEN)
    await process.deliver(key)
    await process.sql("UPDATE states SET next_step_at = now() WHERE key = $1", key)
    await process.deliver(key)
    await process.sql("UPDATE states SET next_step_at = now(), crashes = 1 WHERE key = $1", key)
    assert (await process.deliver(key)).due_in > 590
    assert [len(each.calls) for each in receivers] == [1, 1, 0]


def test_a_cancel_during_a_later_step_waits_for_it_and_stops_the_rest(people, new_receiver, receiver):
    held = new_receiver(HOLD)
    contacts = [each.contact() for each in (new_receiver(), held, receiver)]
    sent = people.system.send(*contacts, **UNTIL_SEEN, escalateAfter="1ms")
    eventually(lambda: held.calls)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(people.call, "DELETE", f"/notifications/{sent}")
        eventually(lambda: people.system.row(sent)["cancel_requested"])
        held.release()
        assert answer.result()["status"] == "sent"
    assert statuses(people.ended(sent)) == ["sent", "sent", "sent", "skipped"]


def test_an_early_wake_takes_no_step_and_a_cancel_stops_the_rest(people, new_receiver, receiver):
    contacts, secret = [new_receiver().contact(), receiver.contact()], unique()
    reply = people.request(
        "POST",
        "/notifications",
        {"contacts": contacts, "message": secret, "isImmediate": True, "sensitive": True, **UNTIL_SEEN},
    )
    assert (reply.status_code, reply.json()["status"]) == (200, "sent")
    sent, system = reply.json()["id"], people.system
    system.sql("UPDATE states SET due_at = now() WHERE key = $1::text::uuid", sent)
    eventually(lambda: (row := system.row(sent))["claims"] == 2 and row["phase"] == "parked")
    assert system.count("sensitive_contents WHERE strpos(body, $1) > 0", secret) == 1
    assert people.call("DELETE", f"/notifications/{sent}")["status"] == "sent"
    assert statuses(people.ended(sent)) == ["sent", "sent", "skipped"]
    assert not system.count("sensitive_contents WHERE strpos(body, $1) > 0", secret)
    assert people.request("DELETE", f"/notifications/{sent}").status_code == 409


def test_the_inbox_is_used_only_when_named_and_stops_no_other_channel(people, smtp):
    person = people.add(address := email())
    smtp.script("DATA", "451 4.3.0 Try later", to=address["value"])
    both = people.ended(people.send(person, channels=["inbox", "email"], message="Both"))
    assert statuses(both) == ["sent", "sent", "sent"]
    assert statuses(people.ended(people.send(person))) == ["sent", "sent"]
    smtp.script("DATA", "552 5.3.4 Message too big", to=address["value"])
    assert statuses(people.ended(people.send(person, channels=["email", "inbox"], message="One"))) == [
        "sent",
        "failed",
        "sent",
    ]
    assert people.inbox(person) == ["Both", "One"]
    assert people.request("DELETE", f"/notifications/{both['id']}").status_code == 409


def test_a_cancel_withdraws_an_item_that_nobody_has_seen(people):
    person, campaign = people.add(email(), quietHours=quiet_now()), unique()
    alone, seen, of_campaign = (
        people.ended(people.send(person, channels=["inbox"], message=text, correlationId=each))["id"]
        for text, each in (("alone", ""), ("seen", ""), ("campaign", campaign))
    )
    both = {"channels": ["inbox", "email"], "message": "both"}
    step, held = people.send(person, **both, **UNTIL_SEEN), people.send(person, **both)
    broadcast = people.call("POST", "/broadcasts", {"to": [person], "channels": ["inbox"], "message": "all"})[
        "id"
    ]
    people.finished(broadcast)
    escalating(people, step)
    eventually(lambda: people.get(held)["nextTryAt"])
    people.call("POST", f"/notifications/{seen}/seen")

    assert people.request("DELETE", f"/notifications/{seen}").status_code == 409
    for each in (alone, step, held):
        assert people.call("DELETE", f"/notifications/{each}")["status"] == "cancelled"
    assert people.call("DELETE", "/notifications", correlationId=campaign)["cancelled"] == 1
    assert people.call("DELETE", f"/broadcasts/{broadcast}")["counts"]["cancelled"] == 1
    assert {people.get(each)["status"] for each in (alone, step, held, of_campaign)} == {"cancelled"}
    assert people.inbox(person) == ["seen"]
    assert people.system.count("inboxes JOIN recipients r USING (key) WHERE r.id = $1 AND unread = 1", person)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"contacts": [{"type": "inbox", "value": "p"}]}, "contacts[0].value"),
        ({"to": {"id": "p", "contacts": [{"type": "inbox", "value": "p"}]}}, "to.contacts[0].value"),
        ({"to": {"id": "p"}, "channels": ["inbox"], "sensitive": True}, "sensitive"),
        ({"to": {"id": "p"}, "escalateAfter": "5m"}, "escalateAfter"),
        ({"contacts": [email("a@example.com")], "escalateAfter": "5m"}, "escalateAfter"),
        ({"contacts": [email("a@example.com")], "escalateAfter": "soon", **UNTIL_SEEN}, "escalateAfter"),
        ({"contacts": [email("a@example.com")], "digestKey": "a"}, "digestKey"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(people, fields, field):
    reply = people.request("POST", "/notifications", {"message": "Hi", **fields})
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)
