"""Recipients and broadcasts."""

import asyncio
import json
import random
import string
from base64 import b64encode
from contextlib import asynccontextmanager
from dataclasses import replace
from time import perf_counter

import asyncpg

from tests.benchmarks import distance, sampling, trials
from tests.benchmarks.contestants import POSTFIX
from tests.benchmarks.load import (
    NAME,
    SLOT,
    TEMPLATE_NAME,
    Requests,
    RunError,
    ask,
    http_request,
    message_of,
    put_template,
)
from tests.benchmarks.run import Result
from tests.benchmarks.scenario import EMAIL, Scenario, alone

SECRET = "whsec_" + "b2Zm" * 8
OWN_URL = {"address": f"http://{{receiver}}/hook/{NAME}"}
LETTER = {
    "subject": "Order {{ order }}",
    "text": "Hello {{ recipient.name }}. {{ text }} {{ unsubscribe_url }}",
}
SMALL_BROADCASTS = 50

# As the API would store them, but for the hashes. A million through it would take minutes.
ADD_PEOPLE = f"""
WITH people AS (
    SELECT replace('{NAME}', '{SLOT}', number) AS id, replace($3, '{SLOT}', number) AS address, md5(number) AS hash
    FROM generate_series($1::int, $2) AS n, lpad(n::text, 8, '0') AS number
), added AS (
    INSERT INTO recipients (client, id, key, version, address_hashes, body)
    SELECT 'default', id, left(hash, 12), 1, ARRAY[hash::uuid], json_build_object(
        'id', id, 'key', left(hash, 12), 'version', 1, 'name', id, 'contacts', json_build_array(json_strip_nulls(
            json_build_object('type', $4::text, 'value', address, 'hash', hash, 'secret', $5::text)
        ))
    ) FROM people
)
INSERT INTO topic_members (client, topic, recipient) SELECT 'default', $6, id FROM people
"""
SIZE = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


@asynccontextmanager
async def database_of(run):
    connection = await asyncpg.connect(run.stack.environment["TIDINGS_DATABASE_URL"])
    try:
        yield connection
    finally:
        await connection.close()


async def add_people(run, scenario, count):
    """Returns their numbers. Their topic is named after the first."""
    numbers, secret = run.take(count), SECRET if scenario.channel == "webhook" else None
    async with database_of(run) as database:
        await database.execute(
            ADD_PEOPLE, numbers[0], numbers[-1], run.addresses[0], scenario.channel, secret, str(numbers[0])
        )
        if count > 10_000:
            await database.execute("VACUUM ANALYZE recipients, topic_members")
            await database.execute("CHECKPOINT")
    return numbers


async def broadcast(run, scenario, numbers):
    text = message_of(run.options.size).replace(NAME, "x" * len(NAME))
    content = (
        {"template": TEMPLATE_NAME, "data": {"text": text, "order": 1042}}
        if scenario.template
        else {"message": text}
    )
    body = json.dumps({"topics": [str(numbers[0])], **content, **scenario.fields}).encode()
    # Noting a million takes a while, so the time of the POST is noted last.
    run.tally.post(numbers, perf_counter())
    run.tally.post(numbers[:100], started := perf_counter())
    code, reply = await ask(run.port, http_request("POST", "/broadcasts", body))
    if code != 202:
        raise RunError(f"the broadcast got {code}: {reply}")
    return started


async def start(run, scenario):
    await asyncio.gather(run.stack.start("gateway"), run.stack.start("worker"))
    if scenario.template:
        await put_template(run.port, scenario.template)
    await broadcast(run, scenario, await add_people(run, scenario, 200))
    await run.arrivals()


async def rate(run, scenario):
    if run.stack.contestant is POSTFIX:
        return await distance.rate(run, scenario, 15, 200)
    await start(run, scenario)
    numbers = await add_people(run, scenario, scenario.rows)
    async with run.measured() as usage:
        started = await broadcast(run, scenario, numbers)
        await run.arrivals()
    first = min(run.tally.received_at[number] for number in numbers[:1000]) - started
    return Result(len(numbers), usage, rate=run.tally.rate(numbers), extra={"first ms": first * 1000})


async def in_arrays(run, scenario):
    await trials.warm_up(run, scenario, **trials.in_arrays(run))
    return await trials.timed(
        run, trials.requests_for(run, scenario), run.take(scenario.rows), **trials.in_arrays(run)
    )


async def small(run, scenario):
    await start(run, scenario)
    groups, delays = [await add_people(run, scenario, 30) for _ in range(SMALL_BROADCASTS)], []
    async with run.measured() as usage:
        for numbers in groups:
            await asyncio.sleep(0.1)
            await broadcast(run, scenario, numbers)
            await run.arrivals()
            delays.append(max(run.tally.delays(numbers)))
    return Result(0, usage, delays=delays)


def requests_to_people(run):
    return Requests("/notifications", [{"id": NAME, "to": NAME, "message": message_of(run.options.size)}])


async def singly(run, scenario):
    await start(run, scenario)
    await run.submit(
        requests_to_people(run), await add_people(run, scenario, trials.WARM_UP), clients=trials.CLIENTS
    )
    await run.arrivals()
    numbers = await add_people(run, scenario, run.options.count)
    return await trials.timed(run, requests_to_people(run), numbers, clients=trials.CLIENTS)


async def beside(run, scenario, samples=200):
    await start(run, scenario)
    backlog, others = (
        await add_people(run, scenario, scenario.rows),
        iter(await add_people(run, scenario, samples)),
    )
    await broadcast(run, scenario, backlog)
    run.take = lambda _: [next(others)]
    return await sampling.sample(run, requests_to_people(run), samples, 0.03, backlog)


async def disk(run, scenario):
    chance = random.Random(0)
    words = "".join(chance.choices(string.ascii_lowercase + " " * 5, k=100_000))
    file = {"filename": "offer.pdf", "content": b64encode(chance.randbytes(500_000)).decode()}
    template = {"text": "Hello {{ recipient.name }}", "html": f"<p>{{{{ recipient.name }}}} {words}</p>"}
    await start(run, scenario := replace(scenario, template=template, fields={"attachments": [file]}))
    numbers = await add_people(run, scenario, scenario.rows)
    async with database_of(run) as database:
        await database.execute("VACUUM FULL")
    async with database_of(run) as database, run.measured() as usage:
        before = await database.fetchval(SIZE)
        await broadcast(run, scenario, numbers)
        await run.arrivals()
        grown = int(await database.fetchval(SIZE) - before)
    async with database_of(run) as database:
        await database.execute("VACUUM FULL")
        live = int(await database.fetchval(SIZE) - before)
    return Result(
        len(numbers),
        usage,
        rate=run.tally.rate(numbers),
        extra={"bytes each": grown / len(numbers), "after VACUUM FULL": live / len(numbers)},
    )


TO_WEBHOOKS = "A broadcast to {rows:,} recipients, each with a webhook URL of its own."
SCENARIOS = {
    "own-arrays": alone(
        "{rows:,} webhooks in arrays, each to a URL of its own.", in_arrays, "", rows=100_000, **OWN_URL
    ),
    "broadcast": alone(TO_WEBHOOKS, rate, "1 × own-arrays", rows=100_000, baseline="own-arrays", **OWN_URL),
    "broadcast-1m": alone(
        TO_WEBHOOKS,
        rate,
        "0.9 × broadcast; 250 MB; first in 1 s",
        rows=1_000_000,
        baseline="broadcast",
        **OWN_URL,
    ),
    "broadcast-email": Scenario(
        "A broadcast of {rows:,} emails, each rendered with its recipient's name and unsubscribe link. Postfix"
        " relays {count:,} plain ones.",
        rate,
        "3 × Postfix",
        rows=100_000,
        peers=(POSTFIX.name,),
        template=LETTER,
        fields={"category": "offers"},
        settings={"PUBLIC_URL": "https://tidings.example"},
        **EMAIL,
    ),
    "broadcast-small": alone(
        f"{SMALL_BROADCASTS} broadcasts to 30 people on an idle system, from the POST to the last receipt.",
        small,
        "100 ms",
        **OWN_URL,
    ),
    "broadcast-beside": alone(
        "Single notifications with `to`, beside a broadcast to {rows:,}.",
        beside,
        "p99 1 s",
        rows=100_000,
        **OWN_URL,
    ),
    "broadcast-disk": alone(
        "A broadcast of {rows:,} emails from a template of 100 kB, with a file of 500 kB.",
        disk,
        "2,000 bytes each",
        rows=5000,
        **EMAIL,
    ),
    "own-contacts": alone(
        "{count:,} webhooks, one per POST, each to a URL of its own.", trials.throughput, "", **OWN_URL
    ),
    "to": alone(
        "The same with `to` in place of `contacts`.",
        singly,
        "0.9 × own-contacts",
        baseline="own-contacts",
        **OWN_URL,
    ),
}
