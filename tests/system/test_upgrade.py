"""What a released version stored is sent by this one, and what a newer one stores is left for it."""

import json
from base64 import b64encode
from contextlib import ExitStack

import pytest

from tests.support import released
from tests.support.providers import STAND_INS, FcmStandIn
from tests.support.receiver import HOLD
from tests.support.smtp_server import SmtpServer
from tests.support.system import notification
from tests.support.waiting import eventually

RELEASES = ["1e45ef8"]
FUTURE = "2100-01-01T00:00:00Z"


def email(address):
    return {"type": "email", "value": address}


@pytest.fixture
def stand_ins():
    with ExitStack() as stack:
        yield {kind: stack.enter_context(kind()) for kind in STAND_INS}


@pytest.fixture
def relay():
    with SmtpServer() as server:
        yield server


@pytest.mark.parametrize("commit", RELEASES)
def test_everything_that_a_release_stored_is_sent_after_the_upgrade(
    commit, new_system, new_receiver, stand_ins, relay
):
    system = new_system(
        migrated=False,
        **{name: value for stand_in in stand_ins.values() for name, value in stand_in.settings.items()},
        smtp_url=relay.url,
        email_from="shop@example.com",
        public_url="https://tidings.example",
        lanes="bulk",
        retry_delays="1h",
        claim_lease="2s",
    )
    system.python, system.checkout = released.install(commit)
    assert system.cli("migrate").returncode == 0
    system.start()
    hook, callbacks, bodies = new_receiver(), new_receiver(), {}

    def post(name, *contacts, text=None, **fields):
        body = {key: value for key, value in notification(*contacts, id=name, **fields).items() if value}
        bodies[name] = json.dumps(body).replace('"NUMBER"', text or "")
        assert system.api.post("/notifications", content=bodies[name]).status_code in (200, 202, 424)

    # States that take a worker.
    flaky, refusing, slowing, hanging, gone = (
        new_receiver(reply) for reply in (500, 410, (429, {"Retry-After": "4"}), HOLD, 410)
    )
    post("sent", hook.contact(), isImmediate=True)
    post("retrying", flaky.contact(), hook.contact("/half"), strategy="send_to_all_available")
    post("dead", refusing.contact())
    post("dead-for-good", gone.contact())
    system.queues.publish("notifications", b"not JSON", message_id="invalid")
    eventually(lambda: (system.queues.depth("retry-1"), system.queues.depth("dlq")) == (1, 3))
    post("paused", slowing.contact())
    post("claimed", hanging.contact())
    eventually(lambda: hanging.calls and system.row("paused")["phase"] == "parked")
    system.workers[0].kill()

    # Every kind of content, in the work queues and the outbox.
    for kind, stand_in in stand_ins.items():
        post(kind.__name__, stand_in.contact, message=f"By {kind.__name__}")
    template = {
        "subject": "Order {{ n }}",
        "text": "Shipped {{ n }}",
        "channels": {"push": {"text": "Push {{ n }}"}},
    }
    assert system.api.put("/templates/shipped", json=template).status_code == 201
    templated = {
        "message": None,
        "template": "shipped",
        "data": {"n": 7},
        "strategy": "send_to_all_available",
    }
    post("templated", email("templated@example.com"), stand_ins[FcmStandIn].contact, **templated)
    file = {"filename": "Счёт.pdf", "content": b64encode(b"%PDF\xff").decode()}
    post(
        "extras",
        email("Ana <extras@example.com>"),
        cc="Bo <cc@example.com>",
        bcc="b@example.com",
        attachments=file,
    )
    post("html", email("html@example.com"), message=None, html="<section>One</section><section>Two</section>")
    post("category", email("category@example.com"), category="news", expiresAt=FUTURE)
    post("numbers", hook.contact(), data={"a": "NUMBER"}, text="[1.123456789012345678, 1.10, 1e2, 7]")
    post("lane", hook.contact(), lane="bulk", correlationId="campaign")
    post("scheduled", hook.contact(), sendAt=FUTURE)
    post("callback-due", hook.contact(), isImmediate=True, callbackUrl=callbacks.url)
    system.queues.publish("notifications", notification(hook.contact(), id="direct"))
    routed = notification(hook.contact(), id="routed")
    system.queues.publish("retry-router", routed, headers={"x-retry-count": 5}, message_id="routed")
    system.api.post("/suppressions", json=email("quiet@example.com")).raise_for_status()
    post("suppressed", email("quiet@example.com"))
    key = system.cli("clients", "add", "shop").stdout.strip()
    shop = {"Authorization": f"Bearer {key}"}
    assert system.post(notification(hook.contact(), id="shops"), headers=shop).status_code == 202
    assert system.gateway.stop() == 0

    del system.python, system.checkout, system.gateway
    system.migrate()
    system.services.clear()
    system.start()
    for name, body in bodies.items():
        assert system.api.post("/notifications", content=body).json().get("repeated"), name
    assert system.post(json.loads(bodies["html"]) | {"html": "<p>Other</p>"}).status_code == 409
    eventually(lambda: system.api.get("/dlq/routed").status_code == 200)
    assert (
        system.api.delete("/suppressions", params={"contact": refusing.contact()["value"]}).json()["lifted"]
        == 1
    )
    assert system.api.post("/dlq/replay", json={"id": ["dead", "routed"]}).json()["count"] == 2
    assert system.api.post("/retry-now").json() == {"released": 1}
    system.sql("UPDATE states SET due_at = now() WHERE status = 'scheduled'")
    eventually(lambda: callbacks.calls and hook.calls_for("routed") and hook.calls_for("direct"))
    system.wait_until_finished()

    unsent = system.sql("SELECT id, status FROM notifications JOIN states USING (key) WHERE status <> 'sent'")
    assert dict(unsent) == {"dead-for-good": "failed", "suppressed": "suppressed"}
    assert {each["messageId"] for each in system.api.get("/dlq").json()["items"]} == {
        "dead-for-good",
        "invalid",
    }
    once = ("sent", "retrying", "numbers", "lane", "scheduled", "callback-due", "direct", "routed", "shops")
    assert hook.counts() == dict.fromkeys(once, 1)
    assert hook.calls_for("numbers")[0].json["data"] == {"a": [1.123456789012345678, 1.1, 100.0, 7]}
    assert [call.json["type"] for call in callbacks.calls] == ["notification.sent"]
    for kind, stand_in in stand_ins.items():
        assert sum(f"By {kind.__name__}" in text for text in stand_in.texts) == 1, kind
    pushes = [call.json["message"] for call in stand_ins[FcmStandIn].accepted]
    assert [push["notification"]["body"] for push in pushes if push.get("data") == {"n": "7"}] == ["Push 7"]
    mail = {each.recipient.partition("@")[0]: each for each in relay.accepted}
    assert (len(relay.accepted), mail["templated"].text, mail["html"].text) == (4, "Shipped 7", "OneTwo")
    assert mail["extras"].copies == ["cc@example.com", "b@example.com"]
    [attached] = mail["extras"].message.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == ("Счёт.pdf", b"%PDF\xff")
    assert "List-Unsubscribe" in mail["category"].message
    assert system.api.get("/notifications/shops", headers=shop).json()["status"] == "sent"
    assert (
        system.api.post("/templates/shipped/preview", json={"data": {"n": 8}}).json()["message"]
        == "Shipped 8"
    )


@pytest.mark.parametrize(
    "newer",
    [
        "format = format + 1",
        """body = (body::jsonb || '{"addedLater": 1}')::text""",
        """body = (body::jsonb || '{"strategy": "added_later"}')::text""",
        """body = replace(body, '"webhook"', '"added-later"')""",
    ],
)
def test_a_row_from_a_newer_version_waits_for_a_worker_that_can_read_it(system, receiver, newer):
    name = system.send(receiver.contact(), sendAt=FUTURE)
    stored = system.row(name)
    system.sql(f"UPDATE notifications SET {newer} WHERE id = $1", name)
    system.sql("UPDATE states SET due_at = now() WHERE key = $1", stored["key"])
    eventually(lambda: system.row(name)["waits_for"] == "newer-version")
    waiting = system.get(name)
    assert (waiting["status"], waiting["attempts"], waiting["deadReason"]) == ("queued", [], None)

    system.sql(
        "UPDATE notifications SET body = $2, format = $3 WHERE id = $1",
        name,
        stored["body"],
        stored["format"],
    )
    system.sql("UPDATE states SET due_at = now() WHERE key = $1 AND phase = 'parked'", stored["key"])
    assert [attempt["retryCount"] for attempt in system.wait_for(name, "sent")["attempts"]] == [0]
