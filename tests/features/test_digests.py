"""Digests, through the API."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.people import People, email, quiet_now, unique
from tests.support.receiver import HOLD
from tests.support.waiting import eventually

LONG = {"window": "1h"}
ITEMS = "digest_items WHERE series LIKE (SELECT key FROM recipients WHERE id = $1) || ' %'"


def close(people, person):
    """As if the person's windows had opened a day ago."""
    people.system.sql(
        "UPDATE digest_items SET joins_at = joins_at - interval '25h', due_at = now()"
        f" WHERE key IN (SELECT key FROM {ITEMS} AND digest IS NULL)",
        person,
    )


def bodies(receiver):
    return [json.loads(call.body) for call in list(receiver.calls)]


def listed(body):
    return [item["id"] for item in body["data"]["items"]]


def test_items_wait_and_then_take_their_digests_status(people, smtp, receiver):
    person, category = people.add(address := email()), people.category(label="Comments", digest=LONG)
    body = {"to": person, "category": category, "callbackUrl": receiver.url}
    template = people.template(subject="By {{ who }}", text="For {{ recipient.id }}")
    first = people.call("POST", "/notifications", body | {"message": "One\nmore", "url": "/t/1"})
    second = people.send(**body, template=template, data={"who": "B"})
    cancelled, expired = people.send(**body), people.send(**body, expiresAt="2100-01-01T00:00:00Z")
    assert first["status"] == people.get(second)["status"] == "scheduled"
    assert people.call("DELETE", f"/notifications/{cancelled}")["status"] == "cancelled"
    people.system.sql("UPDATE states SET expires_at = now() WHERE key = $1::text::uuid", expired)
    close(people, person)

    items = [people.ended(each) for each in (first["id"], second, cancelled, expired)]
    digest = people.get(items[0]["digestId"])
    assert [(each["status"], each["digestId"]) for each in items] == [
        *[("sent", digest["id"])] * 2,
        ("cancelled", None),
        ("expired", None),
    ]
    [mail] = smtp.accepted_for(address["value"])
    assert mail.message["Subject"] == digest["subject"] == "Comments (2)"
    assert mail.text.splitlines() == ["- One", "  more", "  /t/1", "- By B", f"  For {person}"]
    eventually(lambda: len(receiver.calls) == 4)
    assert {
        each["data"]["id"]: (each["data"]["status"], each["data"].get("digestId"))
        for each in bodies(receiver)
    } == {each["id"]: (each["status"], each["digestId"]) for each in items}
    refusal = people.request("DELETE", f"/notifications/{second}")
    assert (refusal.status_code, digest["id"] in refusal.text) == (409, True)


def test_only_alike_items_of_one_person_merge(people, receiver):
    category = people.category(digest=LONG)
    one, two = (people.add(receiver.contact()) for _ in range(2))
    alike = [
        [people.send(person, category=category, **fields) for _ in range(2)]
        for person, fields in (
            (one, {}),
            (two, {}),
            (one, {"digestKey": "ticket-1"}),
            (one, {"digestKey": 2}),
            (one, {"channels": ["webhook", "email"]}),
            (one, {"strategy": "send_to_all_available"}),
            (one, {"digestKey": "Ticket-1"}),
        )
    ]
    lone = people.send(one, category=category, digestKey="lone")
    emptied = people.send(one, category=category, digestKey="emptied")
    people.call("DELETE", f"/notifications/{emptied}")
    file = [{"filename": "a.txt", "content": "YQ=="}]
    apart = [
        people.send(one, category=category, **each) for each in ({"isImmediate": True}, {"attachments": file})
    ]
    assert [people.ended(each)["status"] for each in apart] == ["sent", "sent"]
    close(people, one)
    close(people, two)

    assert (people.ended(lone)["status"], people.get(lone)["digestId"]) == ("sent", None)
    eventually(lambda: len(receiver.calls) == len(alike) + 3)
    assert sorted(listed(each) for each in bodies(receiver) if each["data"]) == sorted(alike)
    eventually(lambda: not people.system.count(f"{ITEMS} AND digest IS NULL", one))


def test_a_window_closes_by_itself_and_takes_in_what_was_scheduled_or_broadcast(people, receiver):
    person, category = people.add(receiver.contact()), people.category(digest={"window": "2s"})
    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    later = people.send(person, category=category, sendAt="2100-01-01T00:00:00Z")
    body = {"to": person, "category": category, "message": "Hello", "sendAt": soon}
    sent = [each["id"] for each in people.call("POST", "/notifications", [body, body])["results"]]
    broadcast = people.call("POST", "/broadcasts", {"to": [person], "category": category, "message": "All"})[
        "id"
    ]

    assert people.finished(broadcast)["counts"]["sent"] == 1
    assert [people.ended(each)["status"] for each in sent] == ["sent", "sent"]
    [digest] = bodies(receiver)
    assert sorted(item["message"] for item in digest["data"]["items"]) == ["All", "Hello", "Hello"]
    assert people.get(later)["status"] == "scheduled"


def test_the_first_goes_at_once_and_opens_the_window(people, receiver):
    person = people.add(receiver.contact())
    category = people.category(digest=LONG | {"firstAtOnce": True})
    first = people.send(person, category=category)
    assert people.ended(first)["status"] == "sent"
    rest = [people.send(person, category=category) for _ in range(2)]
    eventually(lambda: people.system.count(f"{ITEMS} AND due_at > now()", person) == 3)
    close(people, person)
    people.ended(rest[0])
    again = people.ended(people.send(person, category=category))["id"]
    assert [listed(each) if each["data"] else each["id"] for each in bodies(receiver)] == [first, rest, again]


def test_a_template_gets_the_count_and_a_hundred_items(people, smtp):
    text = "{{ count }} {{ items|length }} {{ items[0].data.n }} {{ items[99].message }} {{ recipient.name }}"
    category = people.category(digest=LONG | {"template": people.template(text=text)})
    person = people.add(address := email(), name="N")
    items = [{"to": person, "category": category, "message": f"m{n}", "data": {"n": n}} for n in range(130)]
    last = people.call("POST", "/notifications", items)["results"][-1]["id"]
    close(people, person)
    assert people.ended(last)["status"] == "sent"
    assert [each.text for each in smtp.accepted_for(address["value"])] == ["130 100 0 m99 N"]


@pytest.mark.parametrize("template", [{"text": "{{ missing.name }}"}, None])
def test_without_a_working_template_each_channel_gets_a_list_that_fits(people, smtp, fcm, template):
    name = people.template(**template) if template else "unknown"
    category = people.category(digest=LONG | {"template": name}, strategy="send_to_all_available")
    person = people.add(address := email(), device := {"type": "push", "value": unique()})
    items = [{"to": person, "category": category, "message": f"{n:03} " * 25} for n in range(130)]
    last = people.call("POST", "/notifications", items)["results"][-1]["id"]
    close(people, person)
    digest = people.get(people.ended(last)["digestId"])
    assert [each["status"] for each in digest["contacts"]] == ["sent", "sent"]
    assert "template-failed" in [each["type"] for each in digest["events"]]
    lines = smtp.accepted_for(address["value"])[0].text.splitlines()
    assert (len(lines), lines[-1]) == (101, "… and 30 more")
    [pushed] = [call for call in fcm.calls if device["value"].encode() in call.body]
    lines = json.loads(pushed.body)["message"]["notification"]["body"].splitlines()
    assert lines[-1] == f"… and {131 - len(lines)} more"


def test_only_the_digest_is_a_dead_letter_and_its_replay_updates_its_items(people, new_receiver):
    broken = new_receiver(then=400)
    person, category = people.add(broken.contact()), people.category(digest=LONG)
    items = [people.send(person, category=category, expiresAt="2100-01-01T00:00:00Z") for _ in range(3)]
    close(people, person)
    failed = [people.ended(each) for each in items]
    digest = people.get(failed[0]["digestId"])
    assert {(each["status"], each["deadReason"], each["error"]) for each in failed} == {
        ("failed", None, digest["error"])
    }
    assert digest["deadReason"]

    people.system.sql("UPDATE states SET expires_at = now() WHERE key = $1::text::uuid", items[2])
    broken.then = 200
    assert people.call("POST", "/dlq/replay", {"id": [digest["id"]]})["count"] == 1
    eventually(lambda: [people.get(each)["status"] for each in items] == ["sent", "sent", "failed"])
    assert listed(bodies(broken)[-1]) == items[:2]


def test_an_item_that_expires_or_is_cancelled_before_a_retry_is_left_out(people, new_receiver):
    held = new_receiver(HOLD)
    person, category, campaign = people.add(held.contact()), people.category(digest=LONG), unique()
    items = [people.send(person, category=category, correlationId=each) for each in (campaign, "", "")]
    close(people, person)
    eventually(lambda: held.calls)
    assert people.call("DELETE", "/notifications", correlationId=campaign)["onTheirWay"] == 1
    people.system.sql("UPDATE states SET expires_at = now() WHERE key = $1::text::uuid", items[1])
    held.release(503)
    assert [people.ended(each)["status"] for each in items] == ["cancelled", "expired", "sent"]
    assert list(map(listed, bodies(held))) == [items, items[2:]]


def test_a_digest_stays_open_through_quiet_hours_and_follows_a_changed_zone(people, smtp):
    at = f"{datetime.now(UTC) + timedelta(hours=6):%H:%M}"
    person, category = (
        people.add(address := email(), quietHours=quiet_now()),
        people.category(digest={"at": at}),
    )
    items = [people.send(person, category=category) for _ in range(2)]

    def hours_left():
        query = f"SELECT DISTINCT round(date_part('epoch', due_at - now()) / 3600) FROM {ITEMS}"
        return [row[0] for row in people.system.sql(query, person)]

    eventually(lambda: hours_left() == [6])
    people.call("PATCH", f"/recipients/{person}", {"timeZone": "Etc/GMT-3"})
    eventually(lambda: hours_left() == [3])
    people.call("PATCH", f"/recipients/{person}", {"timeZone": None})
    eventually(lambda: hours_left() == [6])
    close(people, person)
    eventually(lambda: hours_left() == [2])
    items.append(people.send(person, category=category))
    people.call("PATCH", f"/recipients/{person}", {"quietHours": None})
    assert len({people.ended(each)["digestId"] for each in items}) == 1
    assert len(smtp.accepted_for(address["value"])) == 1


def test_a_changed_rule_applies_to_an_open_digest(people, receiver):
    person, category = people.add(receiver.contact()), people.category(digest=LONG)
    items = [people.send(person, category=category) for _ in range(2)]
    people.call("PUT", f"/categories/{category}", {"digest": {"window": "1ms"}})
    people.ended(items[0])
    assert list(map(listed, bodies(receiver))) == [items]


def test_an_item_that_cannot_render_leaves_its_digest_even_in_a_replay(people, new_receiver):
    broken, template = new_receiver(then=500), people.template(text="{{ recipient.data.plan }}")
    person, category = people.add(broken.contact(), data={"plan": "pro"}), people.category(digest=LONG)
    items = [people.send(person, category=category, **each) for each in ({"template": template}, {}, {})]
    close(people, person)
    digest = people.ended(items[0])["digestId"]
    people.call("PATCH", f"/recipients/{person}", {"data": None})
    broken.then = 200
    people.call("POST", "/dlq/replay", {"id": [digest]})
    alone = eventually(lambda: (found := people.get(items[0]))["deadReason"] and found)
    assert (alone["digestId"], "plan" in alone["error"]) == (None, True)
    eventually(lambda: people.get(items[1])["status"] == "sent")
    assert listed(bodies(broken)[-1]) == items[1:]


def test_a_digests_escalation_ends_once_all_its_items_have_been_seen(people, receiver):
    rules = {"digest": LONG, "channels": ["inbox", "webhook"], "strategy": "send_until_seen"}
    person, category = people.add(receiver.contact()), people.category(**rules)
    items = [people.send(person, category=category) for _ in range(2)]
    close(people, person)
    digest = people.ended(items[0])["digestId"]
    for item, goes_on in zip(items, (True, False), strict=True):
        people.call("POST", f"/notifications/{item}/seen")
        assert bool(people.get(digest)["nextStepAt"]) is goes_on


def test_deleting_a_person_erases_open_items_and_a_digest_under_way(people, new_receiver):
    busy, secret = new_receiver(then=(429, {"Retry-After": "600"})), unique()
    person, category = people.add(busy.contact()), people.category(digest=LONG, channels=["inbox", "webhook"])
    items = [people.send(person, category=category, message=secret) for _ in range(2)]
    close(people, person)
    eventually(lambda: busy.calls)
    items.append(people.send(person, category=category, message=secret))
    assert secret in people.inbox(person)[0]
    people.call("DELETE", f"/recipients/{person}")
    assert [people.ended(each)["status"] for each in items] == ["sent", "sent", "cancelled"]
    assert not people.system.count("notifications WHERE strpos(body, $1) > 0", secret)
    assert not people.system.count("inbox_items WHERE strpos(message, $1) > 0", secret)


def test_each_item_lands_in_exactly_one_digest_among_several_processes(new_system, new_receiver):
    system, receiver, noise = new_system(retention="1s").start(workers=2), new_receiver(), new_receiver()
    people, urls = People(system), [system.gateway.url, system.launch("gateway").ready().url]
    category = people.category(digest={"window": "100ms"})
    everyone = [people.add(receiver.contact(f"/{n}")) for n in range(4)]
    system.send_many(noise.contact(), 500, system.new_client("noisy"))
    sent, cancelled = [], set()
    for round_number in range(12):
        items = [{"id": unique(), "to": each, "category": category, "message": "Hi"} for each in everyone * 8]
        assert {code for code, _ in system.post_at_once(items, urls)} == {202}
        sent += [each["id"] for each in items]
        cancelled |= {
            each for each in sent[-32::8] if people.request("DELETE", f"/notifications/{each}").is_success
        }
        if round_number == 6:
            system.workers[0].stop()
            system.workers[0].start()
    system.wait_until_finished()

    arrived = Counter(
        item for each in bodies(receiver) for item in (listed(each) if each["data"] else [each["id"]])
    )
    assert cancelled
    assert arrived == dict.fromkeys(set(sent) - cancelled, 1)
    assert len(receiver.calls) < len(sent) / 3
    eventually(lambda: not system.count("digest_items") + system.count("states"))


async def test_a_series_that_does_not_fit_into_one_statement_with_others_is_closed_whole_by_the_next(
    in_process,
):
    process = await in_process(secret_key="k")
    await process.runtime.categories.save("default", "long", {"digest": LONG})
    for person in "abc":
        await process.accept(to={"id": person}, category="long", contacts=None)
    await process.sql(
        """
        WITH more AS MATERIALIZED (
            SELECT gen_random_uuid() AS key, series FROM digest_items, generate_series(1, $1::int) WHERE digest IS NULL
        ), items AS (
            INSERT INTO digest_items (key, series, joins_at) SELECT key, series, now() FROM more
        )
        INSERT INTO states (key, status, phase, try_number, retry_count, claims, calls_back)
        SELECT key, 'scheduled', 'parked', 0, 0, 0, false FROM more
        """,
        7000,
    )
    await process.sql(
        "UPDATE digest_items SET joins_at = joins_at - interval '2h', due_at = now() WHERE due_at IS NOT NULL"
    )
    while await process.runtime.digest_closer.step(10):
        pass
    sizes = await process.sql("SELECT count(*) FROM digest_items GROUP BY digest")
    assert [row[0] for row in sizes] == [7001] * 3
    await process.sql("TRUNCATE digest_items, notifications, states")


async def test_two_workers_that_close_one_series_make_one_digest(in_process):
    processes = [await in_process(secret_key="k") for _ in range(2)]
    runtime, sql = processes[0].runtime, processes[0].sql
    await runtime.categories.save("default", "news", {"digest": LONG})
    for _ in range(3):
        await processes[0].accept(to={"id": "p"}, category="news", contacts=None)
    await sql("UPDATE digest_items SET joins_at = joins_at - interval '2h', due_at = now()")
    await asyncio.gather(*(each.runtime.digest_closer.step(10) for each in processes))
    assert len(await sql("SELECT FROM notifications WHERE body::json ->> 'isDigest' = 'true'")) == 1
    assert [tuple(row) for row in await sql("SELECT count(*) FROM digest_items GROUP BY digest")] == [(3,)]


@pytest.mark.parametrize(
    ("rules", "field"),
    [
        ({"digest": {}}, "digest"),
        ({"digest": {"window": "10m", "at": "09:00"}}, "digest"),
        ({"digest": {"window": "10"}}, "digest.window"),
        ({"digest": {"at": "25:00"}}, "digest.at"),
        ({"digest": LONG, "required": True}, "digest"),
        ({"digest": LONG, "sensitive": True}, "digest"),
        ({"limit": "3/h", "required": True}, "limit"),
        ({"limit": "0/h"}, "limit"),
        ({"limit": "5000/h"}, "limit"),
        ({"escalateAfter": "40d"}, "escalateAfter"),
        ({"channels": ["inbox"], "sensitive": True}, "sensitive"),
    ],
)
def test_a_category_that_makes_no_sense_is_refused(people, rules, field):
    reply = people.request("PUT", f"/categories/{unique()}", rules)
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)


def test_a_category_is_read_as_people_write_it_and_can_be_saved_as_it_is_shown(people):
    rules = {
        "Limit": " 3 / Hour ",
        "escalate_after": "90 Seconds",
        "digest": {"AT": "9 am", "first_at_once": "true"},
    }
    shown = people.call("PUT", path := f"/categories/{unique()}", rules)
    assert (shown["limit"], shown["escalateAfter"]) == ("3/h", "90s")
    assert shown["digest"] == {"window": None, "at": "09:00", "template": None, "firstAtOnce": True}
    assert people.call("PUT", path, shown) == shown
