"""The Prometheus metrics of one process."""

from collections.abc import Callable, Iterable
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from shared.model.messages import DeadReason
from shared.model.outcome import Result

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 15, 60)


class Metrics:
    """Each counter takes label values and gives that series; the cache avoids a lock on the hot path."""

    def __init__(self, channels: Iterable[str] = ()) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.accepted = self._counter("accepted", "Notifications stored.", "mode")
        self.requests = self._counter("http_requests", "Replies to POST /notifications.", "code")
        self.attempts = self._counter("attempts", "Provider calls.", "channel", "outcome")
        self.parked = self._counter("parked", "Notifications put aside to wait.", "cause")
        self.published = self._counter("published", "Messages published.", "queue", "result")
        self.consumed = self._counter("consumed", "Messages settled.", "queue", "verdict")
        self.dead_letters = self._counter("dead_letters", "Dead letters written.", "reason")
        name, meaning = "tidings_attempt_seconds", "The duration of a provider call."
        seconds = Histogram(name, meaning, ["channel"], buckets=_SECONDS, registry=self._registry)
        self.attempt_seconds: Callable[..., Histogram] = cache(seconds.labels)
        self.credentials_refused = self._counter(
            "credentials_refused", "Calls refused for our set-up.", "channel"
        )
        self.up = self._gauge("dependency_up", "Whether it answered during this scrape.", "dependency")
        self.queue_messages = self._gauge("queue_messages", "Messages ready in a queue.", "queue")
        self.queue_consumers = self._gauge("queue_consumers", "Consumers of a queue.", "queue")
        self.outbox_due = self._gauge("outbox_due", "Outbox entries that are due and not yet published.")
        self.outbox_parked = self._gauge(
            "outbox_parked", "Notifications that wait for a limit or a provider."
        )
        self.outbox_age = self._gauge("outbox_age_seconds", "How long the oldest of them has been due.")
        # A series that starts at 1 shows no increase, and the first failure would raise no alert.
        for mode in ("immediate", "deferred"):
            self.accepted(mode)
        for reason in DeadReason:
            self.dead_letters(reason)
        for channel in channels:
            self.credentials_refused(channel)
            for result in Result:
                self.attempts(channel, result)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
        return cache(Counter(f"tidings_{name}", meaning, labels, registry=self._registry).labels)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"tidings_{name}", meaning, labels, registry=self._registry)
