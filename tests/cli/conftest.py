import threading
from contextlib import ExitStack
from http.server import ThreadingHTTPServer

import pytest


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    """No other test's .env, and no running dev of the person who runs the tests, is seen."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TIDINGS_HOME", str(tmp_path))


@pytest.fixture
def serve_as_gateway(monkeypatch):
    """Serves a request handler on loopback, and points the commands at it."""
    with ExitStack() as stack:

        def serve(handler):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            monkeypatch.setenv("TIDINGS_URL", f"http://127.0.0.1:{server.server_port}")
            monkeypatch.setenv("TIDINGS_API_KEY", "key")
            return server

        yield serve
