"""The guide's story from end to end: recipients, a category, a topic and a broadcast."""

from base64 import b64encode

import httpx
import pytest
from standardwebhooks import Webhook

from tests.support.people import PUBLIC_URL, email, unique
from tests.support.waiting import eventually

FILE = [{"filename": "a.bin", "content": b64encode(bytes(range(256)) * 200).decode()}]


def test_a_tickets_watchers_hear_of_a_comment_in_their_language(people, smtp):
    watchers = [
        {"id": unique(), "name": name, "locale": locale, "contacts": [email()]}
        for name, locale in (("A", "en"), ("B", "pt-BR"), ("C", None))
    ]
    topic, category = people.topic(watchers), people.category(label="Comments")
    text = "{{ recipient.name }}, {{ author }} commented. {{ preferences_url }}"
    template = people.template(text=text, locales={"pt": {"text": "{{ author }} comentou"}})
    body = {"topics": [topic], "except": [watchers[2]["id"]], "template": template, "category": category}
    sent = people.call("POST", "/broadcasts", body | {"data": {"author": "C"}, "attachments": FILE})["id"]

    progress = people.finished(sent)
    assert (progress["total"], progress["counts"]["sent"]) == (2, 2)
    [first], [second], [] = (smtp.accepted_for(each["contacts"][0]["value"]) for each in watchers)
    assert first.text.startswith(f"A, C commented. {PUBLIC_URL}/preferences/")
    assert second.text == "C comentou"
    assert [len(each.get_content()) for each in first.message.iter_attachments()] == [256 * 200]
    [listed] = people.call("GET", "/notifications", broadcast=sent, to=watchers[1]["id"])["items"]
    assert people.ended(listed["id"])["message"] == "C comentou"


@pytest.mark.parametrize("is_plain", [False, True])
def test_the_unsubscribe_url_in_a_body_works_and_never_goes_with_copies(people, smtp, is_plain):
    address, template = email(), people.template(text="{{ unsubscribe_url }}")
    body = {"template": template, "category": "offers", "isImmediate": True}
    body |= {"contacts": [address]} if is_plain else {"to": people.add(address)}
    for copy in ("cc", "bcc"):
        refused = people.request("POST", "/notifications", body | {copy: [email()["value"]]})
        assert (refused.status_code, "unsubscribe_url" in refused.text) == (422, True)
    people.call("POST", "/notifications", body)
    [mail] = smtp.accepted_for(address["value"])
    assert mail.text.startswith(f"{PUBLIC_URL}/unsubscribe/")
    link = mail.text.strip().replace(PUBLIC_URL, people.system.gateway.url)
    httpx.post(link, data={"List-Unsubscribe": "One-Click"}, trust_env=False).raise_for_status()
    assert people.request("POST", "/notifications", body).json()["status"] == "suppressed"


def test_a_recipient_comes_with_its_notification_and_its_webhook_has_its_own_secret(people, receiver):
    person = {"id": unique(), "contacts": [receiver.contact()]}
    assert people.ended(people.send(person, type="invoice.paid", data={"n": 1}))["status"] == "sent"
    [contact] = people.call("GET", f"/recipients/{person['id']}")["contacts"]
    [call] = receiver.calls
    assert Webhook(contact["secret"]).verify(call.body, dict(call.headers))["type"] == "invoice.paid"


def test_a_scheduled_send_uses_the_address_of_its_time(people, smtp):
    person, new = people.add(email()), email()
    sent = people.send(person, sendAt="2100-01-01T00:00:00Z")
    people.call("PATCH", f"/recipients/{person}", {"contacts": [new]})
    people.system.sql("UPDATE states SET due_at = now() WHERE key = $1::text::uuid", sent)
    assert people.ended(sent)["contacts"] == [new | {"status": "sent"}]
    assert len(smtp.accepted_for(new["value"])) == 1


def test_a_retry_goes_to_an_address_whose_letter_case_has_changed(people, smtp):
    address = f"Mixed.{unique()}@example.com"
    smtp.script("RCPT", "451 4.7.1 Greylisted", "451 4.7.1 Greylisted", to=address)
    sent = people.send(person := people.add(email(address)))
    eventually(lambda: address in smtp.recipients)
    people.call("PATCH", f"/recipients/{person}", {"contacts": [email(address.lower())]})
    assert people.ended(sent)["status"] == "sent"


def test_a_code_is_sent_and_wiped_and_its_repeat_is_recognised(people, smtp):
    person = people.add(address := email())
    body = {"id": unique(), "to": person, "message": "Your code is 481516", "sensitive": True}
    people.call("POST", "/notifications", body)
    assert "481516" not in str(people.ended(body["id"]))
    assert smtp.accepted_for(address["value"])[0].text == "Your code is 481516"
    assert (
        people.system.count("sensitive_contents")
        == people.system.count("notifications WHERE body ~ '481516'")
        == 0
    )
    assert people.call("POST", "/notifications", body)["repeated"]
    assert people.request("POST", "/notifications", body | {"message": "Your code is 1"}).status_code == 409
