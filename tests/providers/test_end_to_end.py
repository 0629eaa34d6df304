"""Each channel through the real gateway, broker, worker and database to a loopback stand-in."""

from contextlib import ExitStack

import pytest

from tests.support.providers import (
    SECRET,
    STAND_INS,
    Answer,
    DiscordStandIn,
    SlackStandIn,
    SlackWebhookStandIn,
    TelegramStandIn,
    TwilioStandIn,
)
from tests.support.smtp_server import HANG, SmtpServer
from tests.support.system import System, notification

PUBLIC_URL = "https://tidings.example"


@pytest.fixture(scope="module")
def stand_ins():
    with ExitStack() as stack:
        yield {kind: stack.enter_context(kind()) for kind in STAND_INS}


@pytest.fixture(scope="module")
def relay():
    with SmtpServer() as server:
        yield server


@pytest.fixture(scope="module")
def system(servers, stand_ins, relay):
    settings = {name: value for stand_in in stand_ins.values() for name, value in stand_in.settings.items()}
    with System(
        servers,
        **settings,
        smtp_url=relay.url,
        email_from="tidings@example.com",
        public_url=PUBLIC_URL,
        retry_delays="200ms,400ms",
        send_timeout="2s",
        rate_limits="telegram.chat=50/s,slack.channel=50/s,discord.webhook=50/s,teams.webhook=50/s",
    ) as shared:
        yield shared.start()


@pytest.fixture
def providers(stand_ins):
    for stand_in in stand_ins.values():
        stand_in.script, stand_in.calls, stand_in.accepted = [], [], []
    return stand_ins


def tries(found):
    return [(attempt["outcome"], attempt["retryCount"]) for attempt in found["attempts"]]


def email(address):
    return {"type": "email", "value": address}


@pytest.mark.parametrize("kind", STAND_INS)
def test_each_channel_delivers_and_shows_no_secret(system, providers, kind):
    provider = providers[kind]
    provider.script.append(Answer(502, f"No route to {SECRET}"))

    found = system.wait_for(system.send(provider.contact, message="Ваш заказ готов"), "sent")

    assert provider.texts == ["Ваш заказ готов"]
    assert tries(found) == [("transient", 0), ("sent", 1)]
    assert found["attempts"][1].get("providerId") == provider.provider_id
    logs = "".join(service.log.read_text() for service in system.services)
    assert SECRET not in str(found) + logs


def test_an_sms_arrives_with_no_entities(system, providers):
    twilio = providers[TwilioStandIn]
    system.wait_for(system.send({"type": "sms", "value": "+1 (415) 555-2671"}, message="It's A & B"), "sent")
    assert [(call.form["To"], call.form["Body"]) for call in twilio.calls] == [("+14155552671", "It's A & B")]


def test_long_telegram_text_goes_in_two_parts(system, providers):
    telegram, text = providers[TelegramStandIn], "я" * 4095 + "😀" + "ю" * 904
    system.wait_for(system.send({"type": "telegram", "value": 4242}, message=text), "sent")
    assert telegram.texts == ["я" * 4095, "😀" + "ю" * 904]


def test_a_retry_resumes_at_the_part_that_failed(system, providers):
    discord, parts = providers[DiscordStandIn], ["a" * 2000, "b" * 2000, "c" * 10]
    discord.script += [None, Answer(500)]
    system.wait_for(system.send(discord.contact, message="".join(parts)), "sent")
    assert discord.texts == parts
    assert [discord.text_of(call)[0] for call in discord.calls] == list("abbc")


@pytest.mark.parametrize(
    ("kind", "body", "seconds"),
    [
        (TelegramStandIn, {"ok": False, "description": "Too many", "parameters": {"retry_after": 1}}, 1),
        (DiscordStandIn, {"retry_after": 0.376, "global": False}, 0.376),
    ],
)
def test_a_429_is_waited_out_and_spends_no_try(system, providers, kind, body, seconds):
    provider = providers[kind]
    provider.script.append(Answer(429, body))
    found = system.wait_for(system.send(provider.contact), "sent")
    first, second = provider.calls
    assert second.at - first.at >= seconds
    assert tries(found) == [("throttled", 0), ("sent", 0)]


def test_slacks_200_is_a_failure_from_the_api_and_a_success_from_a_webhook(system, providers):
    api, webhook = providers[SlackStandIn], providers[SlackWebhookStandIn]
    api.script.append(Answer(200, {"ok": False, "error": "channel_not_found"}))
    found = system.wait_for(system.send(api.contact, webhook.contact), "sent")
    assert tries(found) == [("permanent", 0), ("sent", 0)]
    system.wait_for(system.send(api.contact), "sent")


def test_a_slack_workflow_is_called_once(system, providers):
    workflow = providers[SlackWebhookStandIn]
    workflow.script.append(Answer(200, {"ok": True}))
    assert tries(system.wait_for(system.send(workflow.contact), "sent")) == [("sent", 0)]
    assert len(workflow.calls) == 1


def test_an_invalid_number_is_permanent_and_the_next_contact_is_tried(system, providers, relay):
    twilio = providers[TwilioStandIn]
    twilio.script.append(Answer(400, {"code": 21211, "message": "Invalid 'To' Phone Number"}))
    found = system.wait_for(system.send(twilio.contact, email("next@example.com")), "sent")
    assert tries(found) == [("permanent", 0), ("sent", 0)]
    assert (len(twilio.calls), len(relay.accepted_for("next@example.com"))) == (1, 1)


@pytest.mark.parametrize(
    ("contact", "fields", "cause"),
    [
        ({"type": "sms", "value": "(415) 555-2671"}, {}, "TIDINGS_SMS_REGION"),
        ({"type": "sms", "value": "+14155552671"}, {"message": "a" * 1601}, "1600"),
        ({"type": "push", "value": "device"}, {"message": "a" * 4097}, "4096"),
        ({"type": "apprise", "value": "json://127.0.0.1/"}, {}, "never a URL"),
    ],
)
def test_the_gateway_refuses_what_a_channel_cannot_carry(system, contact, fields, cause):
    reply = system.post(notification(contact, **fields))
    assert reply.status_code == 422
    assert cause in reply.text


def test_a_relay_that_never_confirms_the_body(system, relay):
    relay.script("DATA", HANG, to="silent@example.com")
    found = system.wait_for(system.send(email("Silent One <silent@example.com>")), "sent")
    assert "outcome is unknown" in found["attempts"][0]["detail"]
    first, second = (mail for mail in relay.bodies if mail.recipient == "silent@example.com")
    assert first.message["Message-ID"] == second.message["Message-ID"]


def test_a_relay_that_dropped_its_idle_connections_costs_no_try(system, relay):
    system.wait_for(system.send(email("before@example.com")), "sent")
    relay.drop_connections()
    assert tries(system.wait_for(system.send(email("after@example.com")), "sent")) == [("sent", 0)]
