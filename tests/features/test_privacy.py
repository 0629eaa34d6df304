"""Retention, erasure and the audit export."""

import csv
import io
import json
import uuid
from urllib.parse import quote

import pytest

from shared.db.schema import metadata
from shared.features.privacy.erase import _holds
from tests.support.waiting import eventually

FUTURE = "2100-01-01T00:00:00Z"


def everything_stored(system):
    return "\n".join(
        row[0] for table in metadata.tables for row in system.sql(f"SELECT t::text FROM {table} t")
    )


def test_retention_prunes_what_is_finished_and_keeps_what_is_not(new_system, new_receiver, receiver):
    system = new_system(retention="1s").start(workers=0)
    system.send_many(receiver.contact(), 600)
    eventually(lambda: system.queues.depth("notifications"))
    stale = system.queues.on_channel(first_message)
    kept = [system.send(new_receiver(410).contact()), system.send(receiver.contact(), sendAt=FUTURE)]
    system.launch("worker")
    eventually(lambda: system.count("notifications") == 2)
    assert [system.get(each)["status"] for each in kept] == ["failed", "scheduled"]
    assert [system.count(table) for table in ("states", "address_index", "attempts")] == [2, 2, 1]

    system.queues.publish(
        "notifications", stale.body, headers={"x-tidings-key": stale.headers["x-tidings-key"]}
    )
    system.wait_for(system.send(receiver.contact()), "sent")
    assert (len(receiver.calls), set(receiver.counts().values())) == (601, {1})


async def first_message(channel):
    return await (await channel.get_queue("notifications")).get()


def test_erase_cancels_what_is_pending_and_leaves_no_trace(new_system, smtp):
    system = new_system(smtp_url=smtp.url, email_from="a@example.com").start()
    address, bystander = "former@example.com", {"type": "email", "value": "not.former@example.com"}
    person, secret = (
        {"type": "email", "value": address},
        {"message": "Private words", "subject": "Private subject"},
    )
    attachment = {"filename": "private.txt", "content": "UHJpdmF0ZQ=="}
    sent = system.send(person, attachments=[attachment], **secret)
    system.wait_for(sent, "sent")
    smtp.script("RCPT", f"550 5.1.1 <{address}> is unknown", to=address)
    dead, pending = system.send(person, **secret), system.send(person, sendAt=FUTURE, **secret)
    copied, unrelated = (
        system.send(bystander, cc=[f"Private Name <{address}>"], replyTo=address, sendAt=FUTURE),
        system.send(bystander, sendAt=FUTURE),
    )
    for name, contact in (("theirs", person), ("not-theirs", bystander)):
        system.queues.publish("notifications", {"contacts": [contact], "mesage": "Hi"}, message_id=name)
    eventually(lambda: system.queues.depth("dlq") == 3)

    assert system.cli("erase", address).returncode == 2
    for unclear in ("12345", "email:", "email:example.com", f"emial:{address}", "sms:+14155552671"):
        assert system.api.post("/erase", json={"contact": unclear}).status_code == 422
    for query, code in {"client=": 422, "clinet=shop": 422, "dryRun=true": 422, "client=nobody": 404}.items():
        assert system.api.post(f"/erase?{query}", json={"contact": address}).status_code == code
    erased = system.cli("erase", "Former@Example.com", "--yes", "--json")
    assert json.loads(erased.stdout) == {"notifications": 4, "cancelled": 1, "deadLetters": 2}
    stored = everything_stored(system).replace(bystander["value"], "")
    assert (address in stored, "private" in stored.lower(), system.count("attachments")) == (False, False, 0)
    assert [message.message_id for message in system.queues.browse("dlq")] == ["not-theirs"]
    statuses = [system.get(each)["status"] for each in (sent, dead, pending, copied, unrelated)]
    assert statuses == ["sent", "failed", "cancelled", "scheduled", "scheduled"]
    assert system.get(sent)["contacts"][0]["value"] == "[erased]"
    assert system.api.get("/notifications", params={"contact": address}).json()["items"] == []
    system.wait_for(system.send(person), "suppressed")


def test_erase_reaches_callback_urls_and_the_replies_that_alerts_quote(new_system, smtp, new_receiver):
    system = new_system(smtp_url=smtp.url, email_from="a@example.com", retry_delays="100ms").start()
    name, failing, working = uuid.uuid4().hex, new_receiver(then=500), new_receiver()
    address = f"{name}+tag@example.com"
    person, bystander = ({"type": "email", "value": each} for each in (address, "bystander@example.com"))
    shared_url = f"{working.url}/notify?also={quote(address).upper()}"
    theirs = system.send(person, callbackUrl=f"{failing.url}/users/{quote(address)}")
    system.send(person, callbackUrl=shared_url)
    copied = system.send(bystander, cc=address, callbackUrl=f"{failing.url}/?cc={address}", sendAt=FUTURE)
    plain = system.send(person, callbackUrl=f"{working.url}/plain", sendAt=FUTURE)
    system.wait_for(theirs, "sent")
    smtp.always("RCPT", f"530 5.7.0 Authentication required to write to {name.upper()}", to=address)
    system.wait_for(system.send(person), "failed")
    eventually(lambda: system.count("incidents WHERE summary ILIKE $1", f"%{name}%"))
    eventually(lambda: working.calls and system.count("dead_letters WHERE channel = 'webhook'"))

    system.api.post("/erase", json={"contact": address}).raise_for_status()

    assert name not in everything_stored(system).lower()
    assert system.queues.browse("dlq") == []
    assert (system.get(copied)["status"], system.get(copied)["cc"]) == ("scheduled", ["[erased]"])
    eventually(
        lambda: [call.json["data"]["id"] for call in working.calls if call.path == "/plain"] == [plain]
    )


def test_erase_reaches_the_callback_urls_of_other_peoples_notifications(new_system, smtp, receiver):
    system = new_system(smtp_url=smtp.url, email_from="a@example.com").start()
    address, bystander = f"{uuid.uuid4().hex}@example.com", {"type": "email", "value": "b@example.com"}
    urls = [
        f"{receiver.url}/?for={quote(each)}" for each in (address.upper(), f"a.{address}", f"{address}.au")
    ]
    ids = [system.send(bystander, callbackUrl=url, sendAt=FUTURE) for url in urls]
    system.wait_for(system.send({"type": "email", "value": address}, callbackUrl=urls[1]), "sent")

    assert system.api.post("/erase", json={"contact": address}).json()["notifications"] == 2

    kept = [row[0] for row in system.sql("SELECT callback_url FROM notifications ORDER BY key LIMIT 4")]
    assert kept == [None, *urls[1:], urls[1]]
    assert address.upper().partition("@")[0] not in everything_stored(system)
    assert {system.get(each)["status"] for each in ids} == {"scheduled"}


@pytest.mark.parametrize(
    ("address", "same", "others"),
    [
        (
            "ana@example.com",
            ["/u/ANA%40example.com/done", "?to=ana%2540example.com&x", "/t.YW5hQGV4YW1wbGUuY29t.x"],
            ["/jo.ana@example.com", "/jo_ana@example.com", "/jo%2Bana@example.com", "/ana@example.com.au"],
        ),
        ("a+b@example.com", ["?to=a%2Bb@example.com", "?to=a%20b@example.com"], ["?to=b@example.com"]),
        ("é@example.com", ['"\\u00e9@example.com"', "/%C3%A9@example.com"], ["/ré@example.com"]),
        ("+14155552671", ["/sms-14155552671", "?to=%2B14155552671"], ["/914155552671", "/141555526710"]),
        ("https://h.example/a", ['"https://h.example/a"'], ["https://h.example/a/b", "https://h.example/ab"]),
        ("42", ["/users/42/done", '"value": "42"'], ['"-42"', "/420", "/42.5", "/ndi"]),
    ],
)
def test_an_address_is_found_in_any_spelling_but_not_inside_a_longer_one(address, same, others):
    assert [text for text in (*same, *others) if _holds(text, address)] == same


def test_the_audit_trail_exports_as_lines_and_as_csv_whose_cells_stay_text(system, new_receiver):
    campaign, receiver = uuid.uuid4().hex, new_receiver((500, {}, 'Ошибка, "quoted"\n=1+1'.encode()))
    formula = f'=HYPERLINK("{campaign}")'
    system.wait_for(system.send(receiver.contact("/T0KEN"), id=formula, correlationId=campaign), "sent")
    others = system.send_many(receiver.contact(), 450, correlationId=campaign)
    eventually(
        lambda: (
            system.api.get(f"/notifications/counts?correlationId={campaign}").json()["counts"]["sent"] == 451
        )
    )

    lines = system.cli("export", "--correlation-id", campaign).stdout
    assert lines == system.api.get("/audit", params={"correlationId": campaign}).text
    entries = [json.loads(line) for line in lines.splitlines()]
    assert [entry["id"] for entry in entries if entry["type"] == "accepted"] == [*reversed(others), formula]
    assert [(entry["type"], entry["outcome"]) for entry in entries[-4:]] == [
        ("accepted", None),
        ("attempt", "transient"),
        ("routed", None),
        ("attempt", "sent"),
    ]
    table = system.api.get("/audit", params={"correlationId": campaign, "format": "CSV"}).content.decode(
        "utf-8-sig"
    )
    rows = list(csv.DictReader(io.StringIO(table)))
    assert (len(rows), rows[-1]["id"], rows[-3]["detail"]) == (
        len(entries),
        f"'{formula}",
        entries[-3]["detail"],
    )
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row.values())
    assert "T0KEN" not in lines + table
