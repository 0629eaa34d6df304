"""CPU time and memory of processes, each with its descendants."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import process_time

import psutil

from tidings.local.tree import members

LOAD = "load"
WEIGHED = ("gateway", "worker")


@dataclass
class Usage:
    cpu_seconds: dict = field(default_factory=dict)
    peak_bytes: dict = field(default_factory=dict)


def family(pid):
    return members(psutil.Process(pid))


def total(processes, read):
    amount = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            amount += read(process)
    return amount


def peak_megabytes(pid):
    """The kernel's own record for one process, which misses no short peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def cpu_seconds(pids):
    # The first four times include children that have ended, such as PostgreSQL's closed connections.
    return {name: total(family(pid), lambda each: sum(each.cpu_times()[:4])) for name, pid in pids.items()}


@asynccontextmanager
async def metered(pids):
    """Yields a Usage of the named processes and of this one, complete when the block ends."""
    usage = Usage()
    families = {name: family(pids[name]) for name in WEIGHED if name in pids}

    async def keep_weighing():
        while True:
            for name, processes in families.items():
                resident = total(processes, lambda each: each.memory_info().rss)
                usage.peak_bytes[name] = max(resident, usage.peak_bytes.get(name, 0))
            await asyncio.sleep(0.2)

    before = cpu_seconds(pids)
    own_before = process_time()
    weighing = asyncio.create_task(keep_weighing())
    try:
        yield usage
    finally:
        weighing.cancel()
    usage.cpu_seconds[LOAD] = process_time() - own_before
    usage.cpu_seconds |= {name: seconds - before[name] for name, seconds in cpu_seconds(pids).items()}
