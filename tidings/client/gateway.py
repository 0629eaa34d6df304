"""Calls to a gateway. http.client uses no proxy and follows no redirect, so the key goes nowhere else."""

import json
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from shared.model.errors import SetupError
from tidings.terminal import inert

TIMEOUT = 120  # an immediate send may try several contacts in turn


class NoAnswerError(SetupError):
    """The request may have arrived."""


class Reply(NamedTuple):
    code: int
    body: dict[str, Any]


@dataclass(frozen=True)
class Gateway:
    url: str
    api_key: str = field(repr=False)

    def call(self, method: str, path: str, body: object = None) -> Reply:
        if not self.api_key.isprintable():
            raise SetupError("TIDINGS_API_KEY holds a line break or another control character")
        url = urlsplit(self.url)
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        headers = {"Authorization": f"Bearer {self.api_key}".encode(), "Content-Type": b"application/json"}
        failure = SetupError
        try:
            with closing(connect(url.netloc, timeout=TIMEOUT)) as connection:
                connection.connect()
                failure = NoAnswerError
                connection.request(
                    method, url.path + path, None if body is None else json.dumps(body), headers
                )
                response = connection.getresponse()
                content = response.read()
        except (OSError, HTTPException, UnicodeError) as error:
            raise failure(f"no answer from {self.url}: {inert(error)}") from None
        try:
            document = json.loads(content)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise NoAnswerError(f"{self.url} answered {response.status}, but not as a Tidings gateway does")
        return Reply(response.status, document)
