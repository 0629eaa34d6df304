"""The bell's demo page. It calls the API as an application's server would, so the key never reaches a browser."""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from tidings.local.ports import LOOPBACK

RECIPIENT = CATEGORY = "bell-demo"
_PAGE = Path(__file__).with_name("demo.html")
_RULES = {"label": "Demo", "description": "Items from the demo page", "channels": ["inbox"]}
_ITEM = {
    "subject": "Hello from Tidings",
    "message": "This item came from the demo page, and links to the API docs.",
}


@contextmanager
def serve_demo(gateway_url: str, api_key: str) -> Iterator[str]:
    """Yields its address."""
    with _Server(gateway_url, api_key) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}{server.root}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, gateway_url: str, api_key: str) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self._gateway_url, self._api_key = gateway_url, api_key
        #: Secret, as any site in the same browser can send requests to this port.
        self.root = f"/{secrets.token_hex(16)}/"

    def page(self) -> bytes:
        return _PAGE.read_bytes().replace(b"GATEWAY_URL", self._gateway_url.encode())

    def token(self) -> bytes:
        self._set_up()
        return self._call("POST", f"/recipients/{RECIPIENT}/token")

    def send(self) -> bytes:
        self._set_up()
        fields = {"to": RECIPIENT, "category": CATEGORY, "url": f"{self._gateway_url}/docs"}
        return self._call("POST", "/notifications", _ITEM | fields)

    def _set_up(self) -> None:
        """Only once the page is used, so that a stack starts empty."""
        self._call("PUT", f"/categories/{CATEGORY}", _RULES)
        self._call("PUT", f"/recipients/{RECIPIENT}", {})

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {self._api_key}", "Content-Type": "application/json"}
        with closing(HTTPConnection(self._gateway_url.removeprefix("http://"), timeout=10)) as gateway:
            gateway.request(method, path, None if body is None else json.dumps(body), headers)
            reply = gateway.getresponse()
            if reply.status >= 400:
                raise HTTPException(f"{method} {path} answered {reply.status}: {reply.read().decode()}")
            return reply.read()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if self.path.partition("?")[0] == self.server.root:
            self._reply(200, "text/html", self.server.page())
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        actions = {f"{self.server.root}token": self.server.token, f"{self.server.root}send": self.server.send}
        if self.path not in actions:
            return self.send_error(404)
        try:
            return self._reply(200, "application/json", actions[self.path]())
        except (OSError, HTTPException) as error:
            return self._reply(502, "text/plain", str(error).encode())

    def log_message(self, *_: object, **__: object) -> None:
        """The terminal is for the gateway's and the worker's logs."""

    def _reply(self, status: int, media_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "no-referrer")
        self.end_headers()
        self.wfile.write(body)
