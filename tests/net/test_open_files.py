"""A process near its limit on open files. Each case runs in a process of its own, on the services' event loop."""

import asyncio
import subprocess
import sys

import pytest

from tests.support.providers import HANG, WebhookStandIn
from tests.support.sending import envelopes, unanswered_port

PREAMBLE = """
import asyncio, contextlib, os, resource, uvloop
from shared.model.errors import LocalLimitError
from shared.net.open_files import raise_limit, socket_budget
from shared.providers.registry import open_providers
from shared.settings import load
from tests.support.sending import send

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128))
raise_limit()
assert (resource.getrlimit(resource.RLIMIT_NOFILE)[0], socket_budget()) == (128, 64)

async def main():
    async with open_providers(load) as providers:
        print(await case(providers))
"""

NO_SOCKET = """
async def case(providers):
    calls = [("email", "a@example.com"), *(("webhook", f"http://{host}:PORT/") for host in ("127.0.0.1", "localhost"))]
    for channel, address in calls:
        assert "refused" in (await send(providers[channel], address)).detail.lower() or "localhost" in address
    with contextlib.suppress(OSError):
        while True:
            os.dup(1)
    limited = 0
    for channel, address in [*calls, ("webhook", "http://localhost:PORT1/")]:
        try:
            print(await send(providers[channel], address))
        except LocalLimitError:
            limited += 1
    return limited
"""

MANY_ORIGINS = """
class Receiver(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if data.endswith(b"}"):
            self.transport.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")

async def case(providers):
    sent = 0
    for _ in range(300):
        server = await asyncio.get_running_loop().create_server(Receiver, "127.0.0.1", 0)
        outcome = await send(providers["webhook"], f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
        sent += outcome.result == "sent"
        server.close()
    return sent
"""


@pytest.fixture
def run_case(only_settings, pytestconfig):
    def run(case, **settings):
        only_settings(secret_key="key", allowed_networks="127.0.0.1,::1", **settings)
        program = f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})\n{PREAMBLE}{case}uvloop.run(main())"
        return subprocess.check_output([sys.executable, "-c", program], text=True).strip()

    return run


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_no_socket_is_no_outcome(run_case, host):
    with unanswered_port(listening=False) as port, unanswered_port(listening=False) as other:
        case = NO_SOCKET.replace("PORT1", str(other)).replace("PORT", str(port))
        assert run_case(case, smtp_url=f"smtp://{host}:{port}", email_from="shop@example.com") == "4"


def test_idle_connections_stay_within_the_limit(run_case):
    assert run_case(MANY_ORIGINS) == "300"


async def test_only_a_call_that_has_a_connection_may_have_arrived(served):
    stand_in, webhook = served(WebhookStandIn)
    stand_in.script.append(HANG)
    with unanswered_port(listening=True) as port:
        for url, expected in ((f"https://127.0.0.1:{port}/", False), (stand_in.value, True)):
            (envelope,) = envelopes(webhook, url)
            call = asyncio.create_task(webhook.send(envelope))
            await asyncio.sleep(0)
            while expected and not stand_in.calls:  # noqa: ASYNC110 - the server is in another thread
                await asyncio.sleep(0.005)
            call.cancel()
            await asyncio.wait([call])
            assert envelope.may_have_arrived is expected
