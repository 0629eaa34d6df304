import os
import ssl
from contextlib import ExitStack

import pytest
import trustme

from shared.net.http import Pools
from shared.providers.registry import Channels
from tests.support.respx_http import RespxHttp


@pytest.fixture
async def open_channels(monkeypatch, tmp_path):
    """Builds the channels from exactly the settings given, as `open_channels(SMTP_URL=…)`."""
    monkeypatch.chdir(tmp_path)
    opened = []

    def build(pools=None, **settings):
        for name in [name for name in os.environ if name.startswith("TIDINGS_")]:
            monkeypatch.delenv(name)
        for name, value in settings.items():
            monkeypatch.setenv(f"TIDINGS_{name.upper()}", value)
        opened.append(Channels(pools))
        return opened[-1]

    yield build
    for channels in opened:
        await channels.close()


@pytest.fixture
def served(open_channels):
    """Starts a stand-in on loopback, and returns it with the channel that reaches it."""
    with ExitStack() as stack:

        def start(kind, **settings):
            provider = stack.enter_context(kind())
            channels = open_channels(**{"allowed_networks": "127.0.0.1", **provider.settings, **settings})
            return provider, channels[provider.channel]

        yield start


@pytest.fixture
def mocked(open_channels):
    """The same with no socket: the channel's calls go to respx, which gives the stand-in's answers."""

    def start(kind, **settings):
        provider = kind()
        http = RespxHttp(provider)
        return provider, open_channels(Pools(http, http, []), **{**provider.settings, **settings})[
            provider.channel
        ]

    return start


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def server_tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def trusted(authority, monkeypatch, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
