"""Settles the deliveries of one channel in few frames, without letting a slow one hold up the rest."""

from collections import Counter
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    ACK = "ack"
    REJECT = "reject"  # dead-letter it
    REQUEUE = "requeue"


class Frame(NamedTuple):
    verdict: Verdict
    tag: int
    multiple: bool = False


class Acks:
    def __init__(self) -> None:
        self._running: dict[int, None] = {}  # in the order of delivery, so the first is the lowest
        self._rejects: list[Frame] = []
        self._finished: list[int] = []
        self._held_back: list[int] = []
        self._counts: Counter[Verdict] = Counter()

    @property
    def has_unsent(self) -> bool:
        return bool(self._finished or self._held_back or self._rejects)

    def begin(self, tag: int) -> None:
        self._running[tag] = None

    def finish(self, tag: int, verdict: Verdict) -> None:
        del self._running[tag]
        self._counts[verdict] += 1
        if verdict is Verdict.ACK:
            self._finished.append(tag)
        else:
            self._rejects.append(Frame(verdict, tag))

    def take(self) -> tuple[list[Frame], Counter[Verdict]]:
        """The frames to send, in order, and the verdicts since the last call.

        One ack covers the finished prefix. An ack past a gap is kept for one more call, in case the gap closes.
        """
        gap = next(iter(self._running), float("inf"))
        frames, self._rejects = self._rejects, []
        if prefix := [tag for tag in self._held_back + self._finished if tag < gap]:
            frames.append(Frame(Verdict.ACK, max(prefix), multiple=True))
        frames += [Frame(Verdict.ACK, tag) for tag in self._held_back if tag > gap]
        self._held_back, self._finished = [tag for tag in self._finished if tag > gap], []
        counts, self._counts = self._counts, Counter()
        return frames, counts
