"""Shares a few rendering processes fairly. In the gateway itself, a template could abort or stall everything."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import from_json

from shared.db.batcher import Batcher
from shared.features.templates.process import RenderProcess, RenderProcessError
from shared.model import exact_json
from shared.model.errors import InvalidInputError, NotRenderedError
from shared.telemetry.logs import get_logger

#: A template uses one process at a time and a client all but one, so that neither shuts the others out.
PROCESSES = 3
MAX_REQUEST_SECONDS = 20.0
MAX_REQUEST_BYTES = 64 * 1024 * 1024
#: A longer array is submitted in chunks, since a batch may hand most of it back.
JOBS_PER_CHUNK = 250

#: Wordings by channel, as `engine.Compiled.render` gives them.
Rendered = dict[str, dict[str, Any]] | InvalidInputError | NotRenderedError

log = get_logger("HealthCheck")


@dataclass(slots=True)
class Budget:
    """What one request has used. An array multiplies whatever one rendering may take."""

    seconds: float = 0.0
    bytes: int = 0

    def refusal(self) -> NotRenderedError | None:
        if self.seconds > MAX_REQUEST_SECONDS:
            used = f"took more than {MAX_REQUEST_SECONDS:g} s"
        elif self.bytes > MAX_REQUEST_BYTES:
            used = f"came to more than {MAX_REQUEST_BYTES >> 20} MB"
        else:
            return None
        return NotRenderedError(f"It was not rendered, since the array's other items {used}")


@dataclass(slots=True)
class _Chunk:
    jobs: Sequence[bytes]
    budget: Budget


def job(locale: str | None, channels: Sequence[str], data: dict[str, Any] | None) -> bytes:
    return exact_json.dumps((locale or "", channels, data or {}))


CHECK_SYNTAX = b"[]"


class Sandbox:
    def __init__(self) -> None:
        self._processes = [RenderProcess() for _ in range(PROCESSES)]
        # Last in, first out: another process starts only when the running ones are busy.
        self._idle = list(self._processes)
        self._slots = asyncio.Semaphore(PROCESSES)
        self._client_slots: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(PROCESSES - 1)
        )
        self._batchers: WeakValueDictionary[tuple[str, bytes], Batcher[_Chunk, list[bytes]]]
        self._batchers = WeakValueDictionary()

    async def run(self, client: str, body: bytes, jobs: Sequence[bytes], budget: Budget) -> list[Rendered]:
        batcher = self._batchers.get((client, body))
        if batcher is None:
            batcher = self._batchers[client, body] = Batcher(
                partial(self._run_batch, client, body), JOBS_PER_CHUNK, weight=_weight
            )
        results: list[Rendered] = []
        while (done := len(results)) < len(jobs):
            if refusal := budget.refusal():
                return results + [refusal] * (len(jobs) - done)
            try:
                answers = await batcher.submit(_Chunk(jobs[done : done + JOBS_PER_CHUNK], budget))
            except RenderProcessError as error:
                log.error("Templates could not be rendered", cause=str(error))
                return results + [NotRenderedError(str(error))] * (len(jobs) - done)
            for answer in answers:
                budget.bytes += len(answer)
                result = from_json(answer)
                results.append(result if isinstance(result, dict) else InvalidInputError.of(*result))
        return results

    async def close(self) -> None:
        for process in self._processes:
            await process.stop()

    async def _run_batch(self, client: str, body: bytes, chunks: list[_Chunk]) -> list[list[bytes]]:
        # Whoever has had least goes first, so that a single notification overtakes a slow array.
        order = sorted(range(len(chunks)), key=lambda position: chunks[position].budget.seconds)
        jobs = list(chain.from_iterable(chunks[position].jobs for position in order))
        async with self._client_slots[client], self._slots:
            process = self._idle.pop()
            started = time.monotonic()
            try:
                answers = await process.run_batch(body, jobs)
            finally:
                self._idle.append(process)
        seconds_each = (time.monotonic() - started) / len(answers)
        unclaimed = iter(answers)
        results: list[list[bytes]] = [[]] * len(chunks)
        for position in order:
            results[position] = list(islice(unclaimed, len(chunks[position].jobs)))
            chunks[position].budget.seconds += seconds_each * len(results[position])
        return results


def _weight(chunk: _Chunk) -> int:
    return sum(map(len, chunk.jobs))
