"""One SMTP relay, and what each failure there means for the email and for the connection."""

import asyncio
import ssl
import time

from aiosmtplib import SMTPException, SMTPResponseException

from shared.model.outcome import Outcome, Result
from shared.net.http import CallFailedError
from shared.net.open_files import raise_if_exhausted
from shared.providers.base import fingerprint
from shared.providers.smtp.connection import CLOSING, Connection, connect, tls_context
from shared.providers.smtp.pool import ConnectionPool, PoolBusyError
from shared.providers.smtp.relay_url import RelayUrl
from shared.providers.smtp.replies import Stage, blames_recipient, classify, is_connection_limit
from shared.providers.smtp.transaction import LACKS_UTF8, Mail, RefusedError, send_body, send_envelope

_LARGE_BYTES = 256 * 1024
_MOST_STALE_CONNECTIONS = 3


class RelayFailedError(CallFailedError):
    """The relay has certainly not taken the message, so another may be tried with no risk of a duplicate."""


class _ConnectionFailedError(RelayFailedError):
    """Relays close idle connections, and refuse one that has carried its share of messages."""


class SmtpRelay:
    def __init__(self, url: RelayUrl, own_name: str, connections: int, send_timeout: float) -> None:
        self.url = url
        self.account = f"smtp:{url}:{fingerprint(url.username or '')}"
        self._own_name = own_name
        self._tls = tls_context(url.tls)
        # Both end before the send timeout, so that the outcome can say what went wrong.
        self._connect_timeout, wait_timeout = 0.9 * send_timeout, send_timeout / 4
        self._pool = ConnectionPool(self._connect, _is_over_limit, connections, wait_timeout)
        self.limit = self._pool.limit

    async def send(self, mail: Mail, timeout: float | None) -> Outcome:
        """`timeout` is the seconds that the relay has to get as far as asking for the body."""
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        pool, stale = self._pool, 0
        while True:
            connection = (not stale and pool.take_idle()) or await self._wait(deadline, prefer_new=stale > 0)
            try:
                return await self._transact(connection, mail, deadline)
            except RelayFailedError as error:
                if _is_over_limit(error):
                    connection.abort()
                    if not pool.shrink():
                        raise
                elif isinstance(error, _ConnectionFailedError) and connection.is_reused:
                    if (stale := stale + 1) > _MOST_STALE_CONNECTIONS:
                        raise
                else:
                    raise
            except BaseException:
                connection.abort()
                raise
            finally:
                pool.release(connection)

    async def verify(self) -> Outcome:
        try:
            await (await self._connect()).quit()
        except RelayFailedError as error:
            return error.outcome
        return Outcome.sent(f"{self.url} accepted the {'login' if self.url.username else 'connection'}")

    async def close(self) -> None:
        await self._pool.close()

    async def _wait(self, deadline: float | None, *, prefer_new: bool) -> Connection:
        try:
            async with asyncio.timeout_at(deadline):
                return await self._pool.wait(prefer_new=prefer_new)
        except (PoolBusyError, TimeoutError) as error:
            if isinstance(error, TimeoutError) and not self._pool.busy:
                raise RelayFailedError(self._connect_failure(error)) from None
            detail = f"every connection to {self.url} is in use"
            raise RelayFailedError(Outcome(Result.THROTTLED, detail, lacks_connection=True)) from None

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(self._connect_timeout):
                return await connect(self.url, self._own_name, self._tls)
        except (SMTPException, OSError) as error:
            raise_if_exhausted(error.__cause__ or error, ipv6=":" in self.url.host)
            raise RelayFailedError(self._connect_failure(error)) from None

    async def _transact(self, connection: Connection, mail: Mail, deadline: float | None) -> Outcome:
        started, mail.is_recipient_refused = time.monotonic(), False
        # Only an address in a header, the sender's and the recipient's among them, can be other than ASCII.
        if not ("smtputf8" in connection.extensions or mail.content.isascii()):
            raise RelayFailedError(Outcome.permanent(f"{self.url} {LACKS_UTF8}"))
        try:
            if deadline is None:
                refusals = await send_envelope(connection, mail)
            else:
                async with asyncio.timeout_at(deadline):
                    refusals = await send_envelope(connection, mail)
            mail.is_unanswered = True
            reply = await send_body(connection, mail)
        except RefusedError as error:
            if error.reply.code >= 400:
                mail.is_unanswered = False
                return _refusal(connection, mail, error)
            return self._broken(connection, mail, f"unexpected reply {error.reply.code} {error.reply.text}")
        except TimeoutError:
            connection.abort()
            raise RelayFailedError(Outcome.transient(f"{self.url}: no answer in time")) from None
        except ConnectionError as error:
            return self._broken(connection, mail, str(error))
        self.limit.note_sent(time.monotonic() - started, self._pool.busy)
        detail = f"{reply.code} {reply.text}"
        for address, refusal in refusals.items():
            detail += f"; no copy to {address}: {refusal.detail}"
        return Outcome(Result.SENT, detail, copies=refusals)

    def _broken(self, connection: Connection, mail: Mail, cause: str) -> Outcome:
        connection.abort()
        if not mail.is_unanswered:
            raise _ConnectionFailedError(Outcome.transient(f"{self.url}: {cause}"))
        return Outcome.unknown(f"{self.url} did not confirm the body, so the outcome is unknown: {cause}")

    def _connect_failure(self, error: Exception) -> Outcome:
        if isinstance(error, SMTPResponseException) and error.code >= 400:
            return classify(Stage.CONNECT, error.code, _printable(error.message))
        cause = _printable(str(error)) or "no answer in time"
        # aiosmtplib raises the bare class when a server lacks STARTTLS or a way to log in.
        if type(error) is SMTPException or isinstance(error.__cause__, ssl.SSLError):
            return Outcome.misconfigured(f"{self.url}: {cause} (check TIDINGS_SMTP_URL)", account_wide=True)
        return Outcome.transient(f"{self.url}: {cause} (at {Stage.CONNECT})", account_wide=True)


def _refusal(connection: Connection, mail: Mail, error: RefusedError) -> Outcome:
    """Returns the outcome if no other relay would do better, and raises it otherwise."""
    stage, (code, text) = error.stage, error.reply
    outcome = classify(stage, code, text, sender=mail.sender, recipient=mail.recipient)
    is_final, is_throttled = outcome.result is Result.PERMANENT, outcome.result is Result.THROTTLED
    if stage is Stage.DATA:
        # A relay may refuse a large body while the rest of it is still being written.
        if len(mail.content) >= _LARGE_BYTES:
            connection.abort()
    elif (
        stage is Stage.RCPT and code != CLOSING and (is_final or (code < 500 and not outcome.bad_credentials))
    ):
        mail.is_recipient_refused = not is_throttled and blames_recipient(
            code, text, sender=mail.sender, recipient=mail.recipient
        )
        is_final |= mail.is_recipient_refused
    elif is_final:
        raise RelayFailedError(outcome)  # another relay may carry a larger message
    elif not (is_throttled and (stage is Stage.RCPT or outcome.account_wide)):
        connection.abort()
        raise _ConnectionFailedError(outcome)
    if not is_final:
        raise RelayFailedError(outcome)
    return outcome


def _is_over_limit(error: Exception) -> bool:
    return isinstance(error, RelayFailedError) and is_connection_limit(error.outcome)


def _printable(reply: str) -> str:
    """aiosmtplib keeps bytes that are not UTF-8 as lone surrogates, which cannot be stored."""
    return reply.encode(errors="replace").decode().replace("\n", " ")
