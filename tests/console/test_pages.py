"""What the pages show and do."""

import re
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from gateway.console.activity import channels_of
from shared.delivery.statistics.store import Total
from tests.console.visitor import addresses_in, text_of
from tests.support.waiting import eventually

MARKUP = """<img src=x onerror="alert(1)"> & '{{ 7 * 7 }}'"""
LATER = "2099-01-01T00:00:00Z"


def test_the_overview_draws_the_queues(operator):
    reply = operator.get("/console")
    assert re.search(
        r"notifications \d+ 1 consumer .* retry-1 200 ms .* retry-2 400 ms .* dlq", text_of(reply)
    )
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy


def test_a_channels_figures():
    statistics = [Total(None, "sms", "sent", 64, 96, 4000), Total(None, "sms", "transient", 4096, 4, 12_000)]
    [sms] = channels_of(statistics)
    assert (sms.calls, sms.success, sms.mean_ms, sms.p95_under_ms) == (100, 0.96, 160, 64)


def test_the_timeline_shows_why_and_a_replay_fixes_it(system, operator, new_receiver):
    receiver = new_receiver(*[(503, {}, MARKUP)] * 3)
    id_ = system.send(receiver.contact(), id=f"../{MARKUP}?#{uuid.uuid4()}", message=MARKUP, subject=MARKUP)
    system.wait_for(id_, "failed")
    found = operator.get("/console/notifications", id=id_)
    shown = operator.get(addresses_in(found, "/console/notification?")[0])
    story = r"Accepted.*Try 1.*HTTP 503.*Waits 200 ms in retry-1.*Try 2.*retry-2.*Try 3.*dead letter"
    assert re.search(story, text_of(shown))
    for reply in (found, shown, operator.get("/console/letters", id=id_)):
        assert MARKUP in text_of(reply) and "<img src=x" not in reply.text

    [replay] = addresses_in(shown, "/console/notification/replay")
    assert "Replayed." in text_of(operator.post(replay))
    system.wait_for(id_, "sent")
    assert re.search("Replayed by an operator.*Sent to", text_of(operator.get(shown.url)))
    assert operator.post(replay).status_code == 409


def test_cancelling(system, operator, receiver):
    id_ = system.send(receiver.contact(), sendAt=LATER)
    shown = operator.get("/console/notification", id=id_)
    assert re.search("Scheduled to be sent .* 2099-01-01 00:00:00 UTC", text_of(shown))
    assert (
        "Nothing more will be sent"
        in operator.post(*addresses_in(shown, "/console/notification/cancel")).text
    )
    assert system.get(id_)["status"] == "cancelled"
    assert "Nothing more will be sent" not in operator.get(shown.url).text


def test_searching(system, operator, receiver):
    campaign, contact = uuid.uuid4().hex, receiver.contact(f"/{uuid.uuid4()}")
    ids = system.send_many(contact, 3, correlationId=campaign, sendAt=LATER)
    soon = f"{datetime.now(UTC) + timedelta(minutes=2):%Y-%m-%dT%H:%M}"

    def found(**query):
        return re.findall(
            r"id=(\w{32})", operator.get("/console/notifications", **query).raise_for_status().text
        )

    assert sorted(found(correlationId=campaign, status="Scheduled", until=soon, id="")) == sorted(ids)
    assert sorted(found(contact=f" {contact['value']} ")) == sorted(ids)
    assert found(correlationId=campaign, since=soon) == found(correlationId=campaign, status="sent") == []
    first = operator.get("/console/notifications", correlationId=campaign, limit=2)
    assert sum(id_ in operator.read(*addresses_in(first, "/console/notifications?")) for id_ in ids) == 1


def test_a_plus_is_found_from_the_form_and_from_a_typed_url(system, operator):
    address = f"{uuid.uuid4().hex}+tag@example.com"
    id_ = system.send({"type": "email", "value": address}, sendAt=LATER)
    assert id_ in operator.read("/console/notifications", contact=f" Ada L <{address}> ")
    assert id_ in operator.read(f"/console/notifications?contact={address}")


def test_nothing_is_added_for_a_client_that_does_not_exist(operator):
    suppression = operator.post("/console/suppressions?client=shpo", type="email", value="a@example.com")
    template = operator.post("/console/template?client=shpo", name="a", text="Hi")
    assert (suppression.status_code, template.status_code) == (404, 404)


def test_a_confirmation_covers_only_the_dead_letters_that_it_counted(system, operator, new_receiver):
    # In letters of the alphabet, since a cause leaves numbers out.
    cause = "".join(chr(ord("a") + byte % 26) for byte in uuid.uuid4().bytes)
    receiver = new_receiver(then=(400, {}, cause))

    def die():
        return system.wait_for(system.send(receiver.contact()), "failed")["id"]

    counted = [die(), die()]
    group = next(
        each for each in addresses_in(operator.get("/console/letters"), "/console/letters/d") if cause in each
    )
    question = operator.get(group)
    assert "Discard 2 dead letters?" in text_of(question)
    late = die()
    [discard] = addresses_in(question, "/console/letters/discard")
    assert "more than you confirmed" in operator.post(discard, count=1).text
    assert 'name="count" value="2"' in question.text
    assert "Discarded 2 dead letters." in operator.post(discard, count=2).text
    assert [system.get(id_)["deadReason"] for id_ in (*counted, late)] == [None, None, "retries-exhausted"]
    assert "Nothing to discard" in operator.read("/console/letters/discard", id=late, channel="", cause="")

    receiver.then = 200
    question = operator.get("/console/letters/replay", id=late, until=LATER)
    assert "2099" not in addresses_in(question, "/console/letters/replay")[0]
    assert (
        "Replayed 1 dead letter."
        in operator.post(*addresses_in(question, "/console/letters/replay"), count=1).text
    )
    system.wait_for(late, "sent")


def test_a_channels_own_wording_is_shown(system, operator, receiver):
    name = uuid.uuid4().hex
    system.api.put(
        f"/templates/{name}", json={"text": "common", "channels": {"email": {"html": "<p>own</p>"}}}
    )
    contacts = [receiver.contact(), {"type": "email", "value": "ana@example.com"}]
    id_ = system.post({"contacts": contacts, "template": name, "sendAt": LATER}).json()["id"]
    assert system.get(id_)["wordings"]["email"]["message"] == "own"
    shown = operator.get("/console/notification", id=id_)
    assert "On webhook common On email own" in text_of(shown)
    assert "<p>own</p>" in operator.get(*addresses_in(shown, "/console/notification/html")).text


def test_suppressing_and_lifting(client):
    wrong = client.post("/console/suppressions", type="email", value="no-at-sign")
    assert (wrong.status_code, 'value="no-at-sign"' in wrong.text) == (422, True)
    listed = client.post("/console/suppressions", type="email", value="billing@example.com", category="")
    sent = client.post("/console/send", type="email", value="billing@example.com", message="Hello")
    eventually(lambda: "Suppressed, so not sent" in client.read(sent.url))
    assert client.post("/console/suppressions/lift").status_code == 422
    assert "Nobody is suppressed" in client.post(*addresses_in(listed, "/console/suppressions/lift")).text


def test_a_template_is_written_previewed_and_sent(client, receiver):
    assert "No templates yet" in client.read("/console/templates")
    draft = {
        "name": "shipped",
        "text": "Order\r\n{{ order }}",
        "locales": '{"de": {"text": "Nr. {{ order }}"}}',
    }
    assert "Nr. 7" in client.post("/console/template/preview", **draft, data='{"order": 7}', locale="de").text
    assert "data: is not JSON" in client.post("/console/template/preview", **draft, data="{").text
    broken = client.post("/console/template", **draft | {"text": "{{ order"})
    assert (broken.status_code, "{{ order</textarea>" in broken.text) == (422, True)

    saved = text_of(client.post("/console/template", **draft))
    assert "Saved as version 1" in saved and '"text": "Nr. {{ order }}"' in saved
    assert "is taken" in client.post("/console/template", **draft).text
    assert "version 2" in client.post("/console/template?name=shipped", **draft, subject="Shipped").text
    for _ in range(2):
        sent = client.post(
            "/console/send", id="once", template="shipped", data='{"order": 7}', **receiver.contact()
        )
    eventually(lambda: "Sent to" in client.read(sent.url))
    assert [call.json["message"] for call in receiver.calls] == ["Order\n7"]


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/nowhere", 404, "no page at this address"),
        ("/notification?id=unknown", 404, "no notification with this id"),
        ("/notification?id=%00", 422, "NUL"),
        ("/notifications?since=yesterday", 422, "since: is not an ISO 8601 time"),
        ("/letters/discard?resaon=invalid", 422, "did you mean reason"),
        ("/template?name=unknown", 404, "no template"),
        ("?span=1y", 422, "span"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(operator, path, code, words):
    reply = operator.get(f"/console{path}")
    assert (reply.status_code, reply.headers["content-type"]) == (code, "text/html; charset=utf-8")
    assert words in text_of(reply)


def test_the_timeline_says_what_an_item_or_an_escalation_waits_for(system, operator, receiver):
    def page_of(id_):
        found = operator.get("/console/notifications", id=id_)
        return text_of(operator.get(addresses_in(found, "/console/notification?")[0]))

    system.api.put("/categories/merged", json={"digest": {"window": "1h"}}).raise_for_status()
    item = system.send(contacts=None, to={"id": "reader"}, category="merged")
    steps = system.send(
        receiver.contact("/1"), receiver.contact("/2"), strategy="send_until_seen", isImmediate=True
    )
    assert "Waiting for its digest" in page_of(item)
    assert "Next step, unless it is seen" in page_of(steps)
    system.api.post(f"/notifications/{steps}/seen").raise_for_status()
    assert re.search("Sent to .* Seen .* Its later steps were stopped", page_of(steps))
    system.api.delete(f"/notifications/{item}").raise_for_status()
