"""What is particular to one provider."""

import asyncio
from itertools import permutations

import pytest

from shared.model.errors import InvalidInputError
from shared.model.receipt import BadSignatureError, Receipt, final_status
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
    stand_in, telegram = mocked(TelegramStandIn)
    moved = {"ok": False, "description": "Upgraded", "parameters": {"migrate_to_chat_id": -1009}}
    stand_in.script.append(Answer(400, moved))
    outcome = await send(telegram, "-9")
    assert [call.json["chat_id"] for call in stand_in.calls] == [-9, -1009]
    assert meaning(outcome) == "sent"
    assert "-1009" in outcome.detail


async def test_bitrix_takes_the_url_as_the_portal_shows_it_and_checks_its_scope(mocked):
    url = f"{BitrixStandIn.url}/rest/1/{SECRET}/profile.json"
    stand_in, bitrix = mocked(BitrixStandIn, bitrix_webhook_url=url)
    assert meaning(await send(bitrix, "42")) == "sent"
    stand_in.script.append(Answer(200, {"result": ["crm"]}))
    assert "im scope" in (await bitrix.verify()).detail


async def test_apprise_options_cannot_hide_a_failure_or_add_retries(open_providers):
    with AppriseStandIn() as stand_in:
        targets = (
            f"other=json://127.0.0.1:1/?+A=b,c, {stand_in.settings['apprise_targets']}&optional=yes&retry=2"
        )
        stand_in.script.append(Answer(500))
        outcome = await send(open_providers(apprise_targets=targets)["apprise"], "ops")
    assert (meaning(outcome), len(stand_in.calls)) == ("transient", 1)


class TestPush:
    async def test_the_message(self, mocked, tmp_path):
        file = tmp_path / "account.json"
        file.write_text(FcmStandIn().settings["fcm_credentials"], "utf-8-sig")
        stand_in, push = mocked(FcmStandIn, fcm_credentials=str(file))
        await send(push, "fid:abc", subject="Hi", data={"a": "x", "b": {"c": True}})
        assert stand_in.accepted[0].json["message"] == {
            "fid": "abc",
            "notification": {"title": "Hi", "body": "Hello"},
            "data": {"a": "x", "b": '{"c":true}'},
        }

    async def test_sends_share_a_login_and_renew_a_refused_token_once(self, served):
        stand_in, push = served(FcmStandIn)
        await asyncio.gather(*(send(push, stand_in.value) for _ in range(10)))
        assert stand_in.logins == 1
        stand_in.logins += 1  # which voids the token that the provider holds
        await asyncio.gather(*(send(push, stand_in.value) for _ in range(10)))
        assert (stand_in.logins, len(stand_in.accepted)) == (3, 20)

    async def test_a_token_near_its_end_is_not_kept(self, mocked):
        stand_in, push = mocked(FcmStandIn)
        stand_in.login_script.append(Answer(200, {"access_token": SECRET, "expires_in": 30}))
        await send(push, stand_in.value)
        await send(push, stand_in.value)
        assert (stand_in.logins, len(stand_in.calls)) == (1, 2)

    @pytest.mark.parametrize(
        ("answer", "expected"),
        [
            (Answer(400, {"error": "invalid_grant"}), "operator"),
            (Answer(200, {"token": SECRET}), "transient"),
        ],
    )
    async def test_a_failed_login_is_reported_and_not_remembered(self, mocked, answer, expected):
        stand_in, push = mocked(FcmStandIn)
        stand_in.login_script.append(answer)
        outcome = await send(push, stand_in.value)
        assert meaning(outcome) == expected
        assert SECRET not in outcome.detail
        assert meaning(await send(push, stand_in.value)) == "sent"


class TestSms:
    @pytest.fixture
    def sms(self, mocked):
        return mocked(TwilioStandIn, public_url=f"{PUBLIC_URL}/")[1]

    async def test_the_form(self, mocked):
        stand_in, sms = mocked(TwilioStandIn)
        await send(sms, stand_in.value)
        assert stand_in.calls[0].form == {"To": stand_in.value, "Body": "Hello", "From": "+14155550100"}

    async def test_a_messaging_service_and_a_callback(self, mocked):
        stand_in, sms = mocked(TwilioStandIn, twilio_from="MG" + "0" * 32, public_url=f"{PUBLIC_URL}/")
        (envelope,) = envelopes(sms, stand_in.value, contact_index=3)
        await sms.send(envelope)
        form = stand_in.calls[0].form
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

    async def test_a_receipt_that_twilio_did_not_sign(self, sms, open_providers):
        headers, body = TwilioStandIn.callback(PUBLIC_URL + PATH, MessageSid="SM1", MessageStatus="sent")
        for provider, *call in [
            (sms, "/receipts/sms/key/1", headers, body),
            (sms, PATH, headers, body.replace(b"sent", b"read")),
            (sms, PATH, {}, body),
            (sms, PATH, {"X-Twilio-Signature": "я\udcff"}, body),
            (sms, PATH, headers, b"\xff"),
            (open_providers()["sms"], PATH, headers, body),
            (open_providers()["email"], PATH, headers, body),
        ]:
            with pytest.raises(BadSignatureError):
                provider.read_receipt(*call)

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
    assert {final_status(order) for order in permutations(statuses)} == {state}
