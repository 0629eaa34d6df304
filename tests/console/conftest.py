import uuid

import pytest

from shared.features.clients.access import hash_key
from tests.console.visitor import Visitor


@pytest.fixture
def anonymous(system):
    with Visitor(system.gateway.url) as visitor:
        yield visitor


@pytest.fixture
def operator(system):
    with Visitor(system.gateway.url) as visitor:
        yield visitor.sign_in()


@pytest.fixture
def client(system):
    """Signed in with the key of a new client, which it knows as `name` and `key`."""
    with Visitor(system.gateway.url) as visitor:
        visitor.name, visitor.key = f"shop-{uuid.uuid4().hex[:8]}", f"tk_{uuid.uuid4().hex}"
        system.sql("INSERT INTO clients (name) VALUES ($1)", visitor.name)
        system.sql(
            "INSERT INTO client_keys (key_hash, client) VALUES ($1, $2)",
            hash_key(visitor.key),
            visitor.name,
        )
        yield visitor.sign_in(visitor.key)
