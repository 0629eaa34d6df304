"""Text arrives as typed, in parts if it must."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.channels.text import ZERO_WIDTH_SPACE as ZWSP
from shared.channels.text import split, utf16_length
from shared.model.errors import InvalidInputError
from tests.support.providers import (
    AppriseStandIn,
    BitrixStandIn,
    DiscordStandIn,
    FcmStandIn,
    SlackStandIn,
    SlackWebhookStandIn,
    TeamsStandIn,
    TelegramStandIn,
    TwilioStandIn,
)
from tests.support.sending import envelopes, notification, send

TRICKY = "It's A & B &amp; *b* _i_ `c` <!channel> @everyone [URL=x]y[/URL] \\n 1+1=2%20 😀\n# Я\n"
# How each provider turns what it is sent into what people see.
SHOWN = {
    TelegramStandIn: str,
    SlackStandIn: html.unescape,
    SlackWebhookStandIn: html.unescape,
    DiscordStandIn: lambda text: re.sub(r"\\([^\w\s]|_)", r"\1", text),
    TeamsStandIn: str,
    BitrixStandIn: lambda text: text.replace(ZWSP, ""),
}


@pytest.mark.parametrize("kind", SHOWN)
async def test_long_chat_text_arrives_whole_in_parts_that_fit(mocked, kind):
    stand_in, provider = mocked(kind)
    for envelope in envelopes(provider, stand_in.value, TRICKY * 300, subject="*Order*"):
        await provider.send(envelope)
    assert len(stand_in.texts) > 1
    assert "".join(map(SHOWN[kind], stand_in.texts)) == "*Order*\n\n" + TRICKY * 300
    assert max(utf16_length(text.replace(ZWSP, "")) for text in stand_in.texts) <= provider.channel.text_limit
    assert max(len(call.body) for call in stand_in.calls) < 28_000


@pytest.mark.parametrize("kind", SHOWN)
async def test_blank_chat_text_is_refused(mocked, kind):
    with pytest.raises(InvalidInputError, match="white space"):
        mocked(kind)[1].channel.check(notification(" \n"))


@pytest.mark.parametrize("kind", [TwilioStandIn, FcmStandIn])
async def test_sms_and_push_text_is_untouched(mocked, kind):
    stand_in, provider = mocked(kind)
    await send(provider, stand_in.value, TRICKY, subject="Order")
    assert stand_in.texts == [TRICKY]


async def test_telegram_interprets_nothing(mocked):
    stand_in, provider = mocked(TelegramStandIn)
    await send(provider, "-100123", TRICKY)
    expected = {"chat_id": -100123, "text": TRICKY, "link_preview_options": {"is_disabled": True}}
    assert stand_in.calls[0].json == expected


@pytest.mark.parametrize("kind", [SlackStandIn, SlackWebhookStandIn])
async def test_slack_pings_nobody(mocked, kind):
    stand_in, provider = mocked(kind)
    await send(provider, stand_in.value, "<!channel> it's <@U1> & co")
    assert stand_in.texts == ["&lt;!channel&gt; it's &lt;@U1&gt; &amp; co"]
    assert stand_in.calls[0].json["mrkdwn"] is False


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("**a** __b__ ~~c~~ ||d|| `e` \\", r"\*\*a\*\* \_\_b\_\_ \~\~c\~\~ \|\|d\|\| \`e\` \\"),
        ("# a\n> b\n - c\n-# d\n1. e", "\\# a\n\\> b\n \\- c\n\\-# d\n1\\. e"),
        ("<@1> <t:1> [a](https://b.example)", r"\<@1> \<t:1> \[a](https://b.example)"),
        ("see https://b.example/a_b_c, _x_", r"see https://b.example/a_b_c, \_x\_"),
        ("@everyone order #7 is 1.5 kg - well-packed", "@everyone order #7 is 1.5 kg - well-packed"),
    ],
)
async def test_discord_shows_no_markup_and_pings_nobody(mocked, typed, sent):
    stand_in, provider = mocked(DiscordStandIn)
    await send(provider, f"{stand_in.value}?thread_id=5&wait=false", typed)
    (call,) = stand_in.calls
    assert (call.json["content"], call.json["allowed_mentions"]) == (sent, {"parse": []})
    assert call.path.endswith("?thread_id=5&wait=true")


async def test_bitrix_codes_are_broken_invisibly(mocked):
    stand_in, provider = mocked(BitrixStandIn)
    await send(provider, "42", "[USER=1]a[/USER] [1] []")
    assert stand_in.texts == [f"[{ZWSP}USER=1]a[{ZWSP}/USER] [1] []"]


async def test_apprise_mentions_are_broken_invisibly(served):
    stand_in, provider = served(AppriseStandIn)
    await send(provider, "OPS", "@everyone <!here> <@1> a@b.example", subject="Hi")
    assert stand_in.texts == [f"@{ZWSP}everyone <{ZWSP}!here> <@{ZWSP}1> a@b.example"]
    assert stand_in.calls[0].json["title"] == "Hi"


@pytest.mark.parametrize(
    ("kind", "fits", "too_much", "cause"),
    [
        (TwilioStandIn, {"message": "я" * 1600}, {"message": "я" * 1601}, "1600"),
        (FcmStandIn, {"message": "я" * 2046}, {"message": "я" * 2047}, "4096"),
        (FcmStandIn, {"data": {"a": "x" * 4000}}, {"data": {"a": ["x"] * 1100}}, "4096"),
        (FcmStandIn, {"data": {"fromage": "x"}}, {"data": {"from": "x"}}, "reserves the key 'from'"),
    ],
)
async def test_what_sms_and_push_cannot_carry_is_refused(mocked, kind, fits, too_much, cause):
    _, provider = mocked(kind)
    provider.channel.check(notification(**fits))
    with pytest.raises(InvalidInputError, match=cause):
        provider.channel.check(notification(**too_much))


@given(st.text("ab \n😀\u200d\u0301🇩", min_size=1, max_size=200), st.integers(2, 40))
def test_parts_fit_and_lose_only_white_space(text, limit):
    parts = split(text, limit, utf16_length)
    assert all(0 < utf16_length(part) <= limit and part.strip() for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


@pytest.mark.parametrize("character", ["😀", "e\u0301", "👍🏽", "👨‍👩‍👧", "🇩🇪", "❤️", "word ", "a line\n"])
@pytest.mark.parametrize("limit", range(61, 65))
def test_no_cut_falls_inside_a_character_word_or_line(character, limit):
    parts = split(character * 100, limit, utf16_length)
    assert "".join(parts) == character * 100
    assert {part.replace(character, "") for part in parts} == {""}


def test_text_at_the_limit_is_one_part():
    assert [len(part) for part in split("a" * 4096, 4096, utf16_length)] == [4096]
    assert [len(part) for part in split("a" * 5000, 4096, utf16_length)] == [4096, 904]
