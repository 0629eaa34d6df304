"""Sets up and reads suppressions."""

import uuid
from datetime import UTC, datetime

from shared.channels.links import OptOut
from shared.model.keys import derived_key, hash_address
from tests.support.links import unsubscribe_token
from tests.support.system import SECRET_KEY


class Shop:
    """A new client's suppressions."""

    def __init__(self, system):
        self.system, self.name = system, f"shop-{uuid.uuid4().hex[:8]}"
        system.sql("INSERT INTO clients (name) VALUES ($1)", self.name)

    def call(self, method, json=None, **query):
        return self.system.api.request(
            method, "/suppressions", params={"client": self.name, **query}, json=json
        )

    def add(self, value, **fields):
        kind = "email" if "://" not in value else "webhook"
        return self.call("POST", {"type": kind, "value": value, **fields}).raise_for_status().json()

    def store(self, value, reason="dead-contact", day=1, channel="email", detail=""):
        """As if it was added on that day of January 2026."""
        key = derived_key(datetime(2026, 1, day, tzinfo=UTC), self.name + value)
        self.system.sql(
            "INSERT INTO suppressions (id, client, address_hash, category, channel, address, reason, detail)"
            " VALUES ($1, $2, $3, '', $4, $5, $6, $7)",
            *(key, self.name, hash_address(channel, value), channel, value, reason, detail),
        )
        return key

    def unsubscribe(self, address, category="offers"):
        token = unsubscribe_token([SECRET_KEY], OptOut(self.name, category, address))
        return self.system.api.post(f"/unsubscribe/{token}").raise_for_status()

    def items(self, **query):
        return self.call("GET", **query).raise_for_status().json()["items"]

    def values(self, **query):
        return sorted(item["value"] for item in self.items(**query))

    def lift(self, **query):
        return self.call("DELETE", **query).raise_for_status().json()
