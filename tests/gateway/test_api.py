"""The HTTP API: its replies, the input that it forgives, and its limits."""

import http.client
import json
import select
import socket
import uuid
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from shared.model.intake import MAX_BODY_BYTES
from tests.support.system import API_KEY, notification
from tests.support.waiting import eventually

EMAIL = {"type": "email", "value": "a@b.example"}


def problem(reply, status):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), (
        reply.text
    )
    assert reply.json()["status"] == status
    return reply.json()["detail"]


def post_raw(system, content, **headers):
    return system.api.post("/notifications", content=content, headers=headers)


def open_request(system, *headers):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(system.gateway.url).port), timeout=10)
    lines = [
        "POST /notifications HTTP/1.1",
        "Host: test",
        f"Authorization: Bearer {API_KEY}",
        *headers,
        "",
        "",
    ]
    connection.sendall("\r\n".join(lines).encode())
    return connection


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", f"Basic {API_KEY}", API_KEY, "Bearer"])
@pytest.mark.parametrize(
    ("method", "path"),
    [("POST", "/notifications"), ("GET", "/notifications"), ("GET", "/notifications/x"), ("GET", "/metrics")],
)
def test_calls_need_the_key(system, method, path, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    reply = httpx.request(method, system.gateway.url + path, headers=headers, verify=False)
    assert "Bearer" in problem(reply, 401)
    assert reply.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/health/live", "/health/ready", "/docs", "/openapi.json"])
def test_health_and_docs_need_no_key(system, path):
    assert httpx.get(system.gateway.url + path).status_code == 200


def test_the_documented_examples_work(system):
    operation = system.api.get("/openapi.json").json()["paths"]["/notifications"]["post"]
    examples = operation["requestBody"]["content"]["application/json"]["examples"]
    codes = {name: system.post(example["value"]).status_code for name, example in examples.items()}
    assert codes == {"deferred": 202, "immediate": 200, "array": 202}


@pytest.mark.parametrize(
    "variation",
    [
        {"contacts": [{"type": "Email", "value": "a@b.example"}]},
        {"contacts": [{"Type": " email ", "Value": "  a@b.example\t"}]},
        {"contacts": [{"type": "email", "value": "Orders <a@B.example>"}]},
        {"contacts": [EMAIL, EMAIL, {"type": "email", "value": "A@b.example"}]},
        {"contacts": EMAIL},
        {"is_immediate": False},
        {"IsImmediate": "false"},
        {"strategy": " Send-To-First-Available"},
        dict.fromkeys(["isImmediate", "strategy", "subject", "html", "data", "correlationId"]),
        {"subject": "", "correlation_id": ""},
    ],
    ids=str,
)
def test_a_variation_is_the_same_notification_as_the_clean_form(system, variation):
    clean = notification(EMAIL)
    assert system.post(clean | variation).status_code == 202
    assert system.post(clean).status_code in (200, 202)
    assert [(contact["type"], contact["value"]) for contact in system.get(clean["id"])["contacts"]] == [
        ("email", "a@b.example")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/x-www-form-urlencoded"}])
def test_a_byte_order_mark_and_the_content_type_change_nothing(system, encoding, headers):
    body = notification(EMAIL, message="Привет")
    assert (
        post_raw(system, json.dumps(body, ensure_ascii=False).encode(encoding), **headers).status_code == 202
    )
    assert system.get(body["id"])["message"] == "Привет"


@pytest.mark.parametrize("given", [4711, " a/b?c#d ", "я" * 128, "50%"])
def test_any_id_can_be_sent_and_read_back(system, receiver, given):
    assert system.send(receiver.contact(), id=given) == str(given).strip()
    assert system.wait_for(str(given).strip(), "sent")["id"] == receiver.calls[0].id


def test_ids_are_generated_or_taken_from_the_idempotency_key(system):
    body, key = {"contacts": [EMAIL], "message": "Hi"}, uuid.uuid4().hex
    assert system.post(body).json()["id"] != system.post(body).json()["id"]
    assert {
        system.post(body, headers={"Idempotency-Key": each}).json()["id"] for each in (key, f'"{key}"')
    } == {key}
    assert "differs" in problem(system.post(body | {"id": "other"}, headers={"Idempotency-Key": key}), 422)
    assert "array" in problem(system.post([body], headers={"Idempotency-Key": key}), 422)


def test_a_used_id_conflicts_only_with_other_content(system):
    body = notification(EMAIL, data={"a": 1, "b": 2})
    system.post(body)
    assert system.post(body | {"data": {"b": 2, "a": 1}}).status_code in (200, 202)
    assert "other content" in problem(system.post(body | {"message": "Other"}), 409)
    assert "other content" in problem(system.post(body | {"data": {"a": True, "b": 2}}), 409)


@pytest.mark.parametrize(
    ("change", "field", "cause"),
    [
        ({"mesage": "Hi"}, "mesage", "did you mean `message`?"),
        ({"immediate": True}, "immediate", "did you mean `isImmediate`?"),
        ({"to": "a@b.example"}, "contacts", "cannot be given together with `to`"),
        ({"to": "a@b.example", "contacts": None}, "to", "there is no recipient `a@b.example`"),
        ({"contacts": [{"type": "email", "address": "x"}]}, "contacts[0].address", "did you mean `value`?"),
        ({"contacts": [{"type": "emial", "value": "x"}]}, "contacts[0].type", "did you mean `email`?"),
        ({"contacts": [EMAIL, {"type": "email", "value": "nobody"}]}, "contacts[1].value", "@"),
        ({"contacts": [{"type": "webhook", "value": "ftp://127.0.0.1/"}]}, "contacts[0].value", "http"),
        ({"contacts": []}, "contacts", "empty"),
        ({"contacts": [EMAIL] * 51}, "contacts", "50"),
        ({"message": None}, "message", "required"),
        ({"message": " \n"}, "message", "blank"),
        ({"message": "x" * 100_001}, "message", "100,000"),
        ({"message": "a\x00b"}, "message", "NUL"),
        ({"message": "\ud800"}, "message", "surrogate"),
        ({"data": {"\ud800": 1}}, "data", "surrogate"),
        ({"data": {"n": float("nan")}}, "data", "NaN"),
        ({"data": json.loads('{"a":' * 33 + "1" + "}" * 33)}, "data", "32 levels"),
        ({"id": "x" * 129}, "id", "128"),
        ({"id": 1.5}, "id", "text"),
        ({"strategy": "fastest"}, "strategy", "send_to_all_available"),
        ({"isImmediate": True, "is_immediate": False}, "isImmediate", "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_the_field_and_the_cause(system, change, field, cause):
    reply = post_raw(system, json.dumps(notification(EMAIL) | change))
    assert cause in problem(reply, 422)
    assert reply.json()["errors"][0]["field"] == field


def test_a_channel_that_is_not_configured_names_its_setting(new_system):
    system = new_system().start(workers=0)
    assert "TIDINGS_SMTP_URL" in problem(system.post(notification(EMAIL)), 422)


def test_a_webhook_reaches_loopback_only_if_it_is_allowed(new_system, receiver):
    system = new_system(allowed_networks=None).start(workers=0)
    assert "TIDINGS_ALLOWED_NETWORKS" in problem(system.post(notification(receiver.contact())), 422)
    by_name = {"type": "webhook", "value": receiver.url.replace("127.0.0.1", "localhost")}
    reply = system.post(notification(by_name, isImmediate=True))
    assert reply.status_code in (422, 424)
    assert ("TIDINGS_ALLOWED_NETWORKS" in reply.json()["detail"], receiver.calls) == (True, [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"a": }', "column 7"),
        (b'"\xff"', "UTF-8"),
        (b"[" * 100_000, "nests"),
        (b"9" * 5000, "digits"),
        (b"[" + b"{}," * 300_000 + b"{}]", "in parts"),
    ],
    ids=range(6),
)
def test_what_is_not_json_gets_a_400(system, body, cause):
    assert cause in problem(post_raw(system, body), 400)


def test_an_array_answers_for_each_item_in_order(system, receiver, new_receiver):
    good = notification(receiver.contact())
    items = [
        good,
        notification(EMAIL, message="\x00"),
        notification(EMAIL, message="\ud800"),
        good | {"message": "Other"},
        notification(receiver.contact(), isImmediate=True),
        notification(new_receiver(410).contact(), isImmediate=True),
    ]
    reply = post_raw(system, json.dumps([*items, "text"]))
    results = reply.json()["results"]
    assert reply.status_code == 207
    assert [result["id"] for result in results] == [*(item["id"] for item in items), None]
    assert [result["code"] for result in results] == [202, 422, 422, 409, 200, 424, 422]
    assert [result.get("status") for result in results] == [
        "queued",
        None,
        None,
        None,
        "sent",
        "failed",
        None,
    ]
    assert "NUL" in results[1]["error"]["detail"]
    system.wait_for(good["id"], "sent")
    assert len(receiver.calls_for(good["id"])) == 1


def test_an_array_is_202_if_all_are_accepted_and_422_if_none_is(system):
    same = notification(EMAIL)
    assert system.post([same, same]).status_code == 202
    assert system.post([{}, {}]).status_code == 422
    assert "1,000" in problem(system.post([]), 422)
    assert "1,000" in problem(system.post([same] * 1001), 413)


def test_a_declared_size_past_the_limit_is_refused_before_the_body(system):
    with open_request(system, f"Content-Length: {MAX_BODY_BYTES + 1}") as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_refused_as_it_passes_the_limit(system):
    with open_request(system, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"%x\r\n" % (2 * MAX_BODY_BYTES) + b" " * (MAX_BODY_BYTES + 1))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_under_overload_the_gateway_answers_503_and_then_recovers(system):
    slow = [open_request(system, f"Content-Length: {MAX_BODY_BYTES}") for _ in range(4)]
    try:
        for connection in slow:
            connection.sendall(b" " * (MAX_BODY_BYTES - 1))
        refused = http.client.HTTPResponse(select.select(slow, [], [], 20)[0][0])
        refused.begin()
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        assert b"overloaded" in refused.read()
    finally:
        for connection in slow:
            connection.close()
    eventually(lambda: system.post(notification(EMAIL)).status_code == 202)


def test_a_declared_size_takes_no_room_until_it_arrives(system):
    stalled = [
        open_request(system, f"Content-Length: {MAX_BODY_BYTES}", "Expect: 100-continue") for _ in range(5)
    ]
    for connection in stalled:
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        connection.sendall(b" ")
    assert system.post(notification(EMAIL)).status_code == 202
    for connection in stalled:
        connection.close()


def test_unknown_things_are_problems_too(system):
    assert "no notification" in problem(system.api.get("/notifications/unheard-of"), 404)
    assert "NUL" in problem(system.api.get("/notifications/%00"), 422)
    assert problem(system.api.get("/nothing"), 404)
    assert problem(system.api.put("/notifications"), 405)


class TestList:
    def ids(self, system, **filters):
        reply = system.api.get("/notifications", params=filters)
        assert reply.status_code == 200, reply.text
        return [item["id"] for item in reply.json()["items"]]

    def test_filters_combine(self, system, receiver, new_receiver):
        group, address = uuid.uuid4().hex, f"{uuid.uuid4().hex}@b.example"
        email = system.send({"type": "email", "value": address}, correlationId=group)
        failed = system.send(new_receiver(410).contact(), correlationId=group)
        hook = system.send(receiver.contact())
        created = system.wait_for(failed, "failed")["createdAt"]
        system.wait_for(email, "sent")
        assert self.ids(system, correlationId=group) == [failed, email]
        assert self.ids(system, correlation_id=group, status="FAILED") == [failed]
        assert self.ids(system, status="failed", since=created) == [failed]
        assert self.ids(system, correlationId=group, until=created, status="") == [email]
        for spelling in (address, f" {address.upper()}", f"email:{address}", f"Orders <{address}>"):
            assert self.ids(system, contact=spelling) == [email]
        assert self.ids(system, contact=receiver.contact()["value"]) == [hook]
        assert self.ids(system, since=(datetime.now(UTC) + timedelta(days=1)).date().isoformat()) == []

    def test_pages_cover_everything_once_newest_first(self, system, receiver):
        group = uuid.uuid4().hex
        sent = system.send_many(receiver.contact(), 25, correlationId=group)
        seen, cursor = [], ""
        while cursor is not None:
            page = system.api.get(
                "/notifications", params={"correlationId": group, "limit": 10, "cursor": cursor}
            ).json()
            seen, cursor = seen + [item["id"] for item in page["items"]], page["nextCursor"]
        assert seen == sent[::-1]

    @pytest.mark.parametrize(
        ("query", "cause"),
        [
            ("since=2027-01-02T10:00", "offset"),
            ("since=01/02/2027", "ISO 8601"),
            ("status=done", "sent"),
            ("stauts=sent", "did you mean `status`?"),
            ("cursor=next", "nextCursor"),
            ("limit=0", "limit"),
        ],
    )
    def test_a_bad_filter_is_refused(self, system, query, cause):
        assert cause in problem(system.api.get(f"/notifications?{query}"), 422)


def test_no_secret_text_or_address_leaks(system, smtp, new_receiver):
    echo = new_receiver(
        then=lambda call: (500, {}, f"{call.path} {call.headers['authorization']}\x00".encode())
    )
    url = echo.url.replace("://", "://hook:pa55word@") + "/T0KEN-in-path?sig=T0KEN-in-query"
    smtp.always("RCPT", "550 5.1.1 <leaky@example.com> is unknown", to="leaky@example.com")
    contacts = [{"type": "webhook", "value": url}, {"type": "email", "value": "leaky@example.com"}]
    sent = system.send(*contacts, message="Confidential words")
    found = system.wait_for(sent, "failed")
    [dead] = system.dead_messages(sent)
    listed = system.api.get("/notifications", params={"contact": url}).json()
    audit = [
        system.sql(f"SELECT t::text FROM {table} t")
        for table in ("attempts", "events", "states", "dead_letters")
    ]
    logs = "".join(service.log.read_text() for service in system.services)
    assert [item["id"] for item in listed["items"]] == [sent]
    assert str(system.row(sent)["key"]) in logs
    for secret in ("T0KEN", "pa55word", echo.calls[0].headers["authorization"].split()[1], API_KEY):
        assert secret not in repr(
            [found, listed, dead.headers, logs, [[row[0] for row in rows] for rows in audit]]
        )
    assert "leaky@example.com" not in logs
    assert "Confidential" not in logs


def test_logs_are_structured_and_metrics_count(system, receiver):
    system.wait_for(system.send(receiver.contact()), "sent")
    [worker] = system.workers
    eventually(lambda: {"Bootstrap", "MessageConsume"} <= {entry["eventType"] for entry in worker.entries()})
    assert worker.metrics()['tidings_attempts_total{channel="webhook",outcome="sent"}'] >= 1
    assert system.gateway.metrics()['tidings_accepted_total{mode="deferred"}'] >= 1
    assert httpx.get(f"{worker.url}/metrics").status_code == 401
