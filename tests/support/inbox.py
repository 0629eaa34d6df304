"""A recipient's browser: the calls that their token opens, and their stream of events."""

import json
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from tests.support.people import unique


class Event(NamedTuple):
    name: str | None
    id: int | None
    data: dict


class EventStream:
    """It reads from its socket only when asked for an event."""

    def __init__(self, url, headers=(), **params):
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=45)
        self._connection.request("GET", f"/me/inbox/stream?{urlencode(params)}", headers=dict(headers))
        self.reply = self._connection.getresponse()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reply.close()
        self._connection.close()

    def __iter__(self):
        return self

    def __next__(self):
        assert self.reply.status == 200, self.reply.read()
        fields = {}
        while line := self.reply.readline():
            name, _, value = line.removesuffix(b"\n").decode().partition(": ")
            fields[name] = value
            if line == b"\n" and "data" in fields:
                return Event(
                    fields.get("event"), fields.get("id") and int(fields["id"]), json.loads(fields["data"])
                )
        raise StopIteration

    def items(self, count):
        new_items = (event for event in self if event.name is None)
        return [next(new_items) for _ in range(count)]


class Owner:
    def __init__(self, people, *contacts):
        self.people, self.system = people, people.system
        self.id = people.add(*contacts)
        self.token = people.call("POST", f"/recipients/{self.id}/token")["token"]

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"}

    def notification(self, **fields):
        return {"id": unique("n"), "to": self.id, "channels": ["inbox"], "message": "Hello", **fields}

    def send(self, **fields):
        """Returns its id, once it is in the inbox."""
        return self.people.call("POST", "/notifications", self.notification(isImmediate=True, **fields))["id"]

    def send_many(self, count, **fields):
        """Through a worker. Returns their ids."""
        items = [self.notification(**fields) for _ in range(count)]
        self.people.call("POST", "/notifications", items)
        return [item["id"] for item in items]

    def request(self, method, item="", body=None, **params):
        path = f"/me/inbox/{quote(item, safe='')}".removesuffix("/")
        return self.system.api.request(method, path, json=body, params=params, headers=self.headers)

    def page(self, **params):
        return self.request("GET", **params).raise_for_status().json()

    def pages(self, **params):
        pages = [self.page(**params)]
        while cursor := pages[-1]["nextCursor"]:
            pages.append(self.page(**params, cursor=cursor))
        return [page["items"] for page in pages]

    def change(self, item="", **body):
        return self.request("PATCH", item, body).raise_for_status().json()

    def stream(self, gateway=None, after=None):
        resumed = {} if after is None else {"Last-Event-ID": after}
        return EventStream((gateway or self.system.gateway).url, self.headers | resumed)
