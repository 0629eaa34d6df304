"""Contacts and settings as people write them."""

import pytest

from shared.model.errors import SetupError
from tests.support.providers import (
    AppriseStandIn,
    BitrixStandIn,
    FcmStandIn,
    SlackStandIn,
    SlackWebhookStandIn,
    TelegramStandIn,
    TwilioStandIn,
)


@pytest.mark.parametrize(
    ("kind", "clean", "spellings"),
    [
        (TelegramStandIn, "-100123", ["-100123", "-0100123"]),
        (TelegramStandIn, "@shop_news", ["@Shop_News", "t.me/shop_news", "https://t.me/Shop_News/"]),
        (SlackStandIn, "C0123ABCD", ["C0123ABCD", "c0123abcd"]),
        (SlackStandIn, "#general", ["#General"]),
        (TwilioStandIn, "+14155552671", ["+1 (415) 555-2671", "tel:+1-415-555-2671", "＋1 415.555.2671"]),
        (BitrixStandIn, "42", ["42", "042"]),
    ],
)
async def test_spellings(mocked, kind, clean, spellings):
    assert set(map(mocked(kind)[1].channel.parse, spellings)) == {clean}


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (TelegramStandIn, "+14155552671", "chat id"),
        (TelegramStandIn, "0", "chat id"),
        (SlackStandIn, "general", "#channel"),
        (SlackWebhookStandIn, "C0123ABCD", "TIDINGS_SLACK_TOKEN"),
        (TwilioStandIn, "(415) 555-2671", "no country code.*TIDINGS_SMS_REGION"),
        (TwilioStandIn, "14155552671", "no country code"),
        (TwilioStandIn, "+1 555 2671", "too few or too many digits"),
        (TwilioStandIn, "+999 123456789", "country code is unknown"),
        (TwilioStandIn, "+1 415 555 2671 ext. 5", "extension"),
        (TwilioStandIn, "mum", "not a phone number"),
        (FcmStandIn, "ExponentPushToken[abc]", "FCM registration token"),
        (FcmStandIn, "fid:", "installation id"),
        (BitrixStandIn, "ivan", "user's id"),
        (AppriseStandIn, "json://127.0.0.1/", "never a URL"),
    ],
)
async def test_wrong_contacts(served, kind, value, cause):
    with pytest.raises(ValueError, match=cause):
        served(kind)[1].channel.parse(value)


async def test_a_national_number_takes_the_default_region(mocked):
    _, sms = mocked(TwilioStandIn, sms_region="gb")
    assert [sms.channel.parse("07400 123456"), sms.channel.parse("+1 415 555 2671")] == [
        "+447400123456",
        "+14155552671",
    ]


async def test_only_groups_and_channels_come_under_telegrams_group_limit(mocked):
    _, telegram = mocked(TelegramStandIn)
    assert ["telegram.group" in telegram.rate_units(chat) for chat in ("1", "-1", "@news")] == [
        False,
        True,
        True,
    ]
    assert telegram.rate_units("1") != telegram.rate_units("2")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"telegram_token": "1:hunter2/x"}, "TIDINGS_TELEGRAM_TOKEN"),
        ({"telegram_api_url": "localhost"}, "TIDINGS_TELEGRAM_API_URL"),
        ({"slack_token": "Bearer hunter2"}, "TIDINGS_SLACK_TOKEN"),
        ({"twilio_auth_token": "hunter2"}, "TIDINGS_TWILIO_ACCOUNT_SID and TIDINGS_TWILIO_FROM"),
        ({"sms_region": "USA"}, "TIDINGS_SMS_REGION"),
        ({"fcm_credentials": "hunter2.json"}, "No such file"),
        ({"fcm_credentials": '{"private_key": "hunter2"}'}, "project_id"),
        ({"fcm_credentials": '{"project_id": "a", "client_email": "b", "private_key": "hunter2"}'}, "RSA"),
        ({"bitrix_webhook_url": "https://portal.test/hunter2"}, "rest/USER_ID/CODE"),
        ({"apprise_targets": "json://127.0.0.1/hunter2"}, "name of its own"),
        ({"apprise_targets": "ops=nosuchservice://hunter2"}, "URL of ops"),
    ],
)
async def test_wrong_settings_stop_the_start(open_providers, caplog, settings, cause):
    with pytest.raises(SetupError, match=cause) as caught:
        open_providers(**settings)
    assert "hunter2" not in str(caught.value) + caplog.text
