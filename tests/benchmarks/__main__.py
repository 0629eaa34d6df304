"""Races Tidings against FastStream, Celery, Dramatiq and Postfix, end to end, on real RabbitMQ and PostgreSQL.

The report goes to stdout and progress to stderr. The exit code is 1 if Tidings lost or doubled a
notification, or if a run broke off.
"""

import argparse
import resource
import sys
import tempfile
from dataclasses import replace
from math import ceil
from pathlib import Path
from statistics import median
from time import perf_counter

import uvloop

from tests.benchmarks import postfix, report
from tests.benchmarks.contestants import CONTESTANTS, POSTFIX, TIDINGS, tidings_at
from tests.benchmarks.load import RunError
from tests.benchmarks.run import Result, run_once
from tests.benchmarks.scenarios import GROUPS, SCENARIOS
from tests.benchmarks.servers import running_servers

TELEGRAM_LIMIT = 4096


def setting(text):
    name, value = text.split("=", 1)
    return name.upper().removeprefix("TIDINGS_"), value


def read_options():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--scenario",
        nargs="+",
        choices=[*SCENARIOS, *GROUPS],
        default=["webhook"],
        help="or groups; default: webhook",
    )
    add("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS), help="default: everyone")
    add("--against", type=tidings_at, metavar="COMMIT", help="also run Tidings as it was at this commit")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--count", type=int, default=10_000, help="notifications in a run; default: %(default)s")
    add("--scale", type=float, default=1, help="multiplies the size of a scenario that has its own")
    add("--size", type=int, default=100, help="bytes in a message; default: %(default)s")
    add("--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="a setting of Tidings")
    add("--timeout", type=int, default=60, help="seconds without a receipt until the rest count as lost")
    add("--patience", type=int, default=10, help="seconds to wait for the last sample; default: %(default)s")
    add("--logs", type=Path, help="a directory for each process's latest log; default: a new temporary one")
    add(
        "--profile",
        metavar="COMMAND",
        help="run beside the gateway and the worker while they are timed, then interrupted, such as"
        " 'py-spy record --pid {pid} --output /tmp/{name}-{role}.svg'",
    )
    options = parser.parse_args()
    options.scenario = [title for name in options.scenario for title in GROUPS.get(name, [name])]
    wanted = {TIDINGS.name}.union(*(SCENARIOS[title].peers for title in options.scenario))
    options.only = [name for name in options.only if name in wanted]
    if POSTFIX.name in options.only and not postfix.available():
        print(postfix.HOW_TO_GET, file=sys.stderr)
        options.only.remove(POSTFIX.name)
    if options.scale <= 0:
        parser.error("--scale must be above 0")
    if min(options.rounds, options.count) < 1 or options.size < 20:
        parser.error("--rounds and --count start at 1, and --size at 20")
    if "telegram" in options.scenario and options.size > TELEGRAM_LIMIT:
        parser.error(
            f"the telegram scenario takes a --size of at most {TELEGRAM_LIMIT}, which is one message"
        )
    options.logs = (options.logs or Path(tempfile.mkdtemp(prefix="tidings-benchmark-logs-"))).resolve()
    options.logs.mkdir(parents=True, exist_ok=True)
    return options


async def race(title, options, servers, rates):
    """Runs one scenario and prints its table. False if Tidings lost or doubled anything."""
    scenario = replace(SCENARIOS[title], rows=ceil(SCENARIOS[title].rows * options.scale))
    contestants = [CONTESTANTS[name] for name in options.only if name in (TIDINGS.name, *scenario.peers)]
    contestants += [options.against] if options.against else []
    results = {contestant.name: [] for contestant in contestants}
    for round_number in range(1, options.rounds + 1):
        # In alternating order, so that the machine's drift favours nobody.
        for contestant in contestants if round_number % 2 else contestants[::-1]:
            print(f"{title}, round {round_number}, {contestant.name}: ", end="", file=sys.stderr, flush=True)
            started = perf_counter()
            result = await run_once(scenario, contestant, options, servers)
            print(report.progress(result, perf_counter() - started), file=sys.stderr)
            results[contestant.name].append(result)
    if results:
        rates[title] = median(result.rate or 0 for result in results.get(TIDINGS.name) or [Result(0, None)])
        baseline = (scenario.baseline, rates[scenario.baseline]) if rates.get(scenario.baseline) else None
        description = scenario.description.format(count=options.count, rows=scenario.rows)
        print(report.section(title, description, results, baseline, scenario.target), flush=True)
    return not any(result.lost or result.doubled for result in results.get(TIDINGS.name, []))


async def race_all(options, servers):
    print(report.preamble(options, await servers.versions()), flush=True)
    clean, rates = True, {}
    for title in options.scenario:
        try:
            clean &= await race(title, options, servers, rates)
        except RunError as error:
            print(f"broke off: {error}", file=sys.stderr)
            clean = False
    return clean


def main():
    options = read_options()
    print(f"Logs are in {options.logs}", file=sys.stderr)
    # Many systems allow 1,024 open files, which the connections to 1,000 receivers can exceed.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))
    with running_servers() as servers:
        return 0 if uvloop.run(race_all(options, servers)) else 1


if __name__ == "__main__":
    sys.exit(main())
