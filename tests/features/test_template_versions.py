"""Conditional saves and deletes, and bodies that would lose something."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def url(system):
    """Of a template at version 2."""
    path = f"/templates/{uuid.uuid4().hex}"
    tags = [system.api.put(path, json={"text": text}).headers["etag"] for text in ("one", "two")]
    assert tags == ['"1"', '"2"']
    return path


@pytest.mark.parametrize("tag", ["2", '"2"', 'W/"2"', '"1", "2"', "*"])
def test_the_newest_tag_may_save(system, url, tag):
    assert system.api.get(url).headers["etag"] == '"2"'
    reply = system.api.put(url, json={"text": "three"}, headers={"If-Match": tag})
    assert (reply.status_code, reply.headers["etag"]) == (200, '"3"')


def test_any_other_tag_changes_nothing(system, url):
    conditions = [{"If-Match": tag} for tag in ('"1"', "3", "", '"22"', "two")] + [{"If-None-Match": "*"}]
    for headers in conditions:
        for reply in (
            system.api.put(url, json={"text": "three"}, headers=headers),
            system.api.put(url, json={"text": "two"}, headers=headers),
            system.api.delete(url, headers=headers),
        ):
            assert (reply.status_code, "newest version is 2" in reply.text) == (412, True), headers
    assert system.api.get(url).json()["version"] == 2


def test_a_deleted_template_matches_no_tag(system, url):
    assert [system.api.delete(url, headers={"If-Match": '"2"'}).status_code for _ in range(2)] == [204, 404]
    for tag in ("2", "3", "*"):
        assert system.api.put(url, json={"text": "a"}, headers={"If-Match": tag}).status_code == 412
    assert system.api.put(url, json={"text": "a"}, headers={"If-None-Match": "*"}).status_code == 201


def test_of_concurrent_conditional_saves_one_wins(system, url):
    def codes(path, headers):
        with ThreadPoolExecutor(12) as pool:
            replies = pool.map(
                lambda n: system.api.put(path, json={"text": f"t{n}"}, headers=headers), range(12)
            )
        return sorted(reply.status_code for reply in replies)

    assert codes(url, {"If-Match": '"2"'}) == [200] + [412] * 11
    assert codes(f"{url}-new", {"If-None-Match": "*"}) == [201] + [412] * 11


def test_the_conditions_are_in_the_openapi_document(system):
    operations = system.api.get("/openapi.json").json()["paths"]["/templates/{name}"]
    for method in ("put", "delete"):
        assert {"If-Match", "If-None-Match"} <= {each["name"] for each in operations[method]["parameters"]}
        assert "412" in operations[method]["responses"]
    assert all("ETag" in operations[method]["responses"]["200"]["headers"] for method in ("get", "put"))


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ('{"text": "a", "locales": {"de": {"text": "b"}, "de": {"text": "c"}}}', "de"),
        ('\ufeff{"text": "a", "t\\u0065xt": "b"}', "text"),
    ],
)
def test_a_repeated_key_is_refused(system, body, key):
    reply = system.api.put("/templates/repeated", content=body.encode())
    assert (reply.status_code, reply.json()["detail"]) == (422, f"`{key}` is given twice in one object")
