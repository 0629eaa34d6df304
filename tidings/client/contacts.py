"""Contacts as they are typed after `--to`. The gateway checks the types and the addresses."""

import re

from shared.channels.pasted import split_channel, trim

_EMAIL = re.compile(r"[^/]*[^/@\s]@[^/@\s]+")


def parse_contact(text: str) -> dict[str, str]:
    text = trim(text)
    if text.lower().startswith(("http://", "https://")):
        return {"type": "webhook", "value": text}
    channel, address = split_channel(text)
    if re.fullmatch("[a-z]+", channel) and address and not address.startswith("//"):
        return {"type": "email" if channel == "mailto" else channel, "value": address}
    if _EMAIL.fullmatch(text):
        return {"type": "email", "value": text}
    raise ValueError(f"cannot tell the channel of {text!r}; write TYPE:ADDRESS, as in email:user@example.com")
