"""One SMTP relay and its pool of connections."""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiosmtplib import SMTP, SMTPException, SMTPResponse, SMTPResponseException

from shared.model.outcome import Outcome, Result
from shared.net.http import CallFailedError
from shared.net.open_files import raise_if_exhausted
from shared.providers.base import fingerprint
from shared.providers.smtp.relay_url import RelayUrl, Tls
from shared.providers.smtp.replies import Stage, blames_recipient, classify

# Firewalls forget a quiet connection without a word, and a send on it would hang until it timed out.
_IDLE_SECONDS = 30.0
_LARGE_BYTES = 256 * 1024
_LACKS_UTF8 = "lacks SMTPUTF8, which non-ASCII letters before the @ need"


@dataclass(slots=True)
class Mail:
    sender: str
    recipient: str
    content: bytes
    copies: Sequence[str] = ()
    #: A relay has been given the body, and has neither taken nor refused it.
    is_unanswered: bool = False
    #: The last refusal was at RCPT, and about the recipient.
    is_recipient_refused: bool = False


class RelayFailedError(CallFailedError):
    """The relay has certainly not taken the message, so another may be tried with no risk of a duplicate."""


@dataclass(slots=True)
class _Connection:
    client: SMTP
    idle_since: float = 0.0
    needs_reset: bool = False
    stage: Stage = Stage.CONNECT

    def abort(self) -> None:
        # Closing alone would go on writing what is buffered, and might finish a send that was given up.
        if (transport := self.client.transport) is not None:
            transport.abort()  # type: ignore[attr-defined]  # aiosmtplib declares it as a BaseTransport
        self.client.close()


class SmtpRelay:
    def __init__(self, url: RelayUrl, own_name: str) -> None:
        self.url = url
        self.account = f"smtp:{url}:{fingerprint(url.username or '')}"
        self._own_name = own_name
        self._tls = _tls_context(url.tls)
        self._idle: deque[_Connection] = deque()

    async def send(self, mail: Mail, timeout: float | None) -> Outcome:
        """`timeout` is the seconds that the relay has to get as far as asking for the body."""
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        if pooled := self._take_idle():
            try:
                return await self._transact(pooled, mail, deadline)
            except RelayFailedError as error:
                # Relays close idle connections, and refuse one that has carried its share of messages.
                if (
                    error.outcome.result is Result.PERMANENT
                    or pooled in self._idle
                    or pooled.stage is Stage.DATA
                    or (error.outcome.result is Result.THROTTLED and pooled.stage is not Stage.MAIL)
                ):
                    raise
        return await self._transact(self._new_connection(), mail, deadline)

    async def verify(self) -> Outcome:
        connection = self._new_connection()
        try:
            await _connect(connection.client)
            await _quit(connection)
        except (SMTPException, OSError) as error:
            return self._failure(Stage.CONNECT, error, None)
        finally:
            connection.abort()
        return Outcome.sent(f"{self.url} accepted the {'login' if self.url.username else 'connection'}")

    async def close(self) -> None:
        idle, self._idle = self._idle, deque()
        await asyncio.gather(*map(_quit, idle))

    async def _transact(self, connection: _Connection, mail: Mail, deadline: float | None) -> Outcome:
        reusable = mail.is_recipient_refused = False
        try:
            async with asyncio.timeout_at(deadline):
                refusals = await self._send_envelope(connection, mail)
            connection.stage, mail.is_unanswered = Stage.DATA, True
            reply = await _data(connection.client, mail.content)
            reusable = True
            notes = "".join(f"; no copy to {address}: {each.detail}" for address, each in refusals.items())
            return Outcome(Result.SENT, f"{reply.code} {_printable(reply.message)}{notes}", copies=refusals)
        except (SMTPException, OSError) as error:
            outcome = self._failure(connection.stage, error, mail)
            mail.is_unanswered = outcome.may_have_arrived
            code, text = (error.code, error.message) if isinstance(error, SMTPResponseException) else (0, "")
            answered = code >= 400 and code != 421
            if connection.stage is Stage.DATA:
                is_final = outcome.may_have_arrived or outcome.result is Result.PERMANENT
                # A relay may refuse a large body while the rest of it is still being written.
                reusable = answered and len(mail.content) < _LARGE_BYTES
            else:
                is_transient = outcome.result is Result.TRANSIENT and not outcome.bad_credentials
                is_deferred = code < 500 and is_transient
                is_permanent = outcome.result is Result.PERMANENT
                reusable = answered and connection.stage is Stage.RCPT and (is_deferred or is_permanent)
                mail.is_recipient_refused = reusable and blames_recipient(
                    code, text, sender=mail.sender, recipient=mail.recipient
                )
                is_final = reusable and (is_permanent or mail.is_recipient_refused)
            connection.needs_reset = reusable
            if not is_final:
                raise RelayFailedError(outcome) from None
            return outcome
        finally:
            if reusable:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.abort()

    async def _send_envelope(self, connection: _Connection, mail: Mail) -> dict[str, Outcome]:
        """Returns the copies that the relay refused."""
        client = connection.client
        if connection.stage is Stage.CONNECT:
            await _connect(client)
        connection.stage = Stage.MAIL
        if connection.needs_reset:
            await _command(client, "RSET")
            connection.needs_reset = False
        options = f" SIZE={len(mail.content)}" if client.supports_extension("size") else ""
        # Only an address in a header, the sender's and the recipient's among them, can be other than ASCII.
        is_ascii, has_utf8 = mail.content.isascii(), client.supports_extension("smtputf8")
        if not (is_ascii or has_utf8):
            raise RelayFailedError(Outcome.permanent(f"{self.url} {_LACKS_UTF8}"))
        if has_utf8 and not (is_ascii and all(map(str.isascii, mail.copies))):
            options += " SMTPUTF8 BODY=8BITMIME" if client.supports_extension("8bitmime") else " SMTPUTF8"
        await _command(client, f"MAIL FROM:<{mail.sender}>{options}")
        connection.stage = Stage.RCPT
        await _command(client, f"RCPT TO:<{mail.recipient}>")
        return {each: refusal for each in mail.copies if (refusal := await _add_copy(client, mail, each))}

    def _take_idle(self) -> _Connection | None:
        idle, oldest_usable = self._idle, time.monotonic() - _IDLE_SECONDS
        while idle and idle[0].idle_since < oldest_usable:
            idle.popleft().abort()
        return idle.pop() if idle else None

    def _new_connection(self) -> _Connection:
        url = self.url
        client = SMTP(
            hostname=url.host,
            port=url.port,
            username=url.username,
            password=url.password,
            local_hostname=self._own_name,
            use_tls=url.tls is Tls.IMPLICIT,
            start_tls=None if url.tls is Tls.IF_OFFERED else url.tls is Tls.REQUIRED,
            tls_context=self._tls,
            timeout=None,
        )
        return _Connection(client)

    def _failure(self, stage: Stage, error: Exception, mail: Mail | None) -> Outcome:
        if isinstance(error, SMTPResponseException) and error.code >= 400:
            sender, recipient = (mail.sender, mail.recipient) if mail else ("", "")
            return classify(stage, error.code, _printable(error.message), sender=sender, recipient=recipient)
        if stage is Stage.CONNECT:
            raise_if_exhausted(error.__cause__ or error, ipv6=":" in self.url.host)
        cause = _printable(str(error)) or "no answer in time"
        if stage is Stage.DATA:
            return Outcome.unknown(f"{self.url} did not confirm the body, so the outcome is unknown: {cause}")
        # aiosmtplib raises the bare class when a server lacks STARTTLS or a way to log in.
        if type(error) is SMTPException or isinstance(error.__cause__, ssl.SSLError):
            return Outcome.misconfigured(f"{self.url}: {cause} (check TIDINGS_SMTP_URL)", account_wide=True)
        return Outcome.transient(f"{self.url}: {cause} (at {stage})", account_wide=stage is Stage.CONNECT)


def _tls_context(tls: Tls) -> ssl.SSLContext:
    if tls in (Tls.IMPLICIT, Tls.REQUIRED):
        return ssl.create_default_context()
    # Plain text would do on loopback, so the self-signed certificate of a local mail server does too.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _connect(client: SMTP) -> None:
    await client.connect()
    if client.is_ehlo_or_helo_needed:
        try:
            await client.ehlo()
        except SMTPResponseException as error:
            if error.code not in (500, 502):
                raise
            await client.helo()


async def _command(client: SMTP, line: str) -> None:
    reply = await client.execute_command(line.encode())
    if not 200 <= reply.code < 300:
        raise SMTPResponseException(reply.code, reply.message)


async def _add_copy(client: SMTP, mail: Mail, address: str) -> Outcome | None:
    """Why the relay will not take it, if it will not."""
    if not (address.isascii() or client.supports_extension("smtputf8")):
        return Outcome.permanent(f"the relay {_LACKS_UTF8}")
    try:
        await _command(client, f"RCPT TO:<{address}>")
    except SMTPResponseException as error:
        if error.code < 400 or error.code == 421:  # the connection is lost, for the recipient too
            raise
        text = _printable(error.message)
        outcome = classify(Stage.RCPT, error.code, text, sender=mail.sender, recipient=address)
        is_permanent = outcome.result is Result.PERMANENT
        return Outcome.permanent(outcome.detail) if is_permanent else Outcome.transient(outcome.detail)
    return None


async def _data(client: SMTP, content: bytes) -> SMTPResponse:
    """aiosmtplib's `data` normalises line ends and dots with regular expressions, which cost more than all the rest."""
    reply = await client.execute_command(b"DATA")
    if reply.code == 354 and client.protocol:
        client.protocol.write(content.replace(b"\n.", b"\n..") + b".\r\n")
        reply = await client.protocol.read_response()
        if reply.code == 250:
            return reply
    raise SMTPResponseException(reply.code, reply.message)


async def _quit(connection: _Connection) -> None:
    try:
        with suppress(SMTPException, OSError):
            await connection.client.quit(timeout=1)
    finally:
        connection.abort()


def _printable(reply: str) -> str:
    """aiosmtplib keeps bytes that are not UTF-8 as lone surrogates, which cannot be stored."""
    return reply.encode(errors="replace").decode().replace("\n", " ")
