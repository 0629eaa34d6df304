"""The inbox and its streams."""

import asyncio
import json
import resource
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import batched
from time import perf_counter, time

import httptools

from shared.features.preferences.tokens import LIFETIME, Grant, serializer
from tests.benchmarks import trials
from tests.benchmarks.contestants import NTFY
from tests.benchmarks.load import NAME, Requests, RunError, connected, http_request, message_of
from tests.benchmarks.ntfy import anonymous
from tests.benchmarks.people import database_of
from tests.benchmarks.receivers import NUMBER
from tests.benchmarks.run import SETTINGS, Result
from tests.benchmarks.scenario import Scenario, alone

STREAMS = 200
#: Long enough for each stream to get a comment.
IDLE_SECONDS = 34
#: One in so many of the stored items is the reader's.
SHARE = 10

ADD_PEOPLE = """
INSERT INTO recipients (client, id, key, version, address_hashes, body)
SELECT 'default', id, id, 1, '{}', json_build_object('id', id, 'key', id, 'version', 1, 'contacts', '[]'::json)
FROM unnest($1::text[]) AS id
"""
ADD_ITEMS = f"""
WITH items AS (
    INSERT INTO inbox_items (key, inbox, number, id, message)
    SELECT lpad(to_hex(n), 32, '0')::uuid, 'person-' || CASE WHEN n % {SHARE} = 0 THEN 0 ELSE n % 10000 END, n, n, $2
    FROM generate_series(1, $1) AS n RETURNING inbox, number
)
INSERT INTO inboxes SELECT inbox, 0, max(number), count(*) FROM items GROUP BY inbox
"""


class Listener(asyncio.Protocol):
    """Finds the number of each message in a stream of server-sent events."""

    def __init__(self, tally):
        self.tally, self.unread = tally, b""
        self.parser = httptools.HttpResponseParser(self)
        self.status = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, part):
        if not self.status.done():
            self.status.set_result(self.parser.get_status_code())
        events, _, self.unread = (self.unread + part).rpartition(b"\n\n")
        for number in NUMBER.findall(events):
            self.tally.receive(int(number), perf_counter())


def token_of(person):
    return serializer([SETTINGS["SECRET_KEY"]]).dumps(
        Grant("default", person, person, int(time()) + LIFETIME)
    )


async def start(run, count):
    """Returns the ids of so many people, who are topics for ntfy."""
    people = [f"person-{number}" for number in range(count)]
    if run.stack.contestant is not NTFY:
        await asyncio.gather(run.stack.start("gateway"), run.stack.start("worker"))
        async with database_of(run) as database:
            await database.execute(ADD_PEOPLE, people)
    return people


@asynccontextmanager
async def listening(run, people):
    async def listen(person):
        listener = await stack.enter_async_context(connected(run.port, partial(Listener, run.tally)))
        if run.stack.contestant is NTFY:
            listener.transport.write(anonymous(http_request("GET", f"/{person}/sse")))
        else:
            listener.transport.write(http_request("GET", "/me/inbox/stream", key=token_of(person)))
        if (status := await asyncio.wait_for(listener.status, run.options.timeout)) != 200:
            raise RunError(f"a stream got {status}")

    async with AsyncExitStack() as stack:
        for some in batched(people, 100, strict=False):
            await asyncio.gather(*map(listen, some))
        yield


def requests_for(run, scenario, people):
    message = message_of(run.options.size)
    if run.stack.contestant is NTFY:
        requests = Requests("/", [{"topic": person, "message": message} for person in people])
        return lambda numbers: anonymous(requests(numbers))
    # Only the message has the number, so that an event holds it once.
    fields = {"id": NAME.replace("bench", "item"), "channels": ["inbox"], "isImmediate": scenario.immediate}
    return Requests("/notifications", [{"to": person, "message": message, **fields} for person in people])


@asynccontextmanager
async def warmed_up(run, scenario, streams=STREAMS):
    people = await start(run, streams)
    async with listening(run, people):
        await run.submit(
            requests := requests_for(run, scenario, people), run.take(trials.WARM_UP), clients=trials.CLIENTS
        )
        await run.arrivals()
        await asyncio.sleep(0.5)
        yield requests


async def throughput(run, scenario):
    async with warmed_up(run, scenario) as requests:
        return await trials.timed(run, requests, run.take(run.options.count), clients=trials.CLIENTS)


async def latency(run, scenario):
    async def until_idle():
        await run.arrivals()
        await asyncio.sleep(trials.IDLE_GAP)

    async with warmed_up(run, scenario) as requests, run.measured() as usage:
        await run.submit(requests, numbers := run.take(trials.SAMPLES), pause=until_idle)
    return Result(0, usage, delays=run.tally.delays(numbers))


async def idle(run, scenario):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    async with warmed_up(run, scenario, scenario.rows) as requests:
        async with run.measured() as usage:
            await asyncio.sleep(IDLE_SECONDS)
        # One item for each, so that a stream which has ended counts as lost.
        await run.submit(requests, run.take(scenario.rows), **trials.in_arrays(run))
        await run.arrivals()
        started = perf_counter()
        await asyncio.to_thread(run.stack.processes["gateway"].stop, 30)
        stopping = perf_counter() - started
    shares = {
        f"{name} % of a core": usage.cpu_seconds[name] / IDLE_SECONDS * 100
        for name in ("gateway", "PostgreSQL")
    }
    return Result(0, usage, extra=shares | {"stop ms": stopping * 1000})


async def first_page(run, scenario):
    [person] = await start(run, 1)
    async with database_of(run) as database:
        await database.execute(ADD_ITEMS, scenario.rows, message_of(run.options.size))
        await database.execute("ANALYZE inboxes, inbox_items")
    request, delays = http_request("GET", "/me/inbox", key=token_of(person)), []
    async with connected(run.port) as client, run.measured() as usage:
        for _ in range(trials.SAMPLES):
            started = perf_counter()
            status = await client.ask(request)
            delays.append(perf_counter() - started)
            if status != 200 or json.loads(client.body)["unread"] != scenario.rows // SHARE:
                raise RunError(f"the page was {status}: {client.body[-300:]!r}")
    return Result(0, usage, delays=delays)


async def read_all(run, scenario):
    people = await start(run, 1)
    async with listening(run, people):
        await run.submit(
            requests_for(run, scenario, people), run.take(scenario.rows), **trials.in_arrays(run)
        )
        await run.arrivals()
    async with connected(run.port) as client, run.measured() as usage:
        started = perf_counter()
        await client.ask(http_request("PATCH", "/me/inbox", b'{"read": true}', token_of(people[0])))
        seconds = perf_counter() - started
    if json.loads(client.body) != {"changed": scenario.rows, "unread": 0}:
        raise RunError(f"the reply was {client.body[:300]!r}")
    return Result(scenario.rows, usage, extra={"seconds": seconds})


TO_STREAMS = (
    f"one per POST from {trials.CLIENTS} clients, to {STREAMS} streams. ntfy stores to PostgreSQL too."
)
RACE = {"trial": throughput, "target": "1.5 × ntfy", "peers": (NTFY.name,)}
SCENARIOS = {
    "inbox-deferred": Scenario(f"{{count:,}} deferred inbox items, {TO_STREAMS}", **RACE),
    "inbox-immediate": Scenario(f"{{count:,}} immediate inbox items, {TO_STREAMS}", immediate=True, **RACE),
    "inbox-latency": alone(
        f"{trials.SAMPLES} deferred inbox items, one at a time on an idle system, from POST to event.",
        latency,
        "p99 50 ms",
    ),
    "inbox-streams": alone(
        f"{{rows:,}} people's streams on one gateway, idle for {IDLE_SECONDS} s. Then each gets an item, and the"
        " gateway is stopped.",
        idle,
        "350 MB; 5% of a core",
        rows=10_000,
    ),
    "inbox-page": alone(
        f"The first page and the count, {trials.SAMPLES} times, for a person who has a tenth of {{rows:,}} items.",
        first_page,
        "p99 20 ms",
        rows=1_000_000,
    ),
    "inbox-read-all": alone("One call marks a person's {rows:,} items as read.", read_all, "", rows=100_000),
}
