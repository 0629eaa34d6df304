"""One open stream: how far it has come, and the server-sent events that take it further."""

import time
from dataclasses import dataclass
from typing import Protocol

from shared.features.inbox.store import News, Watch
from shared.features.preferences.tokens import Grant
from shared.model import exact_json

KEEP_ALIVE = b":\n\n"
#: A browser ignores an event that has no data.
EXPIRED = b"event: expired\ndata: {}\n\n"


class Connection(Protocol):
    def write(self, events: bytes) -> None: ...

    def is_backed_up(self) -> bool:
        """Whether the socket has not taken all that was written."""

    def close(self) -> None:
        """At once, even if it is backed up."""


@dataclass(slots=True, eq=False)
class Stream:
    grant: Grant
    connection: Connection
    #: It has sent the items up to this number.
    after: int = 0
    #: No inbox has this version, so the count goes first.
    version: int = -1
    written_at: float = 0.0

    def write(self, events: bytes) -> None:
        self.written_at = time.monotonic()
        self.connection.write(events)

    def watch(self) -> Watch:
        grant = self.grant
        return Watch(grant.client, grant.id, grant.key, self.version, self.after)

    def advance(self, news: News) -> bytes:
        """Returns the events to write."""
        events = []
        if news.version != self.version:
            events.append(b'event: unread\nid: %d\ndata: {"unread":%d}\n\n' % (self.after, news.unread))
        for number, item in news.items:
            events.append(
                b"id: %d\ndata: %b\n\n" % (number, exact_json.dumps({**item, "unread": news.unread}))
            )
            self.after = number
        self.version = news.version
        if not news.has_more:
            self.after = news.last_number
        return b"".join(events)
