"""Saves the rows of an import, a batch at a time, each as PATCH would."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from shared.channels.base import Channel
from shared.db.database import Database
from shared.features.imports.dry_run import DryRunStore
from shared.features.imports.matching import Matcher
from shared.features.recipients import changes
from shared.features.recipients.devices import Devices
from shared.features.recipients.store import Changed, RecipientStore
from shared.features.recipients.topics import Topics
from shared.model.errors import InvalidInputError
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

    def read(self, fields: dict[str, Any]) -> RecipientChange:
        has_id = fields.get("id") is not None
        change = read_change(fields, known_id="" if has_id else "unknown")
        changes.clean(change, self.channels)
        change.id = change.id if has_id else ""
        return change

    async def save(self, rows: Sequence[Row], topics: Sequence[str]) -> list[Changed | Exception]:
        """One result for each row. Batches must be saved one after another, as a person may be in several."""
        rows = await self._identified(rows)
        sound = [row for row in rows if isinstance(row, RecipientChange)]
        applied = await self.store.change_all(
            self.client, [(row.id, partial(changes.changed, change=row)) for row in sound]
        )
        saved = [row for row, result in zip(sound, applied, strict=True) if isinstance(result, Changed)]
        if self.devices:
            await self.devices.take_from_others(self.client, [c for row in saved for c in row.contacts or ()])
        if self.topics:
            for topic in topics:
                await self.topics.add(self.client, topic, [row.id for row in saved])
        results = iter(applied)
        return [row if isinstance(row, Exception) else next(results) for row in rows]

    async def _identified(self, rows: Sequence[Row]) -> list[Row]:
        nameless = [row for row in rows if isinstance(row, RecipientChange) and not row.id]
        found = list(rows)
        if nameless:
            hashes = {contact.hash for row in nameless for contact in row.contacts or ()}
            matcher = Matcher(each for _, each in await self.store.holders(self.client, hashes))
            for index, row in enumerate(rows):
                try:
                    if isinstance(row, RecipientChange):
                        matcher.identify(row)
                except InvalidInputError as error:
                    found[index] = error.with_traceback(None)
        return found


@contextmanager
def open_importer(
    database: Database, channels: Mapping[str, Channel], client: str, *, dry_run: bool
) -> Iterator[Importer]:
    if dry_run:
        with closing(DryRunStore(database)) as trial:
            yield Importer(trial, channels, client)
    else:
        store = RecipientStore(database)
        yield Importer(store, channels, client, Topics(database), Devices(store, channels))
