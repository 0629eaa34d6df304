"""Runs of the features that take more than a field in the notification."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from time import perf_counter

from shared.channels.links import OptOut
from tests.benchmarks import trials
from tests.benchmarks.load import NAME, SLOT, Requests, RunError, http_request
from tests.benchmarks.run import SETTINGS, Result
from tests.benchmarks.tally import Tally
from tests.support.links import unsubscribe_token

QUIET_CONTACT = {"type": "email", "value": f"quiet-{SLOT}@example.com"}
ALERT = {
    "status": "firing",
    "labels": {"alertname": "DiskFull", "instance": NAME, "severity": "page"},
    "annotations": {"summary": "The disk is 97% full."},
    "startsAt": "2027-01-01T00:00:00Z",
}
#: Slow enough that every one is stored before its time.
SCHEDULED_A_SECOND = 2500


async def rate_of(run, requests, numbers):
    """For calls that cause no notification."""
    started = perf_counter()
    await run.submit(requests, numbers, Tally(), clients=trials.CLIENTS)
    return len(numbers) / (perf_counter() - started)


async def opt_outs(run, scenario):
    def click(numbers):
        opt_out = OptOut("default", "offers", f"{numbers[0]}@example.com")
        path = f"/unsubscribe/{unsubscribe_token([SETTINGS['SECRET_KEY']], opt_out)}"
        return http_request("POST", path, b"List-Unsubscribe=One-Click")

    await trials.warm_up(run, scenario, clients=trials.CLIENTS)
    numbers = run.take(run.options.count)
    extra = {
        "added a second": await rate_of(run, Requests("/suppressions", [QUIET_CONTACT]), numbers),
        "unsubscribed a second": await rate_of(run, click, numbers),
    }
    bodies = trials.bodies_for(run, scenario)
    for body in bodies:
        body["contacts"].insert(0, QUIET_CONTACT)
    result = await trials.timed(run, Requests("/notifications", bodies), numbers, clients=trials.CLIENTS)
    return replace(result, extra=extra)


async def alerts(run, scenario):
    await trials.warm_up(run, scenario, clients=trials.CLIENTS)
    hook = Requests(f"/hooks/alertmanager?to=webhook:{run.addresses[0]}", [{"alerts": [ALERT]}])
    return await trials.timed(run, hook, run.take(run.options.count), clients=trials.CLIENTS)


async def schedule(run, scenario, numbers, a_second=SCHEDULED_A_SECOND):
    """Posts them with one `sendAt`, waits until then, and returns that moment."""
    lead = 1 + len(numbers) / a_second
    due, send_at = perf_counter() + lead, datetime.now(UTC) + timedelta(seconds=lead)
    requests = trials.requests_for(run, replace(scenario, fields={"sendAt": send_at.isoformat()}))
    await run.submit(requests, numbers, **trials.in_arrays(run))
    if perf_counter() > due:
        raise RunError("they were not all stored before their time")
    await asyncio.sleep(due - perf_counter())
    return due


async def scheduled(run, scenario):
    await trials.warm_up(run, scenario, clients=trials.CLIENTS)
    numbers = run.take(run.options.count)
    due = await schedule(run, scenario, numbers)
    async with run.measured() as usage:
        await run.arrivals()
    delays = [run.tally.received_at[number] - due for number in numbers if number in run.tally.received_at]
    return Result(
        len(numbers), usage, len(numbers) / max(delays), extra={"first, ms late": 1000 * min(delays)}
    )
