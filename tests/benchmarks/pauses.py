"""Pauses: what else waits after one refusal, and for how long."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from math import inf
from time import perf_counter

from tests.benchmarks import sampling, trials
from tests.benchmarks.distance import CHANNELS
from tests.benchmarks.load import API_KEY, Requests, RunError
from tests.benchmarks.receivers import OK, HttpReceiver, http_reply, listening
from tests.benchmarks.run import Result
from tests.benchmarks.scenario import EMAIL, alone
from tests.benchmarks.tally import Tally

RECIPIENT_LIMIT = b'451 4.7.1 Ratelimit "to" exceeded'
SENDING_LIMIT = b"454 Throttling failure: Maximum sending rate exceeded"
BUSY = http_reply("429 Too Many Requests", b"{}", "Retry-After: 3600\r\n")
OUTAGE_SECONDS = 5
RECOVERY_SECONDS = 60


async def provoke(run, requests, numbers, refused):
    """Posts what will be refused, which stays out of the tally, and lets a pause take hold."""
    await run.submit(requests, numbers, Tally())
    if not await run.wait(refused):
        raise RunError("nothing was refused")
    await asyncio.sleep(0.2)


async def one_recipient(run, scenario, same_client=False):
    key = await sampling.start(run, scenario)
    refused = run.take(1)
    run.relay.refused_recipients[refused[0]] = RECIPIENT_LIMIT
    await provoke(run, trials.requests_for(run, scenario), refused, lambda: run.relay.refusals)
    return await sampling.sample(
        run, trials.requests_for(run, scenario, API_KEY if same_client else key), 40, 0.05
    )


async def one_throttling(run, scenario):
    await sampling.start(run, scenario)
    run.relay.refused_bodies.append(SENDING_LIMIT)
    await provoke(run, trials.requests_for(run, scenario), run.take(1), lambda: run.relay.refusals)
    [code] = trials.bodies_for(run, scenario)
    code["contacts"].append({"type": "sms", "value": CHANNELS["sms"]["address"]})
    code["expiresAt"] = (datetime.now(UTC) + timedelta(seconds=45)).isoformat()
    return await sampling.sample(run, Requests("/notifications", [code]), 1, 0)


async def one_path(run, scenario):
    refusals = []

    class Receiver(HttpReceiver):
        def on_url(self, url):
            self.reply = BUSY if url.endswith(b"/busy") else OK
            if self.reply is BUSY:
                refusals.append(url)

    key = await sampling.start(run, scenario)
    async with listening(lambda: Receiver(run.tally)) as (host,):
        run.addresses = [f"http://{host}/busy"]
        await provoke(run, trials.requests_for(run, scenario), run.take(1), lambda: refusals)
        # The gateway, which sends these, learns of a pause later than the worker that made it.
        await asyncio.sleep(1)
        run.addresses = [f"http://{host}/other"]
        return await sampling.sample(
            run, trials.requests_for(run, replace(scenario, immediate=True), key), 20, 0.05
        )


async def expired_password(run, scenario):
    # No warm-up, which would leave connections that are already logged in.
    await asyncio.gather(run.stack.start("gateway"), run.stack.start("worker"))
    run.relay.password_expired = True
    numbers = run.take(scenario.rows)
    async with run.measured() as usage:
        await run.submit(trials.requests_for(run, scenario), numbers, clients=trials.CLIENTS)
        await asyncio.sleep(OUTAGE_SECONDS)
        run.relay.password_expired, fixed_at = False, perf_counter()
        counts = await sampling.counts_once(run, sampling.UNFINISHED, RECOVERY_SECONDS)
    unsent = run.tally.pending(numbers)
    # The dead are reported as such.
    run.tally.forget(unsent[: sum(counts.get(status, 0) for status in ("failed", *sampling.UNFINISHED))])
    extra = {
        "failed logins": run.relay.refusals,
        "dead": counts.get("failed", 0),
        "s from the fix until all are sent": inf if unsent else run.tally.last_receipt - fixed_at,
    }
    return Result(0, usage, extra=extra)


def password(retries, **settings):
    return alone(
        f"{{rows:,}} emails while the relay refuses the password, which it accepts again {OUTAGE_SECONDS} s later;"
        f" {retries}.",
        expired_password,
        f"a few logins, 0 dead, under {RECOVERY_SECONDS} s",
        rows=201,
        settings={"SMTP_URL": "smtp://user:password@{relay}"} | settings,
        **EMAIL,
    )


AFTER_RECIPIENT = f"One recipient gets `{RECIPIENT_LIMIT.decode()}`. Then, from POST to receipt, emails of"
UNAFFECTED = "none late, p99 under 1,000 ms"
SCENARIOS = {
    "pause-recipient": alone(f"{AFTER_RECIPIENT} another client.", one_recipient, UNAFFECTED, **EMAIL),
    "pause-own-recipient": alone(
        f"{AFTER_RECIPIENT} the same client.", partial(one_recipient, same_client=True), UNAFFECTED, **EMAIL
    ),
    "pause-throttling": alone(
        f"One email gets `{SENDING_LIMIT.decode()}`. Then a code that expires in 45 s, from POST to its receipt"
        " by email or by its SMS fallback.",
        one_throttling,
        "about 1,000 ms",
        settings=CHANNELS["sms"]["settings"],
        **EMAIL,
    ),
    "pause-path": alone(
        "One path answers 429 with `Retry-After: 3600`. Then, from POST to receipt, another client's immediate"
        " webhooks to another path of that origin.",
        one_path,
        UNAFFECTED,
    ),
    "pause-password": password("a spent try waits the default 30 minutes"),
    "pause-password-short": password(
        "`RETRY_DELAYS=1s,1s`, so that all tries fit in it", RETRY_DELAYS="1s,1s"
    ),
}
