"""A private Mailpit: an SMTP server that keeps what it is sent and shows it in a browser."""

from pathlib import Path

from tidings.local.ports import LOOPBACK, answers_ok, first_reply
from tidings.local.process import Command
from tidings.local.server import Server

VERSION = "1"


class Mailpit(Server):
    title = "Mailpit"
    package = "mailpit"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, VERSION)
        self.port = self._port("port")
        self._inbox_port = self._port("inbox_port")
        self.url = f"smtp://{LOOPBACK}:{self.port}"
        self.inbox_url = f"http://{LOOPBACK}:{self._inbox_port}"

    def _prepare(self) -> Command:
        return [
            self.prefix / "bin/mailpit",
            f"--smtp={LOOPBACK}:{self.port}",
            f"--listen={LOOPBACK}:{self._inbox_port}",
            "--database=mail.db",
            "--disable-version-check",
            "--smtp-disable-rdns",
        ]

    def _answers(self) -> bool:
        return answers_ok(self._inbox_port, "/readyz") and first_reply(self.port).startswith(b"220")
