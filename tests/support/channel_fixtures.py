import os
import ssl
from contextlib import ExitStack

import pytest
import trustme

from shared.net.http import Pool, Pools
from shared.providers.registry import build_channels, choose_accounts
from shared.settings import NetworkSettings, load
from tests.support.respx_http import RespxHttp


@pytest.fixture
def only_settings(monkeypatch, tmp_path):
    """Leaves exactly the settings given, as `only_settings(smtp_url=…)`."""
    monkeypatch.chdir(tmp_path)

    def apply(**settings):
        for name in [name for name in os.environ if name.startswith("TIDINGS_")]:
            monkeypatch.delenv(name)
        for name, value in settings.items():
            monkeypatch.setenv(f"TIDINGS_{name.upper()}", value)

    return apply


@pytest.fixture
def open_channels(only_settings):
    def build(**settings):
        only_settings(**settings)
        return build_channels(load)

    return build


@pytest.fixture
async def open_providers(only_settings):
    """Builds the providers, by channel, from exactly the settings given."""
    opened = []

    def build(pools=None, **settings):
        only_settings(**settings)
        pools = pools or Pools(Pool(load(NetworkSettings).allowed_networks), Pool(None))
        providers = {name: kind(account, pools) for name, (kind, account) in choose_accounts(load).items()}
        opened.extend([*providers.values(), *pools])
        return providers

    yield build
    for each in opened:
        await each.close()


@pytest.fixture
def served(open_providers):
    """Starts a stand-in on loopback, and returns it with the provider that reaches it."""
    with ExitStack() as stack:

        def start(kind, **settings):
            stand_in = stack.enter_context(kind())
            providers = open_providers(**{"allowed_networks": "127.0.0.1", **stand_in.settings, **settings})
            return stand_in, providers[stand_in.channel]

        yield start


@pytest.fixture
def mocked(open_providers):
    """The same with no socket: the provider's calls go to respx, which gives the stand-in's answers."""

    def start(kind, **settings):
        stand_in = kind()
        http = RespxHttp(stand_in)
        return stand_in, open_providers(Pools(http, http), **stand_in.settings | settings)[stand_in.channel]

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
