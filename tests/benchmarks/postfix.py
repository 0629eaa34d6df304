"""Postfix as a contestant: a private instance on loopback, fed by SMTP, that relays to the sink."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.benchmarks.load import NAME, SLOT, Client, connected
from tests.benchmarks.stack import Stack
from tidings.local.ports import LOOPBACK, Port

HOW_TO_GET = """Postfix is left out: it must be installed, and it starts only as root. On Debian, this installs it
with no configuration, so that no system mail server starts:
  echo 'postfix postfix/main_mailer_type select No configuration' | debconf-set-selections
  apt-get install postfix"""
# Concurrency, connection reuse and flow control keep their defaults.
MAIN = """compatibility_level = 3.6
queue_directory = {directory}/queue
data_directory = {directory}/data
maillog_file = /dev/stdout
myhostname = postfix.example
mydestination =
alias_maps =
inet_interfaces = {loopback}
inet_protocols = ipv4
mynetworks = {loopback}/32
smtpd_peername_lookup = no
relayhost = [{relay.hostname}]:{relay.port}
"""
MASTER = """{loopback}:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


def available():
    return bool(shutil.which("postconf")) and os.geteuid() == 0


def postconf(name):
    return subprocess.check_output(["postconf", "-dh", name], text=True).strip()


class PostfixStack(Stack):
    async def __aenter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="tidings-benchmark-postfix-"))
        self.directory.chmod(0o755)
        (self.directory / "queue").mkdir()
        (config := self.directory / "config").mkdir()
        self.ports["gateway"] = port = Port()
        relay = urlsplit(self.environment["TIDINGS_SMTP_URL"])
        for name, text in {"main.cf": MAIN, "master.cf": MASTER}.items():
            filled = text.format(directory=self.directory, loopback=LOOPBACK, port=port.number, relay=relay)
            (config / name).write_text(filled)
            # Postfix waits while a configuration file is less than a second or so old.
            os.utime(config / name, (0, 0))
        await self._complete("check", ["postfix", "-c", config, "check"])
        self._spawn("Postfix", [f"{postconf('daemon_directory')}/master", "-c", config, "-s"])
        while True:
            self.check()
            try:
                async with connected(port.number, asyncio.Protocol):
                    return self
            except ConnectionError:
                await asyncio.sleep(0.05)

    async def __aexit__(self, *_):
        await super().__aexit__()
        shutil.rmtree(self.directory)


def emails(message):
    def email(numbers):
        address = f"{NAME}@example.com"
        text = (
            f"MAIL FROM:<sender@example.com>\r\nRCPT TO:<{address}>\r\nDATA\r\n"
            f"From: sender@example.com\r\nTo: {address}\r\nSubject: {message[:70]}\r\n\r\n{message}\r\n.\r\n"
        )
        return text.replace(SLOT, f"{numbers[0]:08}").encode()

    return email


class SmtpClient(Client):
    """Sends one email for each `ask`, with pipelining, and gives the gateway's 202 for a 250."""

    def connection_made(self, transport):
        super().connection_made(transport)
        self.reader, self.greeted = asyncio.StreamReader(), False

    def data_received(self, data):
        self.reader.feed_data(data)

    def connection_lost(self, error):
        self.reader.set_exception(ConnectionError("closed before answering"))

    async def exchange(self, data, replies=1):
        self.transport.write(data)
        while replies:
            self.body = await self.reader.readline()
            replies -= self.body[3:4] == b" "
        return int(self.body[:3])

    async def ask(self, request):
        if not self.greeted:
            await self.exchange(b"")
            self.greeted = await self.exchange(b"EHLO load.example\r\n")
        envelope, data, content = request.partition(b"DATA\r\n")
        if (code := await self.exchange(envelope + data, replies=3)) == 354:
            code = await self.exchange(content)
        return 202 if code == 250 else code
