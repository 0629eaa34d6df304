"""A real SMTP server on loopback whose replies a test can script. It runs in its own thread."""

import asyncio
import email
import email.policy
import logging
import threading
from collections import defaultdict, deque
from dataclasses import dataclass

from aiosmtpd.smtp import SMTP, AuthResult

HANG = "hang"  # never reply
DROP = "drop"  # close the connection without a reply

logging.getLogger("mail.log").setLevel(logging.ERROR)


@dataclass
class Received:
    sender: str
    recipient: str
    options: list[str]
    content: bytes
    encrypted: bool
    login: str | None
    copies: list[str]

    @property
    def message(self):
        return email.message_from_string(self.content.decode(), policy=email.policy.default)

    @property
    def text(self):
        return self.message.get_body(("plain",)).get_content().replace("\r\n", "\n")


class SmtpServer:
    """Use it as `with SmtpServer() as server`, and point TIDINGS_SMTP_URL at `server.url`.

    `accepted` holds the emails that got a 250, `bodies` every one whose body arrived, and `recipients` each
    address given in RCPT TO.
    """

    def __init__(self, *, tls=None, starttls=None, login=None, smtputf8=True, pipelining=True):
        self.accepted, self.bodies, self.recipients = [], [], []
        self.connections = 0
        self._pipelining = pipelining
        self._tls, self._starttls, self._login, self._smtputf8 = tls, starttls, login, smtputf8
        self._scripts = defaultdict(deque)
        self._always = {}
        self._sessions = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def url(self):
        return f"{'smtps' if self._tls else 'smtp'}://127.0.0.1:{self.port}"

    def script(self, stage, *replies, to=None):
        """The next replies at MAIL, RCPT or DATA (after the final dot), for one recipient or for any."""
        self._scripts[stage, to].extend(replies)

    def always(self, stage, reply, to=None):
        """The reply once the script has run out. None restores success."""
        self._always[stage, to] = reply

    def accepted_for(self, recipient):
        return [mail for mail in self.accepted if mail.recipient == recipient]

    def drop_connections(self):
        self._run(self._drop_connections())

    def __enter__(self):
        self._thread.start()
        self._server = self._run(self._loop.create_server(self._new_session, "127.0.0.1", 0, ssl=self._tls))
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def handle_EHLO(self, server, session, envelope, hostname, responses):  # noqa: N802
        session.host_name = hostname
        return [responses[0], *(["250-PIPELINING"] if self._pipelining else []), *responses[1:]]

    async def handle_MAIL(self, server, session, envelope, address, options):  # noqa: N802
        if refusal := await self._scripted(server, "MAIL", None):
            return refusal
        envelope.mail_from, envelope.mail_options = address, options
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        self.recipients.append(address)
        if refusal := await self._scripted(server, "RCPT", address):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        recipient, *copies = envelope.rcpt_tos
        encrypted = bool(self._tls or session.ssl)
        mail = Received(
            envelope.mail_from,
            recipient,
            envelope.mail_options,
            envelope.content,
            encrypted,
            session.auth_data,
            copies,
        )
        self.bodies.append(mail)
        if refusal := await self._scripted(server, "DATA", recipient):
            return refusal
        self.accepted.append(mail)
        return f"250 2.0.0 queued as {len(self.accepted)}"

    async def _scripted(self, server, stage, recipient):
        script = self._scripts.get((stage, recipient)) or self._scripts.get((stage, None))
        standing = self._always.get((stage, recipient)) or self._always.get((stage, None))
        reply = script.popleft() if script else standing
        if reply == DROP:
            server.transport.abort()
        if reply in (DROP, HANG):
            await asyncio.Event().wait()
        return reply

    def _new_session(self):
        self.connections += 1
        session = SMTP(
            self,
            hostname="relay.test",
            enable_SMTPUTF8=self._smtputf8,
            tls_context=self._starttls,
            authenticator=self._authenticate,
            auth_require_tls=False,
            loop=self._loop,
        )
        self._sessions.append(session)
        return session

    def _authenticate(self, server, session, envelope, mechanism, given):
        login = (given.login.decode(), given.password.decode())
        return AuthResult(success=login == self._login, handled=False, auth_data=login[0])

    async def _drop_connections(self):
        sessions, self._sessions = self._sessions, []
        for session in sessions:
            if session.transport:
                session.transport.abort()
        await asyncio.sleep(0)

    async def _stop(self):
        self._server.close()
        await self._drop_connections()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)
