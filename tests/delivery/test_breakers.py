"""A pause is as narrow as its cause, and an account that is down holds its work without spending tries."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from shared.model.errors import LocalLimitError
from tests.support.providers import Answer, FcmStandIn, TelegramStandIn
from tests.support.receiver import HOLD
from tests.support.sending import unanswered_port
from tests.support.smtp_server import HANG, SmtpServer
from tests.support.system import notification
from tests.support.waiting import eventually

ONE_ADDRESS = '451 4.7.1 Ratelimit "to" exceeded'
WHOLE_ACCOUNT = "454 Throttling failure: Maximum sending rate exceeded"
FOR_AN_HOUR = (429, {"Retry-After": "3600"})


def email(name):
    return {"type": "email", "value": f"{name}@example.com"}


def expiring_in(seconds):
    return {"expiresAt": (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()}


def throttle(relay, names):
    for name in names:
        relay.always("RCPT", ONE_ADDRESS, to=f"{name}@example.com")


async def send(tidings, *contacts, **fields):
    return await tidings.deliver(await tidings.accept(*contacts, **fields))


@pytest.fixture
def relay():
    with SmtpServer() as server:
        yield server


@pytest.fixture
async def mailer(in_process, relay):
    return await in_process(
        smtp_url=relay.url, email_from="tidings@example.com", public_url="https://t.example"
    )


async def test_a_refusal_for_one_address_holds_that_address(mailer, relay):
    relay.always("RCPT", ONE_ADDRESS, to="busy@example.com")
    held = [await send(mailer, email("busy")) for _ in range(5)]
    assert {(each.phase, each.try_number) for each in held} == {("parked", 0)}
    assert relay.recipients == ["busy@example.com"]
    assert (await send(mailer, email("other"))).status == "sent"


async def test_a_stale_list_holds_only_itself_and_several_hold_everything_briefly(mailer, relay):
    throttle(relay, range(300))
    keys = [await mailer.accept(email(number), category="a") for number in range(20)]
    for key in keys:
        await mailer.deliver(key)
    assert len(relay.recipients) < 6
    assert (await send(mailer, email("good"))).status == "sent"

    keys = [await mailer.accept(email(number), category=f"list-{number // 3}") for number in range(30, 39)]
    other = await mailer.accept(email("good"), client="shop")
    for key in keys:
        await mailer.deliver(key)
    held = await mailer.deliver(other)
    assert (held.phase, held.waits_for) == ("parked", "pause email *")


async def test_addresses_that_stay_throttled_do_not_keep_their_flow_paused(mailer, relay):
    throttle(relay, "abc")
    *stale, reset = [await mailer.accept(email(name)) for name in "abcd"]
    waits = [(await mailer.deliver(key)).due_in for key in stale]
    await asyncio.sleep(max(waits))
    assert {(await mailer.deliver(key)).waits_for.split()[0] for key in stale} == {"address"}
    assert (await mailer.deliver(reset)).status == "sent"


def test_mail_that_joins_a_stale_lists_flow_does_not_wait_for_all_of_it(new_system, relay):
    system = new_system(smtp_url=relay.url, email_from="tidings@example.com").start()
    throttle(relay, range(300))
    system.post([notification(email(number)) for number in range(300)])
    eventually(lambda: system.count("states WHERE waits_for LIKE 'pause %'") > 250)
    system.send_many(email("good"), 20)
    eventually(lambda: len(relay.accepted) == 20)
    assert len(set(relay.recipients)) < 150


async def test_a_relay_that_stops_answering_opens_the_accounts_circuit(in_process, relay):
    tidings = await in_process(smtp_url=relay.url, email_from="tidings@example.com", send_timeout="300ms")
    relay.always("MAIL", HANG)
    keys = [await tidings.accept(email(number)) for number in range(3)]
    code = await tidings.accept(email("code"), client="shop")
    for key in keys:
        await tidings.deliver(key)
    assert (await tidings.deliver(code)).waits_for == "circuit email *"


async def test_a_limit_on_the_account_pauses_it_for_a_second_and_then_for_longer(mailer, relay):
    relay.script("DATA", WHOLE_ACCOUNT, WHOLE_ACCOUNT)
    keys = [await mailer.accept(email(name), client=name) for name in ("shop", "billing")]
    first, second = [await mailer.deliver(key) for key in keys]
    assert (first.due_in <= 1, second.phase, len(relay.bodies)) == (True, "parked", 1)
    await asyncio.sleep(first.due_in)
    again = await mailer.deliver(keys[0])
    assert 1 < again.due_in <= 2
    await asyncio.sleep(again.due_in)
    assert [(await mailer.deliver(key)).status for key in keys] == ["sent", "sent"]


async def test_a_429_pauses_that_clients_url_and_widens_only_on_evidence(in_process, new_receiver):
    tidings = await in_process()
    host = new_receiver(then=lambda call: FOR_AN_HOUR if call.path.startswith("/busy") else 200)
    assert (await send(tidings, host.contact("/busy"))).due_in > 3590
    assert (await send(tidings, host.contact("/other"))).status == "sent"
    await send(tidings, host.contact("/busy"))
    await send(tidings, host.contact("/busy"), client="shop")
    assert [call.path for call in host.calls] == ["/busy", "/other", "/busy"]
    for key in [await tidings.accept(host.contact(f"/busy{number}")) for number in range(20)]:
        await tidings.deliver(key)
    assert len(host.calls) < 9
    assert (await send(tidings, host.contact("/other"), client="billing")).status == "sent"


async def test_one_devices_429_pauses_no_other(in_process):
    with FcmStandIn() as fcm:
        tidings = await in_process(**fcm.settings)
        fcm.script.append(Answer(429, {"error": {"status": "RESOURCE_EXHAUSTED"}}))
        devices = [{"type": "push", "value": fcm.value + name} for name in "ab"]
        assert [(await send(tidings, each)).phase for each in devices] == ["parked", "done"]


async def test_one_that_would_expire_during_a_wait_moves_on_to_its_next_contact(
    in_process, new_receiver, receiver
):
    tidings, paused = await in_process(), new_receiver((429, {"Retry-After": "60"}))
    contacts = paused.contact(), receiver.contact()
    assert [(await send(tidings, *contacts, **expiring_in(45))).status for _ in range(2)] == ["sent", "sent"]
    patient = await send(tidings, *contacts, **expiring_in(72))
    assert (patient.phase, patient.due_in <= 62, len(receiver.calls)) == ("parked", True, 2)


async def test_one_behind_a_rate_limit_comes_back_in_time_for_its_next_contact(in_process, new_receiver):
    tidings = await in_process(rate_limits="webhook.destination=1/h")
    limited, fallback = new_receiver(), new_receiver()
    await send(tidings, limited.contact())
    assert 30 < (await send(tidings, limited.contact(), fallback.contact(), **expiring_in(45))).due_in <= 35
    assert (await send(tidings, limited.contact(), fallback.contact(), **expiring_in(9))).status == "sent"


async def test_processes_with_different_rates_never_exceed_the_larger(in_process, receiver):
    workers = [await in_process(rate_limits=f"webhook.destination={rate}/s") for rate in (10, 8)]
    keys = [await workers[0].accept(receiver.contact()) for _ in range(12)]
    started = time.monotonic()
    for number, key in enumerate(keys):
        await workers[number % 2].deliver(key)
    assert len(receiver.calls) == 12
    assert all(number <= 10 * (call.at - started) for number, call in enumerate(receiver.calls))


async def test_an_open_circuit_sends_to_the_next_contact_and_calls_nobody(in_process, receiver):
    with TelegramStandIn() as telegram:
        tidings = await in_process(**telegram.settings)
        telegram.script += [Answer(502, "Bad Gateway")] * 10
        chats = [{"type": "telegram", "value": str(number)} for number in range(1, 6)]
        keys = [await tidings.accept(chat) for chat in chats[:4]]
        with_fallback = await tidings.accept(chats[4], receiver.contact(), client="shop")
        assert [(await tidings.deliver(key)).try_number for key in keys] == [1, 1, 0, 0]
        assert (await tidings.deliver(with_fallback)).status == "sent"
        assert len(telegram.calls) == 3


async def test_a_refused_sender_holds_only_its_own_mail(in_process, relay):
    tidings = await in_process(
        smtp_url=relay.url, email_from="tidings@example.com", email_senders="@example.com"
    )
    relay.script("DATA", *["554 Message rejected: Email address is not verified"] * 3)
    keys = [await tidings.accept(email(number), **{"from": "new@example.com"}) for number in range(5)]
    assert [(await tidings.deliver(key)).try_number for key in keys] == [1, 1, 0, 0, 0]
    assert (await send(tidings, email("other"))).status == "sent"


async def test_a_circuit_holds_a_try_for_no_longer_than_max_wait(in_process, relay):
    tidings = await in_process(smtp_url=relay.url, email_from="tidings@example.com", max_wait="100ms")
    relay.always("MAIL", "530 5.7.0 Authentication required")
    keys = [await tidings.accept(email(number)) for number in range(3)]
    held = [await tidings.deliver(key) for key in keys][-1]
    await asyncio.sleep(held.due_in)
    assert (held.phase, (await tidings.deliver(keys[-1])).status) == ("parked", "retrying")


def test_an_outage_that_hits_one_email_ends_for_it_too_but_not_for_other_retries(new_system):
    with SmtpServer(login=("tidings", "right")) as relay:
        url = relay.url.replace("//", "//tidings:right@")
        system = new_system(smtp_url=url, email_from="tidings@example.com").start()
        relay.script("RCPT", "452 4.2.2 Mailbox full")
        full = system.send(email("full"))
        system.wait_for(full, "retrying")
        relay._login = ("tidings", "changed")
        relay.drop_connections()
        sent = system.send(email("reset"))
        system.wait_for(sent, "retrying")
        logins = relay.connections
        eventually(lambda: relay.connections >= logins + 2)
        relay._login = ("tidings", "right")
        system.wait_for(sent, "sent")
    assert (system.get(full)["status"], relay.recipients.count("full@example.com")) == ("retrying", 1)


async def test_a_backup_relay_that_throttles_spends_no_try_while_the_first_is_down(in_process, relay):
    with unanswered_port(listening=False) as port:
        tidings = await in_process(
            smtp_url=f"smtp://127.0.0.1:{port},{relay.url}", email_from="a@example.com"
        )
        relay.script("DATA", WHOLE_ACCOUNT)
        held = await send(tidings, email("b"))
    assert (held.phase, held.try_number) == ("parked", 0)


async def test_a_row_waits_for_the_contact_that_may_work_soonest(in_process, new_receiver):
    tidings = await in_process()
    contacts = [new_receiver((429, {"Retry-After": seconds})).contact() for seconds in ("3600", "5")]
    assert (await send(tidings, *contacts, strategy="send_to_all_available")).due_in <= 5


async def test_one_clients_hanging_url_holds_up_no_other_at_its_host(in_process, new_receiver):
    tidings = await in_process(send_timeout="300ms")
    host = new_receiver(then=lambda call: HOLD if call.path == "/hangs" else 200)
    keys = [await tidings.accept(host.contact("/hangs"), category="bulk") for _ in range(9)]
    await asyncio.gather(*map(tidings.deliver, keys[:8]))
    others = [await tidings.accept(host.contact(), client=name) for name in ("shop", "default")]
    ended = await asyncio.gather(*map(tidings.deliver, [keys[8], *others]))
    assert [each.status for each in ended] == ["retrying", "sent", "sent"]
    assert [call.path for call in host.calls].count("/hangs") == 9


async def test_running_out_of_sockets_spends_no_try(in_process, receiver, monkeypatch):
    async def no_socket(*_, **__):
        raise LocalLimitError

    tidings = await in_process()
    monkeypatch.setattr("shared.net.http.Pool.request", no_socket)
    key = await tidings.accept(receiver.contact())
    assert ((await tidings.deliver(key)).phase, await tidings.attempts(key)) == ("parked", [])


@pytest.mark.parametrize("is_restarted", [False, True])
def test_an_expired_password_costs_few_logins_and_no_mail_and_all_resumes_by_itself(new_system, is_restarted):
    with SmtpServer(login=("tidings", "renewed")) as relay:
        url = relay.url.replace("//", "//tidings:expired@")
        system = new_system(smtp_url=url, email_from="tidings@example.com").start()
        bodies = [notification(email(number)) for number in range(201)]
        system.post(bodies)
        eventually(lambda: system.count("states WHERE phase = 'parked' OR retry_at IS NOT NULL") == 201)
        logins = relay.connections
        eventually(lambda: relay.connections > logins)
        assert relay.connections < 20
        assert 0 < system.count("states WHERE status <> 'queued'") < 3
        if is_restarted:
            system.workers[0].stop()
            system.launch("worker", smtp_url=url.replace("expired", "renewed"))
        else:
            relay._login = ("tidings", "expired")
        system.wait_until_finished()
        assert sorted(mail.recipient for mail in relay.accepted) == sorted(
            b["contacts"][0]["value"] for b in bodies
        )
        assert system.count("events WHERE kind = 'outage-ended'") == system.count(
            "states WHERE try_number = 1"
        )
