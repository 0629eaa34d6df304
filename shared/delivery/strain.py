"""Tells a line that waits for its destination from one that waits for this process.

Parking a notification and fetching it again costs as much CPU as sending it. That is well spent while the
process would otherwise idle, and only lengthens the line when it is busy.
"""

import time

_WINDOW = 0.2
_BRISK_ANSWERS_A_SECOND = 200
#: Below 1, since a process that shares its core gets no more than this when it has no time to spare.
_BUSY_SHARE = 0.5


class Strain:
    def __init__(self) -> None:
        self._is_ours = False
        self._answers = 0
        self._since = time.monotonic(), time.process_time()

    def note_answer(self) -> None:
        self._answers += 1
        self.is_ours()

    def is_ours(self) -> bool:
        """Whether, in the last window, the destination answered briskly and this process was busy."""
        if (seconds := time.monotonic() - self._since[0]) >= _WINDOW:
            busy = time.process_time() - self._since[1] >= _BUSY_SHARE * seconds
            brisk = self._answers >= _BRISK_ANSWERS_A_SECOND * seconds
            self._is_ours, self._answers = busy and brisk, 0
            self._since = time.monotonic(), time.process_time()
        return self._is_ours
