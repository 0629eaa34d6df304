"""`tidings send --file`: reads, posts, shows progress, and says what became of each item."""

import io
import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from shared.model.errors import SetupError
from tidings.client.entries import Entry, prepare
from tidings.client.gateway import Gateway
from tidings.client.items import Item, UnreadableError, read_items, size_of
from tidings.client.upload import Upload
from tidings.operating import percent_bar
from tidings.terminal import warn

_NOTICE_INTERVAL = 30.0
_KNOWN = (
    "Those already known were accepted earlier, and were neither changed nor sent again. To send them again "
    "on purpose, give a new --correlation-id, and a new id to any item that has its own."
)
_UNSENT = (
    "Those that ended unsent stay so in every later run. To try them anew, put only them in a file, and give "
    "a new --correlation-id, and a new id to any item that has its own."
)
_SAFE = (
    "It is safe to fix the cause and run the same command again: nothing is sent twice. "
    "But an option that changes what an item says makes it a new notification."
)


@dataclass
class Summary:
    accepted: int = 0
    known: int = 0
    refused: int = 0
    unsent: int = 0
    #: Why the end of the file was not reached.
    unreadable: str | None = None
    unavailable: str | None = None

    @property
    def total(self) -> int:
        return self.accepted + self.known + self.refused + self.unsent

    def __str__(self) -> str:
        counts = f"{self.accepted:,} accepted, {self.known:,} already known, {self.refused:,} refused"
        return f"{counts}, {self.unsent:,} ended unsent" if self.unsent else counts


class FileSend:
    def __init__(self, source: io.BufferedReader, *, as_json: bool) -> None:
        self._source = source
        self._as_json = as_json
        self._summary = Summary()
        self._items_read = 0
        self._next_notice = 0.0
        self._progress = percent_bar(hidden=as_json and sys.stdout.isatty())

    def run(self, gateway: Gateway, defaults: Mapping[str, Any]) -> Summary:
        summary, size = self._summary, size_of(self._source)
        task = self._progress.add_task("", total=size)
        arrays = Upload(gateway, self._note_wait).run(prepare(self._items(), defaults))
        try:
            with self._progress, closing(arrays):
                for array in arrays:
                    for entry, result in array:
                        self._record(entry, result)
                    done = self._source.tell() * summary.total / self._items_read if size else 0
                    self._progress.update(task, completed=done, description=str(summary))
        except SetupError as error:
            summary.unavailable = str(error)
        except KeyboardInterrupt:
            summary.unavailable = "interrupted"
        if not (summary.total or summary.unreadable or summary.unavailable):
            summary.unreadable = "the file holds no notifications"
        self._conclude()
        return summary

    def _items(self) -> Iterator[Item]:
        """Ends quietly where the file does, so that what was read before a fault is still posted."""
        try:
            for item in read_items(self._source):
                self._items_read += 1
                yield item
        except UnreadableError as error:
            self._summary.unreadable = str(error)

    def _record(self, entry: Entry, result: dict[str, Any]) -> None:
        summary = self._summary
        # A derived id covers what is sent, so only a spelling, or how and when to send, can have changed.
        if entry.id_is_derived and "existing" in result:
            result = {"id": result["id"], **result["existing"], "repeated": True}
        if "error" in result:
            summary.refused += 1
            warn(f"{entry.position}: {result['error']['detail']}")
        elif result["code"] == 424:
            summary.unsent += 1
            warn(f"{entry.position}: {result['id']} {result['status']} {result.get('detail', '')}".rstrip())
        elif result.get("repeated"):
            summary.known += 1
        else:
            summary.accepted += 1
        if self._as_json:
            print(json.dumps({entry.position.unit: entry.position.number, **result}))

    def _conclude(self) -> None:
        summary = self._summary
        if self._as_json:
            print(json.dumps({"summary": asdict(summary)}))
        else:
            print(f"{summary}\n{_KNOWN}" if summary.known else summary)
        for cause in filter(None, (summary.unreadable, summary.unavailable)):
            warn(f"tidings: {cause}")
        if summary.unsent:
            warn(_UNSENT)
        if summary.unavailable or summary.refused or (summary.unreadable and summary.total):
            warn(_SAFE)

    def _note_wait(self, cause: str) -> None:
        if time.monotonic() >= self._next_notice:
            self._next_notice = time.monotonic() + _NOTICE_INTERVAL
            warn(f"waiting: {cause}")
