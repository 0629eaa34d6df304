"""Senders, copies, attachments and unsubscribe links, as Python's own parser reads them."""

import email
import email.policy
import random
from base64 import b64encode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shared.channels.links import OptOut, read_link
from shared.model.errors import InvalidInputError, SetupError
from shared.model.intake import read_notification
from shared.model.keys import new_key
from shared.providers.base import Envelope
from shared.providers.smtp.mime import compose
from tests.support.links import unsubscribe_token
from tests.support.smtp_server import DROP, SmtpServer

TO = "user@example.com"
SETTINGS = {
    "email_from": "Shop <shop@example.com>",
    "email_senders": "Billing@Example.org, @NEWS.example.com",
    "public_url": "https://tidings.example.com/",
    "secret_key": "new, old",
}


@pytest.fixture
def server():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def provider(server, open_providers):
    return open_providers(smtp_url=server.url, **SETTINGS)["email"]


def file(name="a.bin", content=b"x", **fields):
    return {"filename": name, "content": b64encode(content).decode(), **fields}


def envelope(to=TO, client="default", suppressed=(), **fields):
    content = read_notification({"contacts": {"type": "email", "value": to}, "message": "Hello", **fields})
    files = [attachment.content for attachment in content.attachments or ()]
    return Envelope(new_key(), client, content, 0, to, content.message, 0, files, suppressed)


async def send(provider, **fields):
    sealed = envelope(**fields)
    provider.channel.check(sealed.notification)
    checked_once = sealed.notification.to_json()
    provider.channel.check(sealed.notification)
    assert sealed.notification.to_json() == checked_once
    return await provider.send(sealed)


def parties(header):
    return [(party.display_name, party.addr_spec) for party in header.addresses]


@pytest.mark.parametrize(
    ("fields", "name", "address"),
    [
        ({"fromName": 'Иван "Ваня", <b@c.example>'}, 'Иван "Ваня", <b@c.example>', "shop@example.com"),
        ({"fromName": "A\r\nBcc: b@c.example"}, "A Bcc: b@c.example", "shop@example.com"),
        ({"from": "SHOP@example.com"}, "Shop", "SHOP@example.com"),
        ({"from": "billing@EXAMPLE.org"}, "", "billing@example.org"),
        ({"from": "Doe, J. <j@news.example.com>"}, "Doe, J.", "j@news.example.com"),
        ({"from": "Doe <j@news.example.com>", "fromName": "News"}, "News", "j@news.example.com"),
    ],
)
async def test_the_sender(server, provider, fields, name, address):
    await send(provider, **fields)
    (mail,) = server.accepted
    assert (parties(mail.message["From"]), mail.sender) == ([(name, address)], address)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"from": "boss@example.com"}, "from: .*TIDINGS_EMAIL_SENDERS"),
        ({"from": "a@sub.news.example.com"}, "from: .*TIDINGS_EMAIL_SENDERS"),
        ({"from": "shop@example.com <a@b.example>"}, "from: .*TIDINGS_EMAIL_SENDERS"),
        ({"replyTo": "nobody"}, "replyTo: not an email address"),
        ({"replyTo": "n" * 201 + " <a@b.example>"}, "replyTo: has a name longer"),
        ({"cc": ["a@b.example", ""]}, r"cc\[1\]: not an email address"),
        ({"bcc": "a@b.example, c@d.example"}, r"bcc\[0\]: holds several"),
        ({"attachments": file(contentType="pdf")}, r"attachments\[0\].contentType"),
        ({"attachments": file(contentType="a/b\r\nX: y")}, r"attachments\[0\].contentType"),
        ({"attachments": file(contentId="my logo")}, r"attachments\[0\].contentId"),
        ({"attachments": [file(contentId="a"), file(contentId="<a>")]}, r"attachments\[1\].contentId"),
    ],
)
async def test_a_wrong_field_is_named(provider, fields, error):
    with pytest.raises(InvalidInputError, match=error):
        await send(provider, **fields)


async def test_a_wrong_list_of_senders_is_named(open_providers):
    with pytest.raises(SetupError, match="TIDINGS_EMAIL_SENDERS"):
        open_providers(email_senders="example.com")


async def test_copies_go_once_each_in_one_transaction(server, provider):
    fields = {
        "replyTo": '"Help, \\"Desk\\"" <help@Example.com>',
        "cc": ["Анна <a@example.com>", "A@example.com", TO.upper(), "gone@example.com", "b@example.com"],
        "bcc": ["b@example.com", "Audit <hidden@example.com>", "Left@example.com"],
    }
    await send(provider, suppressed={"gone@example.com", "Left@example.com"}, **fields)

    (mail,) = server.accepted
    assert (mail.recipient, mail.copies) == (TO, ["a@example.com", "b@example.com", "hidden@example.com"])
    assert parties(mail.message["Cc"]) == [("Анна", "a@example.com"), ("", "b@example.com")]
    assert parties(mail.message["Reply-To"]) == [('Help, "Desk"', "help@example.com")]
    assert b"hidden" not in mail.content
    copied = provider.channel.other_addresses(envelope(cc="A <a@b.example>", bcc="c@d.example").notification)
    assert copied == ["a@b.example", "c@d.example"]


async def test_the_contact_alone_decides_the_outcome(server, provider):
    server.always("RCPT", "550 5.1.1 No such user", to="dead@example.com")

    outcome = await send(provider, cc=["dead@example.com", "a@example.com"])
    assert (outcome.result, outcome.dead_contact) == ("sent", False)
    assert outcome.detail.endswith("; no copy to dead@example.com: 550 5.1.1 No such user (at RCPT TO)")

    assert (await send(provider, to="dead@example.com", cc="a@example.com")).dead_contact
    assert [mail.copies for mail in server.bodies] == [["a@example.com"]]


@pytest.mark.parametrize("reply", [DROP, "421 4.3.2 Shutting down"])
async def test_a_connection_lost_at_a_copy_is_transient(server, provider, reply):
    server.always("RCPT", reply, to="a@example.com")
    assert ((await send(provider, cc="a@example.com")).result, server.bodies) == ("transient", [])


async def test_a_blind_copy_that_needs_smtputf8(server, provider, open_providers):
    await send(provider, bcc="иван@example.com")
    assert server.accepted[0].copies == ["иван@example.com"]
    with SmtpServer(smtputf8=False) as old:
        outcome = await send(open_providers(smtp_url=old.url, **SETTINGS)["email"], bcc="иван@example.com")
    assert (outcome.result, "lacks SMTPUTF8" in outcome.detail) == ("sent", True)


async def test_files_and_inline_images(server, provider):
    attachments = [
        file("Счёт.PDF", b"%PDF\r\n.\n\xff"),
        file("logo.png", b"\x89PNG", contentId="cid:logo"),
        file("empty", b""),
        file("a.csv", "Да".encode("cp1251"), contentType="Text/CSV; charset=windows-1251"),
        file("forwarded.eml", b"Subject: x\n\ny"),
    ]
    await send(provider, html='<img src="cid:logo">', attachments=attachments)

    message = server.accepted[0].message
    assert not any(part.defects for part in message.walk())
    assert [(part.get_filename(), part.get_content()) for part in message.iter_attachments()] == [
        ("Счёт.PDF", b"%PDF\r\n.\n\xff"),
        ("empty", b""),
        ("a.csv", "Да"),
        ("forwarded.eml", b"Subject: x\n\ny"),
    ]
    assert next(message.iter_attachments()).get_content_type() == "application/pdf"
    html, image = message.get_body(("related",)).iter_parts()
    assert html.get_content() == '<img src="cid:logo">'
    assert (image["Content-ID"], image.get_content_type()) == ("<logo>", "image/png")
    assert (image.get_content_disposition(), image.get_content()) == ("inline", b"\x89PNG")
    assert server.accepted[0].text == "Hello"


async def test_a_large_email_keeps_its_dots_and_its_refusal(server, provider):
    content = random.Random(0).randbytes(300_000)
    server.script("DATA", "552 5.3.4 Too big")
    fields = {"message": "a\n.\n..b", "attachments": file(content=content)}

    assert [(await send(provider, **fields)).result for _ in range(3)] == ["permanent", "sent", "sent"]
    assert server.accepted[1].text == "a\n.\n..b"
    assert next(server.accepted[1].message.iter_attachments()).get_content() == content


@given(st.text(st.characters(exclude_categories=("C", "Zl", "Zp")), max_size=255).filter(str.strip))
@example("😀" * 255)
@example("a" * 255)
@example('a "b" \\c; 100%.txt')
def test_any_file_name_arrives(name):
    content = compose(envelope(attachments=file(name)), "a@example.com", "<1@x>")
    assert content.isascii()
    assert max(map(len, content.split(b"\r\n"))) <= 998
    (part,) = email.message_from_bytes(content, policy=email.policy.default).iter_attachments()
    assert part["Content-Disposition"].params["filename"] == name.strip()


async def test_the_longest_unsubscribe_link_stays_on_one_line(server, open_providers):
    root = "https://tidings.example.com/".ljust(300, "p")
    provider = open_providers(smtp_url=server.url, **SETTINGS | {"public_url": root})["email"]
    noise = random.Random(0).randbytes(200).hex()
    to = f"{noise[:64]}@{noise[64:124]}.{noise[124:184]}.{noise[184:244]}.com"
    opt_out = OptOut(noise[250:314], noise[320:384], to)
    await send(provider, to=to, client=opt_out.client, category=opt_out.category)

    lines = server.accepted[0].content.decode().split("\r\n")
    assert f"List-Unsubscribe: <{root}/unsubscribe/{unsubscribe_token(['new'], opt_out)}>" in lines
    assert "List-Unsubscribe-Post: List-Unsubscribe=One-Click" in lines
    assert max(map(len, lines)) <= 998


@pytest.mark.parametrize("unset", ["public_url", "secret_key"])
async def test_a_category_needs_the_settings_for_its_link(server, open_providers, unset):
    provider = open_providers(smtp_url=server.url, **SETTINGS | {unset: ""})["email"]
    with pytest.raises(InvalidInputError, match=f"category: .*set TIDINGS_{unset.upper()}$"):
        await send(provider, category="news")
    assert (await provider.send(envelope(category="news"))).bad_credentials
    await send(provider)
    assert [mail.message["List-Unsubscribe"] for mail in server.accepted] == [None]


@given(st.text())
def test_only_a_signed_token_is_read(text):
    opt_out = OptOut("shop", "news", "иван@example.com")
    token = unsubscribe_token(["old"], opt_out)
    assert read_link(["new", "old"], token) == opt_out
    assert read_link(["new"], token) is None
    assert read_link(["old"], text) is None
    assert read_link(["old"], f"{text}x{token}") is None
