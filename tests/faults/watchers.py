"""A client whose people get digests, escalations and inbox items, and that knows what each must have got."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress

import aiohttp

from tests.support.receiver import Receiver
from tests.support.waiting import eventually

STEPS = {"channels": ["inbox", "webhook"], "strategy": "send_until_seen", "escalateAfter": "300ms"}
#: `seen` is marked as seen at about the time of its second step.
CATEGORIES = {
    "digest": {"digest": {"window": "1s"}},
    "inbox": {"channels": ["inbox"]},
    "steps": STEPS,
    "seen": STEPS,
}
WEIGHTS = (6, 2, 1, 1)


class Watchers:
    def __init__(self, system, per_second, seed):
        self.key = system.new_client("watchers")["Authorization"].removeprefix("Bearer ")
        self.receiver = Receiver()
        self._system, self._gap, self._random = system, 1 / per_second, random.Random(seed)
        self._people = [f"watcher-{number}" for number in range(1 + per_second // 10)]
        self._accepted, self._seen_at = [], {}
        #: The ids that the first person's stream has given.
        self._streamed = []

    def enrol(self):
        for name, rules in CATEGORIES.items():
            self._call("PUT", f"/categories/{name}", rules)
        self._call(
            "POST",
            "/recipients",
            [{"id": each, "contacts": [self.receiver.contact()]} for each in self._people],
        )
        self._token = self._call("POST", f"/recipients/{self._people[0]}/token")["token"]

    async def run(self, session, gateway_url, is_stopping):
        self._gateway_url = gateway_url
        self._stream = asyncio.create_task(self._follow_stream())
        async with asyncio.TaskGroup() as tasks:
            for number in itertools.count():
                if is_stopping():
                    return
                [kind] = self._random.choices(list(CATEGORIES), WEIGHTS)
                body = {"id": f"{kind}-{number}", "to": self._random.choice(self._people), "category": kind}
                await self._post(session, "/notifications", body | {"message": "Under load"})
                self._accepted.append(body["id"])
                if kind == "seen":
                    tasks.create_task(self._see(session, body["id"], self._random.uniform(0.1, 0.7)))
                await asyncio.sleep(self._gap)

    def close(self):
        self._stream.get_loop().call_soon_threadsafe(self._stream.cancel)

    def compare(self, balance, is_excused):
        calls = defaultdict(list)
        for call in self.receiver.calls:
            for item in (call.json["data"] or {}).get("items", [call.json]):
                calls[item["id"]].append(call)
        sql = self._system.sql
        statuses = dict(
            sql("SELECT id, status FROM notifications JOIN states USING (key) WHERE client = 'watchers'")
        )
        items = Counter(row[0] for row in sql("SELECT id FROM inbox_items"))
        balance.accepted += len(self._accepted)
        for each in self._accepted:
            kind, made = each.partition("-")[0], calls[each]
            # One that is seen before its first step is cancelled.
            is_sent = kind != "seen" or statuses.get(each) != "cancelled"
            if is_sent and (items[each] != (kind != "digest") or (kind in ("digest", "steps") and not made)):
                balance.lost.append((each, items[each], len(made)))
            is_late = any(
                call.at > self._seen_at[each] and not is_excused(call) for call in made if kind == "seen"
            )
            if is_late or (is_sent and statuses.get(each) != "sent") or (kind == "inbox" and made):
                balance.misrecorded.append((each, statuses.get(each), len(made)))
            balance.repeats += len(made[1:])
            if len({call.headers["webhook-id"] for call in made}) > 1 or not all(map(is_excused, made[:-1])):
                balance.unexcused_repeats.append((each, len(made)))
        balance.misrecorded += sql(
            "SELECT key, unread FROM inboxes i WHERE unread <> (SELECT count(*) FROM inbox_items WHERE inbox = i.key)"
        )
        query = "SELECT i.id FROM inbox_items i JOIN recipients r ON r.key = inbox WHERE r.id = $1 ORDER BY number"
        stored = [row[0] for row in sql(query, self._people[0])]
        with suppress(AssertionError):
            eventually(lambda: len(self._streamed) >= len(stored))
        if self._streamed != stored:
            balance.lost.append(("stream", len(self._streamed), len(stored)))

    def _call(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.key}"}
        return self._system.api.request(method, path, json=body, headers=headers).raise_for_status().json()

    async def _see(self, session, notification_id, delay):
        await asyncio.sleep(delay)
        await self._post(session, f"/notifications/{notification_id}/seen")
        self._seen_at[notification_id] = time.monotonic()

    async def _post(self, session, path, body=None):
        """Repeats it until it gets a 2xx."""
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.post(self._gateway_url() + path, json=body) as reply:
                    if reply.ok:
                        return
            await asyncio.sleep(0.2)

    async def _follow_stream(self):
        """As a browser does, but from any gateway."""
        last_id = "0"
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=60)) as session:
            while True:
                url = f"{self._gateway_url()}/me/inbox/stream?token={self._token}"
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with session.get(url, headers={"Last-Event-ID": last_id}) as reply:
                        while (event := await reply.content.readuntil(b"\n\n")).endswith(b"\n\n"):
                            fields = dict(line.partition(": ")[::2] for line in event.decode().split("\n"))
                            last_id = fields.get("id", last_id)
                            if "data" in fields and "event" not in fields:
                                self._streamed.append(json.loads(fields["data"])["id"])
                await asyncio.sleep(0.2)
