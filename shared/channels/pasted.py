"""Addresses copied from a page, a document or a phone, with characters that their owner cannot see."""

import re

#: Unicode's default ignorable code points, and the blank Braille pattern. For use in a character class.
INVISIBLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
# Joiners shape Arabic, the scripts of India and emoji, where they can tell one name from another.
_SHAPED = rf"[^\x00-\u05ff\s{INVISIBLE}]"
_PART_OF_CHARACTER = rf"(?<={_SHAPED})(?:[\ufe0e\ufe0f\U000e0020-\U000e007f]++|[\u200c\u200d](?={_SHAPED}))"
_NOISE = re.compile(rf"({_PART_OF_CHARACTER})|[{INVISIBLE}]")
_BLANK = re.compile(rf"[\s{INVISIBLE}]*+")
_ENDS_CHARACTER = re.compile(_PART_OF_CHARACTER)
_SPACE = re.compile("[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_DASH = re.compile("[\u2010-\u2015\u2043\u2212\ufe58\ufe63\uff0d]")
_URL = re.compile(r"https?://", re.IGNORECASE)
_URL_PARTS = re.compile(r"([^/]*+/[^/]*+/)([^/?#]*@)?([^/?#]*+)(.*)", re.DOTALL)


def clean_pasted(text: str) -> str:
    """With no invisible characters, and with plain spaces and hyphens.

    A URL keeps those inside its password, path and query, since its server may expect them.
    """
    if text.isascii():
        return text.strip()
    plain = _without_noise(text)
    if _URL.match(plain) and (url := _URL_PARTS.match(trim(text))):
        scheme, login, host, rest = url.groups("")
        return _without_noise(scheme) + login + _without_noise(host) + rest
    return plain


def split_channel(text: str) -> tuple[str, str]:
    """Reads `channel:address`. The channel is in lower case, may not exist, and is empty if there is no colon."""
    channel, colon, address = text.partition(":")
    return (clean_pasted(channel).lower(), address.strip()) if colon else ("", text)


def trim(text: str) -> str:
    """Like `strip`, for invisible characters too."""
    if text.isascii():
        return text.strip()
    end = len(text) - _blanks_before(text[::-1])
    if rest := _ENDS_CHARACTER.match(text, end):
        end = rest.end()
    return text[_blanks_before(text) : end]


def _blanks_before(text: str) -> int:
    return blanks.end() if (blanks := _BLANK.match(text)) else 0


def _without_noise(text: str) -> str:
    return _DASH.sub("-", _SPACE.sub(" ", _NOISE.sub(r"\1", text))).strip()
