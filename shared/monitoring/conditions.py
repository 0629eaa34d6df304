"""What counts as an incident. Each function reads facts and names what is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shared.broker.admin import Depth
from shared.broker.topology import Lane
from shared.delivery.statistics.store import ChannelHealth
from shared.lifecycle.outbox import Overdue
from shared.model.messages import DeadLetterGroup
from shared.model.units import format_duration

#: Fewer failures in a row may be one bad address.
MIN_FAILURES = 3
#: Their addresses are URLs of the clients' own, and one that is dead fails on every try.
_WITHOUT_PROVIDER = frozenset({"webhook", "discord", "teams"})
MIN_FAILURES_WITHOUT_PROVIDER = 100
#: Work that would take this many alert windows at its present pace is hardly moving.
_STALLED_WINDOWS = 12

BROKER_DOWN = "broker-down"
DATABASE_DOWN = "database-down"
#: The kinds that cannot be evaluated while the broker is down.
NEED_BROKER = ("no-consumer", "backlog", "stalled")


class Condition(NamedTuple):
    name: str
    summary: str
    must_last: float = 0.0


def debounce(window: float) -> float:
    """How long a fault, or its absence, must last to count. A restart must not raise an alert."""
    return min(10.0, window)


def interval(window: float) -> float:
    """The time between two evaluations."""
    return min(2.0, max(0.1, window / 5))


def is_failing(health: ChannelHealth) -> bool:
    return health.failures >= (
        MIN_FAILURES_WITHOUT_PROVIDER if health.channel in _WITHOUT_PROVIDER else MIN_FAILURES
    )


def dead_letters(recent: Sequence[DeadLetterGroup], window: float) -> Iterator[Condition]:
    """One for each reason, so that a few bounces do not hide an outage."""
    for reason in {group.reason for group in recent}:
        groups = [group for group in recent if group.reason == reason]
        example = ": ".join(filter(None, (groups[0].channel, groups[0].cause))) or "no error was recorded"
        yield Condition(
            f"dead-letters:{reason}",
            f"New dead letters, {reason}: {sum(group.size for group in groups)}"
            f" in the last {format_duration(window)}. Most: {example}. See `tidings dlq list --reason {reason}`.",
        )


def channels(healths: Sequence[ChannelHealth], window: float) -> Iterator[Condition]:
    for health in healths:
        latest = f" Latest: {health.detail}." if health.detail else ""
        if health.refuses or (health.refused_ago is not None and health.refused_ago < window / 5):
            yield Condition(
                f"credentials:{health.channel}",
                f"The {health.channel} provider refuses our credentials or set-up.{latest} Run `tidings doctor`.",
            )
        if is_failing(health) and health.failing_for >= window:
            yield Condition(
                f"channel-failing:{health.channel}",
                f"Every {health.channel} send has failed for {format_duration(window)}.{latest}"
                f" Once it is fixed, `tidings retry-now --channel {health.channel}` releases its retries.",
            )


def unconsumed(depths: Mapping[str, Depth | None], lanes: Sequence[Lane]) -> list[str]:
    queues = [queue for lane in lanes for queue in lane.consumed_queues]
    return [queue for queue in queues if not (depths[queue] or Depth(0, 0)).consumers]


def consumers(
    depths: Mapping[str, Depth | None], lanes: Sequence[Lane], window: float
) -> Iterator[Condition]:
    if missing := [queue for queue, depth in depths.items() if depth is None]:
        summary = f"Missing queues: {', '.join(missing)}. Run `tidings migrate`, then `tidings reconcile`."
        yield Condition("no-consumer", summary, debounce(window))
    elif idle := unconsumed(depths, lanes):
        yield Condition("no-consumer", f"No consumer on {', '.join(idle)}. Start a worker.", debounce(window))


def pace(waiting: int, overdue: Overdue, calls: int, threshold: float, window: float) -> Iterator[Condition]:
    """`waiting` is in the work queues, and `calls` were made during the last window."""
    backlog = waiting + overdue.entries
    if backlog > threshold:
        summary = f"A backlog of {backlog:,} notifications is waiting. Add workers."
        yield Condition("backlog", summary, debounce(window))
    if backlog > calls * _STALLED_WINDOWS:
        summary = (
            f"{backlog:,} notifications are waiting, and only {calls:,} provider calls were made in"
            f" {format_duration(window)}. Check the workers' readiness and logs."
        )
        yield Condition("stalled", summary, window)


def broker_down(cause: str, window: float) -> Condition:
    summary = f"{cause}. Notifications are still accepted, and wait in PostgreSQL."
    return Condition(BROKER_DOWN, summary, debounce(window))
