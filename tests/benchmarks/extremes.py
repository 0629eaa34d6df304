"""Runs of Tidings alone: nothing to do, everything failing, and a great deal stored or queued."""

import asyncio
import sys
from statistics import median
from time import perf_counter

import asyncpg

from tests.benchmarks import history, trials
from tests.benchmarks.run import Result

IDLE_SECONDS = 30


async def sql(run, statement):
    connection = await asyncpg.connect(run.stack.environment["TIDINGS_DATABASE_URL"])
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()


async def stored(run, scenario):
    await history.fill(run.stack.environment["TIDINGS_DATABASE_URL"], scenario.rows)
    # The worker would otherwise spend the run putting them into the empty dlq.
    await sql(run, "TRUNCATE dead_letters")
    await sql(run, "CHECKPOINT")
    return await trials.throughput(run, scenario)


async def queued(run, scenario):
    await run.stack.start("gateway")
    numbers = run.take(scenario.rows)
    await run.submit(trials.requests_for(run, scenario), numbers, **trials.in_arrays(run))
    await run.stack.start("worker")
    started = perf_counter()
    async with run.measured() as usage:
        await run.arrivals()
    return Result(len(numbers), usage, rate=len(numbers) / (max(run.tally.received_at.values()) - started))


async def storm(run, scenario):
    result = await trials.throughput(run, scenario)
    unrouted = "SELECT count(*) FROM states WHERE retry_at IS NULL"
    while await sql(run, unrouted):  # noqa: ASYNC110 - the condition is in the database
        await asyncio.sleep(0.05)
    lag = perf_counter() - max(run.tally.received_at.values())
    result.extra = {"router's lag at the end, ms": lag * 1000}
    return result


async def idle(run, scenario):
    async def help_seconds():
        started = perf_counter()
        command = (sys.executable, "-m", "tidings", "--help")
        await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)).wait()
        return perf_counter() - started

    # The worker first, so that it is the one that watches for alerts.
    await run.stack.start("worker")
    await asyncio.sleep(1)
    await run.stack.start("gateway")
    await asyncio.sleep(5)
    async with run.measured() as usage:
        await asyncio.sleep(IDLE_SECONDS)
    shares = {
        f"{name} % of a core": 100 * seconds / IDLE_SECONDS for name, seconds in usage.cpu_seconds.items()
    }
    return Result(
        0,
        usage,
        extra=shares | {"tidings --help, ms": 1000 * median([await help_seconds() for _ in range(9)])},
    )
