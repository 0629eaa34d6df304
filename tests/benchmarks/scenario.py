"""What one scenario consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.benchmarks import trials
from tests.benchmarks.contestants import TASK_QUEUES
from tests.benchmarks.load import NAME
from tests.benchmarks.receivers import OK

EMAIL = {"channel": "email", "address": f"{NAME}@example.com"}


@dataclass(frozen=True)
class Scenario:
    description: str
    trial: Callable = trials.throughput
    target: str = ""
    channel: str = "webhook"
    #: Here and in `settings`, {receiver} and {relay} stand for the stand-ins' addresses.
    address: str = "http://{receiver}/hook"
    receivers: int = 1
    reply: bytes = OK
    #: Seconds that a receiver takes for a call, and the relay for a body.
    delay: float = 0.0
    #: Seconds to the relay and back.
    round_trip: float = 0.0
    immediate: bool = False
    arrays: bool = False
    template: dict | None = None
    spare_contacts: int = 0
    fields: dict = field(default_factory=dict)
    called_back: bool = False
    #: Its size, if `--count` is not. `--scale` multiplies it.
    rows: int = 0
    peers: tuple = TASK_QUEUES
    #: Without peers, the scenario whose rate this one's is compared with, if that was run before it.
    baseline: str | None = None
    settings: dict = field(default_factory=dict)


def alone(description, trial, target, **more):
    return Scenario(description, trial, target, peers=(), **more)
