"""Each client has its own secret for each URL, so that one receiver cannot forge a call to another."""

import hmac
import re
from base64 import b64encode
from string import ascii_letters, digits

from shared.net.urls import parse_url

_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_UNRESERVED = frozenset(ascii_letters + digits + "-._~")


def webhook_secret(secret_key: str, client: str, url: str) -> str:
    """The Standard Webhooks secret that verifies this client's calls to `url`. ValueError if it is no URL.

    That of a bare origin verifies calls to every URL there.
    """
    scope = f"webhook\0{client}\0{_normal_form(url)}"
    return f"whsec_{b64encode(hmac.digest(secret_key.encode(), scope.encode(), 'sha256')).decode()}"


def _normal_form(url: str) -> str:
    """As in RFC 3986, 6.2.2, except that dot segments stay: `/mine/..` must not get the origin's secret."""
    target = parse_url(url.strip())
    rest = _ESCAPE.sub(_normal_escape, target.url.raw_path_qs)
    return target.origin if rest == "/" else target.origin + rest


def _normal_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if character in _UNRESERVED else escape[0].upper()
