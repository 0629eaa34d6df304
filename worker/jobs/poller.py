"""Asks the database what is due, and wakes each job that has work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from shared.db.database import Database
from shared.lifecycle.due_work import DueWork, due_work
from shared.model.errors import StoreUnavailableError

#: The most rows that one step of a job takes.
PAGE = 250
_POLL_INTERVAL = 0.25


@dataclass
class Job:
    is_due: Callable[[DueWork], bool]
    #: Says whether there may be more to do at once.
    step: Callable[[DueWork], Awaitable[bool]]
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)


def in_pages(is_due: Callable[[DueWork], bool], take: Callable[[int], Awaitable[int]]) -> Job:
    async def step(_: DueWork) -> bool:
        return await take(PAGE) >= PAGE

    return Job(is_due, step)


def waking(is_due: Callable[[DueWork], bool], wake: Callable[[], None]) -> Job:
    """For a loop that every process runs."""

    async def step(_: DueWork) -> bool:
        wake()
        return False

    return Job(is_due, step)


class Poller:
    _due: DueWork

    def __init__(self, database: Database, jobs: Sequence[Job]) -> None:
        self._database = database
        self._jobs = jobs

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # Each in a task, since the others must go on while a publish waits for the broker.
            for job in self._jobs:
                tasks.create_task(self._run_job(job))
            while True:
                with suppress(StoreUnavailableError):
                    self._due = await due_work(self._database)
                    for job in self._jobs:
                        if job.is_due(self._due):
                            job.wakeup.set()
                await asyncio.sleep(_POLL_INTERVAL)

    async def _run_job(self, job: Job) -> None:
        while await job.wakeup.wait():
            job.wakeup.clear()
            with suppress(StoreUnavailableError):
                if not self._database.is_recovering and await job.step(self._due):
                    job.wakeup.set()
