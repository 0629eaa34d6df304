"""The console in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.receiver import HOLD
from tests.support.suppressions import Shop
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
    Shop(system).add(f"{'z' * 60}@example.com", detail="n" * 300)
    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    others = ["notifications", "letters", "letters/replay", "suppressions", "templates", "template", "send"]
    others += ["suppressions?reason=manual", "suppressions/lift-all?reason=manual"]
    for path in ("", f"notification?id={id_}", *others):
        assert page.goto(f"/console/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    assert complaints == []


def centre_of(control):
    control.scroll_into_view_if_needed()
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    return posts


def shop_with_entries(system):
    shop = Shop(system)
    shop.call("POST", [{"type": "email", "value": f"{n:02}@example.com"} for n in range(30)])
    return shop


@pytest.mark.parametrize("width", [360, 1280])
def test_a_double_click_on_lift_lifts_one_and_moves_nothing(system, page, width):
    shop, posts = shop_with_entries(system), posts_of(page)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"/console/suppressions?client={shop.name}")
    buttons = page.get_by_role("button", name="Lift ")
    for gone, name in enumerate(("27@example.com", "10@example.com"), 1):
        spot = centre_of(page.get_by_role("button", name=f"Lift {name}"))
        boxes = [button.bounding_box() for button in buttons.all()]
        page.mouse.dblclick(*spot)
        expect(page.locator("#notice")).to_contain_text(f"Lifted {name}")
        expect(page.locator("#notice")).to_be_in_viewport()
        page.mouse.click(*spot)
        assert [button.bounding_box() for button in buttons.all()] == boxes
        assert (len(posts), len(shop.values()), name in shop.values()) == (gone, 30 - gone, False)


def test_without_script_the_next_page_ignores_the_second_click(system, chromium, page):
    shop = shop_with_entries(system)
    with chromium.new_context(storage_state=page.context.storage_state(), java_script_enabled=False) as bare:
        page = bare.new_page()
        posts = posts_of(page)
        # Holds the pause, however slow this machine is.
        bare.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
        page.goto(f"{system.gateway.url}/console/suppressions?client={shop.name}")
        lift = page.get_by_role("button", name="Lift ").first
        page.mouse.click(*centre_of(lift))
        expect(page.locator("#notice")).to_contain_text("Lifted ")
        expect(lift).to_have_css("pointer-events", "none")
        page.mouse.click(*centre_of(lift))
        page.wait_for_load_state("networkidle")
        assert (len(shop.values()), len(posts)) == (29, 1)


def test_a_confirmed_bulk_lift_is_sent_once(system, page):
    shop, posts = shop_with_entries(system), posts_of(page)
    page.goto(f"/console/suppressions?client={shop.name}")
    page.get_by_label("Reason").select_option("manual")
    page.get_by_label("From (UTC)").fill("2026-01-01T00:00")
    page.get_by_role("button", name="Find").click()
    page.get_by_role("link", name="Lift all that match").click()
    confirm = page.get_by_role("button", name="Lift 30")
    allowed = confirm.evaluate(
        "button => [1, 2].map(() => button.form.dispatchEvent(new Event('submit', {bubbles: true, cancelable: true})))"
    )
    assert allowed == [True, False]
    page.reload()
    confirm.dblclick()
    expect(page.locator("#notice")).to_have_text("Lifted 30 suppressions.")
    assert (len(posts), shop.values()) == (1, [])


def test_a_button_that_a_refresh_brings_ignores_the_pointer_at_first(system, page, new_receiver):
    receiver = new_receiver(HOLD)
    id_ = system.send(receiver.contact())
    page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
    page.goto(f"/console/notification?id={id_}")
    expect(page.get_by_role("button", name="Cancel it")).to_have_css("pointer-events", "auto")
    receiver.release()
    expect(page.locator("h1")).to_contain_text("sent", timeout=15_000)
    expect(page.get_by_role("button", name="Sign out")).to_have_css("pointer-events", "none")
