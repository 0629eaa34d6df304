"""The bell's script and its demo page, and the component in Chromium, on a page of another origin."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from gateway.public import bell
from gateway.public.pages.language import TEXTS, read_texts
from shared.features.preferences.tokens import serializer
from tests.console.test_browser import chromium  # noqa: F401
from tests.support.manual import blocks, runs
from tests.support.people import PUBLIC_URL, email, unique
from tests.support.system import API_KEY, SECRET_KEY
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually
from tidings.local.demo import RECIPIENT, serve_demo

in_chromium = pytest.mark.debian
_SET_VISIBILITY = """value => {
    Object.defineProperty(document, "visibilityState", {value, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def test_the_script_is_cacheable_and_open_to_any_origin(people):
    first = people.system.api.get("/inbox.js", headers={"Authorization": ""})
    again = people.system.api.get("/inbox.js", headers={"If-None-Match": f"W/{first.headers['ETag']}"})
    assert (first.status_code, again.status_code, again.content) == (200, 304, b"")
    assert first.headers["Content-Type"] == "text/javascript; charset=utf-8"
    assert {each.headers["Access-Control-Allow-Origin"] for each in (first, again)} == {"*"}


def test_each_language_has_every_text():
    texts = read_texts(Path(bell.__file__).parent)
    shapes = {name: {key: text.count("{}") for key, text in words.items()} for name, words in texts.items()}
    assert shapes == dict.fromkeys(TEXTS, shapes["en"])


def test_the_demo_needs_its_secret_address_and_shows_no_key(people):
    with serve_demo(people.system.gateway.url, API_KEY) as url, httpx.Client(verify=False) as browser:
        replies = [browser.get(url), browser.post(f"{url}token"), browser.post(f"{url}send")]
        assert [each.status_code for each in replies] == [200] * 3
        assert not [
            each for each in replies if API_KEY in each.text or "Access-Control-Allow-Origin" in each.headers
        ]
        assert len(eventually(lambda: people.inbox(RECIPIENT))) == 1
        root = httpx.URL(url).join("/")
        refused = [browser.get(root), browser.post(root.join("token")), browser.get(f"{url}send")]
        assert [each.status_code for each in refused] == [404] * 3


class Site(BaseHTTPRequestHandler):
    """An application with a strict policy, whose page is the manual's example."""

    def do_GET(self):
        path, gateway = self.path, self.server.gateway
        kind = {"/app.js": "text/javascript", "/app.css": "text/css"}.get(path, "text/html")
        policy = (
            f"default-src 'none'; style-src 'self'; script-src 'self' {gateway}; connect-src 'self' {gateway}"
        )
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Security-Policy", f"{policy}; require-trusted-types-for 'script'")
        self.end_headers()
        self.wfile.write(self.server.files.get(path, "<!doctype html><title>Elsewhere</title>").encode())

    def do_POST(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"token": "%s"}' % self.server.renew().encode())

    def log_message(self, *_):
        pass


class User:
    def __init__(self, people, context, site):
        self.people, self.context, self.site, self.complaints = people, context, site, []
        self.id = people.add(email())
        self.site.renew = self.token
        context.set_default_timeout(15_000)
        context.on("weberror", lambda error: self.complaints.append(error.error))
        context.on("console", lambda each: "Policy" in each.text and self.complaints.append(each.text))

    def token(self, person=None):
        return self.people.call("POST", f"/recipients/{person or self.id}/token")["token"]

    def send(self, *items):
        """In order."""
        for item in items:
            self.people.send(self.id, channels=["inbox"], isImmediate=True, **item)

    def open(self, token=None, gateway=None, prefix="", html=None, js="", css=""):
        self.site.gateway = gateway or self.people.system.gateway.url
        body = (html or blocks("bell html")[0].text).replace(PUBLIC_URL, self.site.gateway + prefix)
        head = '<!doctype html><meta name="viewport" content="width=device-width"><script src="/app.js"></script>'
        head += '<link rel="stylesheet" href="/app.css">'
        self.site.files = {
            "/": head + body.replace("TOKEN", token or self.token()),
            "/app.js": js,
            "/app.css": css,
        }
        page = self.context.new_page()
        page.goto(f"http://127.0.0.1:{self.site.server_port}/")
        return page


@pytest.fixture
def user(people, chromium):  # noqa: F811
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site, chromium.new_context(locale="en") as context:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        yield (user := User(people, context, site))
        site.shutdown()
        assert user.complaints == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_unread(page, count):
    expect(button(page, f"Notifications, {count} unread" if count else "Notifications")).to_be_visible(
        timeout=15_000
    )


def open_panel(page):
    page.locator("[part=button]").click()
    return page


def titles(page):
    return expect(page.locator("li .title"))


@in_chromium
def test_two_tabs_follow_each_other(user):
    urls = []
    user.context.on("request", lambda request: urls.append(request.url))
    user.send({"subject": "First", "id": f"{unique()}/ü?#"})
    first, second = open_panel(user.open(token := user.token())), open_panel(user.open(token))
    user.send({"subject": "Second"}, {"subject": "Third"})
    for page in (first, second):
        expect_unread(page, 3)
        titles(page).to_have_text(["Third", "Second", "First"])
    button(first, "Mark as read").last.click()
    expect_unread(second, 2)
    expect(second.locator("li.unread .title")).to_have_text(["Third", "Second"])
    button(second, "Archive").first.click()
    titles(first).to_have_text(["Second", "First"])
    button(first, "Mark all as read").click()
    expect_unread(second, 0)
    button(first, "Archived").click()
    button(first, "Move to inbox").click()
    titles(second).to_have_text(["Third", "Second", "First"])
    assert [url for url in urls if "stream" in url] and not [url for url in urls if token in url]


@in_chromium
def test_text_stays_text_and_following_a_link_marks_it_as_read(user):
    markup = '<img src=x onerror="alert(1)"><b>bold</b>'
    user.send({"subject": "Order", "url": "/orders/7"}, {"subject": markup, "message": markup, "url": "/x"})
    user.people.system.sql("UPDATE inbox_items SET url = ' JavaScript:alert(1)' WHERE subject = $1", markup)
    page = open_panel(user.open())
    titles(page).to_have_text([markup, "Order"])
    assert page.locator("li img, li b").count() == 0
    page.get_by_role("link").click()
    page.wait_for_url(f"http://127.0.0.1:{user.site.server_port}/orders/7")
    expect_unread(user.open(), 1)


@in_chromium
def test_by_keyboard_on_a_phone_the_focus_is_never_lost(user):
    user.send(*({"message": f"Item {n} {'x' * 80}"} for n in range(22)))
    page = user.open()
    page.set_viewport_size({"width": 320, "height": 560})
    expect_unread(page, 22)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(panel := page.get_by_role("dialog", name="Notifications")).to_be_focused()
    titles(page).to_have_count(20)
    box = panel.bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 320 and box["y"] + box["height"] <= 560
    assert page.locator(".body").evaluate("body => body.scrollWidth <= body.clientWidth")
    button(page, "Load more").press("Enter")
    titles(page).to_have_count(22)
    expect(button(page, "Mark as read").nth(20)).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    titles(page).to_have_count(21)
    user.send({"subject": "Late"})
    expect(page.get_by_role("status")).to_have_text("New notification: Late")
    titles(page).to_have_count(22)
    expect(button(page, "Archive").last).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Notifications, 22 unread")).to_be_focused()


@in_chromium
@runs(html="bell html", js="bell js", css="bell css")
def test_the_manuals_page_is_styled_and_renews_its_token(user, html, js, css):
    signer = serializer([SECRET_KEY])
    *grant, expires_at = signer.loads(user.token())
    renewed, renew = [], user.site.renew
    user.site.renew = lambda: renewed.append(True) or renew()
    user.send({"subject": "Before"})
    page = open_panel(user.open(signer.dumps([*grant, expires_at - 3600 + 3]), html=html, js=js, css=css))
    page.emulate_media(color_scheme="dark")
    expect(button(page, "Mark all as read")).to_have_css("color", "rgb(0, 110, 80)")
    expect(page.get_by_role("dialog")).to_have_css("background-color", "rgb(255, 255, 255)")
    eventually(lambda: renewed)
    user.send({"subject": "After"})
    titles(page).to_have_text(["After", "Before"])
    assert renewed == [True]


@in_chromium
def test_another_persons_token_clears_what_is_shown_at_once(user):
    user.send({"subject": "Private"})
    page = open_panel(user.open())
    titles(page).to_have_text(["Private"])
    swap = "(bell, token) => { bell.token = token; return bell.shadowRoot.textContent }"
    assert "Private" not in page.locator("tidings-inbox").evaluate(swap, user.token(user.people.add()))
    expect(page.get_by_text("There is nothing here.")).to_be_visible()
    expect_unread(page, 0)


@in_chromium
def test_hidden_tabs_hold_no_connection_and_catch_up(user):
    user.send({})
    pages = []
    for _ in range(7):
        pages.append(page := user.open())
        expect_unread(page, 1)
        page.evaluate(_SET_VISIBILITY, "hidden")
    user.send({})
    pages[0].evaluate(_SET_VISIBILITY, "visible")
    expect_unread(pages[0], 2)
    expect_unread(pages[1], 1)


@in_chromium
def test_it_says_when_the_connection_is_lost_and_then_catches_up(user):
    with TcpProxy(user.people.system.gateway.url) as proxy:
        page = open_panel(user.open(gateway=proxy.url.rstrip("/")))
        expect(page.get_by_text("There is nothing here.")).to_be_visible()
        proxy.disconnect()
        expect(page.get_by_text("No connection")).to_be_visible(timeout=15_000)
        user.send({"subject": "Missed"})
        proxy.reconnect()
        expect_unread(page, 1)
        titles(page).to_have_text(["Missed"])
        expect(page.locator(".problem")).to_have_text(["", ""])


@in_chromium
def test_under_a_path_prefix_and_in_the_pages_language(user):
    gateway = user.people.system.gateway.url

    def strip_prefix(route):
        url = route.request.url
        route.continue_(url=url.replace("/tidings/", "/")) if "/tidings/" in url else route.abort()

    user.context.route(f"{gateway}/**", strip_prefix)
    user.send({})
    page = user.open(prefix="/tidings", js='document.documentElement.lang = "de-AT"')
    button(page, "Benachrichtigungen, 1 ungelesen").click()
    expect(button(page, "Alle als gelesen markieren")).to_be_visible()


@in_chromium
def test_switches_and_quiet_hours_are_saved(user):
    category = user.people.category(label=(label := unique("<b>")), channels=["inbox", "email"])
    path = f"/recipients/{user.id}"
    page = open_panel(user.open())
    button(page, "Preferences").click()
    group = page.get_by_role("group", name=label)
    group.get_by_label("In the app").uncheck()
    for _ in range(2):
        group.get_by_label("Email").click()
    page.get_by_role("group", name="All notifications").get_by_label("Email").uncheck()
    expect(group.get_by_label("Email")).not_to_be_checked()
    assert user.people.call("GET", f"{path}/preferences") == {
        category: {"inbox": False},
        "*": {"email": False},
    }

    page.get_by_label("Use quiet hours").check()
    page.get_by_label("From").fill("08:00")
    button(page, "Save").click()
    expect(page.get_by_text(re.compile("^Nothing was saved"))).to_be_visible()
    page.get_by_label("From").fill("21:30")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    with page.expect_response(lambda reply: reply.request.method == "PATCH"):
        button(page, "Save").click()
    stored = user.people.call("GET", path)
    assert (stored["quietHours"], stored["timeZone"]) == ({"from": "21:30", "until": "08:00"}, "Asia/Tokyo")


def refuse(page, method, *statuses):
    """Answers the next calls with these statuses. The list that it returns has those that are left."""
    left = list(statuses)

    def answer(route):
        if left and route.request.method == method:
            return route.fulfill(status=left.pop(0), headers={"Access-Control-Allow-Origin": "*"})
        return route.continue_()

    page.route(re.compile("/me/(?!inbox/stream)"), answer)
    return left


def open_preferences(page):
    button(open_panel(page), "Preferences").click()
    expect(page.get_by_label("Use quiet hours")).to_be_visible()
    return page


def save(page):
    """Returns what was sent."""
    with page.expect_response(lambda reply: reply.request.method == "PATCH" and reply.ok) as saved:
        button(page, "Save").click()
    return saved.value.request.post_data_json


@in_chromium
def test_reads_and_changes_are_retried_while_the_gateway_is_busy(user):
    user.send({"subject": "First"})
    page = user.open()
    expect_unread(page, 1)
    reads = refuse(page, "GET", 503, 429)
    expect(open_panel(page).get_by_text("That did not work")).to_be_visible()
    titles(page).to_have_text(["First"], timeout=15_000)
    expect(page.locator(".problem")).to_have_text(["", ""])
    changes = refuse(page, "PATCH", 429, 503)
    button(page, "Mark as read").click()
    expect_unread(page, 0)
    assert reads == changes == []


@in_chromium
@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_renewed_token_keeps_the_view_and_its_changes(user, is_compressed):
    user.id = unique("a" * 60) if is_compressed else "z"
    user.people.call("PUT", path := f"/recipients/{user.id}", {"contacts": [email()]})
    category = user.people.category(label=(label := unique()), channels=["inbox", "email"])
    token = user.token()
    assert token.startswith(".") == is_compressed
    page = open_preferences(user.open(token))
    page.get_by_label("Use quiet hours").check()
    page.get_by_label("From").fill("21:30")
    refuse(page, "PATCH", 401)
    page.evaluate("document.addEventListener('tidings-token-expired', () => window.asked = true)")
    for channel in ("In the app", "Email"):
        page.get_by_role("group", name=label).get_by_label(channel).uncheck()
    eventually(lambda: page.evaluate("window.asked"))
    set_token = "(bell, token) => { bell.token = token }"
    page.locator("tidings-inbox").evaluate(
        set_token, eventually(lambda: (new := user.token()) != token and new)
    )
    chosen = {category: {"inbox": False, "email": False}}
    # Playwright passes intercepted requests on only during a call to it.
    eventually(lambda: page.evaluate("true") and user.people.call("GET", f"{path}/preferences") == chosen)
    expect(page.get_by_label("From")).to_have_value("21:30")
    expect(page.locator(".problem")).to_have_text(["", ""])
    page.get_by_label("From").fill("20:00")
    page.locator("tidings-inbox").evaluate(set_token, user.token(user.people.add()))
    expect(page.get_by_label("From")).to_have_value("22:00")


@in_chromium
def test_a_dead_token_leaves_nothing_on_screen(user):
    user.send({"subject": "Private"})
    again = "document.addEventListener('tidings-token-expired', ({target}) => window.asked ??= target.token += '')"
    page = open_panel(user.open(js=again))
    titles(page).to_have_text(["Private"])
    user.people.call("DELETE", f"/recipients/{user.id}")
    page.evaluate(_SET_VISIBILITY, "visible")
    expect(page.get_by_text("Your session has ended")).to_be_visible(timeout=15_000)
    titles(page).to_have_count(0)
    expect_unread(page, 0)
    expect(page.get_by_text("Loading")).to_be_hidden()


@in_chromium
def test_only_what_was_changed_of_the_quiet_hours_is_sent(user):
    user.id = user.people.add(email(), timeZone="Asia/Tokyo", quietHours={"from": "22:00", "until": "07:00"})
    page = open_preferences(user.open())
    page.get_by_label("From").fill("21:30")
    assert save(page) == {"quietHours": {"from": "21:30", "until": "07:00"}}
    page.get_by_label("Time zone").select_option("Europe/Lisbon")
    assert save(page) == {"timeZone": "Europe/Lisbon"}
    assert save(page) == {}


@in_chromium
def test_items_whose_ids_are_dots_can_be_marked(user):
    user.send({"id": "."}, {"id": ".."}, {})
    page = open_panel(user.open())
    for left in (2, 1):
        expect(button(page, "Mark as read")).to_have_count(left + 1)
        button(page, "Mark as read").last.click()
        expect_unread(page, left)


@in_chromium
def test_the_demo_works_at_once(user):
    with serve_demo(user.people.system.gateway.url, API_KEY) as url:
        before = len(user.people.inbox(RECIPIENT))
        (page := user.context.new_page()).goto(url)
        button(page, "Send an item").click()
        expect_unread(page, before + 1)
