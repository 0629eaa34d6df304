"""A private Mailpit: an SMTP server that keeps what it is sent and shows it in a browser."""

from pathlib import Path

from tidings.local.ports import LOOPBACK, answers_ok, first_reply
from tidings.local.process import Command
from tidings.local.server import Server

DEFAULT_VERSION = "1"


class Mailpit(Server):
    title = "Mailpit"
    package = "mailpit"

    def __init__(self, directory: Path, version: str = DEFAULT_VERSION) -> None:
        super().__init__(directory, version)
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
