"""Stalls: what one caller's requests do to the other callers, and to a process's memory and limits."""

import asyncio
from bisect import bisect_left
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter
from uuid import UUID

from tests.benchmarks import sampling, trials
from tests.benchmarks.distance import CHANNELS
from tests.benchmarks.load import (
    API_KEY,
    HEAD,
    NAME,
    SLOT,
    TEMPLATE_NAME,
    Requests,
    RunError,
    ask,
    connected,
    put_template,
)
from tests.benchmarks.run import Result
from tests.benchmarks.scenario import alone
from tests.benchmarks.usage import peak_megabytes

PROBE_GAP = 0.02
STALL_SECONDS = 3
WATCH_SECONDS = 6
OPEN_FILES = 1024
ROW = '<tr><td style="padding:4px"><a href="https://shop.example/1">Item</a></td><td><b>9</b></td></tr>'
LARGE_HTML = f"<style>td b {{color: red}}</style><table>{ROW * (499_000 // len(ROW))}</table>"
LARGE = {"message": f"{NAME} {'word ' * 19_990}", "html": "word " * 100_000}
DECLARED = (HEAD % ("POST", "/notifications", API_KEY, 16 * 2**20)).encode()
KEYLESS = (
    f"POST /receipts/sms/{UUID(int=0)}/0 HTTP/1.1\r\nHost: tidings.example\r\nContent-Length: {2**16}\r\n\r\n"
).encode()


async def other_callers(run, scenario, key, during):
    """Times the second client's POSTs. None waits for another, so a freeze shows in every one that it covers."""
    requests = trials.requests_for(run, scenario, key)

    async def probe(numbers):
        run.tally.post(numbers, started := perf_counter())
        status, _ = await ask(run.port, requests(numbers))
        if status != 202:
            run.tally.forget(numbers)
        return perf_counter() - started, status

    probes = []
    async with run.measured() as usage, asyncio.timeout(run.options.timeout), asyncio.TaskGroup() as group:
        trouble = group.create_task(during)
        while not trouble.done():
            probes.append(group.create_task(probe(run.take(1))))
            await asyncio.sleep(PROBE_GAP)
    await run.arrivals()
    delays, statuses = zip(*(each.result() for each in probes), strict=True)
    extra = {
        "samples": len(probes),
        "503, %": 100 * statuses.count(503) / len(probes),
        "other refusals": sum(status not in (202, 503) for status in statuses),
    }
    return Result(0, usage, delays=delays, extra=extra)


async def large_html(run, scenario):
    key = await sampling.start(run, scenario)
    contacts = [{"type": "email", "value": f"{NAME}@example.com"}]
    # Each differs, so that no cache can answer for the others.
    item = {"id": NAME, "contacts": contacts, "subject": "Offers", "html": f"<p>{SLOT}</p>{LARGE_HTML}"}
    posting = run.submit(Requests("/notifications", [item]), run.take(scenario.rows), per_post=scenario.rows)
    return await other_callers(run, scenario, key, posting)


async def stalled_bodies(run, scenario, head):
    key = await sampling.start(run, scenario)
    async with AsyncExitStack() as connections:
        for _ in range(scenario.rows):
            client = await connections.enter_async_context(connected(run.port, Stalled))
            client.transport.write(head + b"{")
        await asyncio.sleep(0.5)
        return await other_callers(run, scenario, key, asyncio.sleep(STALL_SECONDS))


class Stalled(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport


async def large_webhooks(run, scenario):
    await run.stack.start("gateway")
    numbers = run.take(scenario.rows)
    await run.submit(trials.requests_for(run, scenario), numbers, clients=trials.ARRAY_CLIENTS)
    await run.stack.start("worker")
    async with run.measured() as usage:
        await run.wait(lambda: run.tally.received_at)
        await run.within(WATCH_SECONDS, lambda: not run.tally.missing)
    run.tally.forget(numbers)
    extra = {
        "worker's peak MB": peak_megabytes(run.stack.pids["worker"]),
        "received": len(run.tally.received_at),
    }
    return Result(0, usage, extra=extra)


async def large_template(run, scenario):
    await run.stack.start("gateway")
    await put_template(run.port, {"text": "{{ order }} " + "word " * 19_400})
    contacts = [{"type": "webhook", "value": run.addresses[0]}]
    item = {"id": NAME, "contacts": contacts, "template": TEMPLATE_NAME, "data": {"order": SLOT}}
    requests = Requests("/notifications", [item])
    # Starts a process that renders, so that it is weighed too.
    await ask(run.port, requests(run.take(1)))
    async with run.measured() as usage, asyncio.timeout(run.options.timeout):
        replies = await asyncio.gather(
            *(ask(run.port, requests(run.take(1000))) for _ in range(scenario.rows))
        )
    if odd := [reply for reply in replies if reply[0] not in (202, 207, 429, 503)]:
        raise RunError(f"the gateway answered {odd[0][0]}: {odd[0][1][:300]!r}")
    extra = {
        "gateway's peak MB": peak_megabytes(run.stack.pids["gateway"]),
        "items accepted": (await run.get("/notifications/counts"))["total"] - 1,
    }
    return Result(0, usage, extra=extra)


async def few_files(run, scenario):
    await asyncio.gather(*(run.stack.start(role, open_files=OPEN_FILES) for role in ("gateway", "worker")))
    numbers = run.take(scenario.rows)
    # Each origin's come together, so that the later calls need new connections while the earlier ones are kept.
    run.addresses = [address for address in run.addresses for _ in range(3)]
    async with run.measured() as usage:
        await run.submit(trials.requests_for(run, scenario), numbers, **trials.in_arrays(run))
        counts = await sampling.counts_once(run, ["queued"], run.options.timeout)
    # A try that failed is not made again for 30 minutes.
    failed = counts["retrying"] + counts["failed"]
    run.tally.forget(run.tally.pending(numbers)[:failed])
    return Result(0, usage, extra={"failed tries": failed, "sent": counts["sent"]})


async def two_rates(run, scenario):
    await asyncio.gather(
        run.stack.start("gateway"),
        run.stack.start("worker"),
        run.stack.start("worker", name="second-worker", settings={"RATE_LIMITS": "webhook=4/s"}),
    )
    numbers = run.take(scenario.rows)
    async with run.measured() as usage:
        await run.submit(trials.requests_for(run, scenario), numbers, clients=trials.CLIENTS)
        await run.within(WATCH_SECONDS, lambda: not run.tally.missing)
    run.tally.forget(numbers)
    times = sorted(run.tally.received_at.values())
    extra = {
        "most in one second": max((bisect_left(times, at + 1) - n for n, at in enumerate(times)), default=0),
        "mean a second": len(times) / (perf_counter() - run.tally.posted_at[min(run.tally.posted_at)]),
    }
    return Result(0, usage, extra=extra)


def meanwhile(trouble, trial, **more):
    description = (
        f"Another client's POSTs, {PROBE_GAP * 1000:.0f} ms apart and timed to the reply, while {trouble}."
    )
    return alone(description, trial, "p99 under 100 ms, no 503", **more)


def heavy(kind, data):
    return alone(
        f"{{rows:,}} webhooks of 840 kB, whose `data` is {kind}, wait for the worker. Its four receivers take 2 s."
        f" It is watched for {WATCH_SECONDS} s from the first receipt.",
        large_webhooks,
        "under 350 MB",
        rows=1000,
        receivers=4,
        delay=2,
        fields=LARGE | {"data": {"items": data}},
    )


SCENARIOS = {
    f"stall-html-{rows}": meanwhile(
        "an array of {rows} emails with only 500 kB of HTML is posted", large_html, rows=rows
    )
    for rows in (10, 20)
} | {
    "stall-declared": meanwhile(
        "{rows} POSTs declare 16 MiB and send one byte", partial(stalled_bodies, head=DECLARED), rows=3
    ),
    "stall-receipts": meanwhile(
        "{rows} posts to `/receipts/sms/…` with no key declare 64 KiB and send one byte",
        partial(stalled_bodies, head=KEYLESS),
        rows=768,
        settings=CHANNELS["sms"]["settings"] | {"PUBLIC_URL": "https://tidings.example"},
    ),
    "memory-webhooks": heavy("one string", "word " * 48_000),
    "memory-json": heavy("80,000 empty objects", [{}] * 80_000),
    "memory-template": alone(
        "{rows} arrays of 1,000 items and 155 kB, posted at once, on a template of 97 kB. No worker runs.",
        large_template,
        "under 350 MB",
        rows=9,
    ),
    "open-files": alone(
        f"{{rows:,}} webhooks for 1,000 origins that take 2 s, with a soft and a hard limit of {OPEN_FILES:,} open"
        " files.",
        few_files,
        "0 failed tries",
        rows=3000,
        receivers=1000,
        delay=2,
    ),
    "two-rates": alone(
        f"{{rows:,}} webhooks for two workers, with `webhook=5/s` and `webhook=4/s`, watched for {WATCH_SECONDS} s.",
        two_rates,
        "at most 5 a second",
        rows=500,
        settings={"RATE_LIMITS": "webhook=5/s"},
    ),
}
