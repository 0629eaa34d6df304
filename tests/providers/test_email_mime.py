"""Names, calendars, inline files and line lengths, as Python's own parser reads them."""

import email
import email.policy
import re
from base64 import b64decode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shared.model.notification import Attachment, Contact, Notification
from shared.providers.base import Envelope
from shared.providers.smtp.mime import address_header, compose, mailbox

TO = "user@example.com"


def composed(message="Hello", *, name=None, sender="a@example.com", headers="", **fields):
    contacts = [
        Contact(type="email", value="a@example.com", name="Other"),
        Contact(type="email", value=TO, name=name),
    ]
    notification = Notification(contacts=contacts, message=message, **fields)
    files = [attachment.content for attachment in notification.attachments or ()]
    content = compose(Envelope("key", "c", notification, 1, TO, message, 0, files), sender, "<1@x>", headers)
    assert content.isascii() and max(map(len, content.split(b"\r\n"))) <= 998
    return content


def parsed(**fields):
    return email.message_from_bytes(composed(**fields), policy=email.policy.default)


@pytest.mark.parametrize(
    "name",
    [
        "",
        'Doe, "J" <boss@example.com>',
        '"' * 200,
        "Общество с ограниченной ответственностью «Северо-Западная торговая компания»",
        "Geschäftsführung der Donaudampfschifffahrtsgesellschaft Österreich",
        "株式会社" * 50,
        "پشتیبانی فروشگاه کتاب\u200cهای دانشگاهی 👩\u200d💻",
    ],
)
def test_a_name_arrives_whole_in_every_header(name):
    escaped = name.replace('"', '\\"')
    copies = address_header("Cc", [f'"{escaped}" <{TO}>'] * 9)
    message = parsed(name=name, sender=mailbox(name, TO), headers=copies)
    for header in ("To", "From", "Cc"):
        assert {(each.display_name, each.addr_spec) for each in message[header].addresses} == {(name, TO)}


def test_a_name_adds_no_header_and_no_overlong_line():
    message = parsed(name="A\r\nBcc: b@example.com", sender=mailbox("😀😀😀 " * 200, TO))
    assert (message["Bcc"], message["To"].addresses[0].display_name) == (None, "A Bcc: b@example.com")
    assert message["From"].addresses[0].display_name.split() == ["😀😀😀"] * 200


def test_a_subject_is_folded_between_words():
    subject = "Ваш заказ передан в службу доставки и прибудет послезавтра"
    content = composed(subject=subject)
    pieces = [b64decode(word).decode() for word in re.findall(rb"=\?utf-8\?b\?(.*?)\?=", content)]
    assert "".join(pieces) == subject and all(piece.endswith(" ") for piece in pieces[:-1])
    assert max(map(len, content.split(b"\r\n"))) <= 76


@pytest.mark.parametrize(
    ("content_type", "line", "method"),
    [
        (None, "METHOD:REQUEST\r\n", "REQUEST"),
        (None, "method:can\r\n cel\n", "CANCEL"),
        ("text/calendar; charset=utf-8", "METHOD;X-A=b:REPLY\r\n", "REPLY"),
        ('text/calendar; Method="PUBLISH"', "METHOD:REQUEST\r\n", "PUBLISH"),
        (None, "X-NOTE:a\r\n METHOD:REQUEST\r\n", None),
        ("text/plain", "METHOD:REQUEST\r\n", None),
    ],
)
def test_a_calendar_keeps_its_method(content_type, line, method):
    content = f"\ufeffBEGIN:VCALENDAR\r\n{line}END:VCALENDAR\r\n".encode()
    file = Attachment(filename="Invite.ICS", content=content, contentType=content_type)
    (part,) = parsed(attachments=[file]).iter_attachments()
    assert (part.get_param("method"), part.get_payload(decode=True)) == (method, content)
    assert not part["Content-Type"].defects and file.content_type == content_type


@pytest.mark.parametrize(
    ("html", "disposition"),
    [
        ('<img src="cid:logo@a">', "inline"),
        ("<img src = 'CID:logo%40a'/>", "inline"),
        ("<td background=cid:logo&#64;a>", "inline"),
        ('<td style="background:url(&quot;cid:logo@a&quot;)">', "inline"),
        ('<!--[if mso]><v:fill src="cid:logo@a"/><![endif]-->', "inline"),
        ('<!--[if !mso]><!--><img src="cid:logo@a"><!--<![endif]-->', "inline"),
        ('<img src="cid:logo@a2">', "attachment"),
        ('<!-- <img src="cid:logo@a"> -->', "attachment"),
        ("<p>See cid:logo@a</p>", "attachment"),
        (None, "attachment"),
    ],
)
def test_only_a_file_that_the_html_uses_is_inline(html, disposition):
    message = parsed(html=html, attachments=[Attachment(filename="a.png", content=b"x", contentId="logo@a")])
    assert [part.get_content_disposition() for part in message.walk() if part.get_filename()] == [disposition]
    assert (message.get_content_type() == "multipart/mixed") == (disposition == "attachment")


@given(
    st.lists(st.sampled_from(["a" * 70, "a", "a", " ", "\t", "=", "=" * 24, ".", "\n"]), min_size=1).map(
        "".join
    )
)
@example("a" * 76)
@example("a" * 75 + " \nb")
@example("=" * 25 + " \n")
def test_no_quoted_printable_line_passes_76_characters(text):
    content = composed(text, subject="Hi")
    assert max(map(len, content.split(b"\r\n"))) <= 76
    assert email.message_from_bytes(content).get_payload(decode=True).decode().replace("\r\n", "\n") == text
