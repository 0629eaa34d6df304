"""`seen_url` and its page."""

import json
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from gateway.public import seen
from gateway.public.pages.language import TEXTS, read_texts
from shared.channels.links import Links
from shared.features.templates.variables import mentions_in, variables_of
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification
from tests.support.people import PUBLIC_URL, email, unique
from tests.support.sending import unanswered_port
from tests.support.waiting import eventually

WORDS = read_texts(Path(seen.__file__).parent)


@pytest.fixture(scope="module")
def browser(people):
    with httpx.Client(base_url=people.system.gateway.url, verify=False) as client:
        yield client


@pytest.fixture(scope="module")
def template(people):
    return people.template(subject="Private words", text="{{ seen_url }}")


def link_in(receiver):
    """As a path."""
    return eventually(lambda: receiver.calls)[0].json["message"].removeprefix(PUBLIC_URL)


def post(people, **fields):
    return people.call("POST", "/notifications", fields)["id"]


@pytest.mark.parametrize("kind", ["to", "plain", "plain with an id", "immediate", "array", "broadcast"])
def test_only_the_button_marks_it_and_that_ends_the_escalation(people, browser, template, new_receiver, kind):
    first, second = new_receiver(), new_receiver()
    fields = {"template": template, "strategy": "send_until_seen", "correlationId": (campaign := unique())}
    plain = fields | {"contacts": [first.contact(), second.contact()]}
    if kind in ("to", "broadcast"):
        person, path = (
            people.add(first.contact(), email()),
            "/notifications" if kind == "to" else "/broadcasts",
        )
        people.call("POST", path, fields | {"to": person if kind == "to" else [person]})
    elif kind == "array":
        people.call("POST", "/notifications", [plain, {"contacts": [second.contact()], "template": template}])
    else:
        post(people, **plain, isImmediate=kind == "immediate", id=unique() if "id" in kind.split() else None)
    link = link_in(first)
    [sent] = (each["id"] for each in people.call("GET", "/notifications", correlationId=campaign)["items"])
    eventually(lambda: people.get(sent)["nextStepAt"])

    shown = browser.get(link)
    assert WORDS["en"]["confirm"] in shown.text and "Private" not in shown.text and sent not in shown.text
    assert (browser.head(link).status_code, people.get(sent)["seenAt"]) == (200, None)
    for reply in (browser.post(link), browser.post(link), browser.get(link)):
        assert WORDS["en"]["thanks"] in reply.text and "<button" not in reply.text
    assert (bool(people.get(sent)["seenAt"]), people.get(sent)["nextStepAt"]) == (True, None)


def test_a_digests_link_marks_its_items_and_its_page_has_their_language(people, browser, template, receiver):
    person, category = (
        people.add(receiver.contact(), locale="de"),
        people.category(digest={"window": "300ms", "template": template}),
    )
    sent = [unique(), unique()]
    people.call(
        "POST",
        "/notifications",
        [{"to": person, "category": category, "message": "Hi", "id": each} for each in sent],
    )
    assert WORDS["de"]["thanks"] in browser.post(link_in(receiver)).text
    assert [bool(people.get(each)["seenAt"]) for each in sent] == [True, True]


def test_a_link_opens_only_its_own_page(people, browser, template, receiver):
    people.send(person := people.add(receiver.contact()), template=template)
    token, issued = (
        link_in(receiver).removeprefix("/seen/"),
        people.call("POST", f"/recipients/{person}/token"),
    )
    others = [issued["token"], issued["preferencesUrl"].rpartition("/")[2], token[1:]]
    for path in (f"/preferences/{token}", f"/unsubscribe/{token}", *(f"/seen/{each}" for each in others)):
        reply = browser.post(path, headers={"Accept-Language": "fr"})
        assert reply.status_code == 404 and TEXTS["fr"]["bad_link"] in reply.text
    assert browser.get("/me/preferences", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_a_link_ends_with_its_recipient_or_an_erasure(people, browser, template, new_receiver):
    own, plain = new_receiver(), new_receiver()
    person = people.add(own.contact())
    sent = [
        people.send(person, template=template),
        post(people, contacts=[plain.contact()], template=template),
    ]
    links = [link_in(own), link_in(plain)]
    assert [browser.get(each).status_code for each in links] == [200, 200]
    people.call("DELETE", f"/recipients/{person}")
    people.call("PUT", f"/recipients/{person}", {"contacts": [own.contact()]})
    assert people.call("POST", "/erase", {"contact": plain.contact()["value"]})["notifications"] == 1
    assert [browser.post(each).status_code for each in links] == [404, 404]
    assert [people.get(each)["seenAt"] for each in sent] == [None, None]


def test_a_link_does_not_mark_the_next_notification_with_its_id(new_system, new_receiver):
    system = new_system(retention="1s", public_url=PUBLIC_URL).start()
    system.api.put("/templates/seen", json={"text": "{{ seen_url }}"}).raise_for_status()
    old, new = new_receiver(), new_receiver()
    system.api.post("/notifications", json={"id": "again", "contacts": [old.contact()], "template": "seen"})
    link = link_in(old)
    eventually(lambda: system.api.get("/notifications/again").status_code == 404)
    again = {"id": "again", "contacts": [new.contact(), old.contact()], "template": "seen"}
    system.api.post("/notifications", json=again | {"strategy": "send_until_seen"})
    assert [system.api.get(each).status_code for each in (link, link_in(new))] == [404, 200]


def test_a_repeat_is_recognised_and_copies_are_refused(people, template):
    body = {"id": unique(), "contacts": [email()], "template": template}
    assert post(people, **body) == post(people, **body)
    person = people.add(email())
    for path, to, field in [
        ("/notifications", {"contacts": [email()]}, "cc"),
        ("/notifications", {"to": person}, "bcc"),
        ("/broadcasts", {"to": [person]}, "cc"),
    ]:
        reply = people.request("POST", path, to | {"template": template, field: "boss@example.com"})
        assert (reply.status_code, reply.json()["errors"][0]["field"]) == (422, field)


def test_it_needs_its_settings_unless_the_name_means_something_else():
    def variables(text, **fields):
        links = Links(SimpleNamespace(keys=[], public_url=None))
        return variables_of(
            "default", Notification(contacts=[], **fields), mentions_in(text), links, is_trial=True
        )

    with pytest.raises(
        InvalidInputError, match="`seen_url`, and so needs TIDINGS_PUBLIC_URL and TIDINGS_SECRET_KEY"
    ):
        variables(b"{{seen_url}}")
    assert variables(b"{{ last_seen_url }} {{ order.seen_url }}") == {}
    assert variables(b"{{ seen_url }}", data={"seen_url": "own"}) == {"seen_url": "own"}


@pytest.mark.parametrize("name", ["seen_url", "unsubscribe_url", "preferences_url"])
def test_only_a_links_whole_name_counts(name):
    def names(text):
        return mentions_in(json.dumps({"message": text.replace("NAME", name)}).encode()).names

    for text in ("{{NAME}}", "{{\nNAME }}", "{{\tNAME|upper }}", "{{\u00a0NAME }}"):
        assert names(text) == {name}
    assert not names("{{ unNAME }} {{\nunNAME }} {{ my_NAME }} {{ order.NAME }} {{ NAMEs }} {{ NAME_2 }}")


def test_without_the_database_the_page_says_so(people, browser, template, receiver):
    post(people, contacts=[receiver.contact()], template=template)
    with unanswered_port(listening=False) as port:
        gateway = people.system.launch("gateway", database_url=f"postgresql://tidings@127.0.0.1:{port}/none")
        eventually(lambda: gateway.health()["status"] != "unreachable")
        for method in ("GET", "POST"):
            reply = browser.request(method, gateway.url + link_in(receiver))
            assert reply.status_code == 503 and TEXTS["en"]["unavailable"] in reply.text
        gateway.kill()


def test_each_language_has_every_text():
    assert {name: words.keys() for name, words in WORDS.items()} == dict.fromkeys(TEXTS, WORDS["en"].keys())
