"""How a route's body and query are read, in process."""

from types import SimpleNamespace
from typing import Annotated

import httpx
import pytest
from fastapi import FastAPI

from gateway.http.auth import OPERATOR_ONLY
from gateway.http.bodies import JSON, MAX_OTHER_BODY_BYTES, ReadBody, api_router
from gateway.http.limits import Load
from gateway.http.plus_signs import keep_plus_signs
from gateway.http.problems import answer_with_problems
from shared.features.clients.access import Identity
from shared.model.client import Client
from shared.model.filters import Filters


class Body(Filters):
    dry_run: bool


async def identify(authorization):
    return Identity(Client(), authorization == "operator") if authorization else None


@pytest.fixture
async def post():
    app, router = FastAPI(), api_router("tests")
    app.state.load = app.state.keyless_load = load = Load()
    app.state.key_checks = SimpleNamespace(identify=identify)
    answer_with_problems(app)

    @router.post("/bytes")
    async def measure(read: ReadBody):
        await read(100)
        return [load.requests.total, load.bytes.total]

    @router.post("/json", dependencies=[OPERATOR_ONLY])
    async def parse(body: Annotated[Body, JSON]):
        return [load.requests.total, load.bytes.total, body.dry_run]

    app.include_router(router)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://gateway") as client:
        yield lambda path, content, key="operator", kind="": client.post(
            path, content=content, headers={"Authorization": key, "Content-Type": kind}
        )
    assert (load.requests.total, load.bytes.total) == (0, 0)


async def test_a_body_is_held_until_its_request_ends(post):
    assert (await post("/bytes", b"12345")).json() == [1, 5]


@pytest.mark.parametrize("kind", ["", "application/json", "text/plain", "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_content_type_encoding_and_spelling_make_no_difference(post, kind, encoding):
    content = '{"Dry_Run": true}'.encode(encoding)
    assert (await post("/json", content, kind=kind)).json() == [1, len(content), True]


@pytest.mark.parametrize(
    ("key", "content", "status", "detail"),
    [
        ("", b" " * (MAX_OTHER_BODY_BYTES + 1), 401, "No key"),
        ("operator", b" " * (MAX_OTHER_BODY_BYTES + 1), 413, "larger than"),
        ("client", b"{", 403, "operator's key"),
        ("operator", b"", 400, "not JSON"),
        ("operator", b"null", 422, "must be a JSON object, not null"),
        ("operator", b"{}", 422, "dryRun: is required"),
        ("operator", b'{"dryRun": true, "dryRun": false}', 422, "given twice"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_the_key_is_checked_first_and_each_fault_is_named(post, key, content, status, detail):
    problem = (await post("/json", content, key)).json()
    assert (problem["status"], detail in problem["detail"]) == (status, True)


@pytest.mark.parametrize("name", ["contact", "to", "To"])
@pytest.mark.parametrize(
    ("value", "is_plus"),
    [
        ("email:u+tag@example.com", True),
        ("email%3Au+tag%40example.com", True),
        ("sms:+14155552671", True),
        ("sms%3A+14155552671", True),
        ("webhook%3Ahttps%3A%2F%2Fexample.com%2Fa+b", True),
        ("sms%3A%2B1+415+555+2671", False),
        ("email%3AAna+%3Cana%40example.com%3E", False),
        ("+https%3A%2F%2Fexample.com%2Fa+", False),
    ],
)
def test_a_typed_plus_stays_a_plus_in_every_contact_parameter(name, value, is_plus):
    kept = keep_plus_signs(f"error=a+b&{name}={value}".encode(), from_forms=False).decode()
    assert kept == f"error=a+b&{name}={value.replace('+', '%2B') if is_plus else value}"
