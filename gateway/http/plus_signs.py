"""A `+` in `?contact=` is a plus where a person typed the URL, and a space where a form or a library wrote it."""

import re

_CONTACT = re.compile(rb"(?:^|&)contact=([^&]*)", re.IGNORECASE)
#: An encoder would have escaped `@` and `:`, and a mailbox's name holds no space.
_TYPED = re.compile(rb"[@:]|^[\w.-]+\+[\w.+-]+%40")
#: From a form, this is a number with a space before it.
_PHONE_NUMBER = re.compile(rb"\+(?:[0-9().-]|%20)+")


def keep_plus_signs(query: bytes, *, from_forms: bool) -> bytes:
    def escaped(contact: re.Match[bytes]) -> bytes:
        is_typed = _TYPED.search(contact[1]) or (not from_forms and _PHONE_NUMBER.fullmatch(contact[1]))
        return contact[0].replace(b"+", b"%2B") if is_typed else contact[0]

    return _CONTACT.sub(escaped, query)
