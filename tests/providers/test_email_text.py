"""The pure parts of email: addresses, relay URLs and MIME."""

import email
import email.policy
import re

import pytest
from email_validator import EmailNotValidError, validate_email
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.channels.email.address import clean_address
from shared.model.keys import new_key
from shared.providers.base import Envelope
from shared.providers.smtp.mime import compose, mailbox
from shared.providers.smtp.relay_url import Tls, parse_relays
from tests.support.sending import notification


@pytest.mark.parametrize(
    "value",
    [
        "a@b.example",
        "a@B.Example",
        "<a@b.example>",
        "Name <a@b.example>",
        "Doe, John Q. < a@b.example >",
        '"Doe <boss@work>, \\"J\\"" <a@b.example>',
        "a@b.example <a@b.example>",
        "Иван<a@b.example>",
        "mailto:a@b.example",
    ],
)
def test_spellings_of_one_address(value):
    assert clean_address(value) == "a@b.example"


@pytest.mark.parametrize("value", ["o'neil+tag@example.com", "a@shop.test", "a@corp.local", "root@localhost"])
def test_clean_addresses_stay(value):
    assert clean_address(value) == value


def test_a_sharp_s_is_not_turned_into_another_domain():
    assert clean_address("a@faß.example") == "a@xn--fa-hia.example"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("nobody", "@-sign"),
        ("a@gmail", "period"),
        ("a..b@example.com", "two periods"),
        ("a@example.com\r\nRCPT TO:<b@example.com>", "several"),
        ("a@example.com, B <b@example.com>", "several"),
        ("a b@example.com", "invalid characters"),
        ("a" * 300 + "@example.com", "too long"),
    ],
)
def test_wrong_addresses(value, cause):
    with pytest.raises(ValueError, match=cause):
        clean_address(value)


_LABELS = [
    "a",
    "B9",
    "7",
    "a-b",
    "ab--c",
    "-a",
    "a-",
    "",
    "xn--4db",
    "xn--a",
    "x" * 58,
    "x" * 64,
    "Com",
    "onion",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_LABELS), min_size=1, max_size=3).map(".".join), st.booleans())
def test_a_plain_address_is_judged_as_the_library_judges_it(domain, any_host):
    address = f"Ana@{domain}"
    try:
        valid = validate_email(address, check_deliverability=False, globally_deliverable=not any_host)
    except EmailNotValidError as error:
        with pytest.raises(ValueError, match=re.escape(str(error))):
            clean_address(address, any_host=any_host)
    else:
        assert clean_address(address, any_host=any_host) == valid.ascii_email


@given(st.emails() | st.text('a.@<> "\r\nö,', max_size=12).map(lambda text: f"{text}@example.com"))
def test_an_accepted_address_is_stable_and_safe_in_a_command(value):
    try:
        address = clean_address(value)
    except ValueError:
        return
    assert clean_address(address) == address
    assert not set(address) & set('<> \r\n",')


@pytest.mark.parametrize(
    ("url", "port", "tls"),
    [
        ("smtps://relay.example", 465, Tls.IMPLICIT),
        ("SMTP://relay.example/", 587, Tls.REQUIRED),
        ("smtp://localhost.example:25", 25, Tls.REQUIRED),
        ("smtp://relay.example:1025?tls=off", 1025, Tls.OFF),
        ("smtp://localhost", 25, Tls.IF_OFFERED),
        ("smtp://[::1]:1025,", 1025, Tls.IF_OFFERED),
    ],
)
def test_tls_follows_the_url(url, port, tls):
    assert [(relay.port, relay.tls) for relay in parse_relays(url)] == [(port, tls)]


def composed(text, sender="a@example.com", **fields):
    content = compose(
        Envelope(new_key(), "c", notification(text, **fields), 0, "b@example.com", text), sender, "<1@x>"
    )
    assert content.isascii()
    assert max(map(len, content.split(b"\r\n"))) <= 998
    return email.message_from_bytes(content, policy=email.policy.default)


texts = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1) | st.text(
    "a .=\n\t-_", min_size=1
).map(lambda text: text * 20)
lines = st.text(st.characters(exclude_categories=("C", "Zl", "Zp")), min_size=1).map(str.strip).filter(bool)


@given(texts, st.none() | texts)
def test_bodies_arrive_as_typed(text, html):
    message = composed(text, html=html)
    assert message.get_body(("plain",)).get_content().replace("\r\n", "\n") == text
    if html:
        assert message.get_body(("html",)).get_content().replace("\r\n", "\n") == html


@given(lines | st.sampled_from(["=?utf-8?q?x?=", "я" * 1000, "a" * 1000, "😀 " * 99 + "!"]))
def test_subjects_arrive_as_typed(subject):
    assert composed("Hello", subject=subject)["Subject"] == subject


@pytest.mark.parametrize("name", ['Shop, "Inc" \\ <x>', "Магазин", "=?utf-8?q?x?="])
def test_a_senders_name_stays_text(name):
    (sender,) = composed("Hello", mailbox(name, "a@example.com"))["From"].addresses
    assert (sender.display_name, sender.addr_spec) == (name, "a@example.com")


@pytest.mark.parametrize(
    ("text", "subject"), [("\n Shipped \r\nDetails", "Shipped"), ("x" * 99, "x" * 69 + "…")]
)
def test_the_first_line_stands_in_for_a_subject(text, subject):
    assert composed(text)["Subject"] == subject
