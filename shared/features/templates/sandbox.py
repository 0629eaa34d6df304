"""Shares a few rendering processes fairly. In the gateway itself, a template could abort or stall everything."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import from_json

from shared.db.batcher import Batcher
from shared.features.capacity.shares import Shares
from shared.features.templates.process import TEXT_OF_HTML, TOO_BIG, RenderProcess, RenderProcessError
from shared.model import exact_json
from shared.model.errors import InvalidInputError, NotRenderedError
from shared.telemetry.logs import get_logger

#: A template uses one process at a time and a client all but one, so that neither shuts the others out.
PROCESSES = 3
#: Only one has all the memory that a job may use, which bounds them together. The others have this.
SMALL_MEMORY_BYTES = 64 * 1024 * 1024
MAX_REQUEST_SECONDS = 20.0
#: Rendered text that has not been stored yet: of all requests, and of one.
MAX_HELD_BYTES = 6 * 1024 * 1024
PART_BYTES = 512 * 1024
#: A longer array is submitted in chunks, since a batch may hand most of it back.
JOBS_PER_CHUNK = 250

#: Wordings by channel, as `engine.Compiled.render` gives them.
Rendered = dict[str, dict[str, Any]] | InvalidInputError | NotRenderedError

log = get_logger("HealthCheck")


@dataclass(slots=True)
class Budget:
    """What one request has used. An array multiplies whatever one rendering may take."""

    seconds: float = 0.0
    #: Bytes of rendered text, until `Sandbox.release`.
    held: int = 0

    def refusal(self) -> NotRenderedError | None:
        if self.seconds <= MAX_REQUEST_SECONDS:
            return None
        return NotRenderedError(
            f"It was not rendered, since the array's other items took more than {MAX_REQUEST_SECONDS:g} s"
        )


@dataclass(slots=True)
class _Chunk:
    jobs: Sequence[bytes]
    budget: Budget
    #: Its caller was cancelled, and will release nothing.
    is_abandoned: bool = False


def job(locale: str | None, channels: Sequence[str], data: dict[str, Any] | None) -> bytes:
    return exact_json.dumps((locale or "", channels, data or {}))


CHECK_SYNTAX = b"[]"


class Sandbox:
    def __init__(self) -> None:
        self._large, self._large_turn = RenderProcess(), asyncio.Lock()
        # Last in, first out: another process starts only when the running ones are busy.
        self._idle = [RenderProcess(SMALL_MEMORY_BYTES) for _ in range(PROCESSES - 1)]
        self._processes = [self._large, *self._idle]
        self._slots = asyncio.Semaphore(PROCESSES)
        self._client_slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(PROCESSES - 1))
        self._held = Shares(MAX_HELD_BYTES)
        self._batchers = WeakValueDictionary[tuple[str, bytes], Batcher[_Chunk, list[bytes]]]()

    async def run(self, client: str, body: bytes, jobs: Sequence[bytes], budget: Budget) -> list[Rendered]:
        """Answers the first jobs, and stops when the caller should store and `release` what it holds."""
        batcher = self._batchers.get((client, body))
        if batcher is None:
            batcher = self._batchers[client, body] = Batcher(
                partial(self._run_batch, client, body), JOBS_PER_CHUNK
            )
        results: list[Rendered] = []
        while (done := len(results)) < len(jobs):
            if not self._held.fits(client, 1) and not budget.held:
                await self._held.wait(client, 1)
            if budget.held >= PART_BYTES or not self._held.fits(client, 1):
                break
            # HTML cannot multiply, so the size of the request limits it.
            if body != TEXT_OF_HTML and (refusal := budget.refusal()):
                return results + [refusal] * (len(jobs) - done)
            chunk = _Chunk(jobs[done : done + JOBS_PER_CHUNK], budget)
            try:
                answers = await batcher.submit(chunk)
            except asyncio.CancelledError:
                chunk.is_abandoned = True
                raise
            except RenderProcessError as error:
                log.error("Templates could not be rendered", cause=str(error))
                return results + [NotRenderedError(str(error))] * (len(jobs) - done)
            for answer in answers:
                result = from_json(answer)
                results.append(result if isinstance(result, dict) else InvalidInputError.of(*result))
        return results

    def release(self, client: str, budget: Budget) -> None:
        self._held.remove(client, budget.held)
        budget.held = 0

    async def close(self) -> None:
        # A batch may still be running for a caller that was cancelled.
        for _ in self._processes:
            await self._slots.acquire()
        for process in self._processes:
            await process.stop()

    async def _run_batch(self, client: str, body: bytes, chunks: list[_Chunk]) -> list[list[bytes]]:
        # Whoever has had least goes first, so that a single notification overtakes a slow array.
        order = sorted(range(len(chunks)), key=lambda position: chunks[position].budget.seconds)
        jobs = list(_first_jobs(chain.from_iterable(chunks[position].jobs for position in order)))
        async with self._client_slots[client], self._slots:
            if not self._held.fits(client, 1):
                return [[]] * len(chunks)
            started = time.monotonic()
            answers = await self._answer(body, jobs)
        seconds_each = (time.monotonic() - started) / len(answers)
        unclaimed = iter(answers)
        results: list[list[bytes]] = [[]] * len(chunks)
        for position in order:
            results[position] = list(islice(unclaimed, len(chunks[position].jobs)))
            if chunks[position].is_abandoned:
                continue
            budget = chunks[position].budget
            budget.seconds += seconds_each * len(results[position])
            budget.held += (size := sum(map(len, results[position])))
            self._held.add(client, size)
        return results

    async def _answer(self, body: bytes, jobs: Sequence[bytes]) -> list[bytes]:
        if self._large_turn.locked():
            process = self._idle.pop()
            try:
                answers = await process.run_batch(body, jobs)
            finally:
                self._idle.append(process)
        else:
            async with self._large_turn:
                answers = await self._large.run_batch(body, jobs)
        if answers[-1] != TOO_BIG:
            return answers
        if len(answers) > 1:
            return answers[:-1]
        # A job is to blame only if it fails alone, in a large process that holds nothing from earlier ones.
        async with self._large_turn:
            await self._large.stop()
            return await self._large.run_batch(body, jobs[:1])


def _first_jobs(jobs: Iterable[bytes]) -> Iterator[bytes]:
    """The process decodes all that it is given, even if it has time for only one."""
    size = 0
    for each in jobs:
        yield each
        if (size := size + len(each)) >= PART_BYTES:
            return
