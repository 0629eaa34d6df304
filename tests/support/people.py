"""A system with every channel that the tests of recipients need, and short ways to call its API."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.providers import FcmStandIn
from tests.support.system import System
from tests.support.waiting import eventually

PUBLIC_URL = "https://notify.example.com"


def unique(prefix="u"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def email(address=None):
    return {"type": "email", "value": address or f"{unique()}@example.com"}


def quiet_now():
    """Quiet hours that began an hour ago in UTC, and end in two."""
    start, end = (datetime.now(UTC) + timedelta(hours=hours) for hours in (-1, 2))
    return {"from": f"{start:%H:%M}", "until": f"{end:%H:%M}"}


class People:
    """Acts as one client: the default one, or that of `headers`."""

    def __init__(self, system, headers=None):
        self.system, self.headers = system, headers

    def request(self, method, path, body=None, **params):
        return self.system.api.request(method, path, json=body, params=params, headers=self.headers)

    def call(self, method, path, body=None, **params):
        reply = self.request(method, path, body, **params)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def add(self, *contacts, **fields):
        """Returns the new recipient's id."""
        return self.call("PUT", f"/recipients/{unique()}", {"contacts": contacts, **fields})["id"]

    def topic(self, people):
        """Saves these recipients, and returns the name of a new topic of them."""
        name = unique("topic")
        for start in range(0, len(people), 1000):
            self.call("POST", "/recipients", page := people[start : start + 1000])
            self.call("POST", f"/topics/{name}/recipients", [person["id"] for person in page])
        return name

    def category(self, **rules):
        return self.call("PUT", f"/categories/{unique('category')}", rules)["name"]

    def template(self, **parts):
        return self.call("PUT", f"/templates/{unique('template')}", parts)["name"]

    def send(self, to, **fields):
        content = {} if fields.keys() & {"template", "html", "type"} else {"message": "Hello"}
        return self.call("POST", "/notifications", {"to": to, **content, **fields})["id"]

    def get(self, sent):
        return self.call("GET", f"/notifications/{sent}")

    def inbox(self, person):
        """The messages of their items, oldest first."""
        query = "SELECT message FROM inbox_items JOIN recipients r ON r.key = inbox WHERE r.id = $1 ORDER BY number"
        return [row[0] for row in self.system.sql(query, person)]

    def ended(self, sent):
        """The notification, once it has."""

        def detail():
            found = self.get(sent)
            is_live = found["status"] in ("scheduled", "queued", "retrying") or found["nextStepAt"]
            return not is_live and found

        return eventually(detail)

    def finished(self, broadcast):
        return eventually(
            lambda: (found := self.call("GET", f"/broadcasts/{broadcast}"))["state"] == "finished" and found
        )


@pytest.fixture(scope="module")
def fcm():
    with FcmStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def people(servers, smtp, fcm):
    settings = {"smtp_url": smtp.url, "email_from": "Shop <shop@example.com>", "public_url": PUBLIC_URL}
    with System(servers, retry_delays="200ms,400ms", **settings, **fcm.settings) as system:
        yield People(system.start())
