"""The one place that makes HTTP calls: bounded replies; no redirects, cookies, proxies or decompression."""

import os
import socket
from collections.abc import Mapping
from contextvars import ContextVar
from ipaddress import ip_address
from ssl import SSLContext
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from shared.model.outcome import Outcome
from shared.net.connector import KeepAliveConnector
from shared.net.exchange import Exchanges
from shared.net.guard import Networks, may_reach, refusal
from shared.net.open_files import raise_if_exhausted
from shared.net.reply import Reply
from shared.net.resolver import IsolatedResolver

# Common servers close an idle connection after 5 s. Leaving first avoids writing to one as it closes.
_KEEP_ALIVE_SECONDS = 4.0


class CallFailedError(Exception):
    """Ends a provider call early. It never leaves a provider: `send` returns its outcome."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


class _ConnectResult:
    """What the socket factory did for one request. aiohttp tells neither, and merges connect errors."""

    opened = False
    refused = False
    only_ipv6 = True


_connect_result: ContextVar[_ConnectResult] = ContextVar("connect_result")


class Pool:
    def __init__(self, allowed_networks: Networks | None, tls: SSLContext | None = None) -> None:
        """With `allowed_networks` it reaches only those and public addresses; with None, any address."""
        self._allowed_networks = allowed_networks
        self._tls = tls
        self._exchanges: dict[bool, Exchanges] = {}

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        repeatable: bool = False,
        body_wait: float | None = None,
    ) -> Reply:
        """Raises CallFailedError if no reply comes, and LocalLimitError if there is no socket to send on.

        `repeatable` says that the receiver can drop a repeat. `body_wait` is for callers to whom the status
        suffices: the seconds after which a slow body is left unread.
        """
        resent = False
        while True:
            exchanges = self._exchanges.get(resent) or self._open(single_use=resent)
            _connect_result.set(connect := _ConnectResult())
            try:
                reply = await exchanges.exchange(method, url, headers, body, body_wait)
            except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
                if isinstance(error, aiohttp.ClientConnectorError):
                    raise_if_exhausted(error, ipv6=connect.only_ipv6)
                # The receiver most likely closed the connection while it was idle, but it may have read the
                # request first. So the request goes again only if a repeat is harmless, and only once.
                if resent or not (repeatable and _was_stale(error, connect)):
                    raise CallFailedError(_failure(error, connect, url)) from None
                resent = True
            else:
                reply.resent = resent
                return reply

    async def close(self) -> None:
        for exchanges in self._exchanges.values():
            await exchanges.close()

    def _open(self, *, single_use: bool) -> Exchanges:
        connector = (aiohttp.TCPConnector if single_use else KeepAliveConnector)(
            limit=0,  # a shared limit would queue healthy hosts behind hanging ones
            keepalive_timeout=None if single_use else _KEEP_ALIVE_SECONDS,
            force_close=single_use,
            resolver=IsolatedResolver(),
            socket_factory=self._open_socket,
            ssl=self._tls or True,
        )
        return self._exchanges.setdefault(single_use, Exchanges(connector))

    def _open_socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        """Sees the very address that is connected to, so a DNS answer that changes cannot get past it."""
        family, kind, proto, _, address = address_info
        connect = _connect_result.get()
        allowed = self._allowed_networks
        if allowed is not None and not may_reach(ip_address(address[0]), allowed):
            connect.refused = True
            raise PermissionError
        connect.opened = True
        connect.only_ipv6 &= family == socket.AF_INET6
        return socket.socket(family, kind, proto)


class Pools(NamedTuple):
    guarded: Pool  # for URLs from requests
    providers: Pool  # for URLs from the operator's settings


def _was_stale(error: Exception, connect: _ConnectResult) -> bool:
    dropped = isinstance(error, aiohttp.ClientConnectionError)
    return dropped and not connect.opened and not isinstance(error, aiohttp.ClientConnectorError)


def _failure(error: Exception, connect: _ConnectResult, url: URL) -> Outcome:
    """In our own words, because aiohttp's quote the whole URL."""
    host = url.host_port_subcomponent or ""
    if connect.refused and not connect.opened:
        return Outcome.permanent(refusal(f"the address of {url.host}"))
    match error:
        case aiohttp.ClientConnectorDNSError():
            cause = f"cannot resolve {url.host}: {error.strerror}"
        case aiohttp.ClientConnectorCertificateError():
            cause = f"the certificate of {host} is not trusted: {error.certificate_error}"
        case aiohttp.ClientSSLError():
            cause = f"TLS with {host} failed: {error.strerror}"
        case aiohttp.ClientConnectorError():
            cause = f"cannot connect to {host}: {os.strerror(error.errno) if error.errno else 'no answer'}"
        case TimeoutError():
            cause = f"cannot connect to {host}: no answer"
        case HttpProcessingError():
            return Outcome.unknown(f"the reply from {host} is not valid HTTP, so the outcome is unknown")
        case _:
            return Outcome.unknown(f"{host} closed the connection without a reply, so the outcome is unknown")
    return Outcome.transient(cause, account_wide=True)
