"""The process that renders. It ends when its input does, so it cannot outlive its parent.

A batch is two lines of JSON: a template, then an array of jobs. Each job is answered with a line as soon as it
is done, so the first job without an answer is the one that ended the process. An empty line ends the batch.
If the template is `null`, each job is HTML, and is answered with its text.
"""

import json
import resource
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

from shared.features.templates.engine import Compiled
from shared.model import exact_json
from shared.model.errors import InvalidInputError
lazy from shared.model.html.text import text_of_html

#: After this long the rest of a batch is handed back, so that others get theirs.
BATCH_SECONDS = 0.05
BATCH_BYTES = 512 * 1024
#: HTML runs no code of its own, so this limit is only for a bug.
HTML_CPU_SECONDS = 10.0
MAX_CACHED_BYTES = 2_000_000


def serve(memory_bytes: int, cpu_seconds: float, limits: Sequence[int]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    cache: dict[bytes, Compiled] = {}
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while body := requests.readline():
        jobs = exact_json.loads(requests.readline())
        if body != b"null\n" and body not in cache:
            if sum(map(len, cache)) > MAX_CACHED_BYTES or len(cache) > 500:
                cache.clear()
            cache[body] = Compiled(body, limits)
        template, size = cache.get(body), 0
        end = time.monotonic() + BATCH_SECONDS
        for job in jobs:
            # Unhandled, the signal ends the process even inside Rust. A busy machine uses up no CPU time.
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds if template else HTML_CPU_SECONDS)
            size += replies.write(exact_json.dumps(_answer(template, job)) + b"\n")
            if job is not jobs[-1]:
                replies.flush()
            if time.monotonic() > end or size > BATCH_BYTES:
                break
        signal.setitimer(signal.ITIMER_PROF, 0)
        replies.write(b"\n")
        replies.flush()


def _answer(template: Compiled | None, job: Any) -> dict[str, Any] | Sequence[str]:
    """Wordings by channel, or a field and a cause. An empty job asks only for the syntax to be checked."""
    try:
        if template is None:
            return {"": {"message": text_of_html(job)}}
        if job:
            return template.render(*job)
        template.check()
    except InvalidInputError as error:
        return error.faults[0]
    except BaseException:
        # Out of memory, or a panic in Rust: nothing in this process can be trusted any more.
        signal.raise_signal(signal.SIGABRT)
    return {}


if __name__ == "__main__":
    try:
        serve(*json.loads(sys.argv[1]))
    except MemoryError:
        signal.raise_signal(signal.SIGABRT)
