"""An email's bytes. Written out here because the `email` package takes many times as long."""

import re
from base64 import b64encode, encodebytes
from binascii import b2a_qp
from collections.abc import Iterable
from email.utils import formatdate

from shared.channels.base import Envelope
from shared.channels.email.address import split_name
from shared.channels.email.attachments import attachment_headers
from shared.channels.email.parties import Party

_DEFAULT_SUBJECT_LENGTH = 70
_SAFE_IN_HEADER = re.compile(r"(?!.*=\?)[ -~]{0,900}")
# Whole characters only, and few enough for the encoded word to fit a 76-column line.
_WORD = re.compile(rb".{1,39}(?![\x80-\xbf])", re.DOTALL)
# Whole lines of base64, and few enough that no step keeps the interpreter from other threads for long.
_SLICE = 57 * 1024

#: Headers and content in pieces, which are joined once since they may hold megabytes.
_Entity = list[bytes]


def compose(envelope: Envelope, sender: str, message_id: str, headers: str = "") -> bytes:
    """`headers` are further lines, each with its line break."""
    notification = envelope.notification
    head = (
        f"From: {sender}\r\n"
        f"To: {envelope.address}\r\n"
        f"Subject: {_header_text(notification.subject or _first_line(envelope.text))}\r\n"
        f"Date: {formatdate(usegmt=True)}\r\n"
        f"Message-ID: {message_id}\r\n"
        f"{headers}"
        "Auto-Submitted: auto-generated\r\n"
        "MIME-Version: 1.0\r\n"
    )
    return b"".join([head.encode(), *_body(envelope)])


def mailbox(name: str, address: str) -> str:
    if not name or _SAFE_IN_HEADER.fullmatch(name):
        return str(Party(name, address))
    return f"{_header_text(name)} <{address}>"


def address_header(name: str, parties: Iterable[str]) -> str:
    """Empty if there is nobody to list."""
    listed = ",\r\n ".join(mailbox(*split_name(party)) for party in parties)
    return f"{name}: {listed}\r\n" if listed else ""


def _body(envelope: Envelope) -> _Entity:
    notification = envelope.notification
    body = _text("plain", envelope.text)
    images: list[_Entity] = []
    files: list[_Entity] = []
    for attachment, content in zip(notification.attachments or (), envelope.attachments, strict=True):
        inline = bool(attachment.content_id and notification.html)
        (images if inline else files).append(_file(attachment_headers(attachment, inline=inline), content))
    if notification.html:
        html = _text("html", notification.html)
        if images:
            html = _multipart("related", [html, *images], '; type="text/html"')
        body = _multipart("alternative", [body, html])
    return _multipart("mixed", [body, *files]) if files else body


def _multipart(subtype: str, parts: list[_Entity], parameters: str = "") -> _Entity:
    boundary = f"=_{subtype}"  # neither quoted-printable nor base64 can produce "=_"
    entity = [f'Content-Type: multipart/{subtype}; boundary="{boundary}"{parameters}\r\n'.encode()]
    for part in parts:
        entity += [f"\r\n--{boundary}\r\n".encode(), *part]
    return [*entity, f"\r\n--{boundary}--\r\n".encode()]


def _file(headers: str, content: bytes) -> _Entity:
    entity = [f"{headers}Content-Transfer-Encoding: base64\r\n\r\n".encode()]
    for start in range(0, len(content), _SLICE):
        entity.append(encodebytes(content[start : start + _SLICE]).replace(b"\n", b"\r\n"))
    return entity


def _first_line(text: str) -> str:
    line = text.lstrip().partition("\n")[0].rstrip()
    return line if len(line) <= _DEFAULT_SUBJECT_LENGTH else f"{line[: _DEFAULT_SUBJECT_LENGTH - 1]}…"


def _header_text(text: str) -> str:
    if _SAFE_IN_HEADER.fullmatch(text):
        return text
    words = _WORD.findall(" ".join(text.splitlines()).encode())
    return "\r\n ".join(f"=?utf-8?b?{b64encode(word).decode()}?=" for word in words)


def _text(subtype: str, text: str) -> _Entity:
    data = text.replace("\r\n", "\n").replace("\r", "\n").encode()
    if text.isascii():
        # A soft line break ends the last line, so that SMTP adds no line break to the text.
        encoding, content = "quoted-printable", b2a_qp(data) + (b"" if data.endswith(b"\n") else b"=\n")
    else:
        encoding, content = "base64", encodebytes(data.replace(b"\n", b"\r\n"))
    head = f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
    return [head.encode(), content.replace(b"\n", b"\r\n")]
