"""Finding, adding and lifting suppressions in bulk."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from shared.model.keys import derived_key, hash_address
from tests.support.suppressions import Shop


@pytest.fixture
def shop(system):
    return Shop(system)


def test_reason_and_time_filter_the_list_and_the_lift_alike(system, shop):
    other = Shop(system)
    other.store("b@example.com", day=2)
    for value, reason, day in (("a", "dead-contact", 1), ("b", "dead-contact", 2), ("c", "manual", 2)):
        shop.store(f"{value}@example.com", reason, day)
    shop.store("d@example.com", day=3)
    assert shop.values(since="2026-01-02", until="2026-01-03") == ["b@example.com", "c@example.com"]
    window = {"reason": " Dead_Contact", "since": "2026-01-02T01:00:00+01:00", "until": "2026-01-03"}
    assert shop.values(**window) == ["b@example.com"]
    assert shop.lift(**window, dry_run="true") == {"lifted": 1, "dryRun": True}
    assert shop.lift(**window) == {"lifted": 1}
    assert shop.values() == ["a@example.com", "c@example.com", "d@example.com"]
    assert other.values() == ["b@example.com"]


def test_a_domain_is_an_email_domain_or_a_host_in_any_spelling(shop):
    inside = ["a@Bücher.example", "https://BÜCHER.example:8443/a?b", "http://me:pw@xn--bcher-kva.example"]
    outside = ["a@shop.bücher.example", "a@bücher.example.com", "xn--bcher-kva.example@example.com"]
    expected = sorted(shop.add(value)["value"] for value in inside)
    for value in (
        *outside,
        "https://example.com/a@xn--bcher-kva.example",
        "https://xn--bcher-kva.example.com",
    ):
        shop.add(value)
    shop.store("@localhost", channel="telegram")
    for spelling in (
        "bücher.example",
        " @BÜCHER.Example. ",
        "\u200b@XN--BCHER-KVA.example",
        "bu\u0308cher.example",
    ):
        assert shop.values(domain=spelling) == expected
    assert shop.values(domain="example") == shop.values(domain="localhost") == []
    assert shop.lift(domain="@bücher.example") == {"lifted": 3}
    assert len(shop.items()) == 6


@pytest.mark.parametrize(
    "query",
    [
        *("", "dryRun=true", "category=offers", "limit=1&reason=manual", "reason=manual&dryRun="),
        *("reason=", "reason=manul", "reson=manual", "reason=dead-contact&reason=manual", "since=%20"),
        *(f"reason=manual&domain={bad}" for bad in ("", "%20", "@", ".", "%25", "*.com", "a@example.com")),
        *("reason=manual&domian=a.example", "reason=manual&contact=", "since=yesterday", "until=01/02/2030"),
    ],
)
def test_a_lift_with_a_missing_empty_or_misspelt_filter_is_refused(system, shop, query):
    shop.add("a@example.com", category="offers")
    assert system.api.delete(f"/suppressions?client={shop.name}&{query}").status_code == 422
    assert shop.values() == ["a@example.com"]


def test_unsubscribes_are_lifted_only_when_they_are_asked_for(shop):
    shop.add("manual@example.com")
    for name in "abc":
        shop.unsubscribe(f"{name}@example.com")
    assert shop.lift(since="2020-01-01", dryRun=True) == {"lifted": 1, "unsubscribesKept": 3, "dryRun": True}
    assert shop.lift(domain="example.com") == {"lifted": 1, "unsubscribesKept": 3}
    assert shop.lift(contact="a@example.com") == shop.lift(id=shop.items()[0]["id"]) == {"lifted": 1}
    assert shop.lift(reason="unsubscribed") == {"lifted": 1}


def test_a_wish_on_top_of_a_weaker_entry_survives_its_lift(shop):
    dead = shop.store("a@example.com", detail="550 No such user")
    added = shop.add("A@example.com", detail="Asked by phone")
    assert (added["reason"], added["detail"]) == ("manual", "Asked by phone; 550 No such user")
    for query in ({"reason": "dead-contact"}, {"id": dead}, {"until": "2026-02-01"}):
        assert shop.lift(**query) == {"lifted": 0}

    shop.add("b@example.com", category="offers")
    shop.unsubscribe("b@example.com")
    assert shop.add("b@example.com", category="offers")["reason"] == "unsubscribed"
    assert shop.lift(reason="manual") == {"lifted": 1}
    assert shop.values() == ["b@example.com"]


def test_a_note_on_an_existing_entry_is_kept_once(shop):
    first = shop.add("a@example.com")
    for note in ("Ticket 12", "Ticket 1", "Ticket 12", ""):
        shop.add("a@example.com", detail=note)
    assert shop.items() == [first | {"detail": "Ticket 1; Ticket 12"}]


@pytest.mark.parametrize("category", ["all", " ALL ", "*", "Everything", "All categories"])
def test_the_category_all_holds_for_everything(system, category):
    contact = {"type": "email", "value": f"{uuid.uuid4().hex}@example.com"}
    assert system.api.post("/suppressions", json=contact | {"category": category}).json()["category"] is None
    system.wait_for(system.send(contact), "suppressed")
    query = {"contact": contact["value"], "category": category}
    assert system.api.delete("/suppressions", params=query).json() == {"lifted": 1}


def test_unsubscribing_from_a_category_named_all_holds_for_that_one(shop):
    assert "in the category <b>all</b>" in shop.unsubscribe("a@example.com", "all").text
    assert [item["category"] for item in shop.items(category="all")] == ["all"]


def test_a_bad_item_does_not_fail_its_array(shop):
    good = {"type": "email", "value": "a@example.com"}
    bad = [good | {"value": "nobody"}, None, good | {"categry": "x"}, good | {"detail": "\0"}, [good]]
    reply = shop.call("POST", [good, *bad, good | {"detail": "Again"}])
    first, *refused, repeated = reply.json()["results"]
    assert (reply.status_code, first["code"], first["value"]) == (207, 200, "a@example.com")
    assert repeated == first | {"detail": "Again"}
    assert [each["code"] for each in refused] == [422] * 5
    assert refused[0]["error"]["errors"][0]["field"] == "value"
    assert [shop.call("POST", body).status_code for body in (bad, [], [good] * 1001)] == [422, 422, 413]


def test_a_lift_of_many_pages_misses_what_is_added_meanwhile(system, shop):
    system.sql(
        "INSERT INTO suppressions (id, client, address_hash, category, channel, address, reason, detail)"
        " SELECT *, '', 'email', 'x', 'dead-contact', '' FROM unnest($1::uuid[], $2::text[], $3::uuid[])",
        [derived_key(datetime(2026, 1, 1, tzinfo=UTC), f"{shop.name}{n}") for n in range(11_500)],
        [shop.name] * 11_500,
        [hash_address("email", f"{n}@example.com") for n in range(11_500)],
    )
    items = [{"type": "email", "value": f"{n}@example.com"} for n in range(1000)]
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(shop.call, "POST", items)
        assert 10_500 <= shop.lift(reason="dead-contact")["lifted"] <= 11_500
        assert adding.result().status_code == 200
    left = system.sql("SELECT reason, count(*) FROM suppressions WHERE client = $1 GROUP BY 1", shop.name)
    assert list(map(tuple, left)) == [("manual", 1000)]


def test_a_number_without_its_plus_is_found_but_not_lifted(shop):
    typed = {
        "+14155552671": ["14155552671", "(415) 555-2671", "\u202asms:415\u202f555.2671", "0014155552671"],
        "+442079460958": ["020 7946 0958", "44 20 7946 0958"],
    }
    for number, spellings in typed.items():
        shop.store(number, channel="sms")
        for spelling in spellings:
            assert shop.values(contact=spelling) == [number]
            assert shop.call("DELETE", contact=spelling).status_code == 422
    assert len(shop.items()) == 2


@pytest.mark.parametrize(
    ("contact", "cause"),
    [
        ("example.com", "search by `domain`"),
        ("a@example", "not an email address"),
        ("a@example.com, b@example.com", "several addresses"),
        ("https://example.com/…", "cut short"),
        ("+14155552671", "not configured"),
    ],
)
def test_an_unreadable_contact_is_not_called_unsuppressed(shop, contact, cause):
    for method in ("GET", "DELETE"):
        reply = shop.call(method, contact=contact)
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def test_an_unknown_client_is_not_called_empty(system):
    assert system.api.get("/suppressions?client=shpo").status_code == 404
