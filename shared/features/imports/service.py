"""Saves the rows of an import, a batch at a time, each as PATCH would."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shared.channels.base import Channel
from shared.db.database import Database
from shared.features.imports.dry_run import DryRunStore
from shared.features.imports.lock import MatchingLock
from shared.features.imports.matching import Matcher
from shared.features.recipients import changes
from shared.features.recipients.devices import Devices
from shared.features.recipients.store import Changed, RecipientStore
from shared.features.recipients.topics import Topics
from shared.model.errors import InvalidInputError, StoreUnavailableError
from shared.model.recipient import Recipient
from shared.model.recipient_change import RecipientChange, read_change

#: A row that has been read, or why it was refused. An empty id is found from its addresses.
Row = RecipientChange | Exception


@dataclass
class Importer:
    store: RecipientStore
    channels: Mapping[str, Channel]
    client: str
    #: None in a dry run.
    topics: Topics | None = None
    devices: Devices | None = None
    matching_lock: AbstractAsyncContextManager[None] = field(default_factory=nullcontext)
    _in_order: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)
    #: No later batch is written, since it may depend on the one that failed.
    _failure: StoreUnavailableError | None = field(default=None, init=False)

    def read(self, bodies: Sequence[dict[str, Any]]) -> list[RecipientChange | InvalidInputError]:
        """In two passes, as the processor runs two short loops faster than one long one."""
        rows = list(map(_read, bodies))
        return [row if isinstance(row, InvalidInputError) else self._cleaned(row) for row in rows]

    async def save(
        self,
        rows: Sequence[Row],
        topics: Sequence[str],
        on_commit: Callable[[list[Changed | Exception]], None],
    ) -> None:
        """Calls may overlap: they change people in the order in which they were made.

        `on_commit` gets one result for each row, before the steps that follow the commit and may still fail.
        """
        async with self._in_order:
            if self._failure:
                raise self._failure
            try:
                results = await self._change(rows)
            except StoreUnavailableError as error:
                self._failure = error
                raise
            on_commit(results)
            saved = [
                row
                for row, result in zip(rows, results, strict=True)
                if isinstance(result, Changed) and isinstance(row, RecipientChange)
            ]
            if self.devices:
                await self.devices.take_from_others(
                    self.client, [c for row in saved for c in row.contacts or ()]
                )
        if self.topics:
            for topic in topics:
                await self.topics.add(self.client, topic, [row.id for row in saved])

    def _cleaned(self, change: RecipientChange) -> RecipientChange | InvalidInputError:
        try:
            changes.clean(change, self.channels)
        except InvalidInputError as error:
            return InvalidInputError(error.faults)
        return change

    async def _change(self, rows: Sequence[Row]) -> list[Changed | Exception]:
        nameless = [row for row in rows if isinstance(row, RecipientChange) and not row.id]
        if not nameless:
            return await self._apply(rows, {})
        hashes = {contact.hash for row in nameless for contact in row.contacts or ()}
        async with self.matching_lock:
            holders = {each.id: each for _, each in await self.store.holders(self.client, hashes)}
            named = {row.id for row in rows if isinstance(row, RecipientChange) and row.id}
            matcher = Matcher(await self.store.get_all(self.client, named - holders.keys()) | holders)
            return await self._apply([_identified(row, matcher) for row in rows], matcher.stored)

    async def _apply(
        self, rows: Sequence[Row], known: Mapping[str, Recipient | None]
    ) -> list[Changed | Exception]:
        sound = [row for row in rows if isinstance(row, RecipientChange)]
        changes.give_devices_to_last(sound)
        to_apply = [(row.id, partial(changes.changed, change=row)) for row in sound]
        results = iter(await self.store.change_all(self.client, to_apply, known))
        return [row if isinstance(row, Exception) else next(results) for row in rows]


def _read(fields: dict[str, Any]) -> RecipientChange | InvalidInputError:
    has_id = fields.get("id") is not None
    try:
        change = read_change(fields, known_id="" if has_id else "unknown")
    except InvalidInputError as error:
        return InvalidInputError(error.faults)
    change.id = change.id if has_id else ""
    return change


def _identified(row: Row, matcher: Matcher) -> Row:
    try:
        if isinstance(row, RecipientChange):
            matcher.identify(row)
    except InvalidInputError as error:
        return error.with_traceback(None)
    return row


@contextmanager
def open_importer(
    database: Database, channels: Mapping[str, Channel], client: str, *, dry_run: bool
) -> Iterator[Importer]:
    if dry_run:
        with closing(DryRunStore(database)) as trial:
            yield Importer(trial, channels, client)
    else:
        store = RecipientStore(database)
        yield Importer(
            store,
            channels,
            client,
            Topics(database),
            Devices(store, channels),
            MatchingLock(database, client),
        )
