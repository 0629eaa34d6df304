"""A `+` in `?contact=` or `?to=` is a plus if a person typed it, and a space if a form or a library did."""

import re

_CONTACT = re.compile(rb"(?:^|&)(?:contact|to)=([^&]*)", re.IGNORECASE)
#: An encoder would have escaped `@` and `:`, and there is no space inside a mailbox's name or a URL.
_TYPED = re.compile(rb"[@:]|^(?:\w+%3A)?[\w.-]+\+[\w.+-]+%40|%3A(?://|%2F%2F)[^+]*\++[^+]", re.IGNORECASE)
#: From a form, this is a number with a space before it.
_PHONE_NUMBER = re.compile(rb"(?:\w+%3A)?\+(?:[0-9().-]|%20)+", re.IGNORECASE)


def keep_plus_signs(query: bytes, *, from_forms: bool) -> bytes:
    def escaped(contact: re.Match[bytes]) -> bytes:
        is_typed = _TYPED.search(contact[1]) or (not from_forms and _PHONE_NUMBER.fullmatch(contact[1]))
        return contact[0].replace(b"+", b"%2B") if is_typed else contact[0]

    return _CONTACT.sub(escaped, query)
