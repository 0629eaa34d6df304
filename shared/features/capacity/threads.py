"""Runs long Python code beside the event loop. One long call into C holds the GIL, so it needs a process."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

#: The event loop waits this long for the GIL at each of its callbacks. Python's default is 5 ms.
_SWITCH_INTERVAL = 0.0002


_threads = ThreadPoolExecutor(2, "long-work", sys.setswitchinterval, (_SWITCH_INTERVAL,))
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def in_thread[**Arguments, Result](
    client: str, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """A client has one call running or queued at a time, so clients take turns."""
    async with _turns.setdefault(client, asyncio.Lock()):
        return await asyncio.wrap_future(_threads.submit(work, *args, **kwargs))
