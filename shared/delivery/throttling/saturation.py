"""Tells a queue of calls that waits for its destination from one that waits for this process's CPU.

Parking a notification and fetching it again costs as much CPU as sending it. That is well spent while the process
would otherwise idle or serve others, and only lengthens the queue when that queue is what keeps it busy.
"""

import time
from dataclasses import dataclass

_WINDOW = 0.2
_MIN_ANSWERS_A_SECOND = 200
#: Below 1, since a process that shares its core gets no more than this when it has no time left over.
_BUSY_SHARE = 0.5


@dataclass(slots=True)
class AnswerCount:
    """Of all the destinations that one process calls."""

    total: int = 0


class CpuSaturation:
    def __init__(self, all_answers: AnswerCount) -> None:
        self._all_answers = all_answers
        self._is_saturated = False
        self._start_window()

    def note_answer(self) -> None:
        self._answers += 1
        self._all_answers.total += 1
        self.is_saturated()

    def is_saturated(self) -> bool:
        """Whether, in the last window, the destination answered fast and its calls kept this process busy."""
        if (seconds := time.monotonic() - self._began) >= _WINDOW:
            share_of_answers = self._answers / max(1, self._all_answers.total - self._total_before)
            is_busy = (time.process_time() - self._cpu_before) * share_of_answers >= _BUSY_SHARE * seconds
            self._is_saturated = is_busy and self._answers >= _MIN_ANSWERS_A_SECOND * seconds
            self._start_window()
        return self._is_saturated

    def _start_window(self) -> None:
        self._answers, self._total_before = 0, self._all_answers.total
        self._began, self._cpu_before = time.monotonic(), time.process_time()
