"""Whether a request repeats a stored one, whichever version of Tidings stored it."""

import json
from decimal import Decimal
from functools import partial

_FROM_TEMPLATE = ("subject", "message", "html", "wordings", "templateVersion", "pushData")


def same_request(stored_body: str, stored_format: int, new_body: bytes) -> bool:
    """What Tidings made from a request is no part of it: that changes with the template, and with the version."""
    # Format 1 rounded numbers, and did not note where its message came from.
    is_first_format = stored_format == 1
    fraction = float if is_first_format else Decimal
    # To Python, `true`, `1` and `1.0` are equal, so each number is paired with its type.
    parse = partial(json.loads, parse_int=lambda n: (int, int(n)), parse_float=lambda n: (float, fraction(n)))
    stored, new = parse(stored_body), parse(new_body)
    made = [*_FROM_TEMPLATE] if "template" in new else []
    if "messageFromHtml" in new:
        made += ["message", "messageFromHtml"] if is_first_format else ["message"]
    for name in made:
        stored[name] = new[name] = None
    # A display name does not make another contact.
    for contact in (*stored["contacts"], *new["contacts"]):
        contact.pop("name", None)
    return bool(stored == new)
