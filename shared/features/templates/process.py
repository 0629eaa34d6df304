"""The parent's end of one rendering process. `child` describes what they say to each other."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress

from shared.model.notification import MAX_HTML_LENGTH, MAX_MESSAGE_LENGTH, MAX_SUBJECT_LENGTH

MEMORY_BYTES = 128 * 1024 * 1024
CPU_SECONDS = 1.0
#: For a process that is frozen, and so uses no CPU time.
BATCH_TIMEOUT = 15.0
#: In place of a template. Each job is then HTML, to make the text of.
TEXT_OF_HTML = b"null"

_SETTINGS = [CPU_SECONDS, [MAX_SUBJECT_LENGTH, MAX_MESSAGE_LENGTH, MAX_HTML_LENGTH]]
_TOO_BIG = f"needs more than {MEMORY_BYTES >> 20} MB of memory, or nests too deeply"
#: The answer to a job that ran out of memory.
TOO_BIG = json.dumps(["template", _TOO_BIG]).encode()
_CAUSES: dict[int, str] = {
    signal.SIGPROF: f"takes more than {CPU_SECONDS:g} s to render",
    signal.SIGABRT: _TOO_BIG,
    signal.SIGSEGV: _TOO_BIG,
    signal.SIGBUS: _TOO_BIG,
}


class RenderProcessError(Exception):
    """The process ended or froze, and no template was to blame."""


class RenderProcess:
    """Starts on first use, and again after it has ended."""

    def __init__(self, memory_bytes: int = MEMORY_BYTES) -> None:
        self._memory_bytes = memory_bytes
        self._process: Process | None = None

    async def run_batch(self, body: bytes, jobs: Sequence[bytes]) -> list[bytes]:
        """The answers to as many of the first jobs as one batch had time for: at least one."""
        with suppress(RenderProcessError):
            return await self._run_batch(body, jobs)
        return await self._run_batch(body, jobs)

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _run_batch(self, body: bytes, jobs: Sequence[bytes]) -> list[bytes]:
        if self._process is None or self._process.returncode is not None:
            try:
                self._process = await _start(self._memory_bytes)
            except OSError as error:
                raise RenderProcessError(
                    f"The rendering process could not start: {error.strerror}"
                ) from error
        process = self._process
        assert process.stdin and process.stdout
        answers: list[bytes] = []
        try:
            async with asyncio.timeout(BATCH_TIMEOUT):
                process.stdin.write(b"%b\n[%b]\n" % (body, b",".join(jobs)))
                while (line := await process.stdout.readline()).endswith(b"\n"):
                    if line == b"\n":
                        return answers
                    answers.append(line)
                code = await process.wait()
        except BaseException as error:
            # What is left of this batch must not be read as answers in the next.
            await self.stop()
            # uvloop raises RuntimeError for a pipe that has closed.
            if isinstance(error, OSError | RuntimeError):
                raise RenderProcessError("The rendering process did not answer") from error
            raise
        await self.stop()
        if -code not in _CAUSES:
            raise RenderProcessError(f"The rendering process ended with code {code}")
        return [*answers, json.dumps(["template", _CAUSES[-code]]).encode()][: len(jobs)]


async def _start(memory_bytes: int) -> Process:
    command = (sys.executable, "-P", "-m", "shared.features.templates.child")
    return await asyncio.create_subprocess_exec(
        *command,
        json.dumps([memory_bytes, *_SETTINGS]),
        env={name: value for name, value in os.environ.items() if not name.startswith("TIDINGS_")}
        | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        limit=MEMORY_BYTES,
        # Ctrl-C must leave it to finish the requests in progress.
        start_new_session=True,
    )
