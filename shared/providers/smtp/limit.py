"""How many connections to keep to one relay: as many as it allows, and as raise the throughput."""

import time

_FEWEST_USEFUL = 10
# After a refusal, the seconds until one more connection is tried. They double each time that is refused too.
FIRST_PROBE_SECONDS = 60.0
_LONGEST_PROBE_SECONDS = 900.0
_STEP_SECONDS = 2.0
_AFTER_FAILURE_SECONDS = 10.0


class ConnectionLimit:
    def __init__(self, ceiling: int) -> None:
        self.allowed = self._ceiling = ceiling
        self._step, self._raise_at, self._probe_seconds = 1, 0.0, FIRST_PROBE_SECONDS
        self._useful = _FEWEST_USEFUL
        self._best_mean = float("inf")
        self._count, self._seconds, self._most_busy = 0, 0.0, 0

    @property
    def for_backlogs(self) -> int:
        return min(self._useful, self._unreserved)

    @property
    def _unreserved(self) -> int:
        """A few connections are kept for urgent mail, unless there are very few."""
        return self.allowed - (self.allowed + 15) // 20

    def lower(self, connections: int, *, was_refused: bool) -> None:
        """`was_refused` says that the relay named its limit. Any other failure to connect may soon be over."""
        if was_refused and self._step > 1:
            self._probe_seconds = min(2 * self._probe_seconds, _LONGEST_PROBE_SECONDS)
        self.allowed, self._step = max(1, min(self.allowed, connections)), 1
        wait = self._probe_seconds if was_refused else _AFTER_FAILURE_SECONDS
        self._raise_at = max(self._raise_at, time.monotonic() + wait)

    def note_sent(self, seconds: float, busy: int) -> None:
        """An email took `seconds`, with `busy` connections in use."""
        self._count += 1
        self._seconds += seconds
        self._most_busy = max(self._most_busy, busy)
        if self._count >= self._useful:
            self._adapt(self._seconds / self._count)
            self._count, self._seconds, self._most_busy = 0, 0.0, 0
        if self.allowed < self._ceiling and busy >= self._unreserved and time.monotonic() >= self._raise_at:
            self.allowed = min(self._ceiling, self.allowed + self._step)
            self._step, self._raise_at = 2 * self._step, time.monotonic() + _STEP_SECONDS

    def _adapt(self, mean: float) -> None:
        """If emails take longer as connections are added, they only queue at the relay.

        The added seconds allow for this process's own delays under load.
        """
        at_fewest = self._useful == _FEWEST_USEFUL
        self._best_mean = mean if at_fewest else min(self._best_mean, mean)
        if mean > 2 * self._best_mean + 0.25:
            self._useful = max(_FEWEST_USEFUL, self._useful * 3 // 4)
        elif mean < 1.25 * self._best_mean + 0.1 and 2 * self._most_busy > self._useful:
            self._useful = max(_FEWEST_USEFUL, min(2 * self._useful, self._ceiling))
