"""The template editor loses nobody's work. The tests marked `debian` use real Chromium."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import chromium, page  # noqa: F401
from tests.console.visitor import text_of

AWKWARD = {
    "subject": "{% if a %}\r\nOne\n{% endif %} two ",
    "text": "\n\nFirst\r\nsecond\rthird\u2028 \n",
    "html": "\r\n<p>&amp; </textarea></p>\r\n",
    "locales": {"de": {"subject": "a\nb", "text": "\r\nÄ"}},
    "pushData": ["order", "a,b"],
}


@pytest.fixture
def name(system):
    name = uuid.uuid4().hex
    system.api.put(f"/templates/{name}", json=AWKWARD).raise_for_status()
    return name


def stored(system, name):
    found = system.api.get(f"/templates/{name}").json()
    return {field: value for field, value in found.items() if field not in ("name", "createdAt")}


def test_a_stale_save_is_refused_and_keeps_what_was_typed(system, operator, name):
    url = f"/console/template?name={name}"
    for _ in range(2):
        assert "Saved as version 2" in text_of(operator.post(url, version="1", text="First"))
    refused = operator.post(url, version="1", text="Second")
    assert (refused.status_code, "Version 2 was saved while" in refused.text) == (409, True)
    assert "Second</textarea>" in refused.text and 'name="version" value="1"' in refused.text
    assert operator.post(url, version="1", replace="1", text="Second").status_code == 409
    assert stored(system, name) == AWKWARD | {"text": "First", "version": 2}

    system.api.delete(f"/templates/{name}").raise_for_status()
    refused = operator.post(url, version="2", text="Second")
    assert (refused.status_code, "was deleted" in refused.text, "Second<" in refused.text) == (
        409,
        True,
        True,
    )
    assert "Saved as version 4" in text_of(operator.post(url, version="2", replace="0", text="Second"))


def test_a_new_template_does_not_replace_one_of_its_name(system, operator, name):
    refused = operator.post("/console/template", name=name.upper(), text="Mine")
    assert (refused.status_code, "is taken" in refused.text, "Mine<" in refused.text) == (409, True, True)
    assert stored(system, name)["version"] == 1


@pytest.mark.parametrize(
    ("path", "field"), [("", "locales"), ("", "channels"), ("/preview", "locales"), ("/preview", "data")]
)
def test_a_repeated_key_is_refused(operator, path, field):
    form = {"name": "repeated", "text": "a", field: '{"de": {"text": "b"}, "de": {"text": "c"}}'}
    refused = operator.post(f"/console/template{path}", **form)
    assert (refused.status_code, "is given twice" in refused.text) == (422, True)


@pytest.mark.debian
def test_a_save_changes_only_what_was_edited(system, page, name):  # noqa: F811
    page.goto(f"/console/template?name={name}")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved as version 1")).to_be_visible()
    page.locator("[name=html]").press("Control+End")
    page.keyboard.type("More\n")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved as version 2")).to_be_visible()
    assert stored(system, name) == AWKWARD | {"html": AWKWARD["html"] + "More\r\n", "version": 2}
    page.locator("[name=pushData]").fill("order, url")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved as version 3")).to_be_visible()
    assert stored(system, name)["pushData"] == ["order", "url"]


@pytest.mark.debian
def test_enter_in_a_box_previews_and_saves_nothing(system, page):  # noqa: F811
    name = uuid.uuid4().hex
    page.goto("/console/template")
    page.locator("[name=name]").fill(name)
    for box in ("locale", "name", "subject", "pushData"):
        page.locator("[name=text]").fill(f"Draft by {box}")
        page.locator(f"[name={box}]").press("Enter")
        expect(page.frame_locator("iframe").get_by_text(f"Draft by {box}")).to_be_visible()
    assert system.api.get(f"/templates/{name}").status_code == 404


@pytest.mark.debian
def test_the_second_of_two_editors_must_choose_to_replace(system, page, name):  # noqa: F811
    page.goto(f"/console/template?name={name}")
    system.api.put(f"/templates/{name}", json={"text": "Theirs"}).raise_for_status()
    page.locator("[name=text]").fill("\nMine")
    for _ in range(2):
        with page.expect_navigation():
            page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("alert")).to_contain_text("Version 2 was saved while you were editing")
    expect(page.locator("[name=text]")).to_have_value("\nMine")
    assert stored(system, name)["text"] == "Theirs"
    page.get_by_role("button", name="Replace version 2").click()
    expect(page.get_by_text("Saved as version 3")).to_be_visible()
    assert stored(system, name)["subject"] == AWKWARD["subject"]
