"""Clients, their keys and their limits."""

import json
import uuid
from collections import Counter
from itertools import product

import httpx
import pytest
from standardwebhooks import Webhook

from shared.providers.webhook.signing import webhook_secret
from tests.support.system import SECRET_KEY, notification
from tests.support.waiting import eventually


def add(system, *options):
    name = uuid.uuid4().hex
    result = system.cli("clients", "add", name.upper(), *options, amqp_url=None, api_key=None)
    assert result.returncode == 0, result.stderr
    return name, result.stdout.strip()


def calling(system, key):
    return httpx.Client(base_url=system.gateway.url, headers={"Authorization": f"Bearer {key}"}, verify=False)


@pytest.fixture(scope="module")
def shop(system):
    name, key = add(system)
    with calling(system, key) as api:
        yield name, key, api


def test_a_client_sees_only_its_own_and_may_reuse_anothers_id(system, shop, receiver):
    name, key, api = shop
    private, shared = (
        system.send(receiver.contact(), sendAt="2100-01-01T00:00:00Z"),
        system.send(receiver.contact()),
    )
    assert (
        api.post(
            "/notifications", json=notification(receiver.contact(), id=shared, message="Ours")
        ).status_code
        == 202
    )
    eventually(lambda: len(receiver.calls) == 2)
    [call] = [call for call in receiver.calls if call.json["message"] == "Ours"]
    assert Webhook(webhook_secret(SECRET_KEY, name, receiver.url)).verify(call.body, call.headers)
    assert [item["id"] for item in api.get("/notifications").json()["items"]] == [shared]
    assert api.get("/notifications/counts").json()["total"] == 1
    assert {json.loads(line)["client"] for line in api.get("/audit").text.splitlines()} == {name}
    assert [api.request(method, f"/notifications/{private}").status_code for method in ("GET", "DELETE")] == [
        404,
        404,
    ]
    assert api.post("/erase", json={"contact": receiver.contact()["value"]}).json()["notifications"] == 1
    assert (system.get(shared)["message"], system.get(private)["status"]) == ("Hello", "scheduled")
    assert system.api.get(f"/notifications/{shared}", params={"client": name}).json()["client"] == name
    assert key not in repr([tuple(row) for row in system.sql("SELECT * FROM client_keys, clients")])


@pytest.mark.parametrize(
    "call",
    [
        "GET /dlq",
        "GET /dlq/causes",
        "GET /dlq/x",
        "POST /dlq/replay",
        "POST /dlq/discard",
        "POST /retry-now",
        "GET /metrics",
        "GET /notifications?client=default",
        "GET /notifications/x?Client=default",
        "DELETE /notifications?correlationId=x&client=default",
        "GET /suppressions?client=default",
        "GET /templates?client=default",
        "GET /audit?client=default",
        "POST /erase?client=default",
    ],
)
def test_the_rest_needs_the_operators_key(shop, call):
    assert shop[2].request(*call.split(), json={}).status_code == 403


def test_the_operator_cannot_send_as_another_client(system, shop, receiver):
    body = notification(receiver.contact())
    refused = system.post(body, params={"Client": shop[0]})
    assert (refused.status_code, "own key" in refused.json()["detail"]) == (422, True)
    assert system.get(body["id"])["status"] == 404


def test_a_call_that_changes_data_refuses_a_query_that_it_would_misread(system, shop, receiver):
    name, contact = uuid.uuid4().hex, receiver.contact(f"/{uuid.uuid4().hex}")
    system.api.put(f"/templates/{name}", json={"text": "Kept"}).raise_for_status()
    system.send(contact, id=name, correlationId=name, sendAt="2100-01-01T00:00:00Z")
    calls = [
        ("PUT", f"/templates/{name}?", {"text": "Changed"}),
        ("DELETE", f"/templates/{name}?", None),
        ("POST", "/suppressions?", contact),
        ("DELETE", "/suppressions?contact=a@example.com&", None),
        ("DELETE", f"/notifications/{name}?", None),
        ("DELETE", f"/notifications?correlationId={name}&", None),
    ]
    queries = {"version=1": 422, "client=": 422, "client=&client=default": 422, "client=shpo": 404}
    for (method, url, body), (query, code) in product(calls, queries.items()):
        assert system.api.request(method, url + query, json=body).status_code == code, (method, url, query)
    assert system.api.post("/suppressions?category=offers", json=contact).status_code == 422
    assert system.api.post(f"/templates/{name}/preview").json()["message"] == "Kept"
    assert system.get(name)["status"] == "scheduled"
    assert not system.api.get("/suppressions", params={"contact": contact["value"]}).json()["items"]
    assert system.api.put(f"/templates/{name}?client={shop[0]}", json={"text": "Theirs"}).status_code == 201


def test_what_a_removed_client_left_can_be_cancelled(system, receiver):
    name, key = add(system)
    with calling(system, key) as api:
        later = notification(receiver.contact(), correlationId="left", sendAt="2100-01-01T00:00:00Z")
        api.post("/notifications", json=later).raise_for_status()
    system.sql("DELETE FROM client_keys WHERE client = $1", name)
    system.sql("DELETE FROM clients WHERE name = $1", name)
    assert system.api.delete(f"/notifications?correlationId=left&client={name}").json()["cancelled"] == 1


def test_a_key_is_rotated_with_no_gap_and_revoked(system):
    name, first = add(system)

    def works(key):
        with calling(system, key) as api:
            return api.get("/notifications").status_code == 200

    second = system.cli("clients", "rotate", name).stdout.strip()
    assert (works(first), works(second), works("tk_" + "0" * 48)) == (True, True, False)
    assert system.cli("clients", "revoke", name).returncode == 0
    eventually(lambda: not works(first) and not works(second))
    [listed] = [
        each for each in json.loads(system.cli("clients", "list", "--json").stdout) if each["name"] == name
    ]
    assert listed["validKeys"] == 0
    assert (
        system.cli("clients", "add", name).returncode,
        system.cli("clients", "revoke", "nobody").returncode,
    ) == (2, 4)


def test_a_rate_limit_holds_across_gateways_and_a_clients_callback_url_is_used(new_system, new_receiver):
    system, receiver, callbacks = new_system(metrics_key="scrape").start(), new_receiver(), new_receiver()
    other = system.launch("gateway")
    _, key = add(system, "--rate", "5/h", "--callback-url", callbacks.url)
    with calling(system, key) as api:
        assert (
            api.post("/notifications", json=[notification(receiver.contact()) for _ in range(3)]).status_code
            == 202
        )
        mixed = api.post(
            f"{other.ready().url}/notifications", json=[notification(receiver.contact()) for _ in range(3)]
        )
        assert (mixed.status_code, [each["code"] for each in mixed.json()["results"]]) == (
            207,
            [202, 202, 429],
        )
        for body in (notification(receiver.contact()), [notification(receiver.contact())]):
            refused = api.post("/notifications", json=body)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "720")
    eventually(lambda: Counter(call.json["type"] for call in callbacks.calls) == {"notification.sent": 5})
    with calling(system, "scrape") as api:
        assert [api.get(path).status_code for path in ("/metrics", "/notifications", "/dlq")] == [
            200,
            403,
            403,
        ]
        assert api.post("/notifications", json=notification(receiver.contact())).status_code == 403


def test_repeats_do_not_use_up_a_clients_rate(system, receiver):
    _, key = add(system, "--rate", "100/s")
    items = [notification(receiver.contact()) for _ in range(300)]
    with calling(system, key) as api:
        first = api.post("/notifications", json=items)
        assert (first.status_code, first.headers["retry-after"]) == (207, "1")
        eventually(lambda: api.post("/notifications", json=items).status_code == 202, interval=0.1)
        assert {api.post("/notifications", json=items).status_code for _ in range(3)} == {202}
    eventually(lambda: len(receiver.calls) == 300)
