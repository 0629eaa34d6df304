"""Posts entries in arrays, a few at a time, and waits whenever the gateway asks it to."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from shared.model.errors import SetupError
from shared.model.intake import MAX_ARRAY_LENGTH, MAX_BODY_BYTES
from tidings.client.entries import Entry
from tidings.client.gateway import Answer, Connection, Gateway, NoAnswerError
from tidings.terminal import escaped

IN_FLIGHT = 3
ARRAY_LENGTH = MAX_ARRAY_LENGTH // 2
ARRAY_BYTES = 1_000_000  # proxies commonly refuse more than 1 MiB
#: Seconds without progress before giving up. A rate limit is waited out however long it takes.
STALL_TIMEOUT = 120.0
LONGEST_WAIT = 60.0

_RETRYABLE = (408, 429, 502, 503, 504)

#: An entry, and its item in the gateway's `results`.
EntryResult = tuple[Entry, dict[str, Any]]


class Upload:
    def __init__(self, gateway: Gateway, on_wait: Callable[[str], None]) -> None:
        self._on_wait = on_wait
        self._connections: SimpleQueue[Connection] = SimpleQueue()
        for _ in range(IN_FLIGHT):
            self._connections.put(Connection(gateway))
        self._stopped = threading.Event()
        self._has_answered = False

    def run(self, entries: Iterable[Entry]) -> Generator[list[EntryResult]]:
        """In the order of `entries`. Raises SetupError if the gateway refuses the key or stays unreachable."""
        posting: deque[Future[list[EntryResult]]] = deque()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            try:
                for array in _arrays(entries):
                    posting.append(pool.submit(self._post_array, array))
                    while posting and (len(posting) > IN_FLIGHT or posting[0].done()):
                        yield posting.popleft().result()
                while posting:
                    yield posting.popleft().result()
            finally:
                self._stopped.set()
        while not self._connections.empty():
            self._connections.get().close()

    def _post_array(self, array: list[Entry]) -> list[EntryResult]:
        results = {entry.position: _error_result(422, entry.fault) for entry in array if entry.fault}
        connection = self._connections.get()
        try:
            for entry, result in self._post(connection, [entry for entry in array if not entry.fault]):
                results[entry.position] = result
        finally:
            self._connections.put(connection)
        return [(entry, results[entry.position]) for entry in array]

    def _post(self, connection: Connection, entries: list[Entry]) -> Iterator[EntryResult]:
        """Every entry has an id, so posting it again is always safe."""
        deadline = time.monotonic() + STALL_TIMEOUT
        while entries:
            answer = self._call(connection, entries)
            results = (answer.document or {}).get("results")
            if isinstance(results, list) and len(results) == len(entries):
                pairs = list(zip(entries, results, strict=True))
                later = {entry: result for entry, result in pairs if result["code"] in _RETRYABLE}
                yield from ((entry, result) for entry, result in pairs if result["code"] not in _RETRYABLE)
                if not later:
                    return
                if len(later) < len(entries):
                    deadline = time.monotonic() + STALL_TIMEOUT
                entries = list(later)
                code, cause = later[entries[0]]["code"], later[entries[0]]["error"]["detail"]
            else:
                code, cause = answer.code, (answer.document or {}).get("detail", "an unexpected reply")
            # Halving finds a proxy's limit, or the one item that spoils a whole body.
            if code == 413 or (code == 400 and answer.document):
                if len(entries) == 1:
                    yield entries[0], _error_result(code, cause)
                else:
                    yield from self._post(connection, entries[: len(entries) // 2])
                    yield from self._post(connection, entries[len(entries) // 2 :])
                return
            cause = f"{escaped(cause)} (HTTP {code})" if code else cause
            if code == 429:
                deadline = time.monotonic() + STALL_TIMEOUT
            if (code and code not in _RETRYABLE) or time.monotonic() > deadline:
                raise SetupError(cause)
            self._on_wait(cause)
            self._stopped.wait(min(max(answer.retry_after, 0.1), LONGEST_WAIT))

    def _call(self, connection: Connection, entries: list[Entry]) -> Answer:
        """The code is 0 if there was no answer."""
        if self._stopped.is_set():
            raise SetupError("stopped")
        body = b"[%b]" % b",".join(entry.body for entry in entries)
        try:
            answer = connection.request("POST", "/notifications", body)
        except SetupError as error:
            if not self._has_answered and not isinstance(error, NoAnswerError):
                raise
            return Answer(0, {"detail": str(error)})
        self._has_answered = True
        return answer


def _arrays(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    array: list[Entry] = []
    size = 0
    for entry in entries:
        if len(entry.body) + 2 > MAX_BODY_BYTES:
            entry = Entry(entry.position, fault=f"is larger than {MAX_BODY_BYTES:,} bytes")
        if array and (len(array) == ARRAY_LENGTH or size + len(entry.body) > ARRAY_BYTES):
            yield array
            array, size = [], 0
        array.append(entry)
        size += len(entry.body)
    if array:
        yield array


def _error_result(code: int, cause: str) -> dict[str, Any]:
    return {"id": None, "code": code, "error": {"status": code, "detail": cause}}
