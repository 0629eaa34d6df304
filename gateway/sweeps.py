"""Sweeps `dlq` after a request has changed its table, without keeping the request for as long as that may take."""

import asyncio

from fastapi import FastAPI

from shared.model.errors import BrokerUnavailableError, SetupError, StoreUnavailableError
from shared.runtime import Runtime

_PATIENCE = 10.0


async def sweep_soon(app: FastAPI, runtime: Runtime, patience: float = _PATIENCE) -> bool:
    """True if the queue agrees with the table by now. If the sweep fails, a worker will notice and repeat it."""

    async def sweep() -> bool:
        try:
            await runtime.dead_letter_queue.sweep()
        except (BrokerUnavailableError, StoreUnavailableError, SetupError):
            return False
        return True

    task = asyncio.create_task(sweep())
    app.state.sweeps.add(task)
    task.add_done_callback(app.state.sweeps.discard)
    await asyncio.wait([task], timeout=patience)
    return task.done() and task.result()
