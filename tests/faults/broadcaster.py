"""A client that broadcasts to two overlapping topics, again and again, and knows who must have got each."""

import asyncio
import itertools
from collections import defaultdict

import aiohttp

from tests.support.receiver import Receiver


class Broadcaster:
    def __init__(self, system, people, gap):
        """`people` must be more than one page, so that a fault can come between two."""
        self.key = system.new_client("broadcaster")["Authorization"].removeprefix("Bearer ")
        self.receiver = Receiver()
        self.accepted = []
        self._system, self._gap = system, gap
        self._people = [f"person-{number}" for number in range(people)]

    def enrol(self):
        def post(path, items):
            for start in range(0, len(items), 1000):
                headers = {"Authorization": f"Bearer {self.key}"}
                self._system.api.post(
                    path, json=items[start : start + 1000], headers=headers
                ).raise_for_status()

        post(
            "/recipients",
            [{"id": each, "contacts": [self.receiver.contact(f"/{each}")]} for each in self._people],
        )
        third = len(self._people) // 3
        post("/topics/first/recipients", self._people[: 2 * third])
        post("/topics/second/recipients", self._people[third:])

    async def run(self, session, gateway_url, is_stopping):
        """It repeats a POST, with the same id, until it gets a 2xx."""
        for number in itertools.count():
            body = {
                "id": f"broadcast-{number}",
                "topics": ["first", "second"],
                "message": f"broadcast-{number}",
            }
            while not await self._post(session, gateway_url(), body):  # noqa: ASYNC110 - a pause between tries
                await asyncio.sleep(0.2)
            self.accepted.append(body["id"])
            for _ in range(round(10 * self._gap)):
                if is_stopping():
                    return
                await asyncio.sleep(0.1)

    def compare(self, balance, is_excused):
        """Each person must have one notification of each broadcast. Only a fault excuses a repeat of its call."""
        calls = defaultdict(list)
        for call in self.receiver.calls:
            calls[call.json["message"], call.path[1:]].append(call)
        recorded = dict(
            self._system.sql(
                "SELECT body::json ->> 'broadcast', count(*) FROM notifications JOIN states USING (key)"
                " WHERE client = 'broadcaster' AND status = 'sent' GROUP BY 1"
            )
        )
        for broadcast in self.accepted:
            balance.accepted += len(self._people)
            if recorded.get(broadcast) != len(self._people):
                balance.misrecorded.append((broadcast, recorded.get(broadcast)))
            for person in self._people:
                if not (made := calls[broadcast, person]):
                    balance.lost.append((broadcast, person))
                    continue
                balance.repeats += len(made) - 1
                if len({call.headers["webhook-id"] for call in made}) > 1 or not all(
                    map(is_excused, made[:-1])
                ):
                    balance.unexcused_repeats.append((broadcast, person))

    @staticmethod
    async def _post(session, url, body):
        try:
            async with session.post(f"{url}/broadcasts", json=body) as reply:
                return reply.status == 202
        except aiohttp.ClientError, TimeoutError:
            return False
