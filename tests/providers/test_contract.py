"""What every channel must do, over a real connection to a stand-in."""

import asyncio
import subprocess
import sys
from typing import NamedTuple

import pytest

from shared.channels.base import Envelope
from shared.model.keys import new_key
from shared.model.outcome import Result
from shared.net.http import MAX_REPLY_BYTES
from tests.support import providers
from tests.support.providers import HANG, SECRET, Answer
from tests.support.sending import meaning, notification, send, unanswered_port
from tests.support.smtp_server import SmtpServer


class SmtpStandIn(SmtpServer):
    channel, value, provider_id = "email", "user@example.com", None

    def __init__(self):
        super().__init__(login=("shop", SECRET))

    @property
    def settings(self):
        return {"smtp_url": self.url.replace("//", f"//shop:{SECRET}@"), "email_from": "shop@example.com"}

    @property
    def texts(self):
        return [mail.text for mail in self.accepted]

    @property
    def calls(self):
        return self.bodies


class Case(NamedTuple):
    """A provider's own way to say each thing. None where it has none."""

    kind: type
    permanent: object
    throttled: object = Answer(429, "", {"Retry-After": "7"})
    wrong_credentials: object = None
    failure_behind_200: object = None
    needs_readable_reply: bool = False


CASES = [
    Case(
        SmtpStandIn,
        "554 5.7.1 Spam",
        "451 Rate limit exceeded",
        "530 5.7.0 Authentication required",
        needs_readable_reply=True,
    ),
    Case(providers.WebhookStandIn, Answer(410)),
    Case(
        providers.TelegramStandIn,
        Answer(403, {"ok": False, "description": "Forbidden: bot was blocked by the user"}),
        wrong_credentials=Answer(401, {"ok": False, "description": "Unauthorized"}),
        failure_behind_200=Answer(200, {"ok": False, "error_code": 400, "description": "chat not found"}),
    ),
    Case(
        providers.SlackStandIn,
        Answer(200, {"ok": False, "error": "is_archived"}),
        wrong_credentials=Answer(200, {"ok": False, "error": "invalid_auth"}),
        failure_behind_200=Answer(200, {"ok": False, "error": "never_heard_of"}),
    ),
    Case(providers.SlackWebhookStandIn, Answer(404, "no_service"), failure_behind_200=Answer(200, "no_text")),
    Case(
        providers.DiscordStandIn,
        Answer(404, {"code": 10015, "message": "Unknown Webhook"}),
        failure_behind_200=Answer(200, {"code": 50006, "message": "Cannot send an empty message"}),
    ),
    Case(
        providers.TeamsStandIn,
        Answer(404, {"error": {"code": "WorkflowNotFound"}}),
        failure_behind_200=Answer(200, {"error": {"code": "ActionFailed"}}),
    ),
    Case(
        providers.TwilioStandIn,
        Answer(400, {"code": 21211, "message": "Invalid 'To' Phone Number"}),
        wrong_credentials=Answer(401, {"code": 20003, "message": "Authenticate"}),
        failure_behind_200=Answer(201, {"sid": "SM1", "status": "failed", "error_code": 30008}),
    ),
    Case(
        providers.FcmStandIn,
        Answer(400, {"error": {"message": "The registration token is not valid"}}),
        wrong_credentials=Answer(403, {"error": {"message": "Permission denied"}}),
        failure_behind_200=Answer(200, {"error": {"message": "Internal"}}),
    ),
    Case(
        providers.BitrixStandIn,
        Answer(400, {"error": "USER_ID_EMPTY"}),
        wrong_credentials=Answer(401, {"error": "NO_AUTH_FOUND"}),
        failure_behind_200=Answer(200, {"result": False}),
    ),
    Case(providers.AppriseStandIn, None, wrong_credentials=Answer(401)),
]


def for_each(having="kind"):
    cases = [case for case in CASES if getattr(case, having)]
    return pytest.mark.parametrize("case", cases, ids=[case.kind.__name__ for case in cases])


async def outcome_of(served, case, answer, smtp_reply=None):
    provider, channel = served(case.kind)
    if case.kind is SmtpStandIn:
        provider.script("DATA", smtp_reply or answer)
    else:
        provider.script.append(answer)
    outcome = await send(channel, provider.value)
    for secret in channel.secrets(channel.parse(provider.value)):
        outcome.detail = outcome.detail.replace(secret, "***")
    assert SECRET not in outcome.detail
    assert len(provider.calls) == 1
    return outcome


async def test_every_channel_has_a_case(open_channels):
    assert set(open_channels()) == {case.kind.channel for case in CASES}


@for_each()
async def test_success(served, case):
    provider, channel = served(case.kind)
    outcome = await send(channel, provider.value, "Ваш заказ готов 🎉")
    assert outcome.result is Result.SENT
    assert provider.texts == ["Ваш заказ готов 🎉"]
    if case.kind is SmtpStandIn:
        assert outcome.provider_id == provider.accepted[0].message["Message-ID"]
    else:
        assert outcome.provider_id == provider.provider_id


@for_each(having="permanent")
async def test_permanent(served, case):
    assert (await outcome_of(served, case, case.permanent)).result is Result.PERMANENT


@for_each()
async def test_transient_and_an_echoed_secret_is_known(served, case):
    outcome = await outcome_of(served, case, Answer(502, f"<p>No route to {SECRET}"), f"451 Broken {SECRET}")
    assert meaning(outcome) == "transient"
    assert "502" in outcome.detail or "451" in outcome.detail


@for_each()
async def test_throttled(served, case):
    outcome = await outcome_of(served, case, case.throttled)
    assert outcome.result is Result.THROTTLED
    assert outcome.retry_after >= 7


@for_each(having="wrong_credentials")
async def test_wrong_credentials(served, case):
    outcome = await outcome_of(served, case, case.wrong_credentials)
    assert (outcome.result, meaning(outcome)) == (Result.TRANSIENT, "operator")


@for_each(having="failure_behind_200")
async def test_a_failure_behind_a_200(served, case):
    assert (await outcome_of(served, case, case.failure_behind_200)).result is not Result.SENT


@for_each()
@pytest.mark.parametrize("body", [b"\xff\x00<html>", b"[" * (8 * MAX_REPLY_BYTES)], ids=["garbage", "huge"])
async def test_an_unreadable_reply(served, case, body):
    outcome = await outcome_of(served, case, Answer(200, body), "x" * len(body))
    assert meaning(outcome) == ("transient" if case.needs_readable_reply else "sent")
    assert len(outcome.detail.encode()) < 10_000


@for_each()
async def test_a_send_that_hangs_can_be_cancelled(served, case):
    provider, channel = served(case.kind)
    if case.kind is SmtpStandIn:
        provider.script("DATA", HANG)
    else:
        provider.script.append(HANG)
    sending = asyncio.create_task(send(channel, provider.value))
    async with asyncio.timeout(10):
        while not provider.calls:  # noqa: ASYNC110 - the server is in another thread
            await asyncio.sleep(0.005)
        sending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sending
        assert (await send(channel, provider.value, "Next")).result is Result.SENT
    assert provider.texts == ["Next"]


@for_each()
async def test_a_provider_that_is_down(open_channels, case):
    with unanswered_port(listening=False) as port:
        provider = case.kind()
        if case.kind is SmtpStandIn:
            provider.port = port
        else:
            provider.url = f"http://127.0.0.1:{port}"
        channel = open_channels(allowed_networks="127.0.0.1", **provider.settings)[provider.channel]
        outcome = await send(channel, provider.value)
    assert meaning(outcome) == "transient"
    assert SECRET not in outcome.detail


@for_each()
async def test_what_is_stored_and_shown_holds_no_secret(served, case):
    provider, channel = served(case.kind)
    address = channel.parse(provider.value)
    stored = [channel.destination(address), *channel.rate_units(address).values()]
    assert channel.parse(address) == address
    assert SECRET not in " ".join([*stored, channel.display(address)])
    assert address not in " ".join(stored) or channel.name == "apprise"  # the operator's own name for it
    assert channel.rate_units(address).keys() <= channel.default_rates.keys()


@for_each(having="wrong_credentials")
async def test_verify_sends_nothing(served, case):
    provider, channel = served(case.kind)
    outcome = await channel.verify()
    assert outcome is None if channel.name == "apprise" else outcome.result is Result.SENT
    assert not provider.calls
    if channel.name not in ("email", "apprise"):
        provider.script.append(case.wrong_credentials)
        assert meaning(await channel.verify()) == "operator"


@for_each(having="wrong_credentials")
async def test_an_absent_setting_is_named(open_channels, case):
    channel, value = open_channels()[case.kind.channel], case.kind.value
    with pytest.raises(ValueError, match="set TIDINGS_"):
        channel.parse(value)
    outcome = await channel.send(Envelope(new_key(), "default", notification(), 0, value, "Hello"))
    assert meaning(outcome) == "operator"
    assert "TIDINGS_" in outcome.detail
    assert await channel.verify() is None


def test_heavy_libraries_stay_unloaded_until_configured():
    program = (
        "import sys; from shared.providers.registry import Channels; Channels();"
        "print({'apprise', 'jwt', 'phonenumbers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
