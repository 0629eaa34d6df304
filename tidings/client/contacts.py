"""Contacts as they are typed after `--to`. The gateway checks the types and the addresses."""

import re

from shared.channels.pasted import trim

_TYPED = re.compile(r"([a-z]+)\s*:(?!//)\s*(.+)", re.IGNORECASE | re.DOTALL)
_EMAIL = re.compile(r"[^/]*[^/@\s]@[^/@\s]+")


def parse_contact(text: str) -> dict[str, str]:
    text = trim(text)
    if text.lower().startswith(("http://", "https://")):
        return {"type": "webhook", "value": text}
    if typed := _TYPED.fullmatch(text):
        channel = typed[1].lower()
        return {"type": "email" if channel == "mailto" else channel, "value": typed[2]}
    if _EMAIL.fullmatch(text):
        return {"type": "email", "value": text}
    raise ValueError(f"cannot tell the channel of {text!r}; write TYPE:ADDRESS, as in email:user@example.com")
