"""Digests, and the end of quiet hours."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from time import perf_counter

from tests.benchmarks import people, sampling, trials
from tests.benchmarks.load import NAME, Requests, RunError, ask, http_request, message_of
from tests.benchmarks.run import Result
from tests.benchmarks.scenario import EMAIL, alone
from tests.benchmarks.tally import Tally

ITEMS_EACH = 10
WINDOW = 0.5
SAMPLES = 20
OPEN_WINDOWS = "UPDATE digest_items SET joins_at = joins_at - interval '1h', due_at = now()"


async def define(run, **digest):
    code, reply = await ask(
        run.port, http_request("PUT", "/categories/news", json.dumps({"digest": digest}).encode())
    )
    if code >= 300:
        raise RunError(f"the category got {code}: {reply}")


def requests(run, round_number, **fields):
    body = {"id": f"{NAME}-{round_number}", "to": NAME, "message": message_of(run.options.size), **fields}
    return Requests("/notifications", [body])


async def accept(run, numbers, **fields):
    """Each person gets so many. Returns the rate at which they were accepted."""
    started = perf_counter()
    for round_number in range(ITEMS_EACH):
        await run.submit(requests(run, round_number, **fields), numbers, Tally(), clients=trials.CLIENTS)
    return ITEMS_EACH * len(numbers) / (perf_counter() - started)


async def plain(run, scenario):
    """With no worker, which would take the CPU and so flatter the items' rate."""
    await run.stack.start("gateway")
    numbers = await people.add_people(run, scenario, scenario.rows // ITEMS_EACH)
    async with run.measured() as usage:
        rate = await accept(run, numbers)
    return Result(scenario.rows, usage, rate=rate)


async def merged(run, scenario):
    await people.start(run, scenario)
    await define(run, window="1h")
    numbers = await people.add_people(run, scenario, scenario.rows // ITEMS_EACH)
    async with run.measured() as usage:
        rate = await accept(run, numbers, category="news")
    async with people.database_of(run) as database:
        await database.execute(OPEN_WINDOWS)
        run.tally.post(numbers, started := perf_counter())
        await run.arrivals()
        sent = perf_counter() - started
        while await database.fetchval("SELECT count(*) FROM states WHERE status = 'scheduled'"):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    extra = {"digests sent s": sent, "items updated s": perf_counter() - started}
    return Result(scenario.rows, usage, rate=rate, extra=extra)


async def late(run, scenario):
    await people.start(run, scenario)
    await define(run, window=f"{WINDOW}s")
    numbers = await people.add_people(run, scenario, SAMPLES)
    async with run.measured() as usage:
        for number in numbers:
            await run.submit(requests(run, 0, category="news"), [number])
            await run.submit(requests(run, 1, category="news"), [number], Tally())
            await run.arrivals()
    return Result(0, usage, delays=[each - WINDOW for each in run.tally.delays(numbers)])


async def waking(run, scenario, samples=100):
    """The sleepers come as single posts would, so they start in the flow of the samples."""
    await people.start(run, scenario)
    sleepers, others = [await people.add_people(run, scenario, count) for count in (scenario.rows, samples)]
    start, end = (f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (-1, 2))
    async with people.database_of(run) as database:
        set_hours = "UPDATE recipients SET body = (body::jsonb || $1::text::jsonb)::text WHERE id < $2"
        first_awake = NAME.replace(people.SLOT, f"{others[0]:08}")
        await database.execute(
            set_hours, json.dumps({"quietHours": {"from": start, "until": end}}), first_awake
        )
        await run.submit(people.requests_to_people(run), sleepers, clients=trials.CLIENTS)
        while await database.fetchval("SELECT count(*) FROM states WHERE phase IN ('ready', 'claimed')"):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        await database.execute(set_hours, json.dumps({"quietHours": None}), first_awake)
        await database.execute("UPDATE states SET due_at = now() WHERE phase = 'parked'")
    awake = iter(others)
    run.take = lambda _: [next(awake)]
    return await sampling.sample(run, people.requests_to_people(run), samples, 0.03, sleepers)


SCENARIOS = {
    "digest-plain": alone(
        "Accepting {rows:,} with `to`, one per POST.", plain, "", rows=100_000, **people.OWN_URL
    ),
    "digest": alone(
        f"The same as items, {ITEMS_EACH} for each digest; then every window closes.",
        merged,
        "0.8 × digest-plain",
        rows=100_000,
        baseline="digest-plain",
        **people.OWN_URL,
    ),
    "digest-late": alone(
        f"{SAMPLES} digests on an idle system, from the end of the window to the receipt.",
        late,
        "1 s",
        **people.OWN_URL,
    ),
    "quiet-end": alone(
        "Single emails with `to`, as the quiet hours of {rows:,} others of the same flow end.",
        waking,
        "p99 1 s",
        rows=50_000,
        **EMAIL,
    ),
}
