"""The API of recipients, and notifications with `to`."""

from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook, WebhookVerificationError

from shared.features.notifications.rows import Submitter
from shared.features.recipients import changes
from shared.model.client import Client
from shared.model.errors import InvalidInputError
from shared.model.recipient import MAX_RECIPIENT_BYTES, Recipient, StoredContact
from shared.model.recipient_change import GivenContact
from tests.console.visitor import Visitor
from tests.support.people import People, email, unique
from tests.support.providers import Answer
from tests.support.receiver import HOLD
from tests.support.waiting import eventually

FCM_ERROR = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
UNREGISTERED = Answer(404, {"error": {"details": [{"@type": FCM_ERROR, "errorCode": "UNREGISTERED"}]}})


def device():
    return {"type": "push", "value": f"{unique()}:APA91b_registration"}


def contacts(people, person):
    return people.call("GET", f"/recipients/{person}")["contacts"]


def statuses(detail):
    return [detail["status"], *(each["status"] for each in detail["contacts"])]


def test_put_replaces_the_profile_and_patch_merges_and_neither_wipes_the_rest(people):
    old, phone, new = email(), device(), email()
    profile = {"name": "Ana", "locale": "pt-br", "timeZone": "europe/lisbon", "data": {"a": 1, "b": 2}}
    path = f"/recipients/{(person := people.add(old, phone, **profile))}"
    patched = people.call("PATCH", path, {"data": {"a": None, "c": 3}, "contacts": [new]})
    assert patched == profile | {
        "quietHours": None,
        "id": person,
        "timeZone": "Europe/Lisbon",
        "data": {"b": 2, "c": 3},
        "contacts": [new, phone],
    }
    assert people.call("PUT", path, {}) == patched | {"name": None, "locale": None, "data": {}}
    assert people.call("PATCH", path, {"contacts": [], "timeZone": None})["contacts"] == []


def test_an_array_saves_each_good_item_as_patch_would(people):
    known, new = people.add(address := email(), name="Ana"), unique()
    items = [
        {"id": known, "locale": "de"},
        {"id": new},
        {"id": new, "name": "B"},
        {"id": "x", "timeZone": "Mars"},
        7,
    ]
    reply = people.request("POST", "/recipients", items)
    assert [reply.status_code, *(each["code"] for each in reply.json()["results"])] == [
        207,
        200,
        201,
        200,
        422,
        422,
    ]
    saved = people.call("GET", f"/recipients/{known}")
    assert (saved["name"], saved["locale"], saved["contacts"]) == ("Ana", "de", [address])


def test_changes_at_once_all_hold(people):
    person, phones = people.add(), [device() for _ in range(8)]
    changes = [("POST", f"/recipients/{person}/contacts", each) for each in phones]
    changes += [("PATCH", f"/recipients/{person}", {"data": {f"a{n}": n}}) for n in range(8)]
    changes += [
        ("POST", "/notifications", {"to": {"id": person, "data": {f"b{n}": n}}, "type": "t"})
        for n in range(8)
    ]
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(lambda change: people.call(*change), changes))
    saved = people.call("GET", f"/recipients/{person}")
    assert (len(saved["data"]), sorted(map(str, saved["contacts"]))) == (16, sorted(map(str, phones)))


def test_a_burst_of_inline_upserts_makes_one_recipient_and_loses_no_notification(people, smtp):
    person, address = unique(), email()
    bodies = [
        {"to": {"id": person, "contacts": [address], "data": {f"k{n}": n}}, "message": "Hi"}
        for n in range(20)
    ]
    assert {code for code, _ in people.system.post_at_once([*bodies[:15], bodies[15:]])} == {202}
    [saved] = people.call("GET", "/recipients", contact=address["value"])["items"]
    assert len(saved["data"]) == 20
    eventually(lambda: len(smtp.accepted_for(address["value"])) == 20)


async def test_an_array_does_not_undo_a_change_that_overtakes_its_first_item(in_process, monkeypatch):
    runtime, person = (await in_process()).runtime, unique()
    await runtime.recipients.save("default", person, {}, replaces=True)
    address = runtime.acceptor.addressing.address

    async def address_then_rename(*arguments):
        errors = await address(*arguments)
        await runtime.recipients.save("default", person, {"name": "Ana"}, replaces=False)
        return errors

    monkeypatch.setattr(runtime.acceptor.addressing, "address", address_then_rename)
    items = [{"to": {"id": person, "data": {"last": n}}, "message": "Hi"} for n in range(3)]
    await runtime.acceptor.accept(list(map(runtime.validate, items)), Submitter(Client("default")))
    saved = await runtime.recipients.get("default", person)
    assert (saved.name, bytes(saved.data)) == ("Ana", b'{"last":2}')


def test_an_item_can_name_a_recipient_that_an_earlier_item_brings(people, smtp):
    person, address, reused = unique(), email(), unique()
    template = people.template(text="{{ recipient.name }}")
    items = [
        {"to": {"id": person, "name": "Ana", "contacts": [address]}, "template": template},
        {"id": reused, "to": person, "template": template},
        {"id": reused, "contacts": [address], "message": "Other"},
    ]
    results = people.call("POST", "/notifications", items)["results"]
    assert [each["code"] for each in results] == [202, 202, 409]
    assert [people.ended(each["id"])["message"] for each in results[:2]] == ["Ana", "Ana"]


def test_a_refused_or_repeated_notification_changes_no_recipient(people):
    person = people.add(email())
    body = {"id": unique(), "to": {"id": person, "name": "Old"}, "message": "Hi"}
    people.call("POST", "/notifications", body)
    people.call("PATCH", f"/recipients/{person}", {"name": "New"})
    refused = {"to": body["to"], "template": "missing"}
    requests = [body, body | {"message": "Other"}, refused, [refused, {"to": person, "message": "Hi"}]]
    requests += [[body, {"to": person, "message": "Hi"}], refused | {"to": {"id": (unborn := unique())}}]
    codes = [people.request("POST", "/notifications", each).status_code for each in requests]
    assert codes[1:] == [409, 422, 207, 202, 422]
    assert people.call("GET", f"/recipients/{person}")["name"] == "New"
    assert people.request("POST", "/notifications", {"to": unborn, "message": "Hi"}).status_code == 422


def test_a_device_moves_to_whoever_registers_it_and_a_dead_one_goes(people, fcm):
    phone, address = device(), email()
    first, second = people.add(phone, address), people.add(address)
    people.call("POST", f"/recipients/{second}/contacts", phone)
    assert (contacts(people, first), contacts(people, second)) == ([address], [address, phone])
    people.ended(people.send({"id": first, "contacts": [phone]}, channels=["push"]))
    assert contacts(people, second) == [address]
    fcm.script.append(UNREGISTERED)
    assert statuses(people.ended(people.send(first, channels=["push", "email"]))) == [
        "sent",
        "failed",
        "sent",
    ]
    assert contacts(people, first) == [address]


def test_the_last_item_that_gives_a_device_keeps_it_every_time(people):
    phone, address, first, last = device(), email(), unique(), people.add()
    people.call("PUT", f"/recipients/{first}", {"contacts": [address, device()]})
    for _ in range(2):
        people.call(
            "POST", "/recipients", [{"id": each, "contacts": [phone]} for each in (last, first, last)]
        )
        assert (contacts(people, first), contacts(people, last)) == ([address], [phone])


def test_a_device_that_is_registered_again_survives_a_removal_that_was_decided_before():
    given = GivenContact("push", "token", hash="hash", is_device=True)
    seen = StoredContact("push", "token", "hash", registered_at=1.0)
    before = Recipient("ana", "key", 1, (seen,))
    [again] = changes.without_registration(changes.with_contact(before, given), seen).contacts
    assert again.registered_at > seen.registered_at
    assert changes.without_registration(before, seen).contacts == ()


def test_preferences_have_a_size_limit_of_their_own():
    empty = Recipient("ana", "key", 1, name="")
    full = replace(empty, name="x" * (MAX_RECIPIENT_BYTES - len(empty.to_json())))
    unsubscribed = changes.next_version(full, replace(full, preferences={"offers": {"email": False}}))
    assert unsubscribed.version == 2
    with pytest.raises(InvalidInputError, match="The recipient would be larger"):
        changes.next_version(unsubscribed, replace(unsubscribed, locale="de"))
    with pytest.raises(InvalidInputError, match="The preferences would be larger"):
        changes.next_version(empty, replace(empty, preferences={str(n): {"sms": True} for n in range(2000)}))


def test_a_webhooks_secret_is_kept_and_rotates_with_an_overlap(people, receiver):
    first = f"whsec_{b64encode(bytes(range(24))).decode()}"
    person = people.add(receiver.contact() | {"secret": first})

    def signed_by(*secrets):
        people.ended(people.send(person))
        for secret in secrets:
            try:
                yield bool(Webhook(secret).verify(receiver.calls[-1].body, dict(receiver.calls[-1].headers)))
            except WebhookVerificationError:
                yield False

    def rotate(**fields):
        return people.call(
            "POST", f"/recipients/{person}/secret", {"value": receiver.contact()["value"], **fields}
        )

    assert (
        people.call("PUT", f"/recipients/{person}", {"contacts": [receiver.contact()]})["contacts"][0][
            "secret"
        ]
        == first
    )
    assert first not in people.request("GET", "/recipients", contact=receiver.contact()["value"]).text
    second = rotate()["secret"]
    for repeat in ({}, {"overlap": "1h"}):
        body = {"value": receiver.contact()["value"], **repeat}
        assert people.request("POST", f"/recipients/{person}/secret", body).status_code == 409
    read = people.call("GET", f"/recipients/{person}")
    assert people.call("PUT", f"/recipients/{person}", read) == read
    assert rotate(secret=second) == read["contacts"][0]
    assert list(signed_by(first, second)) == [True, True]
    assert "oldSecretUntil" not in rotate(secret=second, overlap="0s")
    assert list(signed_by(first, second)) == [False, True]
    assert "oldSecretUntil" in rotate()
    third = rotate(overlap="0s")["secret"]
    assert list(signed_by(first, second, third)) == [False, False, True]
    weak = {"contacts": [receiver.contact() | {"secret": "short"}]}
    assert people.request("PATCH", f"/recipients/{person}", weak).status_code == 422


def test_lists_are_paged_and_filtered(people):
    address, ids = email(), sorted(unique() for _ in range(3))
    topic = people.topic([{"id": each, "contacts": [address] if each != ids[0] else []} for each in ids])
    outsider = people.add(address)

    def listed(**filters):
        page = people.call("GET", "/recipients", limit=2, **filters)
        rest = page["nextCursor"] and listed(**filters | {"cursor": page["nextCursor"]})
        return [each["id"] for each in page["items"]] + (rest or [])

    assert listed(topic=topic) == ids
    assert listed(contact=address["value"].upper()) == sorted([*ids[1:], outsider])
    assert listed(contact=address["value"], topic=topic) == ids[1:]


def test_an_id_may_have_odd_characters(people):
    ids = ["auth0|5f7c", "org/1/user/2", "Ана 😀", "a+b@example.com", "100%25?#&", "o'\"\\{a,b}", "NULL"]
    topic = people.topic([{"id": each} for each in ids])
    broadcast = people.call("POST", "/broadcasts", {"topics": [topic], "to": ids, "message": "Hi"})["id"]
    people.finished(broadcast)

    def export_and_delete(person):
        path = f"/recipients/{quote(person, safe='')}"
        [sent] = people.call("GET", f"{path}/export")["notifications"]
        return people.call("GET", path)["id"], sent["to"], people.call("DELETE", path)["notifications"]

    with ThreadPoolExecutor(len(ids)) as pool:
        assert list(pool.map(export_and_delete, ids)) == [(each, each, 1) for each in ids]
    assert people.request("POST", "/recipients", [{"id": "a/export"}, {"id": ".."}]).status_code == 422


def test_no_client_reaches_anothers_recipients(people):
    other, phone, address = People(people.system, people.system.new_client(unique())), device(), email()
    path = f"/recipients/{(person := people.add(phone, address))}"
    sent = people.ended(people.send(person, channels=["email"]))
    calls = [
        ("GET", path),
        ("GET", f"{path}/export"),
        ("DELETE", path),
        ("POST", f"{path}/contacts", email()),
    ]
    assert {other.request(*each).status_code for each in calls} == {404}
    assert other.request("POST", "/notifications", {"to": person, "message": "Hi"}).status_code == 422
    assert other.request("DELETE", path, client="default").status_code == 403
    other.call("PUT", path, {"contacts": [phone, address]})
    assert other.call("GET", f"{path}/export")["notifications"] == []
    other.call("POST", "/erase", {"contact": address["value"]})
    other.call("DELETE", path)
    assert other.call("GET", "/recipients")["items"] == []
    assert (contacts(people, person), people.ended(sent["id"])) == ([phone, address], sent)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["sent", "sent", "sent", "skipped"]),
        ({"channels": ["email", "push"]}, ["sent", "sent", "skipped", "skipped"]),
        ({"strategy": "send_to_all_available"}, ["sent"] * 4),
        ({"strategy": "send_to_any_available", "isImmediate": True}, ["sent"] * 4),
    ],
)
def test_the_strategy_applies_across_channels_and_every_device_is_sent_to(people, fields, expected):
    assert statuses(people.ended(people.send(people.add(device(), device(), email()), **fields))) == expected


def test_one_device_reaches_its_channel_but_each_webhook_is_retried(people, fcm, new_receiver):
    working, flaky = new_receiver(), new_receiver(500)
    fcm.script.append(fcm.permanent)
    person = people.add(device(), device(), working.contact(), flaky.contact())
    detail = people.ended(people.send(person, strategy="send_to_all_available"))
    assert (detail["status"], sorted(statuses(detail)[1:])) == ("sent", ["failed", "sent", "sent", "sent"])
    assert (len(working.calls), len(flaky.calls)) == (1, 2)


def test_a_retry_skips_a_removed_contact_and_a_replay_reads_them_afresh(people, new_receiver, smtp):
    first, gone, new = new_receiver(HOLD), new_receiver(then=410), new_receiver()
    removed, dead = people.add(first.contact()), people.add(gone.contact())
    retried, replayed = people.send(removed), people.send(dead)
    eventually(lambda: first.calls)
    people.call("PATCH", f"/recipients/{removed}", {"contacts": [new.contact()]})
    first.release(500)
    detail = people.ended(retried)
    assert (detail["status"], detail["error"]) == ("suppressed", "the recipient no longer has this contact")
    assert people.ended(replayed)["status"] == "failed"
    people.call("PATCH", f"/recipients/{dead}", {"contacts": [new.contact()]})
    assert people.call("POST", "/dlq/replay", {"id": [replayed]})["count"] == 1
    assert people.ended(replayed)["status"] == "sent"
    assert (len(first.calls), len(gone.calls), list(new.counts())) == (1, 1, [replayed])


def test_with_nothing_to_send_to_it_is_suppressed_and_the_console_shows_why(people):
    person = people.add(email())
    detail = people.ended(people.send(person, channels=["push"]))
    assert (detail["status"], detail["deadReason"]) == ("suppressed", None)
    with Visitor(people.system.gateway.url) as visitor:
        listed = visitor.sign_in().read("/console/notifications", to=person)
        page = visitor.read("/console/notification", id=detail["id"], client="default")
    for text in (listed, page):
        assert f"Recipient {person}" in text
        assert "the recipient has no contact for push" in text


def test_type_and_url_reach_a_webhook_and_url_a_device(people, receiver, fcm):
    person, url = people.add(email(), receiver.contact(), device()), "https://shop.example/orders/7"
    assert statuses(people.ended(people.send(person, type="order.paid", url=url))) == ["sent", "sent"]
    assert (receiver.calls[0].json["type"], receiver.calls[0].json["url"]) == ("order.paid", url)
    people.ended(people.send(person, url=url, channels=["push"]))
    assert url in fcm.accepted[-1].body.decode()
    unsafe = {"to": person, "message": "Hi", "url": "javascript:alert(1)"}
    assert people.request("POST", "/notifications", unsafe).status_code == 422
