"""Suppressions, unsubscribing, receipts and callbacks."""

import uuid

import httpx
import pytest
from standardwebhooks import Webhook

from shared.providers.webhook.signing import webhook_secret
from tests.support.providers import Answer, TwilioStandIn
from tests.support.system import SECRET_KEY, System, notification
from tests.support.waiting import eventually

PUBLIC_URL = "https://tidings.example"
PHONE = {"type": "sms", "value": "+14155552671"}


@pytest.fixture(scope="module")
def twilio():
    with TwilioStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def system(servers, smtp, twilio):
    settings = {
        "smtp_url": smtp.url,
        "email_from": "a@example.com",
        "public_url": PUBLIC_URL,
        "retry_delays": "50ms",
    }
    with System(servers, **settings, **twilio.settings) as shared:
        yield shared.start()


def email():
    return {"type": "email", "value": f"{uuid.uuid4().hex}@example.com"}


def suppressions(system, contact):
    items = system.api.get("/suppressions", params={"contact": contact["value"]}).json()["items"]
    return [(item["reason"], item["category"]) for item in items]


def locally(system, url):
    return url.replace(PUBLIC_URL, system.gateway.url)


@pytest.mark.parametrize("immediate", [False, True])
def test_a_dead_contact_is_skipped_with_an_audit_row_until_it_is_lifted(system, smtp, receiver, immediate):
    gone = email()
    smtp.script("RCPT", "550 5.1.1 No such user", to=gone["value"])
    system.wait_for(system.send(gone), "failed")
    assert suppressions(system, gone) == [("dead-contact", None)]
    shouted = {"type": "email", "value": gone["value"].upper()}
    found = system.wait_for(system.send(shouted, receiver.contact(), isImmediate=immediate), "sent")
    assert [attempt["outcome"] for attempt in found["attempts"]] == ["suppressed", "sent"]
    alone = system.post(notification(gone, isImmediate=immediate))
    assert alone.status_code == (424 if immediate else 202)
    assert system.wait_for(alone.json()["id"], "suppressed")["deadReason"] is None
    assert smtp.recipients.count(gone["value"]) == 1
    assert system.api.delete("/suppressions", params={"contact": gone["value"]}).json() == {"lifted": 1}
    system.wait_for(system.send(gone), "sent")


@pytest.mark.parametrize("refusal", ["550 5.7.1 Refused by policy", "552 5.2.2 Mailbox full"])
def test_a_policy_refusal_or_a_full_mailbox_suppresses_nobody(system, smtp, refusal):
    contact = email()
    smtp.always("RCPT", refusal, to=contact["value"])
    system.wait_for(system.send(contact), "failed")
    assert suppressions(system, contact) == []


def test_an_opt_out_counts_at_send_time_and_for_its_own_client_only(system, new_receiver, smtp):
    contact = email()
    opt_out_meanwhile = new_receiver(500, delay=0.5, then=500)
    smtp.script("RCPT", "451 4.3.0 Later", to=contact["value"])
    sent = system.send(contact, opt_out_meanwhile.contact())
    eventually(lambda: opt_out_meanwhile.calls)
    added = system.api.post(
        "/suppressions", json={"Type": "Email", "value": f"Me <{contact['value']}>"}
    ).json()
    assert (added["value"], added["reason"]) == (contact["value"], "manual")
    assert system.api.post("/suppressions", json=contact).json() == added
    assert [each["status"] for each in system.wait_for(sent, "failed")["contacts"]] == [
        "suppressed",
        "failed",
    ]

    others = email()
    system.sql("INSERT INTO clients (name) VALUES ('other')")
    system.api.post("/suppressions", params={"client": "other"}, json=others).raise_for_status()
    system.wait_for(system.send(others), "sent")


@pytest.mark.parametrize(
    ("kind", "value", "spellings"),
    [
        (
            "email",
            "u+tag@example.com",
            ["u+tag@example.com", "u+tag%40example.com", "+u%2Btag%40example.com+"],
        ),
        ("sms", "+14155552679", ["+14155552679", "sms:+14155552679", "%2B1+415+555+2679"]),
    ],
)
def test_a_plus_in_a_contact_filter_is_a_plus_unless_a_form_wrote_it(system, kind, value, spellings):
    contact = {"type": kind, "value": value}
    system.post(notification(contact, expiresAt="2020-01-01T00:00:00Z"))
    for spelling in spellings:
        system.api.post("/suppressions", json=contact)
        for path in ("/notifications", "/suppressions"):
            assert len(system.api.get(f"{path}?limit=5&contact={spelling}").json()["items"]) == 1
        assert system.api.delete(f"/suppressions?contact={spelling}").json() == {"lifted": 1}


def test_only_a_post_unsubscribes_and_only_from_that_category(system, smtp):
    contact = email()
    system.wait_for(system.send(contact, category="Offers"), "sent")
    link = locally(system, smtp.accepted_for(contact["value"])[0].message["List-Unsubscribe"].strip("<> "))
    page = httpx.get(link)
    assert (page.status_code, "<form" in page.text, suppressions(system, contact)) == (200, True, [])
    assert httpx.post(link[:-3]).status_code == 404
    for body in (
        {"data": {"List-Unsubscribe": "One-Click"}},
        {"files": {"List-Unsubscribe": (None, "One-Click")}},
    ):
        assert httpx.post(link, **body).status_code == 200
    assert suppressions(system, contact) == [("unsubscribed", "offers")]
    system.wait_for(system.send(contact, category="offers"), "suppressed")
    system.wait_for(system.send(contact, category="news"), "sent")
    system.wait_for(system.send(contact), "sent")


def post_receipt(system, twilio, url, **fields):
    headers, body = twilio.callback(url, MessageSid="SM1", **fields)
    return httpx.post(locally(system, url), headers=headers, content=body, verify=False).status_code


@pytest.mark.parametrize("order", [("delivered", "sent"), ("sent", "delivered", "delivered")])
def test_receipts_in_any_order_end_as_delivered_and_are_each_audited_and_called_back(
    system, twilio, receiver, order
):
    sent = system.send(PHONE, callbackUrl=receiver.url)
    system.wait_for(sent, "sent")
    url = twilio.calls[-1].form["StatusCallback"]
    assert (
        httpx.post(locally(system, url), data={"MessageSid": "SM1", "MessageStatus": "failed"}).status_code
        == 403
    )
    assert {post_receipt(system, twilio, url, MessageStatus=status) for status in order} == {200}
    found = system.get(sent)
    assert found["contacts"][0]["status"] == "delivered"
    assert [event["detail"]["status"] for event in found["events"]] == list(order[:2])
    eventually(lambda: len(receiver.calls) == 3)
    assert {call.json["data"].get("receipt", {}).get("status") for call in receiver.calls} == {None, *order}


def test_a_receipt_or_a_stop_that_declares_a_number_dead_suppresses_it(system, twilio):
    unknown, stopped = ({"type": "sms", "value": f"+1415555267{digit}"} for digit in "23")
    sent = system.send(unknown)
    system.wait_for(sent, "sent")
    post_receipt(
        system,
        twilio,
        twilio.calls[-1].form["StatusCallback"],
        MessageStatus="undelivered",
        ErrorCode="21614",
    )
    assert system.get(sent)["contacts"][0]["status"] == "undelivered"
    twilio.script.append(Answer(400, {"code": 21610, "message": "Unsubscribed recipient"}))
    system.wait_for(system.send(stopped), "failed")
    assert suppressions(system, unknown) == suppressions(system, stopped) == [("dead-contact", None)]


def test_every_final_status_gets_one_signed_callback_which_causes_none(system, new_receiver):
    callbacks, good, broken, silenced = new_receiver(500), new_receiver(), new_receiver(then=500), email()
    system.api.post("/suppressions", json=silenced)
    url, future = {"callbackUrl": callbacks.url}, "2100-01-01T00:00:00Z"
    expired = notification(good.contact(), expiresAt="2020-01-01T00:00:00Z", **url)
    system.post(expired)
    expected = {
        system.send(good.contact(), isImmediate=True, **url): "sent",
        system.send(broken.contact(), **url): "failed",
        system.send(silenced, **url): "suppressed",
        expired["id"]: "expired",
        (cancelled := system.send(good.contact(), sendAt=future, **url)): "cancelled",
    }
    system.api.delete(f"/notifications/{cancelled}")
    eventually(lambda: len(callbacks.calls) == 6)
    system.wait_until_finished()
    verifier = Webhook(webhook_secret(SECRET_KEY, "default", callbacks.url))
    events = [verifier.verify(call.body, call.headers) for call in callbacks.calls[1:]]
    assert {event["data"]["id"]: event["data"]["status"] for event in events} == expected
    assert all(event["type"] == f"notification.{event['data']['status']}" for event in events)
    eventually(lambda: not system.count("callbacks"))
    assert system.count("notifications WHERE id LIKE 'callback-%' AND callback_url IS NOT NULL") == 0

    [failed] = [each for each, status in expected.items() if status == "failed"]
    broken.then = 200
    system.api.post("/dlq/replay", json={"id": failed})
    eventually(lambda: callbacks.calls[6:])
    assert callbacks.calls[6].json["data"].items() >= {"id": failed, "status": "sent"}.items()
