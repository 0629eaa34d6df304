"""Calls to a gateway. http.client uses no proxy and follows no redirect, so the key goes nowhere else."""

import json
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from shared.model import exact_json
from shared.model.errors import SetupError
from tidings.terminal import escaped

TIMEOUT = 120  # an immediate send may try several contacts in turn


class NoAnswerError(SetupError):
    """The request may have arrived."""


class Answer(NamedTuple):
    code: int
    #: None unless it is a JSON object; a proxy's error page is not.
    document: dict[str, Any] | None
    retry_after: float = 1.0


@dataclass(frozen=True)
class Gateway:
    url: str
    api_key: str = field(repr=False)

    def call(self, method: str, path: str, body: object = None) -> tuple[int, dict[str, Any]]:
        try:
            content = None if body is None else exact_json.dumps(body)
        except UnicodeEncodeError:
            raise SetupError("an argument is not UTF-8 text") from None
        with closing(Connection(self)) as connection:
            code, document, _ = connection.request(method, path, content)
        if document is None:
            raise NoAnswerError(f"{self.url} answered {code}, but not as a Tidings gateway does")
        return code, document


class Connection:
    """Kept alive between requests, and opened again after a failure. For one thread at a time."""

    def __init__(self, gateway: Gateway) -> None:
        if not gateway.api_key.isprintable():
            raise SetupError("TIDINGS_API_KEY holds a line break or another control character")
        self._url = gateway.url
        self._headers = {
            "Authorization": f"Bearer {gateway.api_key}".encode(),
            "Content-Type": b"application/json",
        }
        self._http: HTTPConnection | None = None

    def request(self, method: str, path: str, body: bytes | None) -> Answer:
        url = urlsplit(self._url)
        failure = SetupError
        try:
            if self._http is None:
                connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
                self._http = connect(url.netloc, timeout=TIMEOUT)
                self._http.connect()
            failure = NoAnswerError
            # A server that refuses a large body unread still says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                self._http.request(method, url.path + path, body, self._headers)
            response = self._http.getresponse()
            content = response.read()
        except (OSError, HTTPException, UnicodeError) as error:
            self.close()
            raise failure(f"no answer from {self._url}: {escaped(error)}") from None
        try:
            document = json.loads(content)
        except ValueError:
            document = None
        wait = response.getheader("Retry-After", "")
        seconds = float(wait) if wait.isdecimal() else 1.0
        return Answer(response.status, document if isinstance(document, dict) else None, seconds)

    def close(self) -> None:
        if self._http:
            self._http.close()
        self._http = None
