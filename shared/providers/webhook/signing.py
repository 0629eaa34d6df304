"""Each client has its own secret for each URL, so that one receiver cannot forge a call to another."""

import hmac
import re
import time
from base64 import b64encode
from collections.abc import Iterable
from string import ascii_letters, digits

from shared.model.recipient import StoredContact
from shared.model.recipient_change import secret_bytes
from shared.net.urls import parse_url

_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_UNRESERVED = frozenset(ascii_letters + digits + "-._~")


def webhook_secret(secret_key: str, client: str, url: str) -> str:
    """The Standard Webhooks secret that verifies this client's calls to `url`. ValueError if it is no URL.

    That of a bare origin verifies calls to every URL there.
    """
    return f"whsec_{b64encode(signing_key(secret_key, client, url)).decode()}"


def signing_key(secret_key: str, client: str, url: str) -> bytes:
    return hmac.digest(secret_key.encode(), f"webhook\0{client}\0{_normal_form(url)}".encode(), "sha256")


def own_keys(contact: StoredContact) -> list[bytes]:
    """A recipient's webhook is signed with its own secret alone, and for a while with the one before."""
    old = contact.old_secret if (contact.old_secret_until or 0) > time.time() else None
    return [secret_bytes(secret) for secret in (contact.secret, old) if secret]


def signatures(keys: Iterable[bytes], delivery_id: str, timestamp: str, body: bytes) -> str:
    signed = f"{delivery_id}.{timestamp}.".encode() + body
    return " ".join([f"v1,{b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys])


def _normal_form(url: str) -> str:
    """As in RFC 3986, 6.2.2, except that dot segments stay: `/mine/..` must not get the origin's secret."""
    target = parse_url(url.strip())
    rest = _ESCAPE.sub(_normal_escape, target.url.raw_path_qs)
    return target.origin if rest == "/" else target.origin + rest


def _normal_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if character in _UNRESERVED else escape[0].upper()
