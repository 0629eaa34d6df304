"""What an email says about an attachment: its type, its name and its content id."""

import mimetypes
import re
from collections.abc import Iterable
from functools import cache
from html import unescape
from urllib.parse import quote, unquote

from shared.model.errors import InvalidInputError
from shared.model.notification import Attachment

_BYTES = "application/octet-stream"
_MISSING_FROM_PYTHON = {".ics": "text/calendar"}
_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`{|}~-]+"
_CONTENT_TYPE = re.compile(rf'({_TOKEN}/{_TOKEN})((?: *; *{_TOKEN}=(?:{_TOKEN}|"[ !#-\[\]-~]*"))*) *;?')
_CONTENT_ID = re.compile(r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~.@-]+")
_PLAIN_NAME = re.compile(r"(?!.*=\?)[ !#-\[\]-~]+")
# Some readers decode each piece of a long name by itself, so a piece holds whole characters.
_PIECE = re.compile(r"(?:%..|[^%]){1,20}(?!%[89AB])")
# In an attribute or in CSS. A comment uses nothing, unless it is one of those that Outlook reads.
_COMMENT_OR_REFERENCE = re.compile(
    r"""<!--(?!\[if|>).*?(?:-->|\Z)|[=(,]\s*+(?:["']|&#?\w{2,4};)?\s*+cid:<?([^\s"<>()]{1,2000})""",
    re.IGNORECASE | re.DOTALL,
)
_METHOD = re.compile(rb"[\r\n]METHOD(?:;[^:\r\n]*+)?:[ \t]*+([A-Z0-9-]{1,64})", re.IGNORECASE)
_FOLD = re.compile(rb"\r?\n[ \t]")
# A calendar's own properties come before its events.
_CALENDAR_HEAD = 64 * 1024


def check_attachments(attachments: Iterable[Attachment]) -> None:
    content_ids = set()
    for index, attachment in enumerate(attachments):
        if attachment.content_type:
            if not (match := _CONTENT_TYPE.fullmatch(attachment.content_type)):
                cause = "must be a media type such as `application/pdf` or `text/csv; charset=utf-8`"
                raise InvalidInputError.of(f"attachments[{index}].contentType", cause)
            attachment.content_type = match[1].lower() + match[2]
        if attachment.content_id:
            field = f"attachments[{index}].contentId"
            content_id = attachment.content_id.removeprefix("cid:").removeprefix("<").removesuffix(">")
            if not _CONTENT_ID.fullmatch(content_id):
                raise InvalidInputError.of(field, "must be ASCII, with no spaces, quotes or brackets")
            if content_id in content_ids:
                raise InvalidInputError.of(field, "is that of another attachment")
            content_ids.add(content_id)
            attachment.content_id = content_id


def content_ids_in(html: str) -> set[str]:
    """Those that `cid:` URLs refer to, in lower case."""
    references = {unquote(unescape(url)).lower() for url in set(_COMMENT_OR_REFERENCE.findall(html))}
    # An apostrophe may be part of the id, or end the URL.
    return references | {re.split("[\"',]", reference)[0] for reference in references}


def attachment_headers(attachment: Attachment, content: bytes, *, inline: bool) -> str:
    content_type = attachment.content_type or _guess_type(attachment.filename)
    if content_type.startswith(("message/", "multipart/")):  # RFC 2046 forbids base64 for these
        content_type = _BYTES
    if content_type.startswith("text/calendar") and not _has_parameter(content_type, "method"):
        content_type += _method_parameter(content)
    has_name = _has_parameter(content_type, "name")
    return (
        f"Content-Type: {content_type}{'' if has_name else _parameter('name', attachment.filename)}\r\n"
        f"Content-Disposition: {'inline' if inline else 'attachment'}"
        f"{_parameter('filename', attachment.filename)}\r\n"
        + (f"Content-ID: <{attachment.content_id}>\r\n" if attachment.content_id else "")
    )


def _has_parameter(content_type: str, name: str) -> bool:
    return bool(re.search(rf"; *{name}[*=]", content_type, re.IGNORECASE))


def _method_parameter(calendar: bytes) -> str:
    """Mail readers show an invitation's buttons only if the type repeats the file's METHOD (RFC 6047)."""
    method = _METHOD.search(_FOLD.sub(b"", calendar[:_CALENDAR_HEAD]))
    return f"; method={method[1].decode().upper()}" if method else ""


def _guess_type(filename: str) -> str:
    guess = _types().get(filename[filename.rfind(".") :].lower(), _BYTES)
    return f"{guess}; charset=utf-8" if guess.startswith("text/") else guess


@cache
def _types() -> dict[str, str]:
    """Not the machine's own table, so that every worker gives the same answer."""
    return mimetypes.MimeTypes().types_map[True] | _MISSING_FROM_PYTHON


def _parameter(name: str, value: str) -> str:
    """As RFC 2231 says, unless plain quotes will do."""
    if _PLAIN_NAME.fullmatch(value):
        return f';\r\n {name}="{value}"'
    pieces = _PIECE.findall(quote(value, safe=""))
    pieces[0] = f"utf-8''{pieces[0]}"
    if len(pieces) == 1:
        return f";\r\n {name}*={pieces[0]}"
    return "".join(f";\r\n {name}*{number}*={piece}" for number, piece in enumerate(pieces))
