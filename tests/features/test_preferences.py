"""Categories, the rules that say what may be sent, the preferences API, tokens and the preference page."""

import json
import time
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from selectolax.lexbor import LexborHTMLParser

from gateway.public import preferences as preference_page
from gateway.public.pages.language import TEXTS, choose_language, read_texts
from shared.channels.links import OptOut
from shared.features.clients.access import hash_key
from shared.features.preferences.tokens import serializer
from tests.console.test_browser import chromium  # noqa: F401
from tests.support.links import unsubscribe_token
from tests.support.manual import runs, shape
from tests.support.people import PUBLIC_URL, People, email, quiet_now, unique
from tests.support.receiver import HOLD
from tests.support.sending import unanswered_port
from tests.support.system import SECRET_KEY
from tests.support.waiting import eventually

WORDS = read_texts(Path(preference_page.__file__).parent)

OFF, ON = {"email": False}, {"email": True}
NIGHT = {"from": "22:00", "until": "08:00"}


class Shop(People):
    """A new client, so that its categories are its own."""

    def __init__(self, system, browser):
        self.name, self.browser, key = unique("shop"), browser, unique("tk_")
        super().__init__(system, {"Authorization": f"Bearer {key}"})
        system.sql("INSERT INTO clients (name) VALUES ($1)", self.name)
        system.sql("INSERT INTO client_keys (key_hash, client) VALUES ($1, $2)", hash_key(key), self.name)

    def define(self, **categories):
        for name, rules in categories.items():
            self.call("PUT", f"/categories/{name}", rules)

    def preferences(self, person, change=None):
        return self.call("GET" if change is None else "PATCH", f"/recipients/{person}/preferences", change)

    def suppress(self, contact, category=None):
        if category == "*":
            self.page(self.link(contact)).save("*:email")
        else:
            self.call("POST", "/suppressions", contact | {"category": category})

    def suppressed(self, contact):
        return {
            each["category"] for each in self.call("GET", "/suppressions", contact=contact["value"])["items"]
        }

    def token(self, person):
        return self.call("POST", f"/recipients/{person}/token")

    def me(self, token, change=None):
        headers = {"Authorization": f"Bearer {token}", "Origin": "https://app.example"}
        return self.browser.request(
            "PATCH" if change else "GET", "/me/preferences", json=change, headers=headers
        )

    def link(self, contact, category="offers"):
        return (
            f"/unsubscribe/{unsubscribe_token([SECRET_KEY], OptOut(self.name, category, contact['value']))}"
        )

    def page(self, url, **headers):
        return Page(self.browser, self.browser.get(url.removeprefix(PUBLIC_URL), headers=headers))

    def page_of(self, person, **headers):
        return self.page(self.token(person)["preferencesUrl"], **headers)


class Page:
    """Submits forms as a browser does."""

    def __init__(self, browser, reply):
        self.browser, self.reply, self.html = browser, reply, LexborHTMLParser(reply.text)
        self.text, self.language = self.html.css_first("main").text(), self.html.root.attributes["lang"]
        boxes = {each.attributes["name"][3:]: each.attributes for each in self.html.css("[name^='on:']")}
        self.boxes = {name: "checked" in attributes for name, attributes in boxes.items()}
        self.locked = {name for name, attributes in boxes.items() if "disabled" in attributes}

    def post(self, fields):
        return Page(self.browser, self.browser.post(self.reply.url, data=fields))

    def press(self, name):
        return self.post({name: self.html.css_first(f"button[name={name}]").attributes["value"]})

    def save(self, *toggled, **others):
        assert set(toggled) <= self.boxes.keys() - self.locked
        fields = {
            each.attributes["name"]: each.attributes["value"] for each in self.html.css("[type=hidden]")
        }
        ticked = {name for name, is_on in self.boxes.items() if is_on != (name in toggled)} - self.locked
        return self.post(fields | {f"on:{name}": "on" for name in ticked} | {"save": "1"} | others)


@pytest.fixture(scope="module")
def browser(people):
    with httpx.Client(base_url=people.system.gateway.url, verify=False) as client:
        yield client


@pytest.fixture
def shop(people, browser):
    return Shop(people.system, browser)


@pytest.fixture(scope="module")
def unlinked(people):
    """A gateway with no TIDINGS_PUBLIC_URL."""
    return people.system.launch("gateway", public_url=None).ready()


@pytest.mark.parametrize(
    ("rules", "suppression", "preferences", "cause"),
    [
        ({"required": True}, None, {}, "the contact is on the suppression list"),
        ({}, None, {"offers": ON}, "the contact is on the suppression list"),
        ({"required": True}, "offers", {"offers": OFF, "*": OFF}, None),
        ({"required": True}, "*", {}, None),
        ({}, "offers", {"offers": ON}, "the contact has opted out of this category"),
        ({}, "*", {"offers": ON}, "the contact has opted out of this category"),
        ({}, "news", {"news": OFF, "offers": {"sms": False}}, None),
        ({}, False, {"offers": OFF, "*": ON}, "the recipient has switched `offers` off for email"),
        ({"optIn": True}, False, {"offers": ON, "*": OFF}, None),
        ({}, False, {"*": OFF}, "the recipient has switched every category off for email"),
        ({"optIn": True}, False, {"*": ON}, "the recipient has not opted in to `offers` for email"),
        ({}, False, {}, None),
    ],
)
def test_the_first_rule_that_applies_decides_and_is_named(shop, smtp, rules, suppression, preferences, cause):
    person = shop.add(address := email())
    shop.preferences(person, preferences)
    if suppression is not False:
        shop.suppress(address, suppression)
    shop.define(offers=rules)
    ended = shop.ended(shop.send(person, category="offers"))
    assert (ended["status"], len(smtp.accepted_for(address["value"]))) == (
        ("suppressed", 0) if cause else ("sent", 1)
    )
    assert not cause or cause in json.dumps(ended["attempts"])
    if suppression is not None:
        assert shop.page_of(person).boxes["offers:email"] == (not cause)


def test_channels_that_are_off_get_nothing_and_the_next_one_is_used(shop, smtp, fcm, receiver):
    person = shop.add(address := email(), fcm.contact, receiver.contact())
    shop.preferences(person, {"offers": {"email": False, "push": False}})
    ended = shop.ended(shop.send(person, category="offers"))
    assert [each["status"] for each in ended["contacts"]] == ["suppressed", "suppressed", "sent"]
    assert (smtp.accepted_for(address["value"]), fcm.texts, len(receiver.calls)) == ([], [], 1)


def test_preferences_are_asked_again_before_a_retry(shop, new_receiver):
    receiver = new_receiver(HOLD)
    person = shop.add(receiver.contact())
    sent = shop.send(person, category="offers")
    eventually(lambda: receiver.calls)
    shop.preferences(person, {"offers": False})
    receiver.release(500)
    ended = shop.ended(sent)
    assert (ended["status"], len(receiver.calls)) == ("suppressed", 1)
    assert "switched `offers` off for webhook" in json.dumps(ended["attempts"])


@pytest.mark.parametrize("is_plain", [False, True])
def test_required_email_has_no_unsubscribe_link_and_needs_no_public_url(shop, smtp, unlinked, is_plain):
    shop.define(receipts={"required": True})
    address = email()
    body = {"message": "Paid", "isImmediate": True} | (
        {"contacts": [address]} if is_plain else {"to": shop.add(address)}
    )
    url = f"{unlinked.url}/notifications"
    assert "TIDINGS_PUBLIC_URL" in shop.request("POST", url, body | {"category": "offers"}).json()["detail"]
    assert shop.call("POST", url, body | {"category": "receipts"})["status"] == "sent"
    shop.ended(
        shop.call("POST", "/notifications", body | {"category": "receipts", "isImmediate": False})["id"]
    )
    assert [mail.message["List-Unsubscribe"] for mail in smtp.accepted_for(address["value"])] == [None, None]


def test_a_category_is_defined_listed_and_deleted(shop):
    created = shop.request("PUT", "/categories/Offers", {"label": "Offers", "channels": "Email"})
    assert created.status_code == 201
    assert created.json().items() >= {"name": "offers", "channels": ["email"], "required": False}.items()
    assert shop.request("PUT", "/categories/offers", {"opt_in": True}).status_code == 200
    shop.define(news={})
    first = shop.call("GET", "/categories", limit=1)
    [second] = shop.call("GET", "/categories", cursor=first["nextCursor"])["items"]
    assert (first["items"][0]["name"], second["label"], second["optIn"]) == ("news", None, True)
    codes = [shop.request(method, "/categories/offers").status_code for method in ("DELETE", "DELETE", "GET")]
    assert codes == [204, 404, 404]


def test_a_bad_category_names_its_field(shop):
    for name, body, field in [
        ("a", {"required": True, "optIn": True}, "optIn"),
        ("a", {"channels": ["emial"]}, "channels[0]"),
        ("a", {"channels": []}, "channels"),
        ("a", {"strategy": "sometimes"}, "strategy"),
        ("a", {"name": "b"}, "name"),
        ("a", {"label": "x" * 201}, "label"),
        ("a", {"lable": "A"}, "lable"),
        ("all", {}, "name"),
        ("a b", {}, "name"),
    ]:
        reply = shop.request("PUT", f"/categories/{name}", body)
        assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)
    assert shop.call("GET", "/categories")["items"] == []


def test_a_patch_merges_unsets_and_forgives(shop):
    person = shop.call("PUT", "/recipients/team/7", {"contacts": [email()]})["id"]
    assert shop.preferences(person) == {}
    changed = shop.preferences(person, {" Offers": {"EMAIL": "off", "sms": 1}, "*": {"sms": False}})
    assert changed == {"offers": {"email": False, "sms": True}, "*": {"sms": False}}
    assert shop.preferences(person, {"offers": {"sms": None}, "*": None}) == {"offers": OFF}
    news = shop.preferences(person, {"news": {"push": True, "*": False}})["news"]
    assert (news.pop("push"), set(news.values()), "webhook" in news) == (True, {False}, True)
    assert shop.preferences(person, {"news": None, "offers": {"email": None}}) == {}


def test_a_refused_patch_says_why_and_changes_nothing(shop):
    shop.define(receipts={"required": True})
    person = shop.add(address := email())
    shop.suppress(address, "news")
    for change, cause in [
        ({"offers": {"emial": False}}, "offers.emial: there is no channel `emial`; did you mean `email`?"),
        ({"receipts": OFF}, "receipts: is a required category"),
        ({"offers": {"email": "maybe"}}, "offers.email: must be true, false, or null"),
        ({"offers": ["email"]}, "offers: must be true"),
        ({"offers": ON, "OFFERS": OFF}, "is given twice"),
        ({"all": False}, "write `*`"),
        ({"a\0b": False}, "NUL"),
        ({"": False}, "is empty"),
        ({f"{n:064}": False for n in range(199)}, "would be larger"),
        ({f"{n}": OFF for n in range(201)}, "at most 200"),
    ]:
        reply = shop.request("PATCH", f"/recipients/{person}/preferences", {"news": ON} | change)
        assert reply.status_code == 422 and cause in reply.json()["detail"]
    assert shop.request("PATCH", f"/recipients/{person}/preferences", []).status_code == 422
    assert shop.preferences(person) == {"news": OFF}


def test_switching_on_lifts_only_that_categorys_opt_out_of_that_persons_addresses(shop, people, browser):
    person, other, rival = shop.add(address := email()), email(), Shop(people.system, browser)
    for category in ("offers", "news", None, "*"):
        shop.suppress(address, category)
    shop.suppress(other, "offers")
    rival.suppress(address, "offers")
    assert shop.preferences(person, {"offers": ON}) == {"offers": OFF, "news": OFF, "*": OFF}
    assert shop.suppressed(address) == {"news", None, "*"}
    assert shop.preferences(person, {"*": ON}) == {"offers": ON, "news": OFF, "*": ON}
    assert shop.suppressed(address) == {"news", None}
    assert shop.suppressed(other) == rival.suppressed(address) == {"offers"}
    assert WORDS["en"]["blocked"] in shop.page_of(person).text


def test_a_switch_is_on_while_any_address_still_gets_it(shop):
    person = shop.add(first := email(), email())
    shop.suppress(first, "offers")
    assert shop.page_of(person).boxes["offers:email"]
    assert shop.preferences(person) == {}


def test_saving_a_recipient_again_keeps_what_they_chose(shop):
    person = shop.add(address := email())
    shop.preferences(person, {"offers": OFF})
    shop.suppress(address, "news")
    shop.call("PUT", f"/recipients/{person}", {"contacts": [address], "name": "Ana"})
    shop.call("POST", "/recipients", [{"id": person, "contacts": [address], "locale": "de"}])
    assert shop.preferences(person) == {"offers": OFF, "news": OFF}


def test_another_client_sees_nothing(shop, people, browser):
    shop.define(offers={"label": "Secret plans"})
    person, rival = shop.add(address := email()), Shop(people.system, browser)
    shop.preferences(person, {"offers": OFF})
    shop.suppress(address, "news")
    path = f"/recipients/{person}"
    calls = [("GET", f"{path}/preferences"), ("PATCH", f"{path}/preferences", {}), ("POST", f"{path}/token")]
    for call in [*calls, ("GET", "/categories/offers"), ("DELETE", "/categories/offers")]:
        assert rival.request(*call).status_code == 404
        assert rival.request(*call, client=shop.name).status_code == 403
    rival.call("PUT", path, {"contacts": [address]})
    assert rival.me(rival.token(person)["token"]).json() == {
        "preferences": {},
        "categories": [],
        "timeZone": None,
        "quietHours": None,
    }
    assert people.call("GET", f"{path}/preferences", client=shop.name) == {"offers": OFF, "news": OFF}


@runs(example="preferences#callback json")
def test_each_change_causes_one_callback_for_each_who_has_the_address(
    shop, people, browser, receiver, example
):
    shop.system.sql("UPDATE clients SET callback_url = $1 WHERE name = $2", receiver.url, shop.name)
    person = shop.call("PUT", "/recipients/user-42", {"contacts": [address := email()]})["id"]
    Shop(people.system, browser).add(address)

    def events(count):
        eventually(lambda: len(receiver.calls) >= count and not shop.system.count("callbacks"))
        assert shop.system.count("notifications WHERE client = $1", shop.name) == count
        return [(call.json["data"]["recipient"], call.json["data"]["preferences"]) for call in receiver.calls]

    for _ in range(2):
        browser.post(shop.link(address))
    assert events(1) == [(person, {"offers": OFF})]
    assert receiver.calls[0].json == shape(example)

    spouse = shop.add(address)
    for _ in range(2):
        shop.preferences(person, {"offers": ON})
    assert dict(events(3)[1:]) == {person: {"offers": ON}, spouse: {}}


def test_a_token_shows_and_changes_its_recipients_preferences_from_any_origin(shop, browser):
    shop.define(
        beta={"label": "Beta", "optIn": True}, receipts={"required": True, "description": "Of orders"}
    )
    person = shop.add(email(), timeZone="Europe/Lisbon")
    issued = shop.token(person)
    assert serializer([SECRET_KEY]).loads(issued["token"])[3] == pytest.approx(time.time() + 3600, abs=30)
    shown = shop.me(issued["token"])
    assert shown.json() == {
        "preferences": {},
        "categories": [
            {
                "name": "beta",
                "label": "Beta",
                "description": None,
                "required": False,
                "optIn": True,
                "channels": OFF,
            },
            {
                "name": "receipts",
                "label": "receipts",
                "description": "Of orders",
                "required": True,
                "optIn": False,
                "channels": ON,
            },
        ],
        "timeZone": "Europe/Lisbon",
        "quietHours": None,
    }
    assert shop.me(issued["token"], {"beta": ON}).json()["categories"][0]["channels"] == ON
    assert shop.preferences(person) == {"beta": ON}

    asked = {"Origin": "https://app.example", "Access-Control-Request-Method": "PATCH"}
    asked["Access-Control-Request-Headers"] = "authorization,content-type"
    refused = [shop.me(issued["token"], change) for change in ({"receipts": OFF}, {"a": "x" * 40_000})]
    replies = [shown, browser.options("/me/preferences", headers=asked), *refused, shop.me("made-up")]
    assert [each.status_code for each in replies] == [200, 200, 422, 413, 401]
    assert {each.headers["Access-Control-Allow-Origin"] for each in replies} == {"*"}
    assert not browser.cookies and shown.headers["Cache-Control"] == "no-store"
    assert "Access-Control-Allow-Origin" not in browser.options("/recipients", headers=asked).headers
    assert not [each for each in shop.system.services if issued["token"] in each.log.read_text()]


def test_a_token_is_no_key_and_no_link(shop, browser, unlinked):
    issued = shop.token(person := shop.add(email()))
    as_key = {"Authorization": f"Bearer {issued['token']}"}
    assert browser.get(f"/recipients/{person}/preferences", headers=as_key).status_code == 401
    assert browser.get(f"/preferences/{issued['token']}").status_code == 404
    assert browser.get("/me/preferences", params={"token": issued["token"]}).status_code == 401
    assert shop.me(issued["preferencesUrl"].rpartition("/")[2]).status_code == 401
    assert browser.get("/me/preferences", headers=shop.headers).status_code == 401
    assert shop.call("POST", f"{unlinked.url}/recipients/{person}/token")["preferencesUrl"] is None


def test_a_token_ends_with_its_hour_and_with_its_clients_access(shop, people):
    issued = shop.token(person := shop.add(email()))
    signer = serializer([SECRET_KEY])
    grant = signer.loads(issued["token"])[:3]
    assert [shop.me(signer.dumps([*grant, time.time() + left])).status_code for left in (60, -1)] == [
        200,
        401,
    ]
    shop.system.sql("UPDATE client_keys SET valid_until = now() WHERE client = $1", shop.name)
    assert shop.me(issued["token"]).status_code == 401
    assert people.request("POST", f"/recipients/{person}/token", client=shop.name).status_code == 409
    assert shop.page(issued["preferencesUrl"]).reply.status_code == 200
    shop.system.sql("INSERT INTO client_keys VALUES ('new', $1)", shop.name)
    fresh = people.call("POST", f"/recipients/{person}/token", client=shop.name)
    assert [shop.me(each["token"]).status_code for each in (issued, fresh)] == [401, 200]


def test_no_link_or_token_opens_the_next_recipient_with_that_id(shop):
    issued = shop.token(person := shop.add(email()))
    page = shop.page(issued["preferencesUrl"])
    shop.system.sql("DELETE FROM recipients WHERE id = $1", person)
    for _ in ("deleted", "used again"):
        assert shop.me(issued["token"]).status_code == 401
        assert page.save("*:email").reply.status_code == 404
        assert "This link does not work" in shop.page(issued["preferencesUrl"]).text
        shop.call("PUT", f"/recipients/{person}", {"contacts": [email()]})
    assert shop.preferences(person) == {}


@pytest.mark.parametrize(
    "body",
    [{}, {"data": {"List-Unsubscribe": "One-Click"}}, {"files": {"List-Unsubscribe": (None, "One-Click")}}],
)
def test_one_click_switches_a_recipients_category_off_and_a_get_does_not(shop, smtp, browser, body):
    shop.ended(shop.send(person := shop.add(address := email()), category="offers"))
    link = (
        smtp.accepted_for(address["value"])[0]
        .message["List-Unsubscribe"]
        .strip("<> ")
        .removeprefix(PUBLIC_URL)
    )
    assert "Stop email in the category offers?" in shop.page(f"{link}?unsubscribe=1&save=1").text
    assert browser.post(link.replace("/unsubscribe/", "/preferences/"), **body).status_code == 422
    assert shop.preferences(person) == {}
    done = Page(browser, browser.post(link, **body))
    assert (done.reply.status_code, shop.preferences(person)) == (200, {"offers": OFF})
    assert "You are unsubscribed" in shop.page(link).text
    assert done.press("undo").boxes["offers:email"] and shop.preferences(person) == {}


def test_the_page_shows_each_category_and_users_text_as_text(shop, receiver):
    markup = '<script>alert("x")</script>{{ 1 }}'
    shop.define(
        offers={"label": markup, "description": f"<i>{markup}", "channels": ["email"]},
        beta={"optIn": True},
        receipts={"required": True, "channels": ["email"]},
        codes={"channels": ["sms"]},
    )
    person = shop.add(email(), receiver.contact(), name=f"<u>{markup}")
    page = shop.page_of(person)
    on, off = ["offers:email", "receipts:email", "*:email", "*:webhook"], ["beta:email", "beta:webhook"]
    assert page.boxes == dict.fromkeys(on, True) | dict.fromkeys(off, False)
    assert (page.locked, page.html.css_first(".sender").text()) == ({"receipts:email"}, "Shop")
    asking = (
        shop.page(page.reply.url.path.replace("/preferences/", "/unsubscribe/")),
        shop.page(shop.link(email())),
    )
    assert [each.text.count(markup) for each in (page, *asking)] == [3, 3, 3]
    assert not [each for each in (page, *asking) if each.html.css("script, i, u")]
    page.post({"was:receipts:email": "on", "was:made-up:email": "on", "save": "1"})
    assert shop.system.count("recipients WHERE id = $1 AND version = 1", person) == 1


def test_a_stale_form_changes_only_what_was_touched_and_so_does_its_undo(shop):
    shop.define(offers={}, news={}, beta={"optIn": True})
    stale = shop.page_of(person := shop.add(email()))
    shop.preferences(person, {"news": OFF, "beta": ON})
    saved = stale.save("offers:email")
    assert shop.preferences(person) == {"offers": OFF, "news": OFF, "beta": ON}
    assert saved.boxes == {"offers:email": False, "news:email": False, "beta:email": True, "*:email": True}
    shop.preferences(person, {"beta": OFF})
    assert "undone" in saved.press("undo").text
    assert shop.preferences(person) == {"news": OFF, "beta": OFF}

    undo = saved.html.css_first("[name=undo]").attributes["value"]
    assert shop.page_of(shop.add(email())).post({"undo": undo}).reply.status_code == 422


def test_switching_everything_off_leaves_no_exception_and_undo_restores_all(shop):
    person = shop.add(address := email())
    shop.preferences(person, {"beta": ON})
    shop.suppress(address, "offers")
    stopped = shop.page_of(person).save("*:email")
    assert set(stopped.boxes.values()) == {False}
    resubscribed = stopped.press("undo").save("offers:email")
    assert (shop.preferences(person), shop.suppressed(address)) == ({"beta": ON, "offers": ON}, set())
    resubscribed.press("undo")
    assert (shop.preferences(person), shop.suppressed(address)) == ({"beta": ON, "offers": OFF}, {"offers"})


def test_a_token_sets_and_unsets_the_zone_and_quiet_hours(shop):
    token = shop.token(person := shop.add(email(), name="Ana"))["token"]
    shown = shop.me(token, {"time_zone": "asia/tokyo", "quietHours": "10 pm-8 am", "offers": OFF}).json()
    assert (
        shown.items()
        >= {"preferences": {"offers": OFF}, "timeZone": "Asia/Tokyo", "quietHours": NIGHT}.items()
    )
    assert shop.me(token, shown).json() == shop.me(token).json() == shown
    for change, field in [
        ({"timeZone": "Mars"}, "timeZone"),
        ({"quietHours": {"from": "22:00"}}, "quietHours.until"),
        ({"timeZone": None, "time-zone": "UTC"}, "timeZone"),
        ({"preferences": {"news": ON}}, "news"),
        ({"timeZone": None, "name": "Bo"}, "name"),
    ]:
        reply = shop.me(token, {"news": OFF} | change)
        assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)
    assert shop.request("PATCH", f"/recipients/{person}/preferences", {"timeZone": "UTC"}).status_code == 422
    assert shop.me(token).json() == shown
    shop.me(token, {"quietHours": None, "preferences": {"offers": None, "timezone": OFF}})
    stored = shop.call("GET", f"/recipients/{person}")
    assert (stored["name"], stored["timeZone"], stored["quietHours"]) == ("Ana", "Asia/Tokyo", None)
    assert shop.preferences(person) == {"timezone": OFF}


def test_ending_ones_quiet_hours_releases_what_waits(shop):
    sent = shop.send(person := shop.add(email(), quietHours=quiet_now()))
    eventually(lambda: shop.system.count("states WHERE key = $1::text::uuid AND phase = 'parked'", sent))
    shop.me(shop.token(person)["token"], {"quietHours": None})
    assert shop.ended(sent)["status"] == "sent"


def test_the_page_edits_quiet_hours_and_an_old_form_leaves_them_alone(shop):
    def stored():
        recipient = shop.call("GET", f"/recipients/{person}")
        return recipient["quietHours"], recipient["timeZone"], shop.preferences(person)

    stale = shop.page_of(person := shop.add(email()))
    assert "Default (UTC)" in stale.text and "Quiet hours" not in shop.page(shop.link(email())).text
    saved = stale.save(quiet="on", zone="Europe/Lisbon", **NIGHT)
    assert saved.html.css_first("[selected]").text().strip() == "Europe/Lisbon"
    assert saved.html.css_first("[name=quiet][checked]")
    stale.save(zone="", **NIGHT)
    assert stored() == (NIGHT, "Europe/Lisbon", {})
    for times in [("09:00", "09:00"), ("09:00", ""), ("", "")]:
        refused = saved.save("*:email", quiet="on", **dict(zip(NIGHT, times, strict=True)))
        assert (refused.reply.status_code, refused.boxes) == (422, {"*:email": False})
        assert refused.html.css_first("[role=alert]").text() == WORDS["en"]["bad_hours"]
    assert stored() == (NIGHT, "Europe/Lisbon", {})
    corrected = refused.save(zone="", **NIGHT)
    assert stored() == (None, None, {"*": OFF})
    corrected.press("undo")
    assert stored() == (NIGHT, "Europe/Lisbon", {})


def test_the_inbox_has_a_switch_where_it_is_named_and_unsubscribing_spares_it(shop, browser):
    shop.define(comments={"channels": ["inbox", "email"]}, offers={}, news={})
    shop.preferences(person := shop.add(email()), {"news": {"inbox": False}})
    issued = shop.token(person)
    browser.post(issued["preferencesUrl"].replace(f"{PUBLIC_URL}/preferences", "/unsubscribe"))
    assert {each["name"]: each["channels"] for each in shop.me(issued["token"]).json()["categories"]} == {
        "comments": OFF | {"inbox": True},
        "news": OFF | {"inbox": False},
        "offers": OFF,
    }
    assert shop.ended(shop.send(person, category="comments"))["status"] == "sent"
    assert shop.page_of(person).save("comments:inbox").boxes["*:inbox"]
    assert shop.ended(shop.send(person, category="comments"))["status"] == "suppressed"
    assert shop.inbox(person) == ["Hello"]
    assert "comments:inbox" not in shop.page(shop.link(email())).boxes


def test_a_plain_addresss_switches_are_its_opt_outs(shop):
    shop.define(news={}, beta={"optIn": True}, receipts={"required": True})
    page = shop.page(shop.link(address := email()))
    assert page.boxes == dict.fromkeys(["news:email", "offers:email", "receipts:email", "*:email"], True)
    assert address["value"] in page.text and shop.suppressed(address) == set()
    page = page.press("unsubscribe").save("news:email")
    assert shop.suppressed(address) == {"offers", "news"}
    page = page.press("undo").save("*:email")
    assert shop.suppressed(address) == {"offers", "*"}
    assert page.locked == page.boxes.keys() - {"*:email"}
    sent = shop.call("POST", "/notifications", {"contacts": [address], "message": "Hi", "category": "news"})
    assert shop.ended(sent["id"])["status"] == "suppressed"
    page = page.save("*:email").save("offers:email")
    assert "cannot be switched off" in shop.page(shop.link(address, "receipts")).post({}).text
    assert shop.suppressed(address) == set()


def test_the_page_is_in_the_recipients_language_or_else_the_browsers(shop):
    browser = {"Accept-Language": "ja, fr-CA;q=0.8, de;q=0.5"}
    pages = [shop.page_of(shop.add(email(), locale=each), **browser) for each in ("pt_BR", "ko", None)]
    assert [each.language for each in pages] == ["pt", "fr", "fr"]
    assert "Preferências de notificação" in pages[0].text
    assert "Ссылка не работает" in shop.page("/unsubscribe/cut", **{"Accept-Language": "ru"}).text


@pytest.mark.parametrize(
    ("header", "language"),
    [("", "en"), ("*", "en"), ("de;q=0.1, ES", "es"), ("ru;q=0", "en"), ("fr;q=x,,de", "de")],
)
def test_accept_language(header, language):
    assert choose_language(None, header) == language


def test_each_language_has_every_text():
    merged = {name: TEXTS[name] | WORDS[name] for name in TEXTS | WORDS}
    shapes = {name: {key: text.count("{}") for key, text in texts.items()} for name, texts in merged.items()}
    assert shapes == dict.fromkeys(["en", "ru", "pt", "de", "es", "fr"], shapes["en"])


def test_without_the_database_the_page_says_so(shop, browser):
    with unanswered_port(listening=False) as port:
        gateway = shop.system.launch("gateway", database_url=f"postgresql://tidings@127.0.0.1:{port}/none")
        eventually(lambda: gateway.health()["status"] != "unreachable")
        for method in ("GET", "POST"):
            reply = browser.request(
                method, gateway.url + shop.link(email()), headers={"Accept-Language": "de"}
            )
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
            assert TEXTS["de"]["unavailable"] in Page(browser, reply).text
        gateway.kill()


@pytest.mark.debian
def test_on_a_phone_by_keyboard_with_no_script(shop, chromium):  # noqa: F811
    shop.define(offers={"label": "Offers", "description": "x" * 300})
    url = shop.token(person := shop.add(email()))["preferencesUrl"].replace(
        PUBLIC_URL, shop.system.gateway.url
    )
    with chromium.new_context(java_script_enabled=False, viewport={"width": 320, "height": 640}) as context:
        (page := context.new_page()).goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        for key in ("Tab", "Space", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text("Your preferences are saved.")
        assert shop.preferences(person) == {"offers": OFF}
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("group", name="Offers").get_by_label("Email")).to_be_checked()
    assert shop.preferences(person) == {}
