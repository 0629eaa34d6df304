"""Whether a request repeats a stored one, whichever version of Tidings stored it."""

import hmac
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

_FROM_TEMPLATE = ("subject", "message", "html", "wordings", "templateVersion", "pushData")


def same_request(stored_body: str, stored_format: int, new_body: bytes, keys: Sequence[str] = ()) -> bool:
    """`new_body` has its content, even if it is sensitive."""
    # Format 1 rounded numbers, and did not note where its message came from.
    is_first_format = stored_format == 1
    stored, new = (_parsed(body, float if is_first_format else Decimal) for body in (stored_body, new_body))
    if "fingerprint" in stored:
        return any(hmac.compare_digest(stored["fingerprint"], fingerprint_of(new_body, key)) for key in keys)
    if is_first_format and "messageFromHtml" in new:
        stored["messageFromHtml"] = True
    return _as_requested(stored) == _as_requested(new)


def fingerprint_of(body: bytes, key: str) -> str:
    """Keyed, since a plain hash of a six-digit code could be reversed."""
    text = json.dumps(_as_requested(_parsed(body, Decimal)), sort_keys=True, default=_normal_number)
    return hmac.digest(key.encode(), f"request\0{text}".encode(), "sha256").hex()


def _parsed(body: str | bytes, fraction: type) -> dict[str, Any]:
    # To Python, `true`, `1` and `1.0` are equal, so each number is paired with its type.
    parsed: dict[str, Any] = json.loads(
        body, parse_int=lambda n: (int, int(n)), parse_float=lambda n: (float, fraction(n))
    )
    return parsed


def _normal_number(part: type | Decimal) -> str:
    """Equal for 1.50 and 1.5, with no rounding."""
    if not isinstance(part, Decimal):
        return part.__name__
    sign, digits, _ = part.as_tuple()
    return f"{sign} {''.join(map(str, digits)).rstrip('0')} {part.adjusted()}" if part else "0"


def _as_requested(fields: dict[str, Any]) -> dict[str, Any]:
    """What Tidings made from a request is no part of it: that changes with what is stored, and with the version."""
    made = ["fingerprint", "sensitive", *(_FROM_TEMPLATE if "template" in fields else ())]
    if "messageFromHtml" in fields:
        made += ["message"]
    if "defaultExpiry" in fields:
        made += ["defaultExpiry", "expiresAt"]
    if "to" in fields:
        made += ["contacts"] if "ownStrategy" in fields else ["contacts", "strategy"]
    # A display name does not make another contact.
    for contact in fields["contacts"]:
        contact.pop("name", None)
    return {name: value for name, value in fields.items() if name not in made}
