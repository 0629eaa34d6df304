"""How quickly the API and the console answer with many notifications stored: python -m tests.benchmarks.stored"""

import argparse
import asyncio
import math
import re
import sys
from datetime import UTC, datetime, timedelta
from time import perf_counter
from urllib.parse import urlencode

from tests.benchmarks.history import CAMPAIGNS, CLIENTS, DAYS, HOT_CONTACT, TINY_CLIENT, fill, person
from tests.console.visitor import Visitor
from tests.support.servers import Servers
from tests.support.system import System

API_TARGET_MS, CONSOLE_TARGET_MS = 50, 200
#: A slow request is repeated less often, though enough for PostgreSQL to cache its plan.
MAX_CASE_MS = 3000


def searches():
    """Those that share a statement follow each other, so that a plan cached for one is met by the next."""
    old = datetime.now(UTC) - timedelta(days=DAYS - 3)
    period = {"since": old.isoformat(), "until": (old + timedelta(days=1)).isoformat()}
    stamp = f"{round(old.timestamp() * 1000):012x}"
    filters = {
        "newest": {},
        "old period": period,
        "deep cursor": {"cursor": f"{stamp[:8]}-{stamp[8:]}-7000-8000-000000000000"},
        "id": {"id": "notif-7"},
        "rare contact": {"contact": person(42)[1]},
        "hot contact": {"contact": HOT_CONTACT},
        "hot contact, old period": {"contact": HOT_CONTACT, **period},
        "small group": {"correlationId": "order-100"},
        "campaign": {"correlationId": CAMPAIGNS[0]},
        "campaign, rare contact": {"correlationId": CAMPAIGNS[0], "contact": person(42)[1]},
        "campaign, hot contact": {"correlationId": CAMPAIGNS[0], "contact": HOT_CONTACT},
    }
    for name, others in {
        "": {},
        **{name: filters[name] for name in ("old period", "hot contact", "campaign")},
    }.items():
        for status in ("sent", "failed", "expired", "queued"):
            filters[f"{name}, {status}".strip(", ")] = {**others, "status": status}
    for name, query in filters.items():
        for client in ("shop", TINY_CLIENT, ""):
            yield f"{name}; {client or 'all clients'}", {**query, "client": client}
    # The worst case: two wide filters with nothing in common.
    yield "hot contact; a large client that never wrote to it", {"contact": HOT_CONTACT, "client": "billing"}


def cases(system, repeats):
    """(name, method, the paths to take in turn)."""
    for name, query in searches():
        if query["client"]:
            yield f"API list: {name}", "GET", [f"/notifications?{urlencode(query)}"]
        yield f"Console search: {name}", "GET", [f"/console/notifications?{urlencode(query)}"]

    def sample(status):
        found = (
            "SELECT id, client FROM states JOIN notifications USING (key) WHERE status = $1 ORDER BY random()"
        )
        return system.sql(f"{found} LIMIT $2", status, repeats + 1)

    for name, method, status in (("get", "GET", "sent"), ("cancel", "DELETE", "scheduled")):
        yield (
            f"API {name}",
            method,
            [f"/notifications/{id_}?client={client}" for id_, client in sample(status)],
        )
    pages = [f"/console/notification?id={id_}&client={client}" for id_, client in sample("failed")]
    yield "Console notification", "GET", pages
    [(letter,)] = system.sql("SELECT id::text FROM dead_letters ORDER BY id LIMIT 1")
    for path in (
        f"/notifications/counts?client={TINY_CLIENT}",
        "/notifications/counts?client=shop",
        f"/notifications/counts?client=shop&correlationId={CAMPAIGNS[0]}",
        "/notifications/counts?client=shop&correlationId=order-100",
        "/dlq",
        f"/dlq?client={TINY_CLIENT}",
        "/dlq?error=nowhere",
        "/dlq/causes",
        "/console",
        "/console?span=24h",
        f"/console?span=24h&client={TINY_CLIENT}",
        "/console/letters",
        "/console/letters?reason=permanent&channel=webhook&cause=HTTP+410",
        "/console/letters/replay",
        f"/console/letter?id={letter}",
        "/console/suppressions",
        "/console/templates",
        "/console/template?name=welcome",
        "/console/send",
    ):
        yield f"{'Console' if path.startswith('/console') else 'API'} {path}", "GET", [path]


def measure(system, repeats, only):
    """Prints a table, and returns how many cases missed their target."""
    console, missed = Visitor(system.gateway.url).sign_in().http, 0
    print("| Request | p50, ms | p99, ms | |\n|---|--:|--:|---|")
    for name, method, paths in cases(system, repeats):
        if not re.search(only, name):
            continue
        http, target = (system.api, API_TARGET_MS) if name.startswith("API") else (console, CONSOLE_TARGET_MS)
        times = []
        for turn in range(repeats):
            started = perf_counter()
            http.request(method, paths[turn % len(paths)]).raise_for_status()
            times.append((perf_counter() - started) * 1000)
            if turn >= 10 and sum(times) > MAX_CASE_MS:
                break
        p50, p99 = (sorted(times)[math.ceil(len(times) * share) - 1] for share in (0.5, 0.99))
        # Counting reads every row that it counts, and has no target.
        over = p99 > target and "/counts" not in name
        missed += over
        print(f"| {name} | {p50:.0f} | {p99:.0f} | {f'over {target}' if over else ''} |", flush=True)
    return missed


def prepare(system, rows):
    asyncio.run(fill(system.database_url, rows))
    for client in CLIENTS:
        system.cli("clients", "add", client).check_returncode()
    system.launch("gateway").ready()
    system.api.put("/templates/welcome", json={"text": "Welcome to {{ shop }}"}).raise_for_status()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=100, help="of each request, one at a time")
    parser.add_argument("--only", default="", help="a regular expression for the requests' names")
    options = parser.parse_args()
    with Servers() as servers, System(servers) as system:
        print(f"Storing {options.rows:,} notifications", file=sys.stderr)
        prepare(system, options.rows)
        missed = measure(system, options.repeats, options.only)
    sys.exit(f"{missed} missed their target" if missed else 0)


if __name__ == "__main__":
    main()
