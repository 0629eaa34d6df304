"""Twilio's status callbacks."""

import hmac
from base64 import b64encode
from urllib.parse import parse_qsl

from yarl import URL

from shared.model.errors import InvalidInputError
from shared.model.receipt import DELIVERED, UNDELIVERED, BadSignatureError, Receipt

# An invalid number, STOP, not a mobile. A carrier's 30004 to 30006 also come from a phone that is off, or our sender.
DEAD_NUMBER_CODES = {"21211", "21610", "21614"}
_FINAL = {"read": DELIVERED, "failed": UNDELIVERED, "canceled": UNDELIVERED}


def read_callback(
    auth_token: str, public_url: str, path_and_query: str, signature: str, body: bytes
) -> Receipt:
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=200)
    except ValueError:
        raise BadSignatureError("the body is not a form") from None
    signed_fields = "".join(name + value for name, value in sorted(set(fields)))
    expected = (_sign(auth_token, root + path_and_query + signed_fields) for root in _spellings(public_url))
    if not any(hmac.compare_digest(each, signature.encode(errors="replace")) for each in expected):
        raise BadSignatureError("X-Twilio-Signature does not match; check TIDINGS_PUBLIC_URL")
    form = dict(fields)
    sid, status, code = form.get("MessageSid"), form.get("MessageStatus"), form.get("ErrorCode")
    if not sid or not status:
        raise InvalidInputError.of("", "a receipt needs MessageSid and MessageStatus")
    detail = f"{status}, Twilio error {code}" if code else status
    return Receipt(sid, _FINAL.get(status, status), detail, dead_contact=code in DEAD_NUMBER_CODES)


def _sign(auth_token: str, text: str) -> bytes:
    return b64encode(hmac.digest(auth_token.encode(), text.encode(), "sha1"))


def _spellings(public_url: str) -> tuple[str, str]:
    """Twilio signs the URL sometimes with its port and sometimes without."""
    url = URL(public_url)
    host, path = f"{url.scheme}://{url.host_subcomponent}", url.raw_path.rstrip("/")
    return f"{host}{path}", f"{host}:{url.port}{path}"
