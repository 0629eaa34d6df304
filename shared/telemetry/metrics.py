"""The Prometheus metrics of one process."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 15, 60)


class Metrics:
    """Each attribute takes label values and gives that series; the cache spares a lock on the hot path."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.accepted = cache(self._counter("accepted", "Notifications stored.", "mode").labels)
        self.requests = cache(
            self._counter("http_requests", "Replies to POST /notifications.", "code").labels
        )
        self.attempts = cache(self._counter("attempts", "Provider calls.", "channel", "outcome").labels)
        self.parked = cache(self._counter("parked", "Notifications put aside to wait.", "cause").labels)
        self.published = cache(self._counter("published", "Messages published.", "queue", "result").labels)
        self.consumed = cache(self._counter("consumed", "Messages settled.", "queue", "verdict").labels)
        self.dead_letters = cache(self._counter("dead_letters", "Dead letters written.", "reason").labels)
        self.attempt_seconds = cache(
            Histogram(
                "tidings_attempt_seconds",
                "The duration of a provider call.",
                ["channel"],
                buckets=_SECONDS,
                registry=self._registry,
            ).labels
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"tidings_{name}", meaning, labels, registry=self._registry)
