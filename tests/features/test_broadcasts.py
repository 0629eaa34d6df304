"""Topics and broadcasts."""

import random
from base64 import b64encode
from collections import Counter

import pytest

from shared.lifecycle.expansion import AHEAD
from tests.support.people import People, email, unique
from tests.support.receiver import HOLD
from tests.support.waiting import eventually

FUTURE = "2100-01-01T00:00:00Z"


def audience(receiver, count):
    ids = sorted(unique() for _ in range(count))
    return [{"id": each, "contacts": [receiver.contact(f"/{each}")]} for each in ids]


def reached(receiver):
    return Counter(call.path[1:] for call in list(receiver.calls))


def ids(recipients):
    return [each["id"] for each in recipients]


def broadcast(people, **fields):
    content = {} if fields.keys() & {"template", "type"} else {"message": "Hello"}
    return people.call("POST", "/broadcasts", content | fields)["id"]


def counts(view):
    return {status: count for status, count in view["counts"].items() if count}


@pytest.fixture(scope="module")
def other(people):
    return People(people.system, people.system.new_client("other"))


def test_each_person_gets_it_once_and_one_who_is_named_is_not_left_out(people, other, receiver):
    everyone = audience(receiver, 700)
    topics = [people.topic(everyone[:500]), people.topic(everyone[200:698])]
    people.call("POST", "/recipients", everyone[698:])
    other.call("POST", "/recipients", [everyone[699]])
    other.call("POST", f"/topics/{topics[0]}/recipients", ids(everyone[699:]))
    named, left_out = [everyone[0], everyone[300], everyone[698]], everyone[:2]
    sent = broadcast(people, topics=[*topics, "nobody"], to=ids(named), **{"except": ids(left_out)})

    view = people.finished(sent)
    assert (view["total"], counts(view)) == (698, {"sent": 698})
    assert reached(receiver) == dict.fromkeys(ids([everyone[0], *everyone[2:699]]), 1)
    assert other.request("GET", f"/broadcasts/{sent}").status_code == 404
    assert other.call("GET", "/notifications", broadcast=sent)["items"] == []
    assert people.request("DELETE", f"/broadcasts/{sent}").status_code == 409


def test_it_stays_a_little_ahead_reaches_the_members_of_its_start_and_can_be_paused(people, new_receiver):
    held, quiet = new_receiver(then=HOLD), new_receiver()
    *members, late = audience(held, AHEAD + 1001)
    topic, system = people.topic(members), people.system
    people.call("POST", "/recipients", [late])
    system.workers[0].stop()
    sent = broadcast(people, topics=[topic])
    people.call("DELETE", f"/topics/{topic}/recipients", ids(members[-2:]))
    people.call("POST", f"/topics/{topic}/recipients", ids([members[-1], late]))
    rows = "notifications WHERE body::json ->> 'broadcast' = $1"
    eventually(lambda: system.count(rows, sent) > AHEAD - 500)
    paused = people.call("POST", f"/broadcasts/{sent}/pause")
    assert (paused["state"], counts(paused)) == ("paused", {"queued": len(members)})
    made = system.count(rows, sent)
    assert made <= AHEAD

    system.workers[0].start().ready()
    assert people.ended(people.send(people.add(quiet.contact())))["status"] == "sent"
    eventually(lambda: system.count("states WHERE waits_for LIKE 'broadcast:%'") == made)
    assert not held.calls
    held.release()
    people.call("POST", f"/broadcasts/{sent}/resume")
    assert counts(people.finished(sent)) == {"sent": len(members)}
    assert reached(held) == dict.fromkeys(ids(members), 1)


def test_a_cancel_ends_what_is_left_and_accounts_for_everyone(people, new_receiver):
    held = new_receiver(then=HOLD)
    sent = broadcast(people, topics=[people.topic(audience(held, 400))])
    eventually(lambda: held.calls)
    assert people.call("DELETE", f"/broadcasts/{sent}")["state"] == "cancelled"
    eventually(lambda: counts(people.call("GET", f"/broadcasts/{sent}")).get("queued") == held.open_calls)
    held.release()
    left = eventually(
        lambda: "queued" not in (now := counts(people.call("GET", f"/broadcasts/{sent}"))) and now
    )
    assert left == {"sent": len(held.calls), "cancelled": 400 - len(held.calls)}
    assert len(held.calls) < 50
    assert people.request("POST", f"/broadcasts/{sent}/resume").status_code == 409


def test_a_scheduled_one_reaches_those_who_are_members_by_then_unless_it_is_cancelled(people, receiver):
    first, second = audience(receiver, 2)
    topic = people.topic([first])
    sent, cancelled = (broadcast(people, topics=[topic], sendAt=FUTURE) for _ in range(2))
    assert [each["state"] for each in people.call("GET", "/broadcasts", limit=2)["items"]] == [
        "scheduled"
    ] * 2
    people.call("POST", "/recipients", [second])
    people.call("POST", f"/topics/{topic}/recipients", [second["id"]])
    assert counts(people.call("DELETE", f"/broadcasts/{cancelled}")) == {"cancelled": 2}
    people.system.sql(
        "UPDATE broadcasts SET starts_at = now(), due_at = now() WHERE id = ANY($1)", [sent, cancelled]
    )
    assert counts(people.finished(sent)) == {"sent": 2}
    assert reached(receiver) == dict.fromkeys(ids([first, second]), 1)


def test_more_large_emails_than_fit_in_memory_each_get_their_own_text_and_the_file(people, smtp):
    everyone = [{"id": unique(), "contacts": [email()]} for _ in range(50)]
    content = random.Random(0).randbytes(600_000)
    file = {"filename": "offer.pdf", "content": b64encode(content).decode()}
    template = people.template(text="Hello\n.{{ recipient.id }}")
    sent = broadcast(people, topics=[people.topic(everyone)], template=template, attachments=[file])
    assert counts(people.finished(sent)) == {"sent": 50}
    for person in everyone[::7]:
        [mail] = smtp.accepted_for(person["contacts"][0]["value"])
        assert mail.message.get_body().get_content().splitlines() == ["Hello", f".{person['id']}"]
        assert [each.get_content() for each in mail.message.iter_attachments()] == [content]


def test_through_a_relay_that_throttles_it_reaches_everyone_once(people, smtp):
    everyone = [{"id": unique(), "contacts": [email()]} for _ in range(12)]
    addresses = [each["contacts"][0]["value"] for each in everyone]
    smtp.script("RCPT", "421 4.7.0 Too many messages, slow down", to=addresses[2])
    smtp.script("RCPT", "451 4.7.0 Rate limit exceeded", to=addresses[5])
    smtp.script("DATA", "451 4.7.0 Rate limit exceeded", to=addresses[8])
    assert counts(people.finished(broadcast(people, topics=[people.topic(everyone)]))) == {"sent": 12}
    assert [len(smtp.accepted_for(each)) for each in addresses] == [1] * 12
    assert [smtp.recipients.count(each) for each in addresses[2::3]] == [2, 2, 2, 1]


def test_a_person_whose_data_cannot_render_fails_alone_and_is_sent_once_it_is_mended(people, smtp):
    good, bad, unreachable = (
        {"id": unique(), "contacts": [email()], "data": {"plan": "gold"}} for _ in range(3)
    )
    topic = people.topic([good, bad | {"data": {}}, unreachable | {"contacts": []}])
    template = people.template(text="Your {{ recipient.data.plan }} plan costs {{ price }}")
    refused = people.request("POST", "/broadcasts", {"topics": topic, "template": template})
    assert (refused.status_code, "`price` is undefined" in refused.text) == (422, True)
    sent = broadcast(people, topics=[topic], template=template, data={"price": 5})
    assert counts(people.finished(sent)) == {"sent": 1, "failed": 1, "suppressed": 1}
    [failed] = people.call("GET", "/notifications", broadcast=sent, status="failed")["items"]
    assert (failed["to"], "recipient.data.plan" in failed["error"]) == (bad["id"], True)

    people.call("PUT", f"/templates/{template}", {"text": "A newer version"})
    people.call("POST", "/recipients", [bad])
    people.call("POST", "/dlq/replay", {"id": failed["id"]})
    [mail] = eventually(lambda: smtp.accepted_for(bad["contacts"][0]["value"]))
    assert mail.text == "Your gold plan costs 5"


@pytest.mark.parametrize(
    "text",
    [
        "{% for order in recipient.data.orders %}{{ order.title }}{% endfor %}.",
        "{% for key, value in recipient.data.totals.items() %}{{ value }}{% endfor %}.",
        "{{ recipient.data.address.city }}",
    ],
)
def test_a_trial_gets_past_a_recipients_data_to_a_fault_in_the_requests(people, text):
    body = {"topics": "nobody", "template": people.template(text=text + "{{ price }}")}
    assert "`price` is undefined" in people.request("POST", "/broadcasts", body).json()["detail"]
    assert people.request("POST", "/broadcasts", body | {"data": {"price": 1}}).status_code == 202


@pytest.mark.parametrize(
    "text",
    ["{{ recipient.data.points + 1 }}", "{% set d = recipient.data %}{{ d.plan }}", "{{ names[locale] }}"],
)
def test_a_trial_does_not_refuse_what_a_real_recipient_may_render(people, text):
    body = {"topics": "nobody", "template": people.template(text=text), "data": {"names": {"pt": "Olá"}}}
    assert people.request("POST", "/broadcasts", body).status_code == 202


def test_cancelling_its_campaign_stops_it(people, receiver):
    topic, campaign = people.topic(audience(receiver, 3)), unique()
    sent = broadcast(people, topics=topic, correlationId=campaign, sendAt=FUTURE)
    assert people.call("DELETE", "/notifications", correlationId=campaign)["cancelled"] == 3
    view = people.call("GET", f"/broadcasts/{sent}")
    assert (view["state"], counts(view)) == ("cancelled", {"cancelled": 3})


def test_an_event_with_no_message_goes_only_to_webhooks(people, receiver, smtp):
    person = people.add(address := email(), receiver.contact())
    assert counts(people.finished(broadcast(people, to=person, type="invoice.paid", data={"n": 1}))) == {
        "sent": 1
    }
    assert [(call.json["type"], call.json["data"]) for call in receiver.calls] == [("invoice.paid", {"n": 1})]
    assert not smtp.accepted_for(address["value"])


def test_a_repeat_sends_nothing_more_and_other_content_is_a_conflict(people, receiver):
    body = {"id": unique(), "topics": [people.topic(audience(receiver, 3)), "b"], "message": "Hello"}
    people.finished(people.call("POST", "/broadcasts", body)["id"])
    again = people.call("POST", "/broadcasts", body | {"topics": ["B ", body["topics"][0]]})
    assert (again["repeated"], again["total"], len(receiver.calls)) == (True, 3, 3)
    for change in ({"message": "Other"}, {"topics": ["b"]}, {"except": ["someone"]}):
        assert people.request("POST", "/broadcasts", body | change).status_code == 409


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"topics": None}, "topics: is required"),
        ({"topic": "a"}, "did you mean `topics`?"),
        ({"topics": ["a/b"]}, "no `/`"),
        ({"to": ["nobody"]}, "there is no recipient `nobody`"),
        ({"channels": ["emial"]}, "did you mean `email`?"),
        ({"channels": ["sms"]}, "not configured"),
        ({"channels": ["push"], "message": "x" * 5000}, "a push holds"),
        ({"cc": ["a@example.com"]}, "unknown field"),
        ({"template": "absent", "message": None}, "there is no template"),
    ],
)
def test_a_bad_one_is_refused_with_the_cause(people, change, cause):
    reply = people.request("POST", "/broadcasts", {"topics": ["a"], "message": "Hello"} | change)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_a_topic_exists_while_it_has_a_member(other, receiver):
    members = audience(receiver, 3)
    topic = other.topic(members)
    path = f"/topics/{topic.upper()}/recipients"
    assert other.call("POST", path, ids(members)) == {"added": 0}
    assert "`nobody`" in other.request("POST", path, ["nobody"]).json()["detail"]
    assert other.call("DELETE", path, ids(members[:1])) == {"removed": 1}
    first = other.call("GET", path, limit=1)
    assert ids(first["items"] + other.call("GET", path, cursor=first["nextCursor"])["items"]) == ids(
        members[1:]
    )
    assert {"name": topic, "members": 2} in other.call("GET", "/topics")["items"]
    other.call("DELETE", f"/topics/{topic}")
    assert topic not in [each["name"] for each in other.call("GET", "/topics")["items"]]
    assert other.request("DELETE", f"/topics/{topic}").status_code == 404
