"""URLs whose path, query and user name may be secret, so that no error here quotes them."""

import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

from yarl import URL

from shared.model.notification import MAX_CONTACT_LENGTH

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_BARE_HOST = re.compile(r"[^\s:/?#@]{1,253}|\[[0-9a-fA-F:.]{2,45}\]")
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\.?$")
# Receivers sign and compare URLs byte for byte, so only what cannot be sent is escaped.
_SENT_AS_TYPED = "%/?:@!$&'()*+,;=[]"
_SHORTEST_SECRET = 6
_UNREADABLE = "the URL's host or port is unreadable"


@dataclass(frozen=True)
class Target:
    text: str
    origin: str
    url: URL  # without the user name and password
    ip: IPv4Address | IPv6Address | None
    userinfo: str
    authorization: str | None

    @property
    def display(self) -> str:
        return self.origin if self.text == f"{self.origin}/" else f"{self.origin}/…"

    @cached_property
    def secrets(self) -> list[str]:
        """Each piece that a reply might echo, longest first. Blanking shorter ones would hit plain words."""
        url = self.url
        pieces = {url.raw_path_qs, url.raw_path, url.raw_query_string, *url.raw_parts, self.userinfo}
        pieces.update(pair.rpartition("=")[2] for pair in url.raw_query_string.split("&"))
        pieces.update(self.userinfo.split(":", 1))
        pieces.add((self.authorization or "").removeprefix("Basic "))
        pieces |= {unquote(piece) for piece in pieces}
        return sorted((piece for piece in pieces if len(piece) >= _SHORTEST_SECRET), key=len, reverse=True)


@lru_cache(maxsize=4096)
def parse_url(text: str) -> Target:
    if _CONTROL.search(text):
        raise ValueError("the URL holds a line break or another control character")
    try:
        parts = urlsplit(text)
    except ValueError:
        raise ValueError(_UNREADABLE) from None
    origin, ip = _origin_of(parts.scheme, parts.netloc)
    rest = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), _SENT_AS_TYPED)
    userinfo = quote(parts.netloc.rpartition("@")[0], "%:!$&'()*+,;=")
    clean = (origin.replace("//", f"//{userinfo}@") if userinfo else origin) + rest
    if len(clean) > MAX_CONTACT_LENGTH:
        raise ValueError(f"the URL is over {MAX_CONTACT_LENGTH} characters long once it is percent-encoded")
    user, _, password = userinfo.partition(":")
    authorization = basic_auth(unquote_to_bytes(user), unquote_to_bytes(password)) if userinfo else None
    return Target(clean, origin, URL(origin + rest, encoded=True), ip, userinfo, authorization)


@lru_cache(maxsize=4096)
def _origin_of(scheme: str, netloc: str) -> tuple[str, IPv4Address | IPv6Address | None]:
    """Apart, since the URLs of many recipients share a host."""
    parts = SplitResult(scheme, netloc, "", "", "")
    try:
        root = URL.build(scheme=scheme, host=parts.hostname or "", port=parts.port)
    except ValueError:
        raise ValueError(_UNREADABLE) from None
    if scheme not in ("http", "https") or not root.raw_host:
        raise ValueError("must be a URL that starts with https:// or http:// and a host")
    return str(root), _ip_of(root.raw_host)


def clean_domain(text: str) -> str:
    """A domain or host as clean addresses hold it: in lower-case ASCII. It may start with `@`."""
    host = text.strip().removeprefix("@").removesuffix(".")
    if _BARE_HOST.fullmatch(host):
        with suppress(ValueError):
            return parse_url(f"http://{host}").origin.removeprefix("http://")
    raise ValueError("must be one domain alone, such as example.com, with no mailbox, port, path or wildcard")


def basic_auth(user: bytes, password: bytes) -> str:
    return f"Basic {b64encode(user + b':' + password).decode()}"


def _ip_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        pass
    # Resolvers disagree on what 2130706433, 0x7f.1 and 010.0.0.1 mean.
    if _ENDS_IN_NUMBER.search(host):
        raise ValueError("write the URL's IP address as four decimal numbers, without leading zeros")
    if len(host) > 253 or not _HOST_NAME.fullmatch(host):
        raise ValueError("the URL's host is not a valid name")
    return None
