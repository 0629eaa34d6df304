"""`tidings dlq`, `tidings retry-now` and their HTTP equivalents."""

import json
import subprocess
import uuid

import pytest

from tests.console.visitor import Visitor, addresses_in, text_of
from tests.support.commands import Command
from tests.support.system import notification
from tests.support.waiting import eventually


def printed(system, *arguments):
    result = system.cli(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def listed(system, **filters):
    return [
        item["messageId"] for item in system.api.get("/dlq", params={"limit": 200, **filters}).json()["items"]
    ]


def skips(answer):
    assert answer["skipped"] == sum(each["count"] for each in answer["skipReasons"])
    return {each["reason"]: each["count"] for each in answer["skipReasons"]}


def dead(system, *contacts, **fields):
    return system.wait_for(system.send(*contacts, **fields), "failed")["id"]


def settle(system, dead_letters):
    eventually(
        lambda: (
            system.count("dead_letters WHERE due_at IS NULL") == dead_letters == system.queues.depth("dlq")
        )
    )


def assert_queue_agrees(system):
    in_queue = [message.headers["x-tidings-letter"] for message in system.queues.browse("dlq")]
    assert sorted(in_queue) == sorted(item["id"] for item in printed(system, "dlq", "list", "--all")["items"])


@pytest.mark.broker
def test_an_operator_sees_what_failed_and_fixes_it(new_system, new_receiver, smtp):
    system = new_system(retry_delays="50ms", smtp_url=smtp.url, email_from="a@example.com").start()
    good, broken = new_receiver(), new_receiver(then=(503, {}, b"Maintenance"))
    outage = [
        system.send(good.contact(), broken.contact(), strategy="send_to_all_available") for _ in range(3)
    ]
    bounced = []
    for address in ("left@example.com", "moved@example.com"):
        smtp.always("RCPT", f"550 5.1.1 <{address}> is unknown", to=address)
        bounced.append(system.send({"type": "email", "value": address}))
    invalid = b'{"contacts": [{"type": "webhook", "value": "https:\\/\\/u:pw@hooks.example\\/T0KEN?a=b"}]}'
    system.queues.publish("notifications", invalid, message_id="invalid")
    settle(system, 6)

    causes = printed(system, "dlq", "list")
    assert causes["total"] == len(causes["items"]) == 6
    assert causes["groups"] == system.api.get("/dlq/causes").json()["groups"]
    assert [(group["count"], group["reason"], group["channel"]) for group in causes["groups"]] == [
        (3, "retries-exhausted", "webhook"),
        (2, "permanent", "email"),
        (1, "invalid", None),
    ]
    assert (
        set(listed(system, channel="Email"))
        == set(listed(system, cause=causes["groups"][1]["cause"]))
        == set(bounced)
    )
    assert (
        set(listed(system, error="MAINTENANCE"))
        == set(listed(system, reason="retries-exhausted"))
        == set(outage)
    )
    assert (listed(system, id=outage[0]), listed(system, until="2020-01-01")) == ([outage[0]], [])
    assert "left@example.com" in system.cli("dlq", "list", "--since", "1h", "--channel", "email").stdout
    assert "Maintenance" in system.cli("dlq", "show", outage[0]).stdout
    body = system.api.get("/dlq/invalid").json()["body"]
    assert ("hooks.example" in body, "T0KEN" in body, "pw" in body) == (True, False, False)

    broken.then = 200
    for refused in (system.cli("dlq", "replay"), system.cli("dlq", "replay", "--all")):
        assert refused.returncode == 2
    assert system.cli("dlq", "discard", "--reason", "invalid", "--error", "", "--yes").returncode == 2
    for widening in ({}, *({"reason": "invalid", "id": empty} for empty in ([], "", " ", None))):
        assert system.api.post("/dlq/discard", json=widening).status_code == 422
    assert system.api.post("/dlq/discard?dryRun=true", json={"all": True}).status_code == 422
    assert system.api.post("/retry-now", json={"channel": "email"}).status_code == 422
    assert system.api.post("/dlq/discard", json={"raeson": "invalid", "all": True}).status_code == 422
    assert system.api.post("/dlq/discard", json={"all": True, "dry_run": True}).json()["count"] == 6
    planned = printed(system, "dlq", "replay", "--all", "--dry-run")
    assert (planned["count"], planned["dryRun"], skips(planned)) == (3, True, {"suppressed": 2, "invalid": 1})
    assert printed(system, "dlq", "replay", "--destination", broken.url, "--yes")["count"] == 3
    for each in outage:
        found = system.wait_for(each, "sent")
        assert (found["attempts"][-1]["retryCount"], found["events"][-1]["type"]) == (0, "replayed")
        assert len(good.calls_for(each)) == 1
    assert system.queues.depth("dlq") == 3

    discarded = system.api.post("/dlq/discard", json={"id": bounced[0]}).json()
    assert discarded == {"count": 1, "dryRun": False, "queueAgrees": True}
    found = system.get(bounced[0])
    assert (found["status"], found["deadReason"], found["events"][-1]["type"]) == (
        "failed",
        None,
        "discarded",
    )
    assert system.cli("dlq", "show", bounced[0]).returncode == 4

    assert skips(system.api.post("/dlq/replay", json={"reason": "invalid"}).json()) == {"invalid": 1}
    settle(system, 2)
    assert system.dead_messages("invalid")[0].body == invalid
    assert_queue_agrees(system)


def test_dead_letters_are_grouped_by_destination_and_kind_of_failure(system, new_receiver):
    noisy = new_receiver(then=lambda call: (503, {}, f"<html>{call.at} {uuid.uuid4()}"))
    quiet = new_receiver(then=503)
    ids = system.send_many(noisy.contact("/T0KEN?a=b"), 20) + system.send_many(quiet.contact(), 2)
    eventually(lambda: len(listed(system, id=ids)) == 22)
    groups = system.api.get("/dlq/causes", params={"id": ids}).json()["groups"]
    assert [(each["count"], each["destination"], each["cause"]) for each in groups] == [
        (20, noisy.url, "HTTP 503"),
        (2, quiet.url, "HTTP 503"),
    ]
    assert set(listed(system, id=ids, destination=f" {quiet.url.upper()}/")) == set(ids[20:])
    for too_much in (f"{noisy.url}/T0KEN", "example.com", ""):
        refused = system.api.post("/dlq/discard", json={"destination": too_much})
        assert (refused.status_code, "T0KEN" in refused.text) == (422, False)
    with Visitor(system.gateway.url) as operator:
        shown = operator.sign_in().get("/console/letters", destination=noisy.url)
        assert (noisy.url in text_of(shown), "T0KEN" in shown.text) == (True, False)
    quiet.then = 200
    assert system.api.post("/dlq/replay", json={"id": ids, "destination": quiet.url}).json()["count"] == 2
    assert system.api.post("/dlq/discard", json={"id": ids}).json()["count"] == 20


@pytest.mark.parametrize("way", ["http", "cli", "console"])
def test_a_dead_letter_to_a_dead_contact_stays_until_the_suppression_is_lifted(system, new_receiver, way):
    receiver = new_receiver(410)
    gone = dead(system, receiver.contact())
    if way == "http":
        answer = system.api.post("/dlq/replay", json={"id": gone}).json()
        assert (answer["count"], skips(answer)) == (0, {"suppressed": 1})
        assert answer["skipReasons"][0]["examples"] == [gone]
        answer = system.api.post("/dlq/replay", json={"id": gone, "liftSuppressions": True}).json()
        assert (answer["count"], answer["lifted"], answer["skipped"]) == (1, 1, 0)
    elif way == "cli":
        assert f"Replayed 0.\nSkipped 1, suppressed ({gone})" in system.cli("dlq", "replay", gone).stdout
        assert (
            "Replayed 1.\nLifted 1" in system.cli("dlq", "replay", gone, "--lift-suppressions", "-y").stdout
        )
    else:
        with Visitor(system.gateway.url) as operator:
            question = operator.sign_in().post(f"/console/notification/replay?id={gone}")
            assert "Lift 1 suppression" in text_of(question)
            [replay] = addresses_in(question, "/console/letters/replay")
            assert "Replayed 0 dead letters. Skipped 1: Every" in text_of(operator.post(replay, count=1))
            done = operator.post(replay, count=1, liftSuppressions="true")
            assert "Replayed 1 dead letter. Lifted 1 suppression." in text_of(done)
    system.wait_for(gone, "sent")
    assert len(receiver.calls) == 2


@pytest.mark.parametrize("reached", [0, 1])
def test_one_that_is_suppressed_between_its_replay_and_its_send_is_a_dead_letter_again(
    system, new_receiver, reached
):
    good, broken = new_receiver(), new_receiver(then=500)
    failed = dead(system, *[good.contact()] * reached, broken.contact(), strategy="send_to_all_available")
    # Keeps the replay waiting until the suppression is there.
    broken.then = (429, {"Retry-After": "1"})
    assert system.api.post("/dlq/replay", json={"id": failed}).json()["count"] == 1
    system.api.post("/suppressions", json=broken.contact()).raise_for_status()
    eventually(lambda: system.row(failed)["phase"] == "done")
    assert (system.get(failed)["status"], len(good.calls)) == ("failed", reached)
    assert skips(system.api.post("/dlq/replay", json={"id": failed}).json()) == {"opted-out": 1}


def test_a_cancelled_campaigns_dead_letter_stays_until_it_is_cancelled_itself(system, new_receiver):
    campaign, receiver = uuid.uuid4().hex, new_receiver(then=500)
    failed = dead(system, receiver.contact(), correlationId=campaign)
    assert (
        system.api.delete("/notifications", params={"correlationId": campaign}).json()["alreadyFinished"] == 1
    )
    assert skips(system.api.post("/dlq/replay", json={"id": failed}).json()) == {"cancelled": 1}
    assert system.api.delete(f"/notifications/{failed}").status_code == 200
    assert listed(system, id=failed) == []


@pytest.mark.parametrize("way", ["http", "cli", "console"])
def test_cancelling_a_failed_one_discards_its_dead_letter(system, new_receiver, way):
    failed = dead(system, new_receiver(410).contact())
    system.dead_messages(failed)
    if way == "http":
        assert [system.api.delete(f"/notifications/{failed}").status_code for _ in range(2)] == [200, 200]
    elif way == "cli":
        assert system.cli("cancel", failed).returncode == 0
    else:
        with Visitor(system.gateway.url) as operator:
            shown = operator.sign_in().get("/console/notification", id=failed)
            assert "Cancelled." in operator.post(*addresses_in(shown, "/console/notification/cancel")).text
    found = system.get(failed)
    assert (found["status"], found["deadReason"]) == ("cancelled", None)
    assert system.api.post("/dlq/replay", json={"id": failed, "liftSuppressions": True}).json()["count"] == 0
    eventually(lambda: system.queues.depth("dlq") == system.count("dead_letters"), interval=0.1)


def test_an_immediate_one_that_failed_without_a_dead_letter_is_cancelled_too(system, new_receiver):
    body = notification(new_receiver(410).contact(), isImmediate=True)
    assert system.post(body).status_code == 424
    assert system.api.delete(f"/notifications/{body['id']}").status_code == 200
    assert system.get(body["id"])["status"] == "cancelled"


def test_a_replay_that_is_killed_halfway_loses_nothing(new_system, new_receiver):
    system, receiver = new_system(retry_delays=",", batch_size=50).start(), new_receiver(then=500)
    ids = system.send_many(receiver.contact(), 600)
    settle(system, 600)
    receiver.then = 200
    receiver.calls.clear()
    with Command(
        "dlq", "replay", "--all", "--yes", env=system.environment(), stdout=subprocess.DEVNULL
    ) as replay:
        eventually(lambda: system.count("dead_letters") < 600, interval=0.002)
        replay.kill()
    assert system.count("states WHERE status = 'failed'") == system.count("dead_letters")
    assert system.cli("dlq", "replay", "--all", "--yes").returncode == 0
    system.wait_until_finished()
    assert (receiver.counts(), system.queues.depth("dlq")) == (dict.fromkeys(ids, 1), 0)


def test_workers_index_unknown_messages_and_drop_stale_ones_by_themselves(new_system, new_receiver):
    system = new_system().start()
    sent = system.send(new_receiver(410).contact())
    [message] = system.dead_messages(sent)
    system.queues.publish(
        "dlq", message.body, headers={"x-tidings-letter": message.headers["x-tidings-letter"]}
    )
    system.queues.publish("no-such-lane", b"stray", exchange="notifications.x", message_id="stray")
    settle(system, 2)
    assert set(listed(system)) == {sent, "stray"}
    assert_queue_agrees(system)


def test_retry_now_releases_one_channel_or_all(new_system, new_receiver, smtp):
    system = new_system(smtp_url=smtp.url, email_from="a@example.com").start()
    smtp.script("RCPT", "451 4.3.0 Down", to="patient@example.com")
    receiver = new_receiver(500, 500)
    email, hook = (
        system.send({"type": "email", "value": "patient@example.com"}),
        system.send(receiver.contact()),
    )
    eventually(lambda: system.queues.depth("retry-1") == 2)
    assert "did you mean `email`" in system.cli("retry-now", "--channel", "mail").stderr
    assert system.cli("retry-now", "--channel", "Email").stdout == "Released 1.\n"
    system.wait_for(email, "sent")
    assert len(receiver.calls) == 1
    assert system.api.post("/retry-now").json() == {"released": 1}
    eventually(lambda: system.queues.depth("retry-2"))
    assert system.api.post("/retry-now").json() == {"released": 1}
    assert [attempt["retryCount"] for attempt in system.wait_for(hook, "sent")["attempts"]] == [0, 1, 2]
