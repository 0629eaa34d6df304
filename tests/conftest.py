import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.receiver import Receiver
from tests.support.servers import Servers
from tests.support.smtp_server import SmtpServer
from tests.support.system import System
from tidings.local import postgres, rabbitmq

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.channel_fixtures", "tests.support.store_fixtures"]

_LOCATIONS = ("TIDINGS_CACHE_DIR", "TIDINGS_HOME")


def pytest_addoption(parser):
    parser.addoption("--rabbitmq", default=rabbitmq.DEFAULT_VERSION, help="the RabbitMQ version to test on")
    parser.addoption("--postgres", default=postgres.DEFAULT_VERSION, help="the PostgreSQL version to test on")


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_developer(tmp_path_factory):
    """Neither the environment nor a `.env` may point a test at a real provider."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("TIDINGS_", "OTEL_")) and name not in _LOCATIONS:
                patch.delenv(name)
        # Hundreds of processes start in a run, and each would compile the project again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
def servers(request):
    with Servers(request.config.option.rabbitmq, request.config.option.postgres) as running:
        yield running


@pytest.fixture
def new_system(servers):
    """Makes a migrated system with no process running. Settings are given as `retry_delays="1s,2s"`."""
    with ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(System(servers, **overrides))


@pytest.fixture(scope="session")
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture(scope="session")
def system(servers, smtp):
    """A gateway and a worker for tests that neither break nor reconfigure anything. Use ids of your own."""
    with System(
        servers, retry_delays="200ms,400ms", smtp_url=smtp.url, email_from="tidings@example.com"
    ) as shared:
        yield shared.start()


@pytest.fixture
def new_receiver():
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(Receiver(*script, **options))


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for system in System.open_systems:
            report.sections += [(f"log of {service.name}", service.log_tail()) for service in system.services]
    return report
