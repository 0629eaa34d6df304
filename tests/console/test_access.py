"""Who gets in, and what they may see."""

import base64
import time
from unittest import mock

import pytest

from gateway.console.tokens import LIFETIME, Session, TokenCipher, sign_in_link
from shared.features.clients.access import hash_key
from tests.console.visitor import Visitor, text_of
from tests.support.system import API_KEY, SECRET_KEY
from tests.support.waiting import eventually
from tidings.local.ports import Port

COOKIE = "tidings_session"
PAGES = ["", "/notifications", "/letters", "/suppressions", "/templates", "/template", "/send"]
FORMS = [
    "/notification/cancel",
    "/notification/replay",
    "/letters/replay",
    "/letters/discard",
    "/suppressions",
    "/suppressions/lift",
    "/suppressions/lift-all",
    "/template",
    "/template/preview",
    "/send",
]


def lands_on(visitor, cookie=None):
    if cookie:
        visitor.http.cookies.clear()
        visitor.http.cookies.set(COOKIE, cookie)
    return visitor.get("/console").url.path


def test_an_anonymous_visitor_is_asked_to_sign_in(anonymous):
    replies = [anonymous.get(f"/console{path}") for path in PAGES]
    replies += [anonymous.post(f"/console{path}") for path in FORMS]
    assert {reply.url.path for reply in replies} == {"/console/sign-in"}
    refused = anonymous.post("/console/sign-in", key="a-wrong-key")
    assert (refused.status_code, "not valid" in refused.text, "a-wrong-key" in refused.text) == (
        401,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("wanted", "path"), [("/console/send", "/console/send"), ("//127.0.0.1/health/live", "/console")]
)
def test_signing_in_leads_only_into_the_console(anonymous, wanted, path):
    assert anonymous.post(f"/console/sign-in?next={wanted}", key=f" {API_KEY}\n").url.path == path


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_guarded_and_reveals_nothing(anonymous, scheme):
    form = {"csrf": anonymous.csrf(), "key": API_KEY}
    reply = anonymous.http.post(
        "/console/sign-in", data=form, headers={"X-Forwarded-Proto": scheme}, follow_redirects=False
    )
    flags = set(reply.headers["set-cookie"].split("; "))
    assert {"HttpOnly", "SameSite=lax", "Path=/console", f"Max-Age={LIFETIME}"} <= flags
    assert ("Secure" in flags) == (scheme == "https")
    assert hash_key(API_KEY) not in base64.urlsafe_b64decode(reply.cookies[COOKIE] + "==")


def test_only_a_fresh_cookie_of_our_own_opens(anonymous):
    session = Session.new(hash_key(API_KEY))
    assert lands_on(anonymous, TokenCipher([SECRET_KEY], "session").encrypt(session)) == "/console"
    with mock.patch("time.time", return_value=time.time() - LIFETIME - 5):
        old = TokenCipher([SECRET_KEY], "session").encrypt(session)
    others = [
        TokenCipher(["another"], "session").encrypt(session),
        TokenCipher([SECRET_KEY], "link").encrypt(session),
        "junk",
    ]
    assert {lands_on(anonymous, cookie) for cookie in (old, *others)} == {"/console/sign-in"}


def test_a_link_signs_in_and_signing_out_ends_it(anonymous):
    link = sign_in_link("", [SECRET_KEY], API_KEY)
    assert "expired or was cut short" in anonymous.get(link[:-9]).text
    assert anonymous.get(link).url.path == "/console"
    anonymous.post("/console/sign-out")
    assert lands_on(anonymous) == "/console/sign-in"


def test_every_form_needs_its_own_token(operator, anonymous):
    own, foreign = operator.csrf(), anonymous.csrf()
    for path in (*FORMS, "/sign-in", "/sign-out"):
        for token, site in (("", "same-origin"), (foreign, "same-origin"), ("é", "none"), (own, "same-site")):
            form, headers = {"csrf": token, "key": API_KEY}, {"Sec-Fetch-Site": site}
            assert operator.http.post(f"/console{path}", data=form, headers=headers).status_code == 403, path


def test_a_client_sees_only_its_own(system, client, operator, receiver):
    foreign = system.send(receiver.contact(), html="<b>Hello</b>")
    own = client.post("/console/send", message="Hi", **receiver.contact()).url.params["id"]
    operator.post("/console/suppressions?client=default", type="email", value="not-theirs@example.com")

    listed = client.read("/console/notifications")
    assert own in listed and foreign not in listed
    assert own in operator.read("/console/notifications", id=own).partition("Accepted")[2]
    assert "Nobody is suppressed" in client.read("/console/suppressions")
    eventually(lambda: "Sent 1 in the last" in client.read("/console"), interval=0.2)
    assert not {"Queues", "alerts", "Dead", "default"} & set(client.read("/console").split())
    for path in ("/notification", "/notification/html"):
        assert client.get(f"/console{path}", id=foreign).status_code == 404
        assert client.get(f"/console{path}", id=foreign, client="default").status_code == 403
    assert {client.get(f"/console{path}", client="default").status_code for path in PAGES} == {403}
    assert (
        client.get("/console/letters").status_code
        == client.post("/console/letters/discard").status_code
        == 403
    )
    assert client.post("/console/send?client=default", message="Hi", **receiver.contact()).status_code == 403

    system.sql("UPDATE client_keys SET valid_until = now() WHERE client = $1", client.name)
    eventually(lambda: lands_on(client) == "/console/sign-in", interval=0.1)


def test_other_gateways(system, operator, new_system):
    """One is a replica, with a newer secret key and both servers down. The other has no secret key."""
    closed = Port()
    other = new_system(migrated=False, metrics_key="for-metrics")
    down = {
        "database_url": f"postgresql://127.0.0.1:{closed.number}/none",
        "amqp_url": f"amqp://127.0.0.1:{closed.number}",
    }
    gateways = [other.launch("gateway", secret_key=key, **down) for key in (f"newer,{SECRET_KEY}", None)]
    eventually(lambda: all(gateway.health()["status"] != "unreachable" for gateway in gateways))

    with Visitor(gateways[0].url) as visitor:
        assert "opens only /metrics" in text_of(visitor.post("/console/sign-in", key="for-metrics"))
        assert lands_on(visitor, operator.http.cookies[COOKIE]) == "/console"
        overview = visitor.read("/console")
        assert "The database is not answering" in overview and "RabbitMQ is not answering" in overview
        search = visitor.get("/console/notifications")
        assert (search.status_code, "The database is not answering" in search.text) == (503, True)
    with Visitor(gateways[1].url) as visitor:
        assert "TIDINGS_SECRET_KEY, which is not set" in text_of(visitor.get("/console"))
