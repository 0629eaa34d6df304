"""An email's bytes. Written out here because the `email` package takes many times as long."""

import re
import time
from base64 import b64encode, encodebytes
from binascii import b2a_qp
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache

from shared.channels.email.address import split_name
from shared.channels.email.attachments import attachment_headers, content_ids_in
from shared.channels.email.parties import Party
from shared.providers.base import Envelope

_DEFAULT_SUBJECT_LENGTH = 70
_SAFE_IN_HEADER = re.compile(r"(?!.*=\?)[ -~]{0,900}")
# What one encoded word holds: whole words if it can, or else whole characters.
_PIECE = rb"(?s).{1,%(bytes)d}(?:\Z|(?<= ))|.{1,%(bytes)d}(?![\x80-\xbf])"
# Few enough bytes to fit a 76-column line.
_SUBJECT_PIECE = re.compile(_PIECE % {b"bytes": 39})
# Some readers, Python's among them, show a space between the encoded words of a name. So a name is one encoded
# word, even past RFC 2047's 75 characters, as long as it fits the longest line that SMTP allows.
_NAME_PIECE = re.compile(_PIECE % {b"bytes": 720})
_LONGEST_QUOTED_NAME = 300
_LINE_LENGTH = 76
_FIRST_HALF = re.compile(rb".{38,40}(?<!=)(?<!=.)")
# Whole lines of base64, and few enough that no step keeps the interpreter from other threads for long.
_SLICE = 57 * 1024
_MAX_KEPT_FILE_BYTES = 1024 * 1024

#: Headers and content in pieces, which are joined once since they may hold megabytes.
_Entity = list[bytes]


def compose(envelope: Envelope, sender: str, message_id: str, headers: str = "") -> bytes:
    """`headers` are further lines, each with its line break."""
    notification = envelope.notification
    head = (
        f"From: {sender}\r\n"
        f"To: {mailbox(notification.contacts[envelope.contact_index].name or '', envelope.address)}\r\n"
        f"Subject: {_subject(notification.subject or _first_line(envelope.text))}\r\n"
        f"Date: {_date(int(time.time()))}\r\n"
        f"Message-ID: {message_id}\r\n"
        f"{headers}"
        "Auto-Submitted: auto-generated\r\n"
        "MIME-Version: 1.0\r\n"
    )
    return b"".join([head.encode(), *_body(envelope)])


def mailbox(name: str, address: str) -> str:
    if not name:
        return address
    if len(name) <= _LONGEST_QUOTED_NAME and _SAFE_IN_HEADER.fullmatch(name):
        return str(Party(name, address))
    encoded = _encoded_words(name, _NAME_PIECE)
    space = " " if len(encoded) < _LINE_LENGTH else "\r\n "
    return f"{encoded}{space}<{address}>"


def address_header(name: str, parties: Iterable[str]) -> str:
    """Empty if there is nobody to list."""
    listed = ",\r\n ".join(mailbox(*split_name(party)) for party in parties)
    return f"{name}: {listed}\r\n" if listed else ""


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _body(envelope: Envelope) -> _Entity:
    notification = envelope.notification
    body = _text("plain", envelope.text)
    images: list[_Entity] = []
    files: list[_Entity] = []
    attachments = notification.attachments or ()
    used = content_ids_in(notification.html or "") if any(each.content_id for each in attachments) else ()
    for attachment, content in zip(attachments, envelope.attachments, strict=True):
        inline = bool(attachment.content_id and attachment.content_id.lower() in used)
        headers = attachment_headers(attachment, content, inline=inline)
        is_kept = notification.broadcast and len(content) <= _MAX_KEPT_FILE_BYTES
        (images if inline else files).append((_kept_file if is_kept else _file)(headers, content))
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


#: Each email of a broadcast has the same files.
_kept_file = lru_cache(maxsize=4)(_file)


def _first_line(text: str) -> str:
    line = text.lstrip().partition("\n")[0].rstrip()
    return line if len(line) <= _DEFAULT_SUBJECT_LENGTH else f"{line[: _DEFAULT_SUBJECT_LENGTH - 1]}…"


def _subject(text: str) -> str:
    return text if _SAFE_IN_HEADER.fullmatch(text) else _encoded_words(text, _SUBJECT_PIECE)


def _encoded_words(text: str, piece: re.Pattern[bytes]) -> str:
    words = piece.findall(" ".join(text.splitlines()).encode())
    return "\r\n ".join(f"=?utf-8?b?{b64encode(word).decode()}?=" for word in words)


def _text(subtype: str, text: str) -> _Entity:
    data = text.replace("\r\n", "\n").replace("\r", "\n").encode()
    if text.isascii():
        encoding, content = "quoted-printable", _quoted_printable(data)
    else:
        encoding, content = "base64", encodebytes(data.replace(b"\n", b"\r\n"))
    head = f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
    return [head.encode(), content.replace(b"\n", b"\r\n")]


def _quoted_printable(data: bytes) -> bytes:
    # A soft line break ends the last line, so that SMTP adds no line break to the text.
    content = b2a_qp(data) + (b"" if data.endswith(b"\n") else b"=\n")
    # That `=` can make a full line too long, as can the `=20` that `b2a_qp` writes for a space at a line's end.
    lines = content.split(b"\n")
    if max(map(len, lines)) <= _LINE_LENGTH:
        return content
    return b"\n".join(
        _FIRST_HALF.sub(rb"\g<0>=\n", line, count=1) if len(line) > _LINE_LENGTH else line for line in lines
    )
