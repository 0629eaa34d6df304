"""Who is blamed for what a relay says, and what is sent again because of it."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.smtp_server import HANG, SmtpServer
from tests.support.system import System, notification
from tests.support.waiting import eventually

NO_SUCH_USER = "550 5.1.1 No such user"
GREYLISTED = "451 4.7.1 Greylisted, try again later"


def email(address):
    return {"type": "email", "value": address}


def people(count, domains=1):
    return [f"{uuid.uuid4().hex}@d{number % domains}.example.com" for number in range(count)]


def send_to_each(system, addresses):
    items = [notification(email(address)) for address in addresses]
    assert system.post(items).status_code == 202
    return [item["id"] for item in items]


def statuses(system, ids):
    rows = system.sql(
        "SELECT DISTINCT status FROM notifications JOIN states USING (key) WHERE id = ANY($1)", ids
    )
    return {row[0] for row in rows}


def suppressed(system, addresses):
    return system.count("suppressions WHERE address = ANY($1)", addresses)


@pytest.fixture(scope="module")
def relay():
    with SmtpServer() as server:
        yield server


@pytest.fixture(scope="module")
def two_workers(servers, relay):
    with System(servers, smtp_url=relay.url, email_from="shop@example.com", retry_delays="1h,1h") as system:
        yield system.start(workers=2)


@pytest.fixture(scope="module")
def impatient(servers, relay):
    with System(
        servers, smtp_url=relay.url, email_from="shop@example.com", retry_delays="1h,1h", send_timeout="1s"
    ) as system:
        yield system.start(workers=2)


@pytest.fixture
def shop(two_workers, relay):
    """Each test starts with no run of refusals."""
    yield two_workers
    relay.always("RCPT", None)
    two_workers.sql("DELETE FROM refusals")


def retry_now(system, ids):
    waiting = "notifications JOIN states USING (key) WHERE id = ANY($1) AND retry_at IS NOT NULL"
    eventually(lambda: system.count(waiting, ids) == len(ids))
    system.api.post("/retry-now").raise_for_status()


def test_a_relay_that_refuses_everyone_suppresses_nobody(shop, relay, receiver):
    shop.send(email(people(1)[0]), isImmediate=True)
    relay.always("RCPT", NO_SUCH_USER)
    addresses = people(300, domains=7)
    ids = send_to_each(shop, addresses[:19])
    eventually(lambda: statuses(shop, ids) == {"failed"})
    assert suppressed(shop, addresses) == 19

    others = shop.send_many(receiver.contact(), 200)
    ids += send_to_each(shop, addresses[19:])
    eventually(lambda: statuses(shop, ids) == {"retrying"} and statuses(shop, others) == {"sent"})
    assert (suppressed(shop, addresses), shop.count("dead_letters WHERE message_id = ANY($1)", ids)) == (0, 0)
    assert "refusal-doubted" in [event["type"] for event in shop.get(ids[0])["events"]]
    eventually(lambda: shop.count("incidents WHERE name = 'credentials:email' AND summary LIKE '%be wrong%'"))

    relay.always("RCPT", None)
    retry_now(shop, ids)
    eventually(lambda: statuses(shop, ids) == {"sent"})
    assert [len(relay.accepted_for(address)) for address in addresses] == [1] * 300


def test_refusals_that_suppress_nobody_are_doubted_too(shop, relay):
    relay.always("RCPT", "550 Requested action not taken: mailbox unavailable")
    ids = send_to_each(shop, people(60, domains=6))
    eventually(lambda: statuses(shop, ids) == {"retrying"})
    relay.always("RCPT", None)
    retry_now(shop, ids)
    eventually(lambda: statuses(shop, ids) == {"sent"})


def test_the_refusals_stand_once_other_mail_goes_through(shop, relay):
    addresses = people(30, domains=6)
    for address in addresses:
        relay.always("RCPT", NO_SUCH_USER, to=address)
    ids = send_to_each(shop, addresses)
    eventually(lambda: statuses(shop, ids) == {"retrying"})

    shop.send(email(people(1)[0]), isImmediate=True)
    eventually(lambda: not shop.count("refusals WHERE in_run"))
    retry_now(shop, ids)
    eventually(lambda: statuses(shop, ids) == {"failed"})
    assert suppressed(shop, addresses) == 30


@pytest.mark.parametrize(("domains", "success_every"), [(4, 100), (10, 15)])
def test_refusals_at_few_domains_or_between_successes_are_believed(shop, relay, domains, success_every):
    addresses = people(45, domains)
    for number, address in enumerate(addresses):
        if number % success_every == 0:
            shop.send(email(people(1)[0]), isImmediate=True)
        relay.always("RCPT", NO_SUCH_USER, to=address)
        assert shop.post(notification(email(address), isImmediate=True)).json()["status"] == "failed"
    assert suppressed(shop, addresses) == 45


def test_a_second_breakdown_is_doubted_for_the_same_people(shop, relay):
    addresses = people(25, domains=5)
    for _ in range(2):
        relay.always("RCPT", NO_SUCH_USER)
        ids = send_to_each(shop, addresses)
        eventually(lambda ids=ids: statuses(shop, ids) == {"retrying"})
        relay.always("RCPT", None)
        retry_now(shop, ids)
        eventually(
            lambda ids=ids: statuses(shop, ids) == {"sent"} and not shop.count("refusals WHERE in_run")
        )
    assert suppressed(shop, addresses) == 0


def test_a_doubted_run_also_retries_what_is_unfinished_and_what_it_suppressed(shop, relay, new_receiver):
    relay.always("RCPT", NO_SUCH_USER)
    first, *others = people(25, domains=5)
    unfinished = shop.send(email(first), new_receiver(503).contact(), strategy="send_to_all_available")
    shop.wait_for(unfinished, "retrying")
    shop.wait_for(skipped := shop.send(email(first)), "suppressed")
    ids = [unfinished, skipped, *send_to_each(shop, others)]
    eventually(lambda: statuses(shop, ids) == {"retrying"} and not suppressed(shop, [first]))
    relay.always("RCPT", None)
    retry_now(shop, ids)
    eventually(lambda: statuses(shop, ids) == {"sent"})
    assert len(relay.accepted_for(first)) == 2


def test_a_relay_in_doubt_gives_way_to_the_next(new_system, smtp):
    with SmtpServer() as broken:
        broken.always("RCPT", NO_SUCH_USER)
        system = new_system(
            smtp_url=f"{broken.url},{smtp.url}", email_from="a@example.com", retry_delays="200ms"
        )
        addresses = people(60, domains=6)
        ids = send_to_each(system.start(), addresses)
        eventually(lambda: statuses(system, ids) == {"sent"})
    assert (suppressed(system, addresses), {len(smtp.accepted_for(each)) for each in addresses}) == (0, {1})


def copies(found):
    return [copy["status"] for copy in found["copies"]]


@pytest.mark.parametrize("immediate", [False, True])
def test_a_copy_that_is_put_off_is_retried_alone(system, smtp, immediate):
    to, fine, late, dead, quiet, later = people(6)
    smtp.script("RCPT", GREYLISTED, to=late)
    smtp.script("RCPT", "452 4.5.3 Too many recipients", GREYLISTED, to=later)
    smtp.always("RCPT", NO_SUCH_USER, to=dead)
    system.api.post("/suppressions", json=email(quiet)).raise_for_status()
    file = {"filename": "a.txt", "content": "SGk="}
    name = system.send(
        email(to), cc=[fine, late, dead, quiet], bcc=later, attachments=file, isImmediate=immediate
    )

    found = system.wait_for(name, "sent")
    assert copies(found) == ["sent", "sent", "failed", "suppressed", "sent"]
    [first], [second], [third] = map(smtp.accepted_for, (to, late, later))
    assert (first.copies, second.copies, third.copies) == ([fine], [], [])
    for header in ("Message-ID", "To", "Cc"):
        assert first.message[header] == second.message[header] == third.message[header]
    assert [part.get_content() for part in third.message.iter_attachments()] == ["Hi"]
    assert [each["outcome"] for each in found["attempts"] if each["contact"]["value"] == late] == [
        "transient",
        "sent",
    ]
    assert (smtp.recipients.count(dead), suppressed(system, [to, dead])) == (1, 0)


def test_a_copy_that_runs_out_of_tries_fails_alone(system, smtp):
    to, never = people(2)
    smtp.always("RCPT", GREYLISTED, to=never)
    found = system.wait_for(system.send(email(to), cc=never), "sent")
    assert (copies(found), smtp.recipients.count(never), len(smtp.accepted_for(to))) == (["failed"], 3, 1)


@pytest.mark.parametrize("ending", ["expiry", "cancel"])
def test_an_email_that_its_contact_has_is_sent_however_its_copy_ends(shop, relay, receiver, ending):
    to, late = people(2)
    relay.always("RCPT", GREYLISTED, to=late)
    name = shop.send(email(to), cc=late, callbackUrl=receiver.url)
    shop.wait_for(name, "retrying")
    if ending == "expiry":
        shop.sql("UPDATE states SET expires_at = now() WHERE key = $1", shop.row(name)["key"])
    else:
        assert "`sent`" in shop.api.delete(f"/notifications/{name}").json()["detail"]
    found = shop.wait_for(name, "sent")
    assert (copies(found), found["error"]) == (["failed"], None)
    assert [call.json["type"] for call in eventually(lambda: receiver.calls)] == ["notification.sent"]


def test_a_copy_is_not_sent_to_someone_erased_meanwhile(shop, relay):
    to, erased, late = people(3)
    for address in (erased, late):
        relay.script("RCPT", GREYLISTED, to=address)
    name = shop.send(email(to), cc=[erased, late])
    assert copies(shop.wait_for(name, "retrying")) == ["retrying", "retrying"]
    shop.api.post("/erase", json={"contact": erased}).raise_for_status()
    retry_now(shop, [name])
    assert copies(shop.wait_for(name, "sent")) == ["suppressed", "sent"]
    assert [len(relay.accepted_for(each)) for each in (to, erased, late)] == [1, 0, 1]
    assert erased.encode() not in relay.accepted_for(late)[0].content


@pytest.mark.parametrize("immediate", [False, True])
def test_calls_with_an_unknown_outcome_never_outnumber_the_tries(impatient, relay, immediate):
    shop = impatient
    unanswered, unbegun = people(2)
    relay.always("DATA", HANG, to=unanswered)
    relay.script("RCPT", HANG, HANG, HANG, to=unbegun)
    soon = (datetime.now(UTC) + timedelta(minutes=7)).isoformat()
    ids = [shop.send(email(each), expiresAt=soon, isImmediate=immediate) for each in (unanswered, unbegun)]

    def has_ended():
        shop.api.post("/retry-now")
        return statuses(shop, ids) == {"failed", "sent"}

    eventually(has_ended)
    assert shop.get(ids[0])["deadReason"] == "retries-exhausted"
    assert sum(mail.recipient == unanswered for mail in relay.bodies) == 3


def test_expiry_and_schedules_follow_the_databases_clock(new_system, receiver):
    system = new_system()
    for service in [system.launch(name, module="tests.support.fast_clock") for name in ("gateway", "worker")]:
        service.ready()
    soon = (datetime.now(UTC) + timedelta(minutes=2)).isoformat()
    ids = system.send_many(receiver.contact(), 100, expiresAt=soon)
    assert system.post(notification(receiver.contact(), expiresAt=soon, isImmediate=True)).status_code == 200
    assert system.post(notification(receiver.contact(), sendAt=soon)).json()["status"] == "scheduled"
    eventually(lambda: statuses(system, ids) == {"sent"})
    assert system.sql("SELECT max(claims) FROM states")[0][0] <= 2
