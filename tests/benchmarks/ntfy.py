"""ntfy from conda-forge, on loopback, with the run's database and without its rate limits."""

import asyncio
from contextlib import suppress

from tests.benchmarks.load import ask, http_request
from tests.benchmarks.stack import Stack
from tidings.local.ports import LOOPBACK, Port
from tidings.local.programs import install

VERSION = "2.21"
# By default it writes each message to the database by itself, and has no upstream server.
CONFIGURATION = """
listen-http: "{loopback}:{port}"
database-url: "{database}"
visitor-request-limit-exempt-hosts: "{loopback}"
visitor-subscription-limit: 100000
web-root: disable
log-level: warn
"""


def anonymous(request):
    """ntfy would look the key up among its users."""
    return request.replace(b"Authorization:", b"X-Unused:", 1)


class NtfyStack(Stack):
    async def __aenter__(self):
        program = await asyncio.to_thread(install, "ntfy", VERSION) / "bin/ntfy"
        self.ports["gateway"] = port = Port()
        database = self.environment["TIDINGS_DATABASE_URL"]
        self.environment = {
            name: value for name, value in self.environment.items() if not name.startswith("NTFY_")
        }
        file = self.logs / "ntfy.yml"
        file.write_text(CONFIGURATION.format(loopback=LOOPBACK, port=port.number, database=database))
        self._spawn("gateway", [program, "serve", "--config", file])
        while True:
            self.check()
            with suppress(ConnectionError):
                await ask(port.number, anonymous(http_request("GET", "/v1/health")))
                return self
            await asyncio.sleep(0.05)
