"""The search's walk down the indexes finds what a plain filter would."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.db.database import Database
from shared.features.notifications.store import Lookup, Search
from shared.lifecycle.states import Status
from shared.model.keys import created_at, hash_address
from shared.settings import DatabaseSettings
from tests.benchmarks.history import CAMPAIGNS, CLIENTS, fill, person
from tests.support.system import System
from tests.support.waiting import run

ROWS = 1500
_ALL = """
SELECT key::text, id, client, correlation_id, status, replace(address_hashes[1]::text, '-', '') AS address_hash
FROM notifications JOIN states USING (key) ORDER BY notifications.key DESC
"""


@pytest.fixture(scope="module")
def stored(servers):
    with System(servers) as system:
        run(fill(system.database_url, ROWS))
        database = Database(DatabaseSettings(database_url=system.database_url))

        async def lookup():
            return Lookup(database)

        yield run(lookup()), system.sql(_ALL)
        run(database.aclose())


def maybe(*values):
    return st.none() | st.sampled_from(values)


@given(
    equal=st.fixed_dictionaries(
        {
            "client": maybe(*CLIENTS, "nobody"),
            "status": maybe(Status.SENT, Status.FAILED, Status.QUEUED),
            "correlation_id": maybe(CAMPAIGNS[0], "order-1"),
        },
        optional={"id": maybe("notif-9", "notif-313")},
    ),
    people=st.lists(st.sampled_from([0, 14, 27, 2]), max_size=2, unique=True),
    edges=st.tuples(*[st.none() | st.integers(0, ROWS - 1)] * 3),
    limit=st.sampled_from([1, 50, ROWS]),
)
def test_any_mix_of_filters(stored, equal, people, edges, limit):
    lookup, rows = stored
    address_hashes = [hash_address(*person(number)) for number in people]
    first, last, cursor = (None if edge is None else rows[edge]["key"] for edge in edges)
    period = {"since": first and created_at(first), "until": last and created_at(last)}
    expected = [
        row["key"]
        for row in rows
        if all(value in (None, row[name]) for name, value in equal.items())
        and (not address_hashes or row["address_hash"] in address_hashes)
        and (first or "") <= row["key"] < min(last or "z", cursor or "z")
    ]
    found = run(
        lookup.search(
            Search(**equal, **period, address_hashes=address_hashes, before_key=cursor, limit=limit)
        )
    )
    assert [each.key for each in found] == expected[:limit]


@pytest.mark.parametrize(("client", "campaign"), [(None, None), ("billing", None), ("shop", CAMPAIGNS[0])])
def test_counts(stored, client, campaign):
    lookup, rows = stored
    mine = [
        row for row in rows if client in (None, row["client"]) and campaign in (None, row["correlation_id"])
    ]
    assert Counter(run(lookup.counts(client, campaign))) == Counter(row["status"] for row in mine)
