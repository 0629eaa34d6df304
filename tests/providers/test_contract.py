"""What every provider must do, over a real connection to a stand-in."""

import asyncio
import subprocess
import sys

import pytest

from shared.model.keys import new_key
from shared.model.outcome import Result
from shared.net.exchange import MAX_REPLY_BYTES
from shared.providers.base import Envelope
from shared.providers.inbox import InboxProvider
from shared.providers.registry import PROVIDERS
from shared.providers.telegram import TelegramProvider, TelegramSettings
from tests.support.providers import HANG, SECRET, STAND_INS, Answer
from tests.support.sending import meaning, notification, send, unanswered_port
from tests.support.smtp_server import SmtpServer


class SmtpStandIn(SmtpServer):
    channel, value, provider_id = "email", "user@example.com", None
    permanent = "554 5.7.1 Spam"
    throttled = "451 Rate limit exceeded"
    wrong_credentials = "530 5.7.0 Authentication required"
    failure_behind_200 = None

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


def for_each(having="channel"):
    kinds = [kind for kind in (SmtpStandIn, *STAND_INS) if getattr(kind, having)]
    return pytest.mark.parametrize("kind", kinds)


async def outcome_of(served, kind, answer, smtp_reply=None):
    stand_in, provider = served(kind)
    if kind is SmtpStandIn:
        stand_in.script("DATA", smtp_reply or answer)
    else:
        stand_in.script.append(answer)
    outcome = await send(provider, stand_in.value)
    for secret in provider.secrets(provider.channel.parse(stand_in.value)):
        outcome.detail = outcome.detail.replace(secret, "***")
    assert SECRET not in outcome.detail
    assert len(stand_in.calls) == 1
    return outcome


async def test_every_outside_provider_has_a_stand_in(served):
    assert {type(served(kind)[1]) for kind in (SmtpStandIn, *STAND_INS)} == set(PROVIDERS) - {InboxProvider}


@for_each()
async def test_success(served, kind):
    stand_in, provider = served(kind)
    outcome = await send(provider, stand_in.value, "Ваш заказ готов 🎉")
    assert outcome.result is Result.SENT
    assert stand_in.texts == ["Ваш заказ готов 🎉"]
    if kind is SmtpStandIn:
        assert outcome.provider_id == stand_in.accepted[0].message["Message-ID"]
    else:
        assert outcome.provider_id == stand_in.provider_id


@for_each(having="permanent")
async def test_permanent(served, kind):
    assert (await outcome_of(served, kind, kind.permanent)).result is Result.PERMANENT


@for_each()
async def test_transient_and_an_echoed_secret_is_known(served, kind):
    outcome = await outcome_of(served, kind, Answer(502, f"<p>No route to {SECRET}"), f"451 Broken {SECRET}")
    assert meaning(outcome) == "transient"
    assert "502" in outcome.detail or "451" in outcome.detail


@for_each()
async def test_throttled(served, kind):
    outcome = await outcome_of(served, kind, kind.throttled)
    assert outcome.result is Result.THROTTLED
    assert outcome.retry_after == 0 or outcome.retry_after >= 7


@for_each(having="wrong_credentials")
async def test_wrong_credentials(served, kind):
    outcome = await outcome_of(served, kind, kind.wrong_credentials)
    assert (outcome.result, meaning(outcome)) == (Result.TRANSIENT, "operator")
    assert outcome.account_wide


@for_each(having="failure_behind_200")
async def test_a_failure_behind_a_200(served, kind):
    assert (await outcome_of(served, kind, kind.failure_behind_200)).result is not Result.SENT


@for_each()
@pytest.mark.parametrize("body", [b"\xff\x00<html>", b"[" * (8 * MAX_REPLY_BYTES)], ids=["garbage", "huge"])
async def test_an_unreadable_reply(served, kind, body):
    outcome = await outcome_of(served, kind, Answer(200, body), "x" * len(body))
    assert meaning(outcome) == ("transient" if kind is SmtpStandIn else "sent")
    assert len(outcome.detail.encode()) < 10_000


@for_each()
async def test_a_send_that_hangs_can_be_cancelled(served, kind):
    stand_in, provider = served(kind)
    if kind is SmtpStandIn:
        stand_in.script("DATA", HANG)
    else:
        stand_in.script.append(HANG)
    sending = asyncio.create_task(send(provider, stand_in.value))
    async with asyncio.timeout(10):
        while not stand_in.calls:  # noqa: ASYNC110 - the server is in another thread
            await asyncio.sleep(0.005)
        sending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sending
        assert (await send(provider, stand_in.value, "Next")).result is Result.SENT
    assert stand_in.texts == ["Next"]


@for_each()
async def test_a_provider_that_is_down(open_providers, kind):
    with unanswered_port(listening=False) as port:
        stand_in = kind()
        if kind is SmtpStandIn:
            stand_in.port = port
        else:
            stand_in.url = f"http://127.0.0.1:{port}"
        provider = open_providers(allowed_networks="127.0.0.1", **stand_in.settings)[stand_in.channel]
        outcome = await send(provider, stand_in.value)
    assert (meaning(outcome), outcome.account_wide) == ("transient", True)
    assert SECRET not in outcome.detail


@for_each()
async def test_what_is_stored_and_shown_holds_no_secret(served, kind):
    stand_in, provider = served(kind)
    address = provider.channel.parse(stand_in.value)
    stored = [provider.destination(address), *provider.rate_units(address).values()]
    assert provider.channel.parse(address) == address
    assert SECRET not in " ".join([*stored, provider.channel.display(address)])
    assert (
        address not in " ".join(stored) or provider.channel.name == "apprise"
    )  # the operator's own name for it
    assert provider.rate_units(address).keys() <= provider.default_rates.keys()


@for_each(having="wrong_credentials")
async def test_verify_sends_nothing(served, kind):
    stand_in, provider = served(kind)
    outcome = await provider.verify()
    assert outcome is None if provider.channel.name == "apprise" else outcome.result is Result.SENT
    assert not stand_in.calls
    if provider.channel.name not in ("email", "apprise"):
        stand_in.script.append(kind.wrong_credentials)
        assert meaning(await provider.verify()) == "operator"


@for_each(having="wrong_credentials")
async def test_an_absent_setting_is_named(open_providers, kind):
    provider, value = open_providers()[kind.channel], kind.value
    with pytest.raises(ValueError, match="set TIDINGS_"):
        provider.channel.parse(value)
    outcome = await provider.send(Envelope(new_key(), "default", notification(), 0, value, "Hello"))
    assert meaning(outcome) == "operator"
    assert "TIDINGS_" in outcome.detail
    assert await provider.verify() is None


def test_heavy_libraries_stay_unloaded_until_configured(only_settings):
    only_settings()
    program = (
        "import asyncio, sys; from shared.providers.registry import open_providers;"
        "from shared.settings import load; asyncio.run(open_providers(load).__aenter__());"
        "print({'apprise', 'jwt', 'phonenumbers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_channels_need_no_working_provider(open_channels):
    channels = open_channels(fcm_credentials="absent.json", apprise_targets="ops=nosuchservice://x")
    assert [channels["push"].parse("fid:a"), channels["apprise"].parse("OPS")] == ["fid:a", "ops"]


@pytest.mark.parametrize(
    ("channel", "settings"),
    [
        ("email", "TIDINGS_SMTP_URL and TIDINGS_EMAIL_FROM"),
        ("webhook", "TIDINGS_SECRET_KEY"),
        ("telegram", "TIDINGS_TELEGRAM_TOKEN"),
        ("slack", "TIDINGS_SLACK_TOKEN, or give an incoming webhook's URL"),
        ("sms", "TIDINGS_TWILIO_ACCOUNT_SID, TIDINGS_TWILIO_AUTH_TOKEN and TIDINGS_TWILIO_FROM"),
        ("push", "TIDINGS_FCM_CREDENTIALS"),
        ("bitrix", "TIDINGS_BITRIX_WEBHOOK_URL"),
        ("apprise", "TIDINGS_APPRISE_TARGETS"),
    ],
)
def test_a_channel_that_is_not_configured_names_all_it_needs(open_channels, channel, settings):
    with pytest.raises(ValueError, match=f"^the {channel} channel is not configured; set {settings}$"):
        open_channels()[channel].parse("1")


def test_a_provider_is_built_from_its_account_alone(only_settings):
    only_settings(telegram_token="1:of-the-environment")
    provider = TelegramProvider(TelegramSettings(telegram_token="2:given"), None)
    assert list(provider.secrets("1")) == ["2:given", "given"]
