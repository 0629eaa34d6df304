"""An email's bytes. Written out here because the `email` package takes many times as long."""

import re
from base64 import b64encode, encodebytes
from binascii import b2a_qp
from email.utils import formatdate

from shared.channels.base import Envelope

_DEFAULT_SUBJECT_LENGTH = 70
_SAFE_IN_HEADER = re.compile(r"(?!.*=\?)[ -~]{0,900}")
# Whole characters only, and few enough for the encoded word to fit a 76-column line.
_WORD = re.compile(rb".{1,39}(?![\x80-\xbf])", re.DOTALL)
_BOUNDARY = "=_tidings"  # neither quoted-printable nor base64 can produce "=_"


def compose(envelope: Envelope, sender: str, message_id: str) -> bytes:
    notification = envelope.notification
    body = _part("plain", envelope.text)
    if notification.html:
        body = (
            f'Content-Type: multipart/alternative; boundary="{_BOUNDARY}"\r\n\r\n'
            f"--{_BOUNDARY}\r\n{body}\r\n"
            f"--{_BOUNDARY}\r\n{_part('html', notification.html)}\r\n"
            f"--{_BOUNDARY}--\r\n"
        )
    return (
        f"From: {sender}\r\n"
        f"To: {envelope.address}\r\n"
        f"Subject: {_header_text(notification.subject or _first_line(envelope.text))}\r\n"
        f"Date: {formatdate(usegmt=True)}\r\n"
        f"Message-ID: {message_id}\r\n"
        "Auto-Submitted: auto-generated\r\n"
        "MIME-Version: 1.0\r\n"
        f"{body}"
    ).encode()


def mailbox(name: str, address: str) -> str:
    if not name:
        return address
    if _SAFE_IN_HEADER.fullmatch(name):
        escaped = name.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}" <{address}>'
    return f"{_header_text(name)} <{address}>"


def _first_line(text: str) -> str:
    line = text.lstrip().partition("\n")[0].rstrip()
    return line if len(line) <= _DEFAULT_SUBJECT_LENGTH else f"{line[: _DEFAULT_SUBJECT_LENGTH - 1]}…"


def _header_text(text: str) -> str:
    if _SAFE_IN_HEADER.fullmatch(text):
        return text
    words = _WORD.findall(" ".join(text.splitlines()).encode())
    return "\r\n ".join(f"=?utf-8?b?{b64encode(word).decode()}?=" for word in words)


def _part(subtype: str, text: str) -> str:
    data = text.replace("\r\n", "\n").replace("\r", "\n").encode()
    if text.isascii():
        # A soft line break ends the last line, so that SMTP adds no line break to the text.
        encoding, content = "quoted-printable", b2a_qp(data) + (b"" if data.endswith(b"\n") else b"=\n")
    else:
        encoding, content = "base64", encodebytes(data.replace(b"\n", b"\r\n"))
    head = f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
    return head + content.decode().replace("\n", "\r\n")
