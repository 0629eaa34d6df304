"""The suppressions page, without script."""

import html
import re
import uuid

from tests.console.visitor import addresses_in, text_of
from tests.support.suppressions import Shop


def test_a_lift_names_the_contact_and_keeps_the_filters(system, operator):
    shop, domain = Shop(system), f"{uuid.uuid4().hex}.example"
    for name in "ab":
        shop.add(f"{name}@{domain}", category="offers")
    lift, _ = addresses_in(
        operator.get("/console/suppressions", domain=domain), "/console/suppressions/lift?"
    )
    lifted = operator.post(lift)
    assert f"Lifted b@{domain} (email) in the category offers, for the client {shop.name}." in text_of(lifted)
    assert dict(lifted.url.params) == {"domain": domain}
    assert "Nothing was changed" in operator.post(lift).text
    assert shop.values() == [f"a@{domain}"]


def test_a_client_lifts_only_its_own(system, client):
    shop = Shop(system)
    client.post(f"/console/suppressions/lift?id={shop.add('a@example.com')['id']}")
    client.post("/console/suppressions/lift-all?reason=manual", count=1000)
    assert shop.values() == ["a@example.com"]


def test_an_opt_out_under_all_clients_holds_for_each(system, operator):
    shop, address = Shop(system), f"{uuid.uuid4().hex}@example.com"
    form = re.search(
        r'method="post" action="([^"]*suppressions[^"]*)"', operator.get("/console/suppressions").text
    )
    added = text_of(operator.post(html.unescape(form[1]), type="email", value=address, category="All"))
    clients = system.count("clients") + 1
    assert f"Suppressed {address} (email) in all categories, for all {clients} clients." in added
    assert system.count("suppressions WHERE address = $1 AND category = ''", address) == clients
    assert shop.values() == [address]
    system.sql("DELETE FROM suppressions WHERE address = $1", address)


def test_a_search_that_cannot_be_read_says_why_and_keeps_the_form(client):
    for name, typed in (("contact", "4155552671"), ("contact", "a@example"), ("domain", "a@example.com")):
        reply = client.get("/console/suppressions", **{name: typed})
        assert (reply.status_code, f'value="{typed}"' in reply.text) == (422, True)
        assert "not suppressed" not in reply.text
    assert "is not suppressed" in client.read("/console/suppressions", contact="a@example.com", reason="")
    assert "Nothing matches" in client.read("/console/suppressions", contact="a@example.com", reason="manual")


def test_a_bulk_lift_covers_only_what_was_confirmed(system, operator):
    shop = Shop(system)
    shop.store("dead@example.com")
    shop.add("manual@example.com")
    shop.unsubscribe("left@example.com")
    assert not addresses_in(operator.get("/console/suppressions"), "/console/suppressions/lift-all")
    for query in ("", "?domain=", "?domian=example.com"):
        assert operator.post(f"/console/suppressions/lift-all{query}", count=1000).status_code == 422

    filters = {"client": shop.name, "domain": "Example.com", "since": "2026-01-01T00:00", "reason": ""}
    listed = operator.get("/console/suppressions", **filters)
    question = operator.get(*addresses_in(listed, "/console/suppressions/lift-all"))
    assert "Lift 2 suppressions?" in text_of(question) and "1 unsubscribe will stay" in text_of(question)
    shop.add("late@example.com")
    [lift] = addresses_in(question, "/console/suppressions/lift-all")
    assert "more than you confirmed" in operator.post(lift, count=1).text
    assert "Lifted 2 suppressions." in operator.post(lift, count=2).text
    assert shop.values() == ["late@example.com", "left@example.com"]
