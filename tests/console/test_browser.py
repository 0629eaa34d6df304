"""The console in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.receiver import HOLD
from tests.support.system import API_KEY

pytestmark = pytest.mark.debian

_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


@pytest.fixture
def page(system, chromium):
    """Signed in, by keyboard alone."""
    with chromium.new_context(base_url=system.gateway.url) as context:
        context.set_default_timeout(15_000)
        page = context.new_page()
        page.goto("/console")
        expect(page.get_by_label("Key")).to_be_focused()
        page.keyboard.type(API_KEY)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Queues")).to_be_visible()
        yield page


def test_a_test_is_followed_until_it_arrives(page, new_receiver):
    receiver = new_receiver(HOLD)
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("navigation").get_by_role("link", name="Send a test").click()
    page.get_by_label("Channel").select_option("webhook")
    page.get_by_label("Address").fill(receiver.url)
    page.locator("[name=message]").fill("Привет\nagain")
    page.get_by_role("button", name="Send").press("Enter")
    expect(page.locator("h1")).to_contain_text("queued")
    receiver.release()
    expect(page.locator("h1")).to_contain_text("sent", timeout=15_000)
    assert receiver.calls[0].json["message"] == "Привет\nagain"


def test_html_is_styled_but_neither_runs_nor_loads(system, page):
    remote = f"{system.gateway.url}/health/live"
    html = f"""<meta http-equiv="refresh" content="0; url={remote}"><link rel="stylesheet" href="{remote}">
        <h2 style="color: rgb(1, 2, 3); background: url({remote})">Inert</h2><img src="{remote}">
        <iframe src="{remote}"></iframe><script>document.querySelector("h2").textContent = "Ran"</script>"""
    loaded = []
    page.on("response", lambda response: loaded.append(response.url))

    id_ = system.send({"type": "email", "value": "support@example.com"}, html=html)
    page.goto(f"/console/notification?id={id_}")
    expect(page.frame_locator("iframe").get_by_text("Inert")).to_have_css("color", "rgb(1, 2, 3)")

    page.goto("/console/template")
    page.locator("[name=html]").fill(html)
    page.get_by_role("button", name="Preview").click()
    inner = page.frame_locator("iframe").frame_locator("iframe")
    expect(inner.get_by_text("Inert")).to_have_css("color", "rgb(1, 2, 3)")
    assert loaded and remote not in loaded


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_every_page_fits_and_keeps_to_its_policy(system, page, new_receiver, width, scheme):
    id_ = system.send(new_receiver(then=(400, {}, "x" * 300)).contact(), id=scheme * 25, subject="y" * 300)
    system.wait_for(id_, "failed")
    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    others = ["notifications", "letters", "letters/replay", "suppressions", "templates", "template", "send"]
    for path in ("", f"notification?id={id_}", *others):
        assert page.goto(f"/console/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    assert complaints == []
