"""What is particular to one provider."""

import asyncio
from itertools import permutations

import pytest

from shared.model.errors import InvalidInputError
from shared.model.receipt import BadSignatureError, Receipt, final_state
from shared.providers.twilio.receipts import read_callback
from tests.support.providers import (
    SECRET,
    Answer,
    AppriseStandIn,
    BitrixStandIn,
    FcmStandIn,
    TelegramStandIn,
    TwilioStandIn,
)
from tests.support.sending import envelopes, meaning, send

PUBLIC_URL = "https://tidings.example/base"
PATH = "/receipts/sms/key/0"


async def test_telegram_follows_a_group_that_moved(mocked):
    provider, telegram = mocked(TelegramStandIn)
    moved = {"ok": False, "description": "Upgraded", "parameters": {"migrate_to_chat_id": -1009}}
    provider.script.append(Answer(400, moved))
    outcome = await send(telegram, "-9")
    assert [call.json["chat_id"] for call in provider.calls] == [-9, -1009]
    assert meaning(outcome) == "sent"
    assert "-1009" in outcome.detail


async def test_bitrix_takes_the_url_as_the_portal_shows_it_and_checks_its_scope(mocked):
    url = f"{BitrixStandIn.url}/rest/1/{SECRET}/profile.json"
    provider, bitrix = mocked(BitrixStandIn, bitrix_webhook_url=url)
    assert meaning(await send(bitrix, "42")) == "sent"
    provider.script.append(Answer(200, {"result": ["crm"]}))
    assert "im scope" in (await bitrix.verify()).detail


async def test_apprise_options_cannot_hide_a_failure_or_add_retries(open_channels):
    with AppriseStandIn() as provider:
        targets = (
            f"other=json://127.0.0.1:1/?+A=b,c, {provider.settings['apprise_targets']}&optional=yes&retry=2"
        )
        provider.script.append(Answer(500))
        outcome = await send(open_channels(apprise_targets=targets)["apprise"], "ops")
    assert (meaning(outcome), len(provider.calls)) == ("transient", 1)


class TestPush:
    async def test_the_message(self, mocked, tmp_path):
        file = tmp_path / "account.json"
        file.write_text(FcmStandIn().settings["fcm_credentials"], "utf-8-sig")
        provider, push = mocked(FcmStandIn, fcm_credentials=str(file))
        await send(push, "fid:abc", subject="Hi", data={"a": "x", "b": {"c": True}})
        assert provider.accepted[0].json["message"] == {
            "fid": "abc",
            "notification": {"title": "Hi", "body": "Hello"},
            "data": {"a": "x", "b": '{"c":true}'},
        }

    async def test_sends_share_a_login_and_renew_a_refused_token_once(self, served):
        provider, push = served(FcmStandIn)
        await asyncio.gather(*(send(push, provider.value) for _ in range(10)))
        assert provider.logins == 1
        provider.logins += 1  # which voids the token that the channel holds
        await asyncio.gather(*(send(push, provider.value) for _ in range(10)))
        assert (provider.logins, len(provider.accepted)) == (3, 20)

    async def test_a_token_near_its_end_is_not_kept(self, mocked):
        provider, push = mocked(FcmStandIn)
        provider.login_script.append(Answer(200, {"access_token": SECRET, "expires_in": 30}))
        await send(push, provider.value)
        await send(push, provider.value)
        assert (provider.logins, len(provider.calls)) == (1, 2)

    @pytest.mark.parametrize(
        ("answer", "expected"),
        [
            (Answer(400, {"error": "invalid_grant"}), "operator"),
            (Answer(200, {"token": SECRET}), "transient"),
        ],
    )
    async def test_a_failed_login_is_reported_and_not_remembered(self, mocked, answer, expected):
        provider, push = mocked(FcmStandIn)
        provider.login_script.append(answer)
        outcome = await send(push, provider.value)
        assert meaning(outcome) == expected
        assert SECRET not in outcome.detail
        assert meaning(await send(push, provider.value)) == "sent"


class TestSms:
    @pytest.fixture
    def sms(self, mocked):
        return mocked(TwilioStandIn, public_url=f"{PUBLIC_URL}/")[1]

    async def test_the_form(self, mocked):
        provider, sms = mocked(TwilioStandIn)
        await send(sms, provider.value)
        assert provider.calls[0].form == {"To": provider.value, "Body": "Hello", "From": "+14155550100"}

    async def test_a_messaging_service_and_a_callback(self, mocked):
        provider, sms = mocked(TwilioStandIn, twilio_from="MG" + "0" * 32, public_url=f"{PUBLIC_URL}/")
        (envelope,) = envelopes(sms, provider.value, contact_index=3)
        await sms.send(envelope)
        form = provider.calls[0].form
        assert form["StatusCallback"] == f"{PUBLIC_URL}/receipts/sms/{envelope.key}/3"
        assert (form["MessagingServiceSid"], form.get("From")) == ("MG" + "0" * 32, None)

    def test_a_signature_made_by_twilios_library(self):
        body, signature = b"MessageStatus=delivered&MessageSid=SM1", "HFBSJVXKQ6U9L/SNl2cXQ85wTmQ="
        assert read_callback("12345", "https://example.com", "/cb?x=1", signature, body).status == "delivered"

    @pytest.mark.parametrize("root", [PUBLIC_URL, "https://tidings.example:443/base"])
    @pytest.mark.parametrize(
        ("fields", "receipt"),
        [
            ({"MessageStatus": "sent", "New": "", "To": "+1 я"}, Receipt("SM1", "sent", "sent")),
            ({"MessageStatus": "read"}, Receipt("SM1", "delivered", "read")),
            *(
                (
                    {"MessageStatus": "failed", "ErrorCode": code},
                    Receipt("SM1", "undelivered", f"failed, Twilio error {code}", code == "21610"),
                )
                for code in ("21610", "30004", "30005", "30006")
            ),
        ],
    )
    async def test_receipts(self, sms, root, fields, receipt):
        assert (
            sms.read_receipt(PATH, *TwilioStandIn.callback(root + PATH, MessageSid="SM1", **fields))
            == receipt
        )

    async def test_a_receipt_that_twilio_did_not_sign(self, sms, open_channels):
        headers, body = TwilioStandIn.callback(PUBLIC_URL + PATH, MessageSid="SM1", MessageStatus="sent")
        for channel, *call in [
            (sms, "/receipts/sms/key/1", headers, body),
            (sms, PATH, headers, body.replace(b"sent", b"read")),
            (sms, PATH, {}, body),
            (sms, PATH, {"X-Twilio-Signature": "я\udcff"}, body),
            (sms, PATH, headers, b"\xff"),
            (open_channels()["sms"], PATH, headers, body),
            (open_channels()["email"], PATH, headers, body),
        ]:
            with pytest.raises(BadSignatureError):
                channel.read_receipt(*call)

    async def test_a_signed_call_that_is_no_receipt(self, sms):
        with pytest.raises(InvalidInputError, match="MessageStatus"):
            sms.read_receipt(PATH, *TwilioStandIn.callback(PUBLIC_URL + PATH, MessageSid="SM1"))


@pytest.mark.parametrize(
    ("statuses", "state"),
    [
        (["queued", "sent"], None),
        (["queued", "sent", "delivered"], "delivered"),
        (["sent", "undelivered"], "undelivered"),
        (["undelivered", "delivered"], "delivered"),
    ],
)
def test_receipts_give_one_state_in_any_order(statuses, state):
    assert {final_state(Receipt("SM1", status) for status in order) for order in permutations(statuses)} == {
        state
    }
