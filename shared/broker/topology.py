"""The queues and exchanges, and the arguments that keep RabbitMQ from dropping anything."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from shared.model.notification import DEFAULT_LANE
from shared.settings import BrokerSettings

DEAD_QUEUE = "dlq"
DEAD_EXCHANGE = "notifications.dlx"
INTAKE_EXCHANGE = "notifications.x"

#: RabbitMQ 4 deletes a message after 20 returns by default, and 3.10 reads -1 as "after the first".
_NO_DELIVERY_LIMIT = 2_000_000_000

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Lane:
    name: str = DEFAULT_LANE

    @property
    def work_queue(self) -> str:
        return self._prefixed("notifications")

    @property
    def router_queue(self) -> str:
        return self._prefixed("retry-router")

    @property
    def consumed_queues(self) -> tuple[str, str]:
        return self.work_queue, self.router_queue

    def retry_queue(self, number: int) -> str:
        return self._prefixed(f"retry-{number}")

    def _prefixed(self, queue: str) -> str:
        return queue if self.name == DEFAULT_LANE else f"{self.name}.{queue}"


def lanes_of(settings: BrokerSettings) -> list[Lane]:
    """Tidings' own. Another program's lane is named only on the command line, so that no worker consumes its work."""
    return list(dict.fromkeys([Lane(), *map(Lane, settings.lanes)]))


def lossless_queue() -> Arguments:
    """A queue that never drops a message."""
    return {"x-queue-type": "quorum", "x-delivery-limit": _NO_DELIVERY_LIMIT}


def queues_of(settings: BrokerSettings, lanes: Iterable[Lane]) -> dict[str, Arguments]:
    """In the order to declare them: running workers use a queue the moment it exists, and need those before it."""
    queues = {DEAD_QUEUE: lossless_queue()}
    for lane in lanes:
        for number, delay in enumerate(settings.retry_delays, 1):
            waiting = _dead_lettering_to("", lane.work_queue) | {"x-message-ttl": round(delay * 1000)}
            queues[lane.retry_queue(number)] = waiting
        queues[lane.router_queue] = _dead_lettering_to(DEAD_EXCHANGE, lane.name)
        work = _dead_lettering_to("", lane.router_queue) | {"x-delivery-limit": settings.delivery_limit}
        if settings.message_ttl:
            work["x-message-ttl"] = round(settings.message_ttl * 1000)
        if settings.max_queue_length:
            work["x-max-length"] = settings.max_queue_length
        queues[lane.work_queue] = work
    return queues


def _dead_lettering_to(exchange: str, routing_key: str) -> Arguments:
    return lossless_queue() | {
        "x-dead-letter-exchange": exchange,
        "x-dead-letter-routing-key": routing_key,
        "x-dead-letter-strategy": "at-least-once",
        # With any other overflow the broker silently falls back to at-most-once.
        "x-overflow": "reject-publish",
    }
