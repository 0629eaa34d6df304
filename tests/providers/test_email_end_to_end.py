"""Email's extras and a change of secret key, through the real gateway and worker."""

import random
import uuid
from base64 import b64encode

import pytest
from standardwebhooks import Webhook

from shared.channels.links import OptOut, read_link
from shared.providers.webhook.signing import webhook_secret
from tests.support.system import System, notification

PUBLIC_URL = "https://tidings.example.com"


@pytest.fixture(scope="module")
def shop(servers, smtp):
    with System(
        servers,
        retry_delays="200ms",
        smtp_url=smtp.url,
        email_from="Shop <shop@example.com>",
        email_senders="@billing.example.com",
        public_url=PUBLIC_URL,
        secret_key="new-key, old-key",
    ) as system:
        yield system.start()


def someone():
    return f"{uuid.uuid4().hex}@example.com"


def email(address):
    return {"type": "email", "value": address}


@pytest.mark.parametrize("immediate", [False, True])
def test_every_extra_survives_a_retry(shop, smtp, immediate):
    to, copy, dead, hidden = (someone() for _ in range(4))
    invoice = random.Random(0).randbytes(400_000)
    smtp.script("DATA", "451 4.3.0 Later", to=to)
    smtp.always("RCPT", "550 5.1.1 No such user", to=dead)
    fields = {
        "from": "Бухгалтерия <invoices@billing.example.com>",
        "replyTo": "help@example.com",
        "cc": [copy, dead],
        "bcc": hidden,
        "html": '<img src="cid:logo">',
        "attachments": [
            {"filename": 'Счёт "7".pdf', "content": b64encode(invoice).decode()},
            {"filename": "logo.png", "content": "iVBORw==", "contentId": "<logo>"},
        ],
    }
    sent = shop.wait_for(shop.send(email(to), isImmediate=immediate, **fields), "sent")

    outcomes = [(attempt["contact"]["value"], attempt["outcome"]) for attempt in sent["attempts"]]
    assert outcomes == [(to, "transient"), (to, "sent"), (dead, "permanent")]
    assert f"no copy to {dead}: 550" in sent["attempts"][1]["detail"]
    (mail,) = smtp.accepted_for(to)
    message = mail.message
    assert (message["From"], message["Reply-To"]) == (fields["from"], "help@example.com")
    assert mail.copies == [copy, hidden]
    assert hidden.encode() not in mail.content
    (file,) = message.iter_attachments()
    assert (file.get_filename(), file.get_content()) == ('Счёт "7".pdf', invoice)
    assert [part["Content-ID"] for part in message.get_body(("related",)).iter_parts()] == [None, "<logo>"]


def test_a_sender_that_is_not_allowed_is_refused(shop):
    reply = shop.post(notification(email(someone()), **{"from": "boss@example.com"}))
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, "from")


def test_the_link_in_an_email_stops_its_category_and_a_suppression_stops_copies(shop, smtp):
    leaver, other = someone(), someone()
    shop.wait_for(shop.send(email(leaver), category="news"), "sent")
    link = smtp.accepted_for(leaver)[0].message["List-Unsubscribe"].strip("<>")
    opt_out = read_link(["new-key"], link.removeprefix(f"{PUBLIC_URL}/unsubscribe/"))
    assert opt_out == OptOut("default", "news", leaver)

    reply = shop.api.post(link.removeprefix(PUBLIC_URL), data={"List-Unsubscribe": "One-Click"})
    assert reply.status_code == 200

    shop.wait_for(shop.send(email(leaver), category="news"), "suppressed")
    with_copy = {"contacts": [email(other)], "message": "Hi", "category": "news", "cc": leaver}
    assert "unsubscribe link" in shop.post(with_copy).json()["detail"]
    shop.wait_for(shop.send(email(other), cc=leaver), "sent")
    shop.api.post("/suppressions", json=email(leaver))
    shop.wait_for(shop.send(email(other), cc=leaver), "sent")
    assert [mail.copies for mail in smtp.accepted_for(other)] == [[leaver], []]


def test_a_webhook_verifies_under_the_new_key_and_the_old(shop, receiver):
    shop.wait_for(shop.send(receiver.contact()), "sent")
    (call,) = receiver.calls
    new, old = (webhook_secret(key, "default", receiver.url) for key in ("new-key", "old-key"))
    for secret in (new, old):
        assert Webhook(secret).verify(call.body, call.headers)["type"] == "notification"
    shop.sql("INSERT INTO clients (name) VALUES ('billing')")
    printed = shop.cli("webhook-secret", receiver.url, "--client", "Billing").stdout.strip()
    assert printed == webhook_secret("new-key", "billing", receiver.url)


def test_a_repeat_is_known_though_its_template_no_longer_renders(shop):
    shop.api.put("/templates/bill", json={"text": "Due"}).raise_for_status()
    body = {"id": "bill", "contacts": [email(someone())], "template": "bill", "replyTo": "Help@Example.com"}
    shop.wait_for(shop.post(body).json()["id"], "sent")
    shop.api.put("/templates/bill", json={"text": "Due on {{ day }}"}).raise_for_status()
    assert shop.post(body).json() == {"id": "bill", "status": "sent", "repeated": True}


def test_attachments_that_are_fetched_together_go_to_their_own_emails(shop, smtp):
    files = {someone(): [b"", *(random.Random(n).randbytes(size) for size in (9, 9**n))] for n in range(7)}
    files[someone()] = [b""]
    bodies = [
        notification(
            email(to),
            attachments=[{"filename": "a.bin", "content": b64encode(each).decode()} for each in own],
        )
        for to, own in files.items()
    ]
    for result in shop.post(bodies).json()["results"]:
        shop.wait_for(result["id"], "sent")
    arrived = {mail.message["To"]: mail.message.iter_attachments() for mail in smtp.accepted}
    assert {to: [part.get_content() for part in arrived[to]] for to in files} == files
