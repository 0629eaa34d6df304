"""Puts a system under load, keeps a ledger of every 2xx, and compares it with what came of them."""

import asyncio
import itertools
import random
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from tests.faults.broadcaster import Broadcaster
from tests.faults.noisy import HANG_SECONDS, NoisyClient
from tests.faults.watchers import Watchers
from tests.support.receiver import Receiver
from tests.support.system import API_KEY
from tests.support.waiting import eventually, spawn

#: What each kind of notification must end as, and the replies that its receivers must have given.
KINDS = {
    "plain": ("sent", {"/a": [200]}),
    "immediate": ("sent", {"/a": [200]}),
    "both": ("sent", {"/a": [200], "/b": [200]}),
    "flaky": ("sent", {"/a": [500, 200]}),
    "gone": ("failed", {"/a": [410]}),
    "broken": ("failed", {"/a": [500, 500, 500]}),
    # The noisy client's. Its 429s come on top.
    "noisy": ("sent", {"/a": [200]}),
    "hanging": ("sent", {"/a": [200]}),
    "throttled": ("sent", {"/a": [200]}),
}
MIXED = {"plain": 70, "immediate": 15, "both": 8, "flaky": 5, "gone": 1, "broken": 1}
#: For a light load, which would otherwise have few failures.
FAILING_OFTEN = {"plain": 50, "immediate": 15, "both": 10, "flaky": 15, "gone": 5, "broken": 5}
HEALTHY = {"plain": 75, "immediate": 15, "both": 10}
#: The load of the tests in `uv run pytest`, which share the CPU with all the others.
LIGHT = {"per_second": 18, "clients": 8}
#: A call made this long before a fault may have had its outcome still uncommitted.
UNCOMMITTED_FOR = 2.0


class Exchange(NamedTuple):
    at: float
    seconds: float
    code: int | None


@dataclass
class Balance:
    accepted: int = 0
    lost: list = field(default_factory=list)
    repeats: int = 0
    unexcused_repeats: list = field(default_factory=list)
    misrecorded: list = field(default_factory=list)

    @property
    def sound(self):
        return bool(self.accepted) and not (self.lost or self.unexcused_repeats or self.misrecorded)


def kind_of(notification_id):
    return notification_id.rpartition("-")[0]


class Ledger:
    """Callers behave well: they repeat a POST, with the same ids, until it gets a 2xx."""

    def __init__(self, system, *, per_second=200, mix=MIXED, seed=0, clients=16, broadcast_to=0):
        """What it waits for is counted in proportion to `per_second`, so a light load takes no longer."""
        self.system = system
        # However light the load, a fault finds several calls open.
        self.receiver = Receiver(then=self._reply, delay=max(0.02, 4 / per_second))
        self.noisy = NoisyClient(system, per_second // 2)
        self._receivers = [self.receiver, *self.noisy.receivers.values()]
        self._open = ExitStack()
        #: Each has a ledger of its own. Broadcasts add a quarter to the load.
        self._other_clients = [Watchers(system, per_second // 4, seed)]
        if broadcast_to:
            self._other_clients.append(Broadcaster(system, broadcast_to, gap=4 * broadcast_to / per_second))
        self.accepted = set()
        self.exchanges = []
        self.outage_length = min(300, round(1.5 * per_second))  # in replies
        self._enough = min(30, per_second // 3)
        self._excuses = []
        self._pace, self._mix, self._clients = 1 / per_second, mix, clients
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._offered = self._first_new = self._new_arrivals = 0
        self._flaked = set()
        self._stopping = False

    def __enter__(self):
        for receiver in self._receivers:
            self._open.enter_context(receiver)
        for client in self._other_clients:
            self._open.enter_context(client.receiver)
            client.enrol()
        self._open.callback(self._other_clients[0].close)
        self._load = spawn(self._run())
        self.wait_for_replies(202)
        return self

    def __exit__(self, *_):
        self._load.cancel()
        self.noisy.recover()
        self._open.close()

    def wait_for_progress(self, count=None, timeout=60):
        """Until so many more notifications have been accepted, gone through the queue and arrived."""
        self._first_new, self._new_arrivals = self._offered, 0
        eventually(lambda: self._new_arrivals >= (count or self._enough), timeout)

    def wait_for_replies(self, code, count=None, timeout=60):
        seen = len(self.exchanges)
        eventually(
            lambda: sum(each.code == code for each in self.exchanges[seen:]) >= (count or self._enough),
            timeout,
        )

    def excuse_repeats(self, start, end):
        """Notes a crash, pause or outage between providers' answers and their commits."""
        self._excuses.append((start - UNCOMMITTED_FOR, end + UNCOMMITTED_FOR))

    def balance(self, timeout=90):
        """Stops the load, lets everything finish, and compares."""
        self._stopping = True
        self.noisy.recover()
        self._load.result(timeout)
        eventually(lambda: not self.system.count("broadcasts WHERE NOT is_expanded"), timeout)
        self.system.wait_until_finished(timeout)
        eventually(
            lambda: self.system.count("dead_letters WHERE due_at IS NULL") == self.system.queues.depth("dlq"),
            timeout,
            0.2,
        )
        eventually(lambda: not self.system.count("dead_letters WHERE due_at IS NOT NULL"))
        calls = defaultdict(lambda: defaultdict(list))
        for call in itertools.chain(*(each.calls for each in self._receivers)):
            calls[call.id][call.path.partition("?")[0]].append(call)
        rows = {
            row["id"]: row
            for row in self.system.sql(
                """SELECT id, status,
                       (SELECT count(DISTINCT contact) FROM attempts WHERE key = n.key AND outcome = 'sent') AS sent,
                       (SELECT count(*) FROM attempts a WHERE a.key = n.key) AS attempts,
                       (SELECT count(*) FROM dead_letters d WHERE d.key = n.key) AS dead_letters
                   FROM notifications n JOIN states USING (key)"""
            )
        }
        in_dlq = {message.message_id for message in self.system.queues.browse("dlq")}
        balance = Balance(accepted=len(self.accepted))
        for each in self.accepted:
            self._compare(balance, each, rows.get(each), calls[each], each in in_dlq)
        for client in self._other_clients:
            client.compare(balance, self._is_excused)
        return balance

    def _is_excused(self, call, open_for=0):
        return any(start - open_for <= call.at <= end for start, end in self._excuses)

    def _compare(self, balance, notification_id, row, calls, in_dlq):
        status, replies = KINDS[kind_of(notification_id)]
        replies = {
            path: [429] * self.noisy.refusals[notification_id] + each for path, each in replies.items()
        }
        open_for = HANG_SECONDS if kind_of(notification_id) == "hanging" else 0
        if row is None or any(len(calls[path]) < len(expected) for path, expected in replies.items()):
            made = {path: len(each) for path, each in calls.items()}
            balance.lost.append((notification_id, made, row and self._history(notification_id)))
            return
        failed, made = status == "failed", sum(map(len, calls.values()))
        recorded = (
            row["status"],
            row["sent"],
            row["dead_letters"],
            in_dlq,
            row["attempts"] <= made + self._timeouts_allowed,
        )
        if recorded != (status, 0 if failed else len(replies), failed, failed, True):
            balance.misrecorded.append((notification_id, recorded, self._history(notification_id)))
        for path, expected in replies.items():
            repeats = len(calls[path]) - len(expected)
            excusable = sum(self._is_excused(call, open_for) for call in calls[path][:-1])
            balance.repeats += repeats
            if repeats > excusable or len({call.headers["webhook-id"] for call in calls[path]}) > 1:
                balance.unexcused_repeats.append((notification_id, self._history(notification_id)))

    def _history(self, notification_id):
        """What a failure's message needs to explain it."""
        key = self.system.row(notification_id)["key"]
        return {
            table: [dict(row) for row in self.system.sql(f"SELECT * FROM {table} WHERE key = $1", key)]
            for table in ("states", "attempts", "events", "dead_letters")
        }

    @property
    def _timeouts_allowed(self):
        """A frozen process can wake to a call that has timed out before it reached the receiver."""
        return bool(self._excuses)

    def _reply(self, call):
        kind, _, number = call.id.rpartition("-")
        self._new_arrivals += kind == "plain" and int(number) >= self._first_new
        if kind == "flaky" and call.id not in self._flaked:
            self._flaked.add(call.id)
            return 500
        return KINDS[kind][1][call.path.partition("?")[0]][-1]

    def _next_body(self):
        size = 20 if self._random.random() < 0.02 else 1
        self._offered += size
        return [self._next_notification() for _ in range(size)]

    def _next_notification(self):
        [kind] = self._random.choices(list(self._mix), list(self._mix.values()))
        number = next(self._numbers)
        return {
            "id": f"{kind}-{number}",
            # A URL that has answered 410 is suppressed, so each of those needs its own.
            "contacts": [
                self.receiver.contact(path + f"?{number}" * (kind == "gone")) for path in KINDS[kind][1]
            ],
            "message": "Under load",
            "isImmediate": kind == "immediate",
            "strategy": "send_to_all_available",
        }

    async def _run(self):
        def session_of(key):
            headers = {"Authorization": f"Bearer {key}"}
            return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(60))

        async def run_other(client):
            async with session_of(client.key) as session:
                await client.run(session, self._gateway_url, lambda: self._stopping)

        async with session_of(API_KEY) as session, session_of(self.noisy.key) as noisy:
            await asyncio.gather(
                *map(run_other, self._other_clients),
                self._noisy_client(noisy),
                *(self._client(session) for _ in range(self._clients)),
            )

    async def _noisy_client(self, session):
        arrays, due = self.noisy.arrays(), 0
        while not self._stopping:
            if time.monotonic() >= due:
                # The faults wait for, and time, only the other client's exchanges.
                await self._post_until_accepted(session, next(arrays), exchanges=[])
                due = time.monotonic() + 1
            await asyncio.sleep(0.1)

    async def _client(self, session):
        while not self._stopping:
            await self._post_until_accepted(session, self._next_body(), self.exchanges)
            await asyncio.sleep(self._pace * self._clients * self._random.uniform(0.5, 2))

    def _gateway_url(self):
        return self._random.choice(
            [each for each in self.system.services if each.name.startswith("gateway")]
        ).url

    async def _post_until_accepted(self, session, items, exchanges):
        while items := await self._post(session, items, exchanges):  # noqa: ASYNC110 - a pause between tries
            await asyncio.sleep(0.2)

    async def _post(self, session, items, exchanges):
        """Returns the items that were not accepted."""
        started, code, results = time.monotonic(), None, []
        try:
            async with session.post(
                f"{self._gateway_url()}/notifications", json=items if items[1:] else items[0]
            ) as reply:
                body = await reply.json(content_type=None)
                code, results = reply.status, body.get("results", [{"code": reply.status, **body}])
        except aiohttp.ClientError, TimeoutError:
            pass
        exchanges.append(Exchange(started, time.monotonic() - started, code))
        # A 424 answers a repeated POST whose first answer was lost, after its notification has failed.
        self.accepted |= {result["id"] for result in results if result["code"] in (200, 202, 424)}
        return [item for item in items if item["id"] not in self.accepted]
