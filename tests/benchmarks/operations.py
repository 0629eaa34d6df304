"""Times the operator's work on large backlogs: `uv run python -m tests.benchmarks.operations`."""

import argparse
import json
import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import psutil

from tests.benchmarks import history
from tests.support.receiver import Receiver
from tests.support.servers import Servers
from tests.support.system import System, notification
from tests.support.waiting import eventually, run

LARGE = 100_000
FAIL_ALL = """
WITH failed AS (UPDATE states SET status = 'failed', phase = 'done', due_at = NULL, previous_state = NULL RETURNING key)
INSERT INTO dead_letters (id, key, reason, lane, client, message_id, channel, error, retry_count)
SELECT key, key, 'retries-exhausted', lane, client, id, 'webhook', 'HTTP 503', 2
FROM failed JOIN notifications USING (key)
"""


def report(what, figure):
    print(f"| {what} | {figure} |", flush=True)


def timed(what, action):
    started = time.perf_counter()
    result = action()
    report(what, f"{time.perf_counter() - started:.2f} s")
    return result


def command(system, what, *arguments, **settings):
    started, peak = time.perf_counter(), 0
    with (system.directory / "output").open("w+") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "tidings", *arguments], env=system.environment(**settings), stdout=output
        )
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
        report(what, f"{time.perf_counter() - started:.1f} s, {peak / 1e6:.0f} MB")
        output.seek(0)
        return output.read()


def campaign(servers, receiver, count):
    with System(servers) as system:
        system.start()
        fields = {"correlationId": "sale", "sendAt": "2100-01-01T00:00:00Z"}
        timed(
            f"Schedule {count:,} in arrays, from one client",
            lambda: system.send_many(receiver.contact(), count, **fields),
        )
        timed(
            "Count them",
            lambda: system.api.get("/notifications/counts?correlationId=sale").raise_for_status(),
        )
        stopped = timed("Cancel them", lambda: system.api.delete("/notifications?correlationId=sale").json())
        assert stopped["cancelled"] == count
        command(system, "`tidings export` of them", "export")

        system.sql(FAIL_ALL)
        system.queues.publish("notifications", *[b"invalid"] * (count // 100))
        letters = count + count // 100
        eventually(lambda: system.queues.depth("dlq") == letters, timeout=300, interval=0.5)
        system.workers[0].stop()
        timed(
            f"`GET /dlq/causes` of {letters:,} dead letters",
            lambda: system.api.get("/dlq/causes").raise_for_status(),
        )
        command(system, "`tidings dlq replay --all`, until `dlq` agrees", "dlq", "replay", "--all", "--yes")
        assert (system.queues.depth("dlq"), system.queues.depth("notifications")) == (count // 100, 0)
        assert system.count("states WHERE status = 'queued'") == count


def from_a_file(servers, receiver, count):
    with System(servers) as system:
        path = system.start(workers=0).directory / "campaign.jsonl"
        lines = (
            json.dumps({"contacts": [receiver.contact()], "message": f"Offer {n}"}) for n in range(count)
        )
        path.write_text("\n".join(lines))
        for what in (f"`tidings send --file` of {count:,}", "The same again, which sends nothing"):
            command(system, what, "send", "--file", str(path), url=system.gateway.url)
        assert system.count("notifications") == count


def people_file(path, count, *, with_ids):
    """Seven in ten are at a few large mail hosts, and the rest at one of 200,000 companies."""
    chance = random.Random(0)
    syllables = [first + second for first in "bdgklmnprstv" for second in "aeiou"]
    with path.open("w", encoding="utf-8") as file:
        file.write(f"{'id' if with_ids else 'Number'},Name,E-Mail,Language,Plan\n")
        # In no order of id, as an index would like them.
        for number in (n * 7_368_787 % 10_000_019 for n in range(count)):
            first, last = ("".join(chance.choices(syllables, k=length)) for length in (2, 3))
            name = f"{first} {last}{chance.choice(['', '', 'n', 'ño', 'ček'])}".title()
            host = (
                f"mail{chance.randrange(20)}" if chance.random() < 0.7 else f"firm{chance.randrange(200_000)}"
            )
            language, plan = chance.choice(["en", "en-GB", "de", "pt_BR"]), chance.choice(["free", "pro"])
            file.write(f"user-{number},{name},{first}.{last}{number}@{host}.example.com,{language},{plan}\n")
    return str(path)


def recipients(servers, count):
    email = {"smtp_url": "smtp://127.0.0.1", "email_from": "shop@example.com"}  # nothing is sent
    for with_ids in (True, False):
        with System(servers, **email) as system:
            path = people_file(system.directory / "people.csv", count, with_ids=with_ids)
            first = f"`tidings recipients import` of {count:,} {'with' if with_ids else 'without'} ids, into a topic"
            for what in (first, "The same again, which changes nothing"):
                command(system, what, "recipients", "import", path, "--topic", "news")
            assert system.count("recipients WHERE version = 1") == system.count("topic_members") == count
            if with_ids:
                exported = command(system, "`tidings recipients export` of them", "recipients", "export")
                assert exported.count("\n") == count


def rate_limited(servers, receiver):
    def delay_of(**fields):
        started = time.monotonic()
        sent = system.send(receiver.contact(), **fields)
        return eventually(lambda: receiver.calls_for(sent))[0].at - started

    def published():
        series = 'tidings_published_total{queue="bulk.notifications",result="stored"}'
        return sum(each.metrics().get(series, 0) for each in system.workers)

    with System(servers, lanes="bulk", rate_limits="webhook=100/s") as system:
        system.start(workers=2).send_many(receiver.contact(), LARGE, lane="bulk")
        eventually(lambda: system.queues.depth("bulk.notifications") == 0, timeout=300, interval=0.5)
        time.sleep(3)
        calls, copies, started = len(receiver.calls), published(), time.monotonic()
        time.sleep(10)
        calls, copies, seconds = len(receiver.calls) - calls, published() - copies, time.monotonic() - started
        report(f"{LARGE:,} in a lane behind `webhook=100/s`, two workers", f"{calls / seconds:.1f} a second")
        report("Messages published for each one sent meanwhile", f"{copies / calls:.2f}")
        report(
            "An immediate one behind them, slowest of 5",
            f"{max(delay_of(isImmediate=True) for _ in range(5)):.2f} s",
        )
        report(
            "One in the default lane behind them, slowest of 5", f"{max(delay_of() for _ in range(5)):.2f} s"
        )


def scheduled(servers, receiver):
    with System(servers) as system:
        run(history.fill(system.database_url), timeout=300)
        system.sql("TRUNCATE dead_letters")
        system.sql(
            "UPDATE states SET status = 'scheduled', previous_state = NULL, phase = 'parked',"
            " due_at = now() + interval '7 days'"
        )
        system.start()
        first = datetime.now(UTC) + timedelta(seconds=2)
        times = [first + timedelta(seconds=number / 20) for number in range(100)]
        bodies = [notification(receiver.contact(), sendAt=moment.isoformat()) for moment in times]
        system.post(bodies)
        attempts = [system.wait_for(body["id"], "sent")["attempts"][0] for body in bodies]
        lateness = [
            datetime.fromisoformat(attempt["at"]) - moment
            for attempt, moment in zip(attempts, times, strict=True)
        ]
        report(
            "`sendAt` with 1,000,000 scheduled: the latest of 100",
            f"{max(lateness).total_seconds():.2f} s late",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-import", type=int, metavar="ROWS", help="time only an import of so many rows")
    rows = parser.parse_args().only_import
    print("| Work | Result |\n|---|--:|")
    with Servers() as running, Receiver() as stand_in:
        recipients(running, rows or 1_000_000)
        if rows:
            return
        for size in (1000, LARGE):
            campaign(running, stand_in, size)
            from_a_file(running, stand_in, size)
        rate_limited(running, stand_in)
        scheduled(running, stand_in)


if __name__ == "__main__":
    main()
