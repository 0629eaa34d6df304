"""Lets plain test functions wait for conditions and use asynchronous clients."""

import asyncio
import threading
import time
from functools import cache

import uvloop


@cache
def _loop():
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def spawn(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop())


def run(coroutine, timeout=120):
    return spawn(coroutine).result(timeout)


def eventually(condition, timeout=45, interval=0.02):
    """Returns the condition's first true value. It asks less often as time passes, to leave the CPU to others."""
    started = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - started) > timeout:
            raise AssertionError(f"still {value!r} after {timeout} s")
        time.sleep(interval * min(10, 1 + 5 * waited))
    return value
