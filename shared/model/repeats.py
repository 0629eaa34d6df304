"""Whether a request repeats a stored one, whichever version of Tidings stored it."""

import json
from decimal import Decimal
from typing import Any

_FROM_TEMPLATE = ("subject", "message", "html", "wordings", "templateVersion", "pushData")


def same_request(stored_body: str, stored_format: int, new_body: bytes) -> bool:
    """What Tidings made from a request is no part of it: that changes with the template, and with the version."""
    # Format 1 rounded numbers, and did not note where its message came from.
    is_first_format = stored_format == 1
    stored, new = (
        json.loads(body, parse_float=float if is_first_format else Decimal)
        for body in (stored_body, new_body)
    )
    made = [*_FROM_TEMPLATE] if "template" in new else []
    if "messageFromHtml" in new:
        made += ["message", "messageFromHtml"] if is_first_format else ["message"]
    for name in made:
        stored[name] = new[name] = None
    # A display name does not make another contact.
    for contact in (*stored["contacts"], *new["contacts"]):
        contact.pop("name", None)
    return _equal(stored, new)


def _equal(first: Any, second: Any) -> bool:
    """To Python, `true` equals `1`."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_equal(first[name], second[name]) for name in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_equal, first, second))
    return bool(first == second)
