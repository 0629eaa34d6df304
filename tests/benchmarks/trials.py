"""The ways in which a race is driven and timed."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from time import perf_counter

from tests.benchmarks.contestants import TIDINGS
from tests.benchmarks.load import API_KEY, NAME, SLOT, TEMPLATE_NAME, Requests, message_of, put_template
from tests.benchmarks.receivers import SilentReceiver, listening
from tests.benchmarks.run import Result
from tests.benchmarks.tally import Tally

CLIENTS = 64
ARRAY_CLIENTS = 4
ARRAY_LENGTH = 500
ARRAY_MEGABYTES = 10  # of messages; the gateway takes 48 MiB from all its clients at once
WARM_UP = 1000
SILENT_RECEIVERS = 5
SAMPLES = 400
TRICKLE_GAP = 0.05
IDLE_GAP = 0.02


def bodies_for(run, scenario):
    body = {"id": NAME, "message": message_of(run.options.size), "isImmediate": scenario.immediate}
    if scenario.template:
        body |= {"template": TEMPLATE_NAME, "data": {"text": body.pop("message"), "order": 1042}}
    if scenario.called_back:
        body["callbackUrl"] = run.addresses[0]
    spare = [
        {"type": "email", "value": f"spare-{n}-{SLOT}@example.com"} for n in range(scenario.spare_contacts)
    ]
    return [
        body | scenario.fields | {"contacts": [{"type": scenario.channel, "value": address}, *spare]}
        for address in run.addresses
    ]


def requests_for(run, scenario, key=API_KEY):
    return Requests("/notifications", bodies_for(run, scenario), key)


def in_arrays(run):
    length = min(ARRAY_LENGTH, ARRAY_MEGABYTES * 10**6 // run.options.size)
    return {"clients": ARRAY_CLIENTS, "per_post": length}


async def warm_up(run, scenario, **pace):
    await run.stack.start("gateway")
    await run.stack.start("worker")
    if scenario.template:
        await put_template(run.port, scenario.template)
    # A peer's worker has no health check, and must not still be starting while it is timed.
    await run.submit(requests_for(run, replace(scenario, immediate=False)), run.take(1))
    await run.arrivals()
    await run.submit(requests_for(run, scenario), run.take(WARM_UP), **pace)
    await run.arrivals()
    # Lets the last outcomes be recorded outside the measured time.
    await asyncio.sleep(0.5)


async def throughput(run, scenario):
    requests = requests_for(run, scenario)
    pace = (
        in_arrays(run)
        if scenario.arrays and run.stack.contestant.gateway == TIDINGS.gateway
        else {"clients": CLIENTS}
    )
    await warm_up(run, scenario, **pace)
    return await timed(run, requests, run.take(run.options.count), **pace)


async def timed(run, requests, numbers, **pace):
    async with run.measured() as usage:
        await run.submit(requests, numbers, **pace)
        await run.arrivals()
    return Result(len(numbers), usage, rate=run.tally.rate(numbers))


async def timed_for(run, seconds, requests, numbers, **pace):
    """Like `timed`, but it ends at the first receipt after so many seconds."""

    def done():
        finished = posting.done() and (posting.exception() or not run.tally.missing)
        return finished or run.tally.last_receipt > deadline

    async with run.measured() as usage:
        deadline = perf_counter() + seconds
        posting = asyncio.create_task(run.submit(requests, numbers, **pace))
        try:
            in_time = await run.wait(done)
        finally:
            if not posting.cancel():
                posting.result()
            await asyncio.wait([posting])
    result = Result(len(run.tally.delays(numbers)), usage, rate=run.tally.rate(numbers))
    if in_time:
        run.tally.forget(numbers)
    return result


async def latency(run, scenario):
    async def until_idle():
        await run.arrivals()
        await asyncio.sleep(IDLE_GAP)

    requests = requests_for(run, scenario)
    await warm_up(run, scenario, clients=CLIENTS)
    numbers = run.take(SAMPLES)
    async with run.measured() as usage:
        await run.submit(requests, numbers, pause=until_idle)
    return Result(len(numbers), usage, delays=run.tally.delays(numbers))


@asynccontextmanager
async def clogged(run):
    """Posts `--count` notifications for receivers that never answer. They stay out of the run's tally."""
    async with listening(SilentReceiver, SILENT_RECEIVERS) as silent:
        contacts = [{"type": "webhook", "value": f"http://{receiver}/hook"} for receiver in silent]
        body = {"id": NAME, "message": message_of(run.options.size)}
        requests = Requests("/notifications", [body | {"contacts": [contact]} for contact in contacts])
        await run.submit(requests, run.take(run.options.count), Tally(), **in_arrays(run))
        yield


async def hanging(run, scenario):
    requests = requests_for(run, scenario)
    await warm_up(run, scenario, clients=CLIENTS)
    numbers = run.take(SAMPLES)
    async with run.measured() as usage, clogged(run):
        await run.submit(requests, numbers, pause=lambda: asyncio.sleep(TRICKLE_GAP))
        await run.arrivals()
    return Result(run.options.count + len(numbers), usage, delays=run.tally.delays(numbers))


async def backlog(run, scenario):
    await run.stack.start("gateway")
    numbers = run.take(SAMPLES)
    async with clogged(run):
        await run.submit(requests_for(run, scenario), numbers, clients=CLIENTS)
        await run.stack.start("worker")
        ready_at = perf_counter()
        async with run.measured() as usage:
            await run.arrivals()
    return Result(run.options.count + len(numbers), usage, delays=run.tally.delays(numbers, ready_at))
