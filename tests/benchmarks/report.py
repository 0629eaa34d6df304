"""The report, in Markdown."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from math import ceil, inf
from pathlib import Path
from statistics import median

import psutil

from tests.benchmarks import ntfy
from tests.benchmarks.contestants import NTFY, POSTFIX, TIDINGS
from tests.benchmarks.postfix import postconf
from tests.benchmarks.trials import WARM_UP
from tests.benchmarks.usage import LOAD

PROCESSES = ("gateway", "worker", "Postfix", "RabbitMQ", "PostgreSQL", LOAD)
LATE = "late"
PERCENTILES = {"p50": 0.5, "p99": 0.99, "max": 1.0}


def processor():
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def version_of(name):
    if name == NTFY.name:
        return ntfy.VERSION
    return postconf("mail_version") if name == POSTFIX.name else version(name)


def preamble(options, server_versions):
    versions = {"Python": platform.python_version(), **server_versions}
    versions |= {name: version_of(name) for name in options.only}
    changes = ", ".join(f"`TIDINGS_{name}={value}`" for name, value in options.set)
    return (
        f"{processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB,"
        f" {platform.system()}. {', '.join(map(' '.join, versions.items()))}.\n\n"
        f"Messages of {options.size:,} bytes. Tidings runs one gateway and one worker with"
        f" {changes or 'default settings'}. Each figure is the median of {options.rounds} interleaved"
        f" round(s), except lost and doubled, which are totals. A warm-up of up to {WARM_UP:,} is not timed. Rates"
        " run from the first POST to the last receipt. µs is CPU time per notification, and MB is peak"
        f' resident memory; "{LOAD}" is the load generator with the receivers. "{LATE}" means that the run'
        f" stopped waiting: for a sample, {options.patience} s after the last was posted.\n"
    )


def percentile(values, share):
    return sorted(values)[ceil(share * len(values)) - 1] if values else inf


def figure(value):
    return LATE if value == inf else f"{value:,.1f}".removesuffix(".0")


def speed_cells(results, yardstick):
    """`yardstick` is the name and the rate of what to compare with, or None."""
    if results[0].rate is None and results[0].delays is None:
        return {}
    if results[0].rate is None:
        return {
            f"{name} ms": figure(median(percentile(result.delays, share) for result in results) * 1000)
            for name, share in PERCENTILES.items()
        }
    rates = [result.rate for result in results]
    return {
        "per second": f"{median(rates):,.0f}",
        "range": f"{min(rates):,.0f} to {max(rates):,.0f}",
    } | ({f"× {yardstick[0]}": f"{median(rates) / yardstick[1]:.2f}"} if yardstick else {})


def row(name, results, yardstick, target):
    cells = {"": name, **speed_cells(results, yardstick)}
    cells |= {title: figure(median(result.extra[title] for result in results)) for title in results[0].extra}
    if target:
        cells["target"] = target if name.startswith(TIDINGS.name) else ""
    for process in PROCESSES if results[0].count else ():
        if process not in results[0].usage.cpu_seconds:
            continue
        seconds = median(result.usage.cpu_seconds[process] / result.count for result in results)
        cells[f"{process} µs"] = f"{seconds * 1e6:,.0f}"
    for process in results[0].usage.peak_bytes:
        cells[f"{process} MB"] = f"{median(result.usage.peak_bytes[process] for result in results) / 1e6:.0f}"
    cells["lost"] = str(sum(result.lost for result in results))
    cells["doubled"] = str(sum(result.doubled for result in results))
    return cells


def section(title, description, results_by_name, baseline, target):
    peers = [results for name, results in results_by_name.items() if not name.startswith(TIDINGS.name)]
    fastest_peer = max((median(result.rate or 0 for result in results) for results in peers), default=0)
    yardstick = ("fastest peer", fastest_peer) if fastest_peer else baseline
    rows = [row(name, results, yardstick, target) for name, results in results_by_name.items()]
    headings = list(dict.fromkeys(heading for cells in rows for heading in cells))
    lines = [headings, ["---", *["---:"] * (len(headings) - 1)]]
    lines += [[cells.get(heading, "") for heading in headings] for cells in rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"### {title}\n\n{description}\n\n{table}"


def progress(result, seconds):
    heading, value = next(iter(speed_cells([result], None).items()), ("", "done"))
    return f"{f'{value} {heading}'.strip()}, {result.lost} lost, {result.doubled} doubled, in {seconds:.0f} s"
