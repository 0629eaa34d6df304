"""Fair turns: how long one deferred notification takes behind a backlog."""

import asyncio
from functools import partial
from time import perf_counter

import aio_pika

from tests.benchmarks import features, sampling, trials
from tests.benchmarks.load import API_KEY, SLOT, Requests
from tests.benchmarks.receivers import HttpReceiver, SilentReceiver, listening
from tests.benchmarks.run import Result
from tests.benchmarks.scenario import EMAIL, alone

ORIGINS = 1000
CATEGORIES = 5
SHARE_SECONDS = 3
SCHEDULED_A_SECOND = 7000
DEFAULT_LANE_ONLY = ("--lane", "default")


async def post_arrays(run, scenario, numbers):
    await run.submit(trials.requests_for(run, scenario), numbers, **trials.in_arrays(run))


async def publish(run, scenario, numbers):
    requests = trials.requests_for(run, scenario)
    run.tally.post(numbers, perf_counter())
    async with await aio_pika.connect(run.stack.environment["TIDINGS_AMQP_URL"]) as connection:
        # Confirms for all would make this slower than the worker, and leave no backlog.
        for confirms, part in ((False, numbers[:-1]), (True, numbers[-1:])):
            channel = await connection.channel(publisher_confirms=confirms)
            for number in part:
                message = aio_pika.Message(requests.body(number), delivery_mode=2)
                await channel.default_exchange.publish(message, "notifications")
            await channel.close()


async def behind(run, scenario, fill=post_arrays, samples=200, gap=0.02, same_client=False, worker=()):
    """Under a rate limit, `gap` must keep the samples below one client's share of it."""
    key = await sampling.start(run, scenario, *worker)
    backlog = run.take(scenario.rows)
    await fill(run, scenario, backlog)
    [body] = trials.bodies_for(run, scenario)
    body.pop("lane", None)
    requests = Requests("/notifications", [body], API_KEY if same_client else key)
    return await sampling.sample(run, requests, samples, gap, backlog)


async def due_behind(run, scenario, samples=200):
    """Unlike one that is sent now, a scheduled notification reaches its queue through the outbox."""
    await sampling.start(run, scenario, *DEFAULT_LANE_ONLY)
    backlog, numbers = run.take(scenario.rows), run.take(samples)
    await post_arrays(run, scenario, backlog)
    run.tally.forget(backlog)
    due = await features.schedule(run, scenario, numbers)
    async with run.measured() as usage:
        delays = await sampling.outwait(run, numbers, API_KEY, due)
    return Result(0, usage, delays=delays)


async def behind_hanging(run, scenario, samples=100):
    def requests_to(receivers):
        [body] = trials.bodies_for(run, scenario)
        contacts = [{"type": "webhook", "value": f"http://{receiver}/hook"} for receiver in receivers]
        return Requests("/notifications", [body | {"contacts": [contact]} for contact in contacts])

    await sampling.start(run, scenario)
    backlog = run.take(scenario.rows)
    async with (
        listening(SilentReceiver, ORIGINS) as silent,
        listening(lambda: HttpReceiver(run.tally), samples) as healthy,
    ):
        await run.submit(requests_to(silent), backlog, clients=trials.CLIENTS)
        return await sampling.sample(run, requests_to(healthy), samples, 0.04, backlog)


async def shares(run, scenario):
    key = await sampling.start(run, scenario)
    [body] = trials.bodies_for(run, scenario)
    backlogs = []
    for each, categories in ((API_KEY, CATEGORIES), (key, 1)):
        bodies = [body | {"category": f"news-{n}"} for n in range(categories)]
        backlogs.append(run.take(scenario.rows))
        await run.submit(Requests("/notifications", bodies, each), backlogs[-1], **trials.in_arrays(run))
    waiting = [run.tally.pending(backlog) for backlog in backlogs]
    async with run.measured() as usage:
        await asyncio.sleep(SHARE_SECONDS)
    times = [[run.tally.received_at.get(number, float("inf")) for number in each] for each in waiting]
    # Once one client has nothing left, the other rightly gets everything.
    end = min(perf_counter(), *(max(each, default=0) for each in times))
    many, one = (sum(at <= end for at in each) for each in times)
    for backlog in backlogs:
        run.tally.forget(backlog)
    percent = 100 / max(1, many + one)
    extra = {"receipts": many + one, "five categories, %": many * percent, "one category, %": one * percent}
    return Result(0, usage, extra=extra)


def behind_that(backlog, trial=behind, target="p99 under 1,000 ms", **more):
    description = f"Single deferred notifications, from POST to receipt, behind {backlog}."
    return alone(description, trial, target, **more)


OTHERS = "another client's {rows:,}"
LIMITED_EMAIL = EMAIL | {"rows": 10_000, "settings": {"RATE_LIMITS": "email=50/s"}}
FULL_LANE = {
    "rows": 10_000,
    "fields": {"lane": "bulk"},
    "settings": {"LANES": "bulk", "MAX_QUEUE_LENGTH": "100"},
}
SCENARIOS = {
    "fair-webhooks": behind_that(f"{OTHERS} webhooks", rows=50_000),
    "fair-million": behind_that(f"{OTHERS} webhooks", rows=1_000_000),
    "fair-email": behind_that(
        f"{OTHERS} emails at `email=50/s`", partial(behind, samples=100, gap=0.06), **LIMITED_EMAIL
    ),
    "fair-own-email": behind_that(
        "the same client's {rows:,} emails, posted in arrays, at `email=50/s`",
        partial(behind, samples=100, gap=0.06, same_client=True),
        **LIMITED_EMAIL,
    ),
    "fair-telegram": behind_that(
        f"{OTHERS} Telegram messages, each to its own chat, with the default limits",
        partial(behind, samples=60, gap=0.1),
        rows=3000,
        channel="telegram",
        address=f"1{SLOT}",
    ),
    "fair-slow-relay": behind_that(
        f"{OTHERS} emails for a relay that takes 2 s for a body. A receipt is the body's arrival, so those 2 s"
        " are not in the times",
        partial(behind, samples=15, gap=0.5),
        rows=3000,
        delay=2,
        **EMAIL,
    ),
    "fair-hanging": behind_that(
        f"the same client's {{rows:,}} single POSTs for {ORIGINS:,} origins that never answer. Each sample goes"
        " to an origin never seen before",
        behind_hanging,
        "p99 under 2,000 ms",
        rows=3000,
    ),
    "fair-full-lane": behind_that(
        f"{OTHERS} webhooks in a lane that no worker serves, whose queue is at `MAX_QUEUE_LENGTH=100`",
        partial(behind, worker=DEFAULT_LANE_ONLY),
        "as in `latency`",
        **FULL_LANE,
    ),
    "fair-full-lane-due": alone(
        "As `fair-full-lane`, but 200 samples have one `sendAt`, and are timed from then.",
        due_behind,
        "p99 under 1,000 ms",
        **FULL_LANE,
    ),
    "fair-published": behind_that(
        f"{OTHERS} webhooks published straight to the queue", partial(behind, fill=publish), rows=50_000
    ),
    "fair-scheduled": behind_that(
        f"{OTHERS} webhooks with the same `sendAt`, from then on",
        partial(behind, fill=partial(features.schedule, a_second=SCHEDULED_A_SECOND)),
        rows=50_000,
    ),
    "fair-shares": alone(
        f"One client posts {{rows:,}} webhooks in {CATEGORIES} categories, and then another as many in one. Each"
        f" one's share of the receipts in the next {SHARE_SECONDS} s, while both have some left.",
        shares,
        "50% each",
        rows=30_000,
    ),
}
