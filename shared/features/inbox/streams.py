"""A gateway's open streams. The rows decide what each is sent; a wake-up or the poll only says when to look."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import batched

from shared.broker.wakeups import Wakeups, gather_if_busy
from shared.db.database import RETRY_PAUSE
from shared.features.inbox.due import DueStreams
from shared.features.inbox.limits import NoRoomError, StreamLimits
from shared.features.inbox.store import InboxStore, Position
from shared.features.inbox.stream import EXPIRED, KEEP_ALIVE, Connection, Stream
from shared.features.preferences.tokens import Grant, Tokens
from shared.model.errors import StoreUnavailableError

#: Each poll of 10,000 streams takes the gateway and PostgreSQL some tens of milliseconds.
POLL_INTERVAL = 3.0
#: Proxies close a connection that has been silent for about a minute.
_KEEP_ALIVE_INTERVAL = 30.0
_STREAMS_AT_ONCE = 500
#: What all slow readers may hold together. Beyond it the slowest is closed, and can resume.
_MAX_BACKLOG_BYTES = 32 * 1024 * 1024
_BACKLOG_INTERVAL = 0.05


class Streams:
    def __init__(self, store: InboxStore, tokens: Tokens, wakeups: Wakeups, limits: StreamLimits) -> None:
        self._store, self._tokens, self._wakeups, self._limits = store, tokens, wakeups, limits
        self._by_inbox: dict[str, list[Stream]] = {}
        self._started: set[Stream] = set()
        self._due = DueStreams()
        #: The size of each one's last write, oldest first. Nothing more is read for them until it has gone.
        self._backlogs: dict[Stream, int] = {}
        self._backlog_bytes = 0
        self._has_due, self._has_backlog, self._poll_now = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_stopping = False

    def admit(self, grant: Grant, connection: Connection) -> Stream:
        """It counts toward the limits until `remove`."""
        if self._is_stopping:
            raise NoRoomError("This gateway is stopping")
        self._limits.take(grant, len(self._by_inbox.get(grant.key, ())))
        self._by_inbox.setdefault(grant.key, []).append(stream := Stream(grant, connection))
        self._wakeups.listen(self._wake, on_subscribed=self._poll_now.set)
        return stream

    async def seek(self, stream: Stream, last_event_id: int) -> None:
        stream.after = min(last_event_id, await self._store.last_number(stream.grant.key))

    def start(self, stream: Stream) -> None:
        self._started.add(stream)
        self._make_due(stream)
        if self._is_stopping:
            self._close(stream)

    def remove(self, stream: Stream) -> None:
        self._forget(stream)
        self._limits.give_back(stream.grant)
        (theirs := self._by_inbox[stream.grant.key]).remove(stream)
        if not theirs:
            del self._by_inbox[stream.grant.key]

    def stop(self) -> None:
        self._is_stopping = True
        for stream in list(self._started):
            self._close(stream)

    async def run(self) -> None:
        await asyncio.gather(self._send_news(), self._poll(), self._resume_slow_readers())

    def _wake(self, inboxes: Iterable[str]) -> None:
        for inbox in inboxes:
            for stream in self._by_inbox.get(inbox, ()):
                self._make_due(stream)

    def _make_due(self, stream: Stream) -> None:
        if stream in self._started and stream not in self._backlogs:
            self._due.add(stream)
            self._has_due.set()

    async def _send_news(self) -> None:
        while await self._has_due.wait():
            streams = self._due.take(_STREAMS_AT_ONCE)
            if not self._due:
                self._has_due.clear()
            try:
                await self._send_to(streams)
            except StoreUnavailableError:
                for stream in streams:
                    self._make_due(stream)
                await asyncio.sleep(RETRY_PAUSE)
            if len(self._due) < _STREAMS_AT_ONCE:
                await gather_if_busy(len(streams))

    async def _send_to(self, streams: list[Stream]) -> None:
        if not streams:
            return
        found = await self._store.news([Position(each.grant.key, each.after) for each in streams])
        # Those that the statement had no room for go before those that it served.
        for stream, news in zip(streams, found, strict=True):
            if news.has_more and not news.items:
                self._make_due(stream)
        for stream, news in zip(streams, found, strict=True):
            if stream.grant.has_expired:
                self._expire(stream)
            elif stream in self._started:
                self._write(stream, stream.advance(news))
                if news.has_more:
                    self._make_due(stream)

    def _write(self, stream: Stream, events: bytes) -> None:
        if not events:
            return
        stream.write(events)
        if stream.connection.is_backed_up():
            self._due.discard(stream)
            self._backlogs[stream] = self._backlogs.get(stream, 0) + len(events)
            self._backlog_bytes += len(events)
            self._has_backlog.set()
            while self._backlog_bytes > _MAX_BACKLOG_BYTES:
                self._close(next(iter(self._backlogs)))

    async def _resume_slow_readers(self) -> None:
        while await self._has_backlog.wait():
            await asyncio.sleep(_BACKLOG_INTERVAL)
            for stream in [each for each in self._backlogs if not each.connection.is_backed_up()]:
                self._backlog_bytes -= self._backlogs.pop(stream)
                self._make_due(stream)
            if not self._backlogs:
                self._has_backlog.clear()

    async def _poll(self) -> None:
        """Finds what no wake-up announced: removals, deleted recipients, and anything while RabbitMQ is away."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._poll_now.wait(), POLL_INTERVAL)
            self._poll_now.clear()
            for streams in batched(list(self._started), _STREAMS_AT_ONCE, strict=False):
                self._expire_or_keep_alive(streams)
                await asyncio.sleep(0)
            with suppress(StoreUnavailableError):
                await self._compare_with_rows()

    def _expire_or_keep_alive(self, streams: Iterable[Stream]) -> None:
        silent_since = time.monotonic() - _KEEP_ALIVE_INTERVAL
        for stream in streams:
            if stream.grant.has_expired:
                self._expire(stream)
            elif stream.written_at < silent_since and stream.version >= 0 and stream in self._started:
                self._write(stream, KEEP_ALIVE)

    async def _compare_with_rows(self) -> None:
        started = list(self._started)
        clients = list({stream.grant.client for stream in started})
        generations = dict(
            zip(clients, await asyncio.gather(*map(self._tokens.generation, clients)), strict=True)
        )
        for stream in started:
            if stream.grant.generation != generations[stream.grant.client]:
                self._expire(stream)
        for streams in batched(started, _STREAMS_AT_ONCE, strict=False):
            watches = [each.watch() for each in streams]
            for index, is_deleted in (await self._store.outdated(watches)).items():
                (self._expire if is_deleted else self._make_due)(streams[index])

    def _expire(self, stream: Stream) -> None:
        if stream in self._started:
            stream.write(EXPIRED)
            self._close(stream)

    def _close(self, stream: Stream) -> None:
        self._forget(stream)
        stream.connection.close()

    def _forget(self, stream: Stream) -> None:
        self._started.discard(stream)
        self._due.discard(stream)
        self._backlog_bytes -= self._backlogs.pop(stream, 0)
