"""The relays that TIDINGS_SMTP_URL names. No error here quotes the URL, which holds a password."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from enum import Enum, auto
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit


class Tls(Enum):
    IMPLICIT = auto()
    REQUIRED = auto()
    IF_OFFERED = auto()
    OFF = auto()


_OPTIONS = {"tls=off": Tls.OFF, "tls=required": Tls.REQUIRED}
_PORTS = {Tls.IMPLICIT: 465, Tls.REQUIRED: 587, Tls.IF_OFFERED: 25, Tls.OFF: 25}


@dataclass(frozen=True, slots=True)
class RelayUrl:
    host: str
    port: int
    tls: Tls
    username: str | None
    password: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def secrets(self) -> list[str]:
        if not self.password:
            return []
        on_the_wire = (f"\0{self.username}\0{self.password}", self.password)
        return [*(b64encode(text.encode()).decode() for text in on_the_wire), self.password]


def parse_relays(text: str) -> list[RelayUrl]:
    # A comma inside a password does not start another relay.
    return [_parse_relay(url) for url in re.split(r"\s*,\s*(?=\w+://)", text.strip(", \t\r\n"))]


def _parse_relay(text: str) -> RelayUrl:
    unreadable = ValueError("its host or port is unreadable; percent-encode / ? # in a password")
    try:
        url = urlsplit(text)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        raise unreadable from None
    if url.scheme not in ("smtp", "smtps"):
        raise ValueError("each relay must start with smtp:// or smtps://")
    if not re.fullmatch(r"[\w.:-]+", host) or url.path.strip("/") or url.fragment:
        raise unreadable
    if url.scheme == "smtps" and not url.query:
        tls = Tls.IMPLICIT
    elif not url.query:
        tls = Tls.IF_OFFERED if _is_loopback(host) else Tls.REQUIRED
    elif url.scheme == "smtp" and url.query.lower() in _OPTIONS:
        tls = _OPTIONS[url.query.lower()]
    else:
        raise ValueError("the only options are ?tls=off and ?tls=required, with smtp://")
    username = unquote(url.username) if url.username else None
    return RelayUrl(host, port or _PORTS[tls], tls, username, unquote(url.password or ""))


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
