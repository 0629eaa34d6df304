"""The long form of the fault suite: `uv run python -m tests.faults`. Exits with 1 if the promise was broken."""

import argparse
import gc
import random
import sys
import time
from collections import Counter, defaultdict

from tests.faults import faults
from tests.faults.cluster import cluster, lose_leader
from tests.faults.ledger import Ledger
from tests.support.servers import Servers
from tests.support.system import System

SETTINGS = {"retry_delays": "1s,2s"}
LIMITS = {
    "work resumed after a kill": 20,
    "work resumed after a freeze": 20,
    "exit after SIGTERM": 15,
    "slowest reply without the broker": 1,
    "delivery resumed after the broker's return": 10,
    # A new notification waits behind its flow's backlog from the outage, which gets a third of the turns.
    "caught up after the broker's return": 30,
    "delivery resumed after the loss of a leader": 10,
    "slowest reply without the database": 5,
    "delivery resumed after the database's return": 10,
    "caught up after the database's return": 10,
}


class Record:
    def __init__(self):
        self.counts, self.worst, self.balances = Counter(), defaultdict(float), []

    def inflict(self, fault, *arguments):
        started = time.monotonic()
        timed = fault(*arguments)
        self.counts[fault.__name__] += 1
        for name, seconds in timed.items():
            self.worst[name] = max(self.worst[name], seconds)
        rounded = {name: round(seconds, 1) for name, seconds in timed.items()}
        print(
            f"{self.counts.total():3} {fault.__name__} ({time.monotonic() - started:.0f} s) {rounded}",
            flush=True,
        )

    def report(self):
        print(f"\n{self.counts.total()} faults: {dict(self.counts)}")
        for balance in self.balances:
            print(balance)
        print("\n| Measure | Worst | Limit |\n|---|---|---|")
        for name, limit in LIMITS.items():
            print(f"| {name} | {self.worst[name]:.1f} s | {limit} s |")
        return all(each.sound for each in self.balances) and all(
            self.worst[name] <= LIMITS[name] for name in LIMITS
        )


def on_one_node(servers, options, record):
    chance = random.Random(options.seed)
    kinds = faults.PROCESS_FAULTS + faults.BROKER_FAULTS + faults.DATABASE_FAULTS
    with (
        System(servers, **SETTINGS) as system,
        Ledger(
            faults.deploy(system), per_second=options.rate, seed=options.seed, broadcast_to=4000
        ) as ledger,
    ):
        while record.counts.total() < options.faults or len(ledger.accepted) < options.notifications:
            # The first round's outages outlast the heartbeats, so that connections are given up too.
            ledger.outage_length = 300 if record.counts["freeze_broker"] else 15 * options.rate
            for fault in chance.sample(kinds, len(kinds)):
                record.inflict(fault, ledger, chance)
                ledger.wait_for_progress(count=chance.randrange(1, 300))
        record.balances.append(ledger.balance())


def on_three_nodes(servers, options, record):
    with (
        cluster(servers.directory / "cluster") as nodes,
        System(servers, amqp_url=",".join(node.url for node in nodes), **SETTINGS) as system,
        Ledger(faults.deploy(system), seed=options.seed) as ledger,
    ):
        for _ in range(3):
            record.inflict(lose_leader, ledger, nodes)
        record.balances.append(ledger.balance())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notifications", type=int, default=100_000, help="at least so many")
    parser.add_argument("--faults", type=int, default=50, help="at least so many")
    parser.add_argument("--rate", type=int, default=500, help="requests a second, roughly")
    parser.add_argument("--seed", type=int, default=1)
    # A full collection of the ledger would stall the receivers and the timed requests for seconds.
    gc.set_threshold(50_000, 20, 10_000)
    options, record = parser.parse_args(), Record()
    with Servers() as servers:
        on_three_nodes(servers, options, record)
        on_one_node(servers, options, record)
    sys.exit(0 if record.report() else 1)


main()
