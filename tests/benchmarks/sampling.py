"""Times single notifications while something else is going on."""

import asyncio
from dataclasses import replace
from math import inf
from time import perf_counter

from tests.benchmarks import trials
from tests.benchmarks.load import API_KEY, NAME, SLOT
from tests.benchmarks.run import Result

UNFINISHED = ("scheduled", "queued", "retrying")
WARM_UP = 5


async def start(run, scenario, *worker_arguments, **worker_options):
    """Starts Tidings and warms it up a little. Returns the key of a second client."""
    key, *_ = await asyncio.gather(
        run.stack.add_client("other"),
        run.stack.start("gateway"),
        run.stack.start("worker", *worker_arguments, **worker_options),
    )
    for each in (API_KEY, key):
        requests = trials.requests_for(run, replace(scenario, fields={}), each)
        await run.submit(requests, run.take(WARM_UP), clients=WARM_UP)
    await run.arrivals()
    await asyncio.sleep(scenario.delay)
    return key


async def outwait(run, numbers, key, not_before=0.0):
    """Waits `--patience` for them. Those that Tidings then still shows as unfinished are late, not lost."""
    await run.within(run.options.patience, lambda: not run.tally.pending(numbers))
    delays = run.tally.delays(numbers, not_before) + [inf] * len(late := run.tally.pending(numbers))
    for number in late:
        found = await run.get(f"/notifications/{NAME.replace(SLOT, f'{number:08}')}", key)
        if found.get("status") in UNFINISHED:
            run.tally.forget([number])
    return delays


async def sample(run, requests, count, gap, backlog=None):
    """Posts them `gap` apart, without waiting for receipts, for as long as some of `backlog` is left."""
    numbers, extra, tally = [], {}, run.tally

    def left():
        return tally.missing - len(tally.pending(numbers))

    async with run.measured() as usage:
        first = left()
        while len(numbers) < count and (not numbers or not backlog or left()):
            numbers += run.take(1)
            await asyncio.gather(run.submit(requests, numbers[-1:]), asyncio.sleep(gap))
        if backlog:
            extra = {"backlog at the first": first, "at the last": left()}
        delays = await outwait(run, numbers, requests.key)
    tally.forget(backlog or ())
    return Result(0, usage, delays=delays, extra={"samples": len(numbers), "late": delays.count(inf)} | extra)


async def counts_once(run, statuses, seconds):
    """The first client's counts, once none has one of these statuses or after so many seconds."""
    deadline = perf_counter() + seconds
    while True:
        counts = (await run.get("/notifications/counts"))["counts"]
        if perf_counter() > deadline or not any(counts[status] for status in statuses):
            return counts
        await asyncio.sleep(0.2)
