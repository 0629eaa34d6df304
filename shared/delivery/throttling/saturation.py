"""Tells a line that waits for its destination from one that waits for this process.

Parking a notification and fetching it again costs as much CPU as sending it. That is well spent while the
process would otherwise idle or serve others, and only lengthens the line when the line is what keeps it busy.
"""

import time
from collections.abc import Iterator

_WINDOW = 0.2
_BRISK_ANSWERS_A_SECOND = 200
#: Below 1, since a process that shares its core gets no more than this when it has no time to spare.
_BUSY_SHARE = 0.5


class CpuSaturation:
    def __init__(self, serial_numbers: Iterator[int]) -> None:
        """`serial_numbers` count the answers of all destinations."""
        self._serial_numbers = serial_numbers
        self._is_ours = False
        self._start_window()

    def note_answer(self) -> None:
        self._answers += 1
        next(self._serial_numbers)
        self.is_ours()

    def is_ours(self) -> bool:
        """Whether, in the last window, the destination answered briskly and its calls kept this process busy."""
        if (seconds := time.monotonic() - self._began) >= _WINDOW:
            share_of_answers = self._answers / (next(self._serial_numbers) - self._first_number)
            busy = (time.process_time() - self._cpu_before) * share_of_answers >= _BUSY_SHARE * seconds
            self._is_ours = busy and self._answers >= _BRISK_ANSWERS_A_SECOND * seconds
            self._start_window()
        return self._is_ours

    def _start_window(self) -> None:
        self._answers = 0
        self._first_number = next(self._serial_numbers)
        self._began, self._cpu_before = time.monotonic(), time.process_time()
