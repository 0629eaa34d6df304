"""How each contestant is prepared and started: arguments to `python -m`."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.benchmarks.ntfy import NtfyStack
from tests.benchmarks.postfix import PostfixStack
from tests.benchmarks.stack import Stack
from tests.support import released

PEERS = "tests.benchmarks.peers"
# With its event dispatcher on, Celery 5.7's gevent worker waits 100 ms on that connection after each message.
NO_EVENTS = "--without-gossip --without-heartbeat --without-mingle"


@dataclass(frozen=True)
class Contestant:
    name: str
    prepare: str
    gateway: str
    worker: str
    ready_path: str
    python: str = sys.executable
    checkout: Path = Path(__file__).parents[2]
    stack: type = Stack


def peer(name, worker):
    gateway = f"uvicorn {PEERS}.on_{name}:app --port {{port}} --loop uvloop --http httptools --no-access-log"
    return Contestant(name, f"{PEERS}.common", gateway, worker, "/openapi.json")


TIDINGS = Contestant(
    "tidings",
    "tidings migrate",
    "tidings gateway --port {port}",
    "tidings worker --port {port}",
    "/health/ready",
)
POSTFIX = Contestant("postfix", "", "", "", "", stack=PostfixStack)
NTFY = Contestant("ntfy", "", "", "", "", stack=NtfyStack)
CONTESTANTS = {
    contestant.name: contestant
    for contestant in (
        TIDINGS,
        peer("faststream", f"{PEERS}.on_faststream"),
        peer("celery", f"celery -A {PEERS}.on_celery:celery worker -P gevent -c 256 {NO_EVENTS}"),
        peer("dramatiq", f"dramatiq {PEERS}.on_dramatiq -p 2 -t 128"),
        POSTFIX,
        NTFY,
    )
}
TASK_QUEUES = ("faststream", "celery", "dramatiq")


def tidings_at(commit):
    python, checkout = released.install(commit)
    return replace(TIDINGS, name=f"tidings@{commit}", python=python, checkout=checkout)
