"""A pytest plugin: the main process owns one fork server and one pair of servers for all of xdist's workers."""

import os
import threading
from contextlib import ExitStack
from multiprocessing.connection import Client, Listener

import pytest

from tests.support.commands import fork_server
from tests.support.scratch import scratch_directory
from tests.support.servers import Servers

_ADDRESS = "TESTS_SERVERS"


def pytest_sessionstart(session):
    config = session.config
    if hasattr(config, "workerinput"):
        return
    config.add_cleanup((stack := ExitStack()).close)
    directory = stack.enter_context(scratch_directory())
    (private := directory / "private").mkdir(mode=0o700)
    stack.enter_context(fork_server(private))
    listener = stack.enter_context(Listener(str(private / "servers"), backlog=64))
    os.environ[_ADDRESS] = listener.address
    threading.Thread(target=_serve, args=[listener, config.option, stack], daemon=True).start()


def _serve(listener, options, stack):
    """Starts the servers when the first test asks for them."""
    answer = None
    while True:
        with listener.accept() as connection:
            try:
                answer = (
                    answer
                    or stack.enter_context(Servers(options.rabbitmq, options.postgres, quick=True)).shared()
                )
            except Exception as error:
                answer = f"the servers did not start: {error}"
            connection.send(answer)


@pytest.fixture(scope="session")
def servers():
    """A test that breaks one takes `with_own_postgres` or `with_own_rabbitmq`."""
    with Client(os.environ[_ADDRESS]) as connection:
        answer = connection.recv()
    assert isinstance(answer, Servers), answer
    return answer
