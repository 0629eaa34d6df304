"""Deleting and exporting a recipient; sensitive content; shared files; retention of broadcasts."""

import csv
import io
import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from datetime import datetime, timedelta

import pytest

from shared.db.database import Database
from shared.features.dead_letters.replay import _REPLIED_STOP
from shared.features.notifications.callbacks import CallbackStore
from shared.features.notifications.rows import Submitter
from shared.features.recipients.topics import Topics
from shared.lifecycle.expansion import Expansion
from shared.lifecycle.retention import Retention
from shared.model.client import Client
from shared.model.errors import ConflictError, NotFoundError, StoreUnavailableError
from shared.settings import DatabaseSettings
from tests.console.visitor import Visitor
from tests.features.test_privacy import FUTURE, everything_stored
from tests.support.people import People, email, unique
from tests.support.providers import Answer, TwilioStandIn
from tests.support.receiver import HOLD
from tests.support.system import SECRET_KEY
from tests.support.waiting import eventually, run
from worker.jobs.callbacks import Callbacks
from worker.jobs.retention import _prune_once

SUBMITTER = Submitter(Client("default"))


def file(text):
    return [{"filename": "a.txt", "content": b64encode(text.encode()).decode()}]


def uses(people, text):
    return [row[0] for row in people.system.sql("SELECT uses FROM files WHERE content = $1", text.encode())]


def on_database(people, action):
    async def act():
        async with aclosing(Database(DatabaseSettings(database_url=people.system.database_url))) as database:
            return await action(database)

    return run(act())


def prune(people, retention=0):
    on_database(people, lambda database: _prune_once(Retention(database), retention))


def status(people, sent):
    return people.call("GET", f"/notifications/{sent}")["status"]


def plain(people, contact, **fields):
    return people.call("POST", "/notifications", {"contacts": [contact], "message": "Hello", **fields})["id"]


def set_preferences(runtime, person, preferences):
    def apply(old):
        return old.__replace__(preferences=preferences)

    return runtime.recipients.change("default", person, apply)


def test_delete_leaves_no_trace_and_spares_what_is_shared(people, smtp):
    own, former, shared, text = email(), email(), email(), unique("file")
    person, other = people.add(former, name="Private Name", data={"a": "private"}), people.add(shared)
    smtp.always("RCPT", f"550 5.1.1 <{former['value']}> is unknown", to=former["value"])
    dead = people.ended(people.send(person, message="Private words", attachments=file(text)))["id"]
    people.call("PATCH", f"/recipients/{person}", {"contacts": [own, shared]})
    topic, left = people.topic([{"id": person}, {"id": other}]), people.topic([{"id": person}])
    people.call("DELETE", f"/topics/{left}")
    body = {"topics": [topic], "message": "For all", "attachments": file(text)}
    done = people.finished(people.call("POST", "/broadcasts", body | {"to": [person]})["id"])
    people.call("POST", "/broadcasts", body | {"except": [person], "sendAt": FUTURE})
    people.call("POST", "/suppressions", own | {"category": "offers", "detail": "private note"})
    pending = [
        people.send(person, message="Private code", sensitive=True, sendAt=FUTURE),
        plain(people, own, message="Private words", sendAt=FUTURE),
    ]
    spared = [people.send(other, cc=own["value"], sendAt=FUTURE), plain(people, shared, sendAt=FUTURE)]

    erased = people.call("DELETE", f"/recipients/{person}")

    assert erased == {"notifications": 5, "cancelled": 2, "deadLetters": 1}
    stored = everything_stored(people.system).lower()
    assert [each for each in (person, own["value"], former["value"], "private") if each in stored] == []
    assert [status(people, each) for each in pending + spared] == ["cancelled"] * 2 + ["scheduled"] * 2
    assert dead not in [message.message_id for message in people.system.queues.browse("dlq")]
    assert people.call("GET", f"/broadcasts/{done['id']}") == done
    [kept] = people.call("GET", "/notifications", broadcast=done["id"], to=other)["items"]
    assert (people.ended(kept["id"])["message"], uses(people, text)) == ("For all", [2])
    assert people.request("DELETE", f"/recipients/{person}").status_code == 404
    assert people.request("PUT", f"/recipients/{person}", {}).status_code == 201
    new = people.call("GET", f"/recipients/{person}/export")
    assert (new["topics"], new["notifications"], new["contacts"]) == ([], [], [])


def test_delete_spares_the_notifications_of_a_former_holder_of_the_address(people):
    first = people.add(address := email())
    sent = people.ended(people.send(first))
    people.call("PATCH", f"/recipients/{first}", {"contacts": []})
    people.call("DELETE", f"/recipients/{people.add(address)}")
    assert people.ended(sent["id"]) == sent


def test_delete_moves_a_broadcasts_cursor_without_changing_who_is_reached(people):
    ids = sorted(unique() for _ in range(4))
    body = {"topics": [people.topic([{"id": each} for each in ids])], "message": "Hi", "sendAt": FUTURE}
    sent = people.call("POST", "/broadcasts", body)["id"]
    # With no due time, no worker takes it over.
    start = "UPDATE broadcasts SET starts_at = now(), due_at = NULL WHERE id = $1 RETURNING key::text"
    [(key,)] = people.system.sql(start, sent)

    async def expand_and_pause(database):
        await Expansion(database).expand(key, 2)
        await database.fetch("UPDATE broadcasts SET state = 'paused', due_at = NULL WHERE id = $1", sent)

    on_database(people, expand_and_pause)
    people.call("DELETE", f"/recipients/{ids[1]}")
    assert ids[1] not in everything_stored(people.system)
    people.call("POST", f"/broadcasts/{sent}/resume")
    assert people.finished(sent)["total"] == 4
    reached = [each["to"] for each in people.call("GET", "/notifications", broadcast=sent)["items"]]
    assert reached == [ids[3], ids[2], None, ids[0]]


def test_delete_beside_sends_and_broadcasts_leaves_nothing(people):
    person, address = unique(), email()
    topic = people.topic([{"id": person, "contacts": [address]}])

    def keep_posting(path, body):
        while not deleting.done():
            people.request("POST", path, body | {"message": "Hi"})

    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(people.call, "DELETE", f"/recipients/{person}")
        posting = [
            pool.submit(keep_posting, "/notifications", {"to": person, "sendAt": FUTURE}),
            pool.submit(keep_posting, "/broadcasts", {"topics": [topic]}),
        ]
    for each in (deleting, *posting):
        each.result()
    stored = everything_stored(people.system)
    assert (person in stored, address["value"] in stored) == (False, False)


async def test_an_acceptance_that_a_deletion_overtakes_erases_itself(in_process, receiver, monkeypatch):
    local, person = await in_process(allowed_networks="127.0.0.0/8"), unique()
    runtime = local.runtime
    await runtime.recipients.save("default", person, {"contacts": [receiver.contact()]}, replaces=True)
    address = runtime.acceptor.addressing.address

    async def address_then_delete(*arguments):
        errors = await address(*arguments)
        await runtime.deletion.delete("default", person)
        return errors

    monkeypatch.setattr(runtime.acceptor.addressing, "address", address_then_delete)
    await runtime.acceptor.accept_one(runtime.validate({"to": person, "message": "Hi"}), SUBMITTER)
    assert await local.sql("SELECT 1 FROM notifications WHERE body ~ $1 OR recipient = $1", person) == []


@pytest.mark.parametrize("cut_at", ["delete", "leave_audiences"])
async def test_delete_keeps_opt_outs_and_drops_callbacks_even_if_cut_short(
    in_process, migrated, receiver, monkeypatch, cut_at
):
    local = await in_process(
        allowed_networks="127.0.0.0/8", callback_url=receiver.url, public_url=receiver.url
    )
    runtime, person = local.runtime, unique()
    own, shared = (receiver.contact(f"/{unique()}") for _ in range(2))
    for each, contacts in ((person, [own, shared]), (unique(), [shared])):
        await runtime.recipients.save("default", each, {"contacts": contacts}, replaces=True)
    await set_preferences(runtime, person, {"offers": {"webhook": False}})
    client = Client("default", callback_url=receiver.url)
    job = Callbacks(
        CallbackStore(runtime.database),
        runtime.acceptor,
        (),
        client,
        runtime.preferences,
        runtime.digest_items,
    )
    await job.accept_due(10)
    assert await local.sql("SELECT 1 FROM notifications WHERE body ~ $1", person)
    preferences = {
        "offers": {"webhook": False},
        "*": {"webhook": False},
        "news": {"webhook": True, "sms": False},
    }
    await set_preferences(runtime, person, preferences)

    async def fail(*_):
        raise StoreUnavailableError

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):
        patch.setattr(runtime.deletion.store, cut_at, fail)
        await runtime.deletion.delete("default", person)
    with suppress(NotFoundError):
        await runtime.deletion.delete("default", person)

    assert person not in everything_stored(migrated)
    kept = "SELECT category, address, reason FROM suppressions WHERE address_hash = $1::text::uuid ORDER BY 1"
    of_own, of_shared = [
        list(map(tuple, await local.sql(kept, runtime.channels["webhook"].address_hash(each["value"]))))
        for each in (own, shared)
    ]
    assert (of_own, of_shared) == ([(name, "[erased]", "unsubscribed") for name in ("*", "offers")], [])
    assert (await local.deliver(await local.accept(own, category="bills"))).status == "suppressed"


def test_export_has_all_that_is_theirs_and_nothing_else(people, receiver):
    own, shared = email(), email()
    person, other = people.add(own, shared, receiver.contact(), name="Ana", data={"a": 1}), people.add(shared)
    topic = people.topic([{"id": person}, {"id": other}])
    people.call("POST", "/suppressions", own | {"category": "offers"})
    body = {
        "topics": [topic],
        "template": people.template(text="Hi, {{ recipient.name }}"),
        "except": [other],
    }
    broadcast = people.finished(people.call("POST", "/broadcasts", body)["id"])["id"]
    people.send(person, message="Code 602214", sensitive=True, sendAt=FUTURE)
    plain(people, own, message="Plain", sendAt=FUTURE)
    plain(people, shared, cc=own["value"], sendAt=FUTURE)
    people.send(other, sendAt=FUTURE)

    reply = people.request("GET", f"/recipients/{person}/export")

    data = reply.json()
    assert (data["name"], data["data"], data["topics"], data["preferences"]) == ("Ana", {"a": 1}, [topic], {})
    assert data["contacts"] == [own, shared, receiver.contact()]
    assert [(each["value"], each["category"]) for each in data["optOuts"]] == [(own["value"], "offers")]
    shown = [(each["message"], len(each["attempts"])) for each in data["notifications"]]
    assert (shown, "602214" in reply.text) == ([("", 0), ("Hi, Ana", 2), ("Plain", 0)], False)
    assert people.request("GET", f"/recipients/{unique()}/export").status_code == 404
    table = people.request("GET", "/audit", format="csv").content.decode("utf-8-sig")
    assert (person, broadcast) in {
        (row["to"], row["broadcast"]) for row in csv.DictReader(io.StringIO(table))
    }


def test_erase_takes_the_contact_from_recipients(people):
    address, kept = email(), email()
    first, second = people.add(address, kept), people.add(address)
    people.send(first, sendAt=FUTURE)
    plain(people, kept, cc=address["value"], sensitive=True, sendAt=FUTURE)
    erased = json.loads(people.system.cli("erase", address["value"].upper(), "--yes", "--json").stdout)
    assert erased == {"notifications": 2, "cancelled": 1, "deadLetters": 0, "recipients": 2}
    assert [people.call("GET", f"/recipients/{each}")["contacts"] for each in (first, second)] == [[kept], []]
    assert address["value"] not in everything_stored(people.system)


def test_erase_keeps_a_recipients_opt_out_and_takes_the_address_from_their_data(people):
    value = (address := email())["value"]
    others = [f"jo.{value}", 1.5, None, True, ""]
    data = {"login": value.upper(), "a": {"b": [f"Ana <{value}>", *others], value: 1}}
    person = people.add(address, data=data)
    people.call("PATCH", f"/recipients/{person}/preferences", {"offers": {"email": False}})
    people.call("POST", "/erase", {"contact": value})
    assert people.call("GET", f"/recipients/{person}")["data"] == {"a": {"b": others}}
    [kept] = people.call("GET", "/suppressions", contact=value)["items"]
    assert (kept["value"], kept["category"]) == ("[erased]", "offers")
    again = people.add(address)
    ended = [people.ended(people.send(again, category=each))["status"] for each in ("offers", "news")]
    assert ended == ["suppressed", "sent"]


def test_an_array_creates_a_deleted_id_again_as_a_new_person(people):
    path = f"/recipients/{(person := people.add(email(), name='Ana'))}"
    people.call("PATCH", f"{path}/preferences", {"offers": {"email": False}})
    people.call("DELETE", path)
    [result] = people.call("POST", "/recipients", [{"id": person, "contacts": [address := email()]}])[
        "results"
    ]
    new = people.call("GET", f"{path}/export")
    assert (result["code"], new["name"], new["contacts"], new["preferences"]) == (201, None, [address], {})


def test_erasing_a_former_address_spares_what_went_to_the_new_one(people):
    person = people.add(former := email())
    sent = people.send(person, sendAt=FUTURE)
    people.call("PATCH", f"/recipients/{person}", {"contacts": [email()]})
    people.system.sql("UPDATE states SET due_at = now() WHERE key = $1::text::uuid", sent)
    assert people.ended(sent)["status"] == "sent"
    assert people.call("POST", "/erase", {"contact": former["value"]})["notifications"] == 0


def test_retention_keeps_a_broadcasts_counts_until_its_last_notification_goes(people, new_receiver):
    text, gone = unique("file"), new_receiver(then=410)
    topic = people.topic([{"id": unique(), "contacts": each} for each in ([email()], [], [gone.contact()])])
    body = {"topics": [topic], "message": "Hi", "attachments": file(text)}
    done = people.finished(people.call("POST", "/broadcasts", body)["id"])
    waiting = people.call("POST", "/broadcasts", body | {"sendAt": FUTURE})["id"]

    prune(people)
    [dead] = people.call("GET", "/notifications", broadcast=done["id"])["items"]
    assert people.call("GET", f"/broadcasts/{done['id']}") == done
    assert [done["counts"][each] for each in ("sent", "suppressed", "failed")] == [1, 1, 1]
    assert (people.call("GET", f"/broadcasts/{waiting}")["state"], uses(people, text)) == ("scheduled", [2])

    people.call("DELETE", f"/notifications/{dead['id']}")
    people.call("DELETE", f"/broadcasts/{waiting}")
    prune(people)
    codes = [people.request("GET", f"/broadcasts/{each}").status_code for each in (done["id"], waiting)]
    assert (codes, uses(people, text)) == ([404, 404], [])


def test_retention_leaves_a_broadcast_that_is_under_way(people, new_receiver):
    slow = new_receiver(HOLD)
    audience = [people.add(), people.add(slow.contact())]
    sent = people.call("POST", "/broadcasts", {"to": audience, "message": "Hi"})["id"]
    eventually(lambda: people.call("GET", f"/broadcasts/{sent}")["counts"]["suppressed"])
    prune(people)
    slow.release()
    assert [people.finished(sent)["counts"][each] for each in ("sent", "suppressed")] == [1, 1]


def test_a_past_membership_stays_only_while_a_broadcast_needs_it(people):
    needed, unneeded, present = (people.topic([{"id": unique()}]) for _ in range(3))
    sent = people.call("POST", "/broadcasts", {"topics": [needed], "message": "Hi", "sendAt": FUTURE})["id"]
    people.call("POST", f"/broadcasts/{sent}/pause")
    sql = people.system.sql
    sql("UPDATE broadcasts SET starts_at = now() - interval '2 h' WHERE id = $1", sent)
    sql(
        "UPDATE topic_members SET removed_at = now() - interval '1 h' WHERE topic IN ($1, $2)",
        needed,
        unneeded,
    )
    on_database(people, lambda database: Topics(database).prune())
    assert [
        people.system.count("topic_members WHERE topic = $1", each) for each in (needed, unneeded, present)
    ] == [
        1,
        0,
        1,
    ]


def test_a_file_is_stored_once_for_each_client_and_counts_its_uses(people):
    text, addresses = unique("file"), [email(), email()]
    bodies = [
        {"id": unique(), "contacts": [addresses[n % 2]], "message": "Hi", "attachments": file(text) * 2}
        for n in range(6)
    ]
    people.system.post_at_once([*bodies, bodies, *bodies, bodies[::-1]])
    other = People(people.system, people.system.new_client(unique()))
    other.call("POST", "/notifications", bodies[1] | {"sendAt": FUTURE})
    assert sorted(uses(people, text)) == [2, 12]
    assert {people.ended(each["id"])["status"] for each in bodies} == {"sent"}
    people.call("POST", "/erase", {"contact": addresses[0]["value"]})
    assert sorted(uses(people, text)) == [2, 6]
    prune(people)
    assert uses(people, text) == [2]


def test_a_large_template_in_an_array_is_stored_unrendered_and_shown_rendered(people, smtp):
    name, address = people.template(text="{{ n }}" + " word" * 5000), email()
    items = [{"id": unique(), "contacts": [address], "template": name, "data": {"n": n}} for n in range(2)]
    people.call("POST", "/notifications", items)
    people.call("PUT", f"/templates/{name}", {"text": "Changed"})
    expected = [f"{n}{' word' * 5000}" for n in range(2)]
    assert [people.ended(each["id"])["message"] for each in items] == expected
    assert sorted(each.text for each in smtp.accepted_for(address["value"])) == expected
    assert all(len(people.system.row(each["id"])["body"]) < 1000 for each in items)
    assert {each["repeated"] for each in people.call("POST", "/notifications", items)["results"]} == {True}


def everything_shown(people, ids):
    system = people.system
    paths = ["/notifications", "/audit", "/dlq", "/dlq/causes", "/suppressions"]
    texts = [system.api.get(path).raise_for_status().text for path in paths]
    with Visitor(system.gateway.url) as visitor:
        visitor.sign_in()
        texts += [visitor.read(f"/console/{page}") for page in ("notifications", "letters")]
        for each in ids:
            texts += [system.api.get(f"/{kind}/{each}").text for kind in ("notifications", "dlq")]
            texts.append(page := visitor.read("/console/notification", id=each, client="default"))
            assert "is sensitive" in page
    texts += [message.body.decode() + str(message.headers) for message in system.queues.browse("dlq")]
    return "\n".join([*texts, *(service.log.read_text() for service in system.services)])


def test_sensitive_content_is_gone_however_it_ends(people, smtp, new_receiver):
    code, address = unique("code"), email()
    content = {"message": code, "subject": code, "data": {"code": code}, "url": f"/{code}", "sensitive": True}
    templated = {"template": people.template(text="{{ code }}"), "data": {"code": code}}
    quoting = new_receiver((500, {}, code), then=(200, {}, code))
    refusing = new_receiver(then=(410, {}, code))
    attached = [{"filename": f"{code}.txt", "content": b64encode(code.encode()).decode()}]
    cases = [
        ("sent", content | {"contacts": [address], "attachments": attached, "html": f"<p>{code}</p>"}),
        ("sent", content | {"contacts": [address], "isImmediate": True}),
        ("sent", templated | {"contacts": [address], "sensitive": True}),
        ("sent", templated | {"to": people.add(address), "category": people.category(sensitive=True)}),
        ("sent", content | {"contacts": [quoting.contact()]}),
        ("suppressed", content | {"to": people.add()}),
        ("failed", content | {"contacts": [refusing.contact("/a")], "isImmediate": True}),
        ("expired", content | {"contacts": [address], "sendAt": FUTURE}),
        ("cancelled", content | {"contacts": [address], "sendAt": FUTURE, "attachments": attached}),
        ("cancelled", content | {"contacts": [refusing.contact("/b")]}),
        ("failed", content | {"contacts": [refusing.contact("/c")], "attachments": None}),
    ]
    ids = [unique() for _ in cases]
    reply = people.request(
        "POST", "/notifications", [{"id": i} | c for i, (_, c) in zip(ids, cases, strict=True)]
    )
    assert code not in reply.text
    people.system.sql("UPDATE states SET expires_at = now() WHERE key = $1", people.system.row(ids[7])["key"])
    for each in ids[9:]:
        people.system.dead_messages(each)
    assert code not in everything_shown(people, ids)
    for each in ids[8:10]:
        people.call("DELETE", f"/notifications/{each}")
    people.call("POST", "/dlq/discard", {"id": ids[10:]})

    assert [people.ended(each)["status"] for each in ids] == [status for status, _ in cases]
    stored = everything_stored(people.system)
    assert (code in stored, code.encode().hex() in stored) == (False, False)
    mails = smtp.accepted_for(address["value"])
    assert [each.text for each in mails] == [code] * 4
    assert [part.get_filename() for each in mails for part in each.message.iter_attachments()] == [
        f"{code}.txt"
    ]
    assert [code in call.body.decode() for call in quoting.calls] == [True, True]


def test_a_sensitive_dead_letter_can_be_replayed_until_it_expires(people, new_receiver):
    code, receiver = unique("code"), new_receiver(410, 410)
    replayed, left = (
        plain(people, receiver.contact(f"/{n}"), message=code, sensitive=True) for n in range(2)
    )
    dead = [people.ended(each) for each in (replayed, left)][1]
    life = datetime.fromisoformat(dead["expiresAt"]) - datetime.fromisoformat(dead["createdAt"])
    assert abs(life - timedelta(hours=24)) < timedelta(seconds=5)
    people.call("POST", "/dlq/replay", {"id": [replayed], "liftSuppressions": True})
    assert people.ended(replayed)["status"] == "sent"
    assert code in receiver.calls[2].body.decode()
    key = people.system.row(left)["key"]
    assert people.system.sql(
        "UPDATE sensitive_contents SET expires_at = now() WHERE key = $1 RETURNING 1", key
    )
    eventually(lambda: not people.system.count("sensitive_contents WHERE body ~ $1", code))


async def test_a_sensitive_repeat_is_recognised_after_the_key_is_rotated(in_process, receiver):
    body = {"id": unique(), "contacts": [receiver.contact()], "message": "Code 271828", "sensitive": True}
    answers = []
    for keys, change in ((SECRET_KEY, {}), (f"a-new-root-of-signatures,{SECRET_KEY}", {"message": "Code 1"})):
        runtime = (await in_process(secret_key=keys, allowed_networks="127.0.0.0/8")).runtime
        answers += await runtime.acceptor.accept(
            [runtime.validate(body), runtime.validate(body | change)], SUBMITTER
        )
    assert [each.repeated for each in answers[:3]] == [False, True, True]
    assert isinstance(answers[3], ConflictError)


async def test_a_stop_is_still_known_when_the_reply_is_not_kept(in_process):
    with TwilioStandIn() as twilio:
        local = await in_process(**twilio.settings)
        twilio.script.append(Answer(400, {"code": 21610, "message": "Not sent: Code 161803"}))
        await local.deliver(await local.accept(twilio.contact, message="Code 161803", sensitive=True))
    [(detail,)] = await local.sql("SELECT detail FROM suppressions WHERE channel = 'sms'")
    assert (_REPLIED_STOP in detail, "161803" in detail) == (True, False)


def test_a_sensitive_queue_message_has_no_content(new_system, receiver):
    system = new_system().start(workers=0)
    system.send(receiver.contact(), message="Code 314159", data={"code": 314159}, sensitive=True)
    [message] = eventually(lambda: system.queues.browse("notifications"))
    assert (json.loads(message.body)["sensitive"], b"314159" in message.body) == (True, False)
