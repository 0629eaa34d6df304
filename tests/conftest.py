import gc
import os
from contextlib import ExitStack, chdir, suppress

import pytest
import structlog
from hypothesis import settings

from tests.support.receiver import Receiver
from tests.support.smtp_server import SmtpServer
from tests.support.system import System
from tidings.local import postgres, rabbitmq

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.channel_fixtures",
    "tests.support.database_fixtures",
    "tests.support.in_process",
    "tests.support.people",
    "tests.support.sharing",
]

# Its default colours each traceback with Rich, which takes a third of a second.
structlog.configure(
    processors=[
        structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    ]
)
gc.set_threshold(50_000, 20, 20)  # as `tidings` does

#: These start first, so that no worker is left with a long file at the end.
_LONGEST_FILES = [
    "gateway/test_openapi.py",
    "faults/test_broker_faults.py",
    "faults/test_under_load.py",
    "monitoring/test_alerts.py",
    "faults/test_moments.py",
    "delivery/test_fairness.py",
    "worker/test_retries.py",
    "delivery/test_throttling.py",
    "local/test_dev.py",
    "features/test_dead_letters.py",
    "local/test_compose.py",
    "local/test_servers.py",
    "features/test_installation.py",
    "system/test_upgrade.py",
    "delivery/test_refusals.py",
    "delivery/test_delivery.py",
    "features/test_broadcasts.py",
    "features/test_recipient_privacy.py",
    "features/test_timing.py",
    "features/test_privacy.py",
    "monitoring/test_failing_writes.py",
    "worker/test_lanes.py",
    "telemetry/test_telemetry.py",
    "system/test_docs.py",
    "providers/test_end_to_end.py",
    "broker/test_failures.py",
    "providers/test_contract.py",
]
_LOCATIONS = ("TIDINGS_CACHE_DIR", "TIDINGS_HOME")


def pytest_addoption(parser):
    parser.addoption("--rabbitmq", default=rabbitmq.DEFAULT_VERSION, help="the RabbitMQ version to test on")
    parser.addoption("--postgres", default=postgres.DEFAULT_VERSION, help="the PostgreSQL version to test on")


def pytest_configure():
    # The developer's environment must not point a test at a real provider.
    for name in list(os.environ):
        if name.upper().startswith(("TIDINGS_", "OTEL_")) and name not in _LOCATIONS:
            del os.environ[name]
    # Each process that a run starts would compile the project and its libraries again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Every process of the run inherits this. One that wakes then preempts no other, which saves context switches.
    if hasattr(os, "SCHED_BATCH"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def pytest_collection_modifyitems(items):
    ranks = {f"tests/{name}": rank for rank, name in enumerate(_LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_env_file_of_the_developer(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("cwd")):
        yield


@pytest.fixture
def new_system(servers):
    """Makes a migrated system with no process running. Settings are given as `retry_delays="1s,2s"`."""
    with ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(System(servers, **overrides))


@pytest.fixture
def new_system_on_own_postgres(servers):
    """As `new_system`, for a test that kills or freezes the database."""
    with servers.with_own_postgres() as own, ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(System(own, **overrides))


@pytest.fixture(scope="session")
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture(scope="module")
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
