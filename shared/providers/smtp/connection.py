"""One connection to a relay. aiosmtplib opens it and logs in; it cannot pipeline, so the rest is done here."""

import asyncio
import re
import ssl
from collections.abc import Collection
from typing import NamedTuple, cast

from aiosmtplib import SMTP, SMTPResponseException

from shared.providers.smtp.relay_url import RelayUrl, Tls

CLOSING = 421
_MAX_REPLY_BYTES = 32 * 1024
_REPLY = re.compile(rb"((?:[0-9]{3}-.*\n)*)([0-9]{3})(?!-)(.*)\n")
_PARTIAL_REPLY = re.compile(rb"(?:[0-9]{3}-.*\n)*.*")


class Reply(NamedTuple):
    code: int
    text: str


class Connection(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport, extensions: Collection[str]) -> None:
        self.extensions = extensions
        self.is_open = not transport.is_closing()
        #: It has been idle or has carried mail, so the relay may be done with it.
        self.is_reused = False
        self.needs_reset = False
        self.idle_since = 0.0
        #: The replies to what was last sent, as far as they have come.
        self.replies: list[Reply] = []
        self.why_closed = "the connection was lost"
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._unread = b""
        self._expected = 0
        self._answered: asyncio.Future[None] = self._loop.create_future()
        transport.set_protocol(self)

    def send(self, data: bytes, replies: int) -> asyncio.Future[None]:
        """Done when that many replies have come, or the connection has closed."""
        self.replies, self._expected, self._answered = [], replies, self._loop.create_future()
        if self.is_open and not self._transport.is_closing():
            self._transport.write(data)
        else:
            self.abort()
        return self._answered

    def quit(self) -> asyncio.Future[None]:
        """Closes once the relay has answered, or after a second."""
        answered = self.send(b"QUIT\r\n", 1)
        answered.add_done_callback(lambda _: self.abort())
        self._loop.call_later(1, self.abort)
        return answered

    def abort(self) -> None:
        # Closing would go on writing what is buffered, and might finish a send that was given up.
        self._transport.abort()
        self.connection_lost(None)

    def data_received(self, data: bytes) -> None:
        data, start, replies = self._unread + data, 0, self.replies
        while len(replies) < self._expected and (match := _REPLY.match(data, start)):
            start, code, text = match.end(), int(match[2]), match[3].strip()
            if match[1]:
                text = b" ".join([*(line[4:].strip() for line in match[1].splitlines()), text])
            replies.append(Reply(code, text.decode(errors="replace")))
            if code == CLOSING:
                self.abort()
                return
        self._unread = unread = data[start:]
        is_complete = len(replies) == self._expected
        # After a reply that nothing asked for, later ones would be paired with the wrong commands.
        if unread and (is_complete or len(unread) > _MAX_REPLY_BYTES or not _PARTIAL_REPLY.fullmatch(unread)):
            self.why_closed = "the reply is not valid SMTP"
            self.abort()
        elif is_complete and not self._answered.done():
            self._answered.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        if not self._answered.done():
            self._answered.set_result(None)


async def connect(url: RelayUrl, own_name: str, tls: ssl.SSLContext) -> Connection:
    """Raises SMTPException or OSError."""
    client = SMTP(
        hostname=url.host,
        port=url.port,
        username=url.username,
        password=url.password,
        local_hostname=own_name,
        use_tls=url.tls is Tls.IMPLICIT,
        start_tls=None if url.tls is Tls.IF_OFFERED else url.tls is Tls.REQUIRED,
        tls_context=tls,
        timeout=None,
    )
    try:
        await client.connect()
        if client.is_ehlo_or_helo_needed:
            await _greet(client)
        if not client.is_connected:
            raise ConnectionResetError("the connection was lost")
    except BaseException:
        client.close()
        raise
    return Connection(cast(asyncio.Transport, client.transport), frozenset(client.esmtp_extensions))


def tls_context(tls: Tls) -> ssl.SSLContext:
    if tls in (Tls.IMPLICIT, Tls.REQUIRED):
        return ssl.create_default_context()
    # Plain text would do on loopback, so the self-signed certificate of a local mail server does too.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _greet(client: SMTP) -> None:
    try:
        await client.ehlo()
    except SMTPResponseException as error:
        if error.code not in (500, 502):
            raise
        await client.helo()
