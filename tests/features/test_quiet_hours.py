"""Quiet hours and `limit`."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from shared.features.categories.limits import Limits
from shared.lifecycle.expansion import AHEAD
from shared.model.keys import new_key
from tests.support.people import People, email, quiet_now, unique
from tests.support.waiting import eventually


def held(people, sent):
    def detail():
        found = people.get(sent)
        is_held = {"for": "quiet-hours"} in [each["detail"] for each in found["events"]]
        return is_held and found["nextTryAt"] and found

    return eventually(detail)


def test_email_is_held_until_they_end_while_the_inbox_and_webhooks_go(people, smtp, receiver):
    hours = quiet_now()
    person = people.add(address := email(), receiver.contact(), quietHours=hours)
    template, channels = people.template(text="Hi {{ recipient.id }}"), ["email", "webhook", "inbox"]
    sent = people.send(person, template=template, channels=channels, strategy="send_to_all_available")
    waiting = held(people, sent)
    assert [each["status"] for each in waiting["contacts"]] == ["pending", "sent", "sent"]
    assert f"{datetime.fromisoformat(waiting['nextTryAt']) + timedelta(seconds=1):%H:%M}" == hours["until"]
    assert people.system.gateway.metrics()["tidings_outbox_parked"] == 0
    for fields in ({"isImmediate": True}, {"category": people.category(required=True)}):
        assert people.ended(people.send(person, **fields))["status"] == "sent"

    assert people.call("PATCH", f"/recipients/{person}", {"name": "N"})["quietHours"] == hours
    people.call("PATCH", f"/recipients/{person}", {"timeZone": "Asia/Tokyo"})
    assert [each["retryCount"] for each in people.ended(sent)["attempts"]] == [0, 0, 0]
    assert smtp.accepted_for(address["value"])[-1].text == f"Hi {person}"
    assert (len(receiver.calls), people.inbox(person)) == (1, [f"Hi {person}"])


def test_a_held_channel_is_not_judged_by_another_channels_wording(people):
    template = people.template(text="long " * 1000, channels={"push": {"text": "short"}})
    person = people.add({"type": "push", "value": unique()}, quietHours=quiet_now())
    held(people, sent := people.send(person, template=template, channels=["inbox", "push"]))
    people.call("PATCH", f"/recipients/{person}", {"quietHours": None})
    assert [each["status"] for each in people.ended(sent)["contacts"]] == ["sent", "sent"]


def test_expiry_wins_over_quiet_hours(people, smtp):
    person = people.add(address := email(), quietHours=quiet_now())
    held(people, sent := people.send(person, expiresAt=(datetime.now(UTC) + timedelta(hours=1)).isoformat()))
    people.system.sql("UPDATE states SET expires_at = now() WHERE key = $1::text::uuid", sent)
    assert people.ended(sent)["status"] == "expired"
    assert not smtp.accepted_for(address["value"])


def test_the_installations_zone_holds_for_one_who_has_none_whatever_the_hosts(new_system, smtp):
    system = new_system(
        smtp_url=smtp.url, email_from="a@example.com", time_zone="asia/tokyo", TZ="Pacific/Apia"
    )
    people = People(system.start())
    awake, asleep = (people.add(email(), quietHours=quiet_now(), timeZone=zone) for zone in (None, "UTC"))
    held(people, people.send(asleep))
    assert people.ended(people.send(awake))["status"] == "sent"


def test_those_who_sleep_hold_up_neither_a_broadcast_nor_anyone_when_they_wake(people, smtp):
    sleepers = [
        {"id": unique("a"), "contacts": [email()], "quietHours": quiet_now()} for _ in range(AHEAD + 100)
    ]
    topic = people.topic([*sleepers, {"id": unique("z"), "contacts": [awake := email()]}])
    sent = people.call("POST", "/broadcasts", {"topics": [topic], "message": "Hello"})["id"]
    eventually(lambda: smtp.accepted_for(awake["value"]))
    query = "SELECT DISTINCT flow FROM states WHERE waits_for LIKE '~quiet-hours%'"
    assert {row[0].split()[-1].partition(":")[0] for row in people.system.sql(query)} == {"resumed"}
    people.call("DELETE", f"/broadcasts/{sent}")


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"from": "22:00"}, "quietHours.until"),
        ({"from": "8:00", "until": "08:00"}, "quietHours"),
        ([1], "quietHours"),
    ],
)
def test_quiet_hours_that_make_no_sense_are_refused(people, given, field):
    reply = people.request("PUT", f"/recipients/{unique()}", {"quietHours": given})
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)


@pytest.mark.parametrize("given", [{"From": "10 pm", "UNTIL": "8:00"}, "22:00 - 08:00"])
def test_quiet_hours_are_read_as_people_write_them(people, given):
    saved = people.call("PUT", f"/recipients/{unique()}", {"quietHours": given})
    assert saved["quietHours"] == {"from": "22:00", "until": "08:00"}


def test_the_excess_over_a_limit_is_suppressed_with_its_reason(people, new_receiver):
    flaky, category = new_receiver(503, 503), people.category(limit="3/h")
    person, other = people.add(flaky.contact()), people.add(flaky.contact("/other"))
    bodies = [{"to": person, "category": category, "message": "Hi", "isImmediate": n % 2} for n in range(10)]
    ended = [people.ended(reply["id"]) for _, reply in people.system.post_at_once(bodies)]
    assert Counter((each["status"], each["error"]) for each in ended) == {
        ("sent", None): 3,
        ("suppressed", f"the recipient has reached the limit of 3/h for `{category}`"): 7,
    }
    for who, name in ((other, category), (person, people.category(limit="1/h"))):
        assert people.ended(people.send(who, category=name))["status"] == "sent"


def test_what_is_switched_off_does_not_count_and_a_digest_counts_as_one(people, receiver):
    person, category = (
        people.add(receiver.contact()),
        people.category(limit="1/h", digest={"window": "300ms"}),
    )
    items, path = (
        [{"to": person, "category": category, "message": "Hi"}] * 3,
        f"/recipients/{person}/preferences",
    )
    for is_on, expected in ((False, "suppressed"), (True, "sent"), (True, "suppressed")):
        people.call("PATCH", path, {category: is_on})
        results = people.call("POST", "/notifications", items)["results"]
        assert [people.ended(each["id"])["status"] for each in results] == [expected] * 3
    assert len(receiver.calls) == 1


async def test_a_limit_slides_holds_across_processes_and_counts_a_notification_once(database):
    processes, keys = [Limits(database) for _ in range(4)], [new_key() for _ in range(20)]

    def ask(keys):
        return asyncio.gather(
            *(processes[n % 4].allows(key, "p", "news", "3/h") for n, key in enumerate(keys))
        )

    allowed = await ask(keys)
    assert sum(allowed) == 3
    assert await ask(keys) == allowed
    await database.fetch("UPDATE limit_windows SET times[1] = now() - interval '1h'")
    assert sum(await ask([new_key() for _ in range(5)])) == 1
    await database.fetch("UPDATE limit_windows SET ends_at = now()")
    await processes[0].prune()
    assert not await database.fetch("TABLE limit_windows")
