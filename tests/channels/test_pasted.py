"""Addresses with characters that the person who pasted them cannot see."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.channels.contacts import clean_contact, read_typed_contact, stored_forms
from shared.channels.email.address import clean_address, split_name
from shared.channels.pasted import clean_pasted
from shared.model.errors import InvalidInputError
from shared.model.notification import Contact, Notification
from tests.support.providers import BitrixStandIn, SlackStandIn, TelegramStandIn, TwilioStandIn

INVISIBLE = "\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u2060\u2066\u2069\ufeff\xad\u061c\ufe0f"
SPACES = "\xa0\u202f\u2009\u3000"


@pytest.fixture
def channels(open_channels):
    settings = {"smtp_url": "smtp://127.0.0.1:1", "email_from": "\ufeffShop <shop\u200b@example.com>\u200e"}
    for kind in (BitrixStandIn, SlackStandIn, TelegramStandIn, TwilioStandIn):
        settings |= kind().settings
    return open_channels(**settings, secret_key="key")


def cleaned(kind, value, channels):
    contact = Contact(type=kind, value=value)
    clean_contact(contact, channels)
    return contact.value


@pytest.mark.parametrize(
    ("kind", "clean"),
    [
        ("email", "first-last@example.com"),
        ("sms", "+14155552671"),
        ("telegram", "-100123"),
        ("slack", "#on-call"),
        ("bitrix", "42"),
        ("webhook", "https://hooks.example.com/"),
    ],
)
async def test_a_request_a_setting_and_a_search_read_the_same_address(channels, kind, clean):
    spellings = [mark + mark.join(clean) + mark for mark in INVISIBLE]
    spellings += [f"\u200b{space}{clean}{space}\u200b" for space in SPACES]
    spellings += [clean.replace("-", dash) for dash in "\u2010\u2011\u2013\u2212"]
    address_hash = channels[kind].address_hash(clean)
    for value in spellings:
        assert cleaned(kind, value, channels) == clean
        assert read_typed_contact(f"\ufeff{kind}:{value}", channels, "to").value == clean
        assert address_hash in stored_forms(value, channels)
        assert list(stored_forms(f"\u200e{kind}:{value}", channels, strictly=True)) == [address_hash]


@pytest.mark.parametrize("separator", [*SPACES, "\u2011", "\u2012", "\u2043"])
async def test_groups_of_digits(channels, separator):
    assert (
        channels["sms"].parse(f"\u202a{separator.join(['+33', '6', '12', '345', '678'])}\u202c")
        == "+33612345678"
    )


async def test_senders_and_copies_are_cleaned_and_their_names_are_not(channels):
    name = "کتاب\u200cها – 👩\u200d💻 ❤️"
    written = f"\u202a{name}\xa0<\u200bshop@exam\xadple.com\xa0>\u202c"
    fields = {"from": written, "replyTo": written, "cc": [written], "bcc": ["b@example.com\u200b"]}
    notification = Notification(contacts=[Contact(type="email", value="a@example.com")], **fields)
    channels["email"].check(notification)
    assert (notification.from_name, notification.sender) == (name, "shop@example.com")
    assert [notification.reply_to, *notification.cc] == [f'"{name}" <shop@example.com>'] * 2
    assert notification.bcc == ["b@example.com"]
    assert split_name('"Doe, J"\u200e <a@b.example>')[0] == "Doe, J"
    assert split_name('"\u200b" <a@b.example>')[0] == ""


async def test_a_url_keeps_its_meaning(channels):
    url = "https://u:p\xadw@hooks.example.com/a\u200cb–c\xa0d?e=❤️"
    assert cleaned("webhook", f"\u200b{url}\u200b", channels) == channels["webhook"].parse(url)


def test_a_joiner_that_tells_two_domains_apart_is_not_dropped():
    assert clean_pasted("a@نامه\u200cای.example") == "a@نامه\u200cای.example"
    assert clean_address("a@поч\u200cта.рф\u200d") == clean_address("a@почта.рф")


async def test_an_invisible_address_is_refused(channels):
    for kind in channels:
        with pytest.raises(InvalidInputError):
            cleaned(kind, "\u200b", channels)


@given(st.sampled_from(["", "https://", "http:"]), st.text(f"a/@ ❤ه–{INVISIBLE}{SPACES}", max_size=12))
def test_no_letter_is_lost(start, rest):
    def letters(text):
        return [character for character in text if character in "a/@❤ه"]

    assert letters(clean_pasted(start + rest)) == letters(start + rest)
