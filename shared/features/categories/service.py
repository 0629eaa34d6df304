"""A client's categories. Each says how its notifications go, and what people may switch off."""

from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict
from sqlalchemy.dialects.postgresql import insert

from shared.channels.base import Channel
from shared.channels.contacts import channel_named
from shared.channels.inbox import sensitive_in_inbox
from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.query import Query, unnest
from shared.db.schema import categories
from shared.features.categories.model import CategoryView, NewCategory
from shared.features.suppressions.filters import EVERYTHING
from shared.lifecycle.schedule_changes import ScheduleChanges
from shared.model.errors import InvalidInputError, NotFoundError
from shared.model.fields import build, read_name
from shared.model.recipient import INBOX, NO_RULES, Category, read_category
from shared.model.views import Page, paged

_c = categories.c
_wanted = unnest("wanted", _c.client, _c.name)
_body = sa.select(_c.body).where(_c.client == _wanted.c.client, _c.name == _wanted.c.name).scalar_subquery()
_READ = Query(sa.select(_body).select_from(_wanted))


class Categories:
    def __init__(self, database: Database, channels: Mapping[str, Channel]) -> None:
        self._database = database
        self._channels = channels
        #: Takes a client and a clean name. NO_RULES if it was never defined.
        self.rules = Batcher(self._read, database.batch_size).submit

    async def save(self, client: str, name: str, raw: Any) -> tuple[CategoryView, bool]:
        """Also whether the name is new."""
        name, given = _read_name(name), build(NewCategory, raw)
        if EVERYTHING.fullmatch(name):
            raise InvalidInputError.of("name", "stands for every category in a suppression; choose another")
        if given.name and given.name.lower() != name:
            raise InvalidInputError.of("name", "differs from the name in the URL")
        for field, value in (("optIn", given.opt_in), ("limit", given.limit), ("digest", given.digest)):
            if given.required and value:
                raise InvalidInputError.of(field, "cannot be given together with `required`")
        if given.sensitive and INBOX in (given.channels or ()):
            raise sensitive_in_inbox()
        if given.sensitive and given.digest:
            raise InvalidInputError.of("digest", "cannot be given together with `sensitive`")
        for index, channel in enumerate(given.channels or ()):
            channel_named(channel, self._channels, f"channels[{index}]")
        category = msgspec.convert(given.model_dump(mode="json", by_alias=True, exclude={"name"}), Category)
        body, old = category.to_json().decode(), await self.rules((client, name))
        save = insert(categories).values(client=client, name=name, body=body)
        save = save.on_conflict_do_update(categories.primary_key, set_={"body": body})
        [(is_new,)] = await self._database.run(save.returning(sa.literal_column("xmax = 0")))
        if old.digest and old.digest != category.digest:
            await ScheduleChanges(self._database).wake_items(client, name)
        return _view((name, category)), is_new

    async def get(self, client: str, name: str) -> CategoryView:
        if (category := await self.rules((client, name := _read_name(name)))) is NO_RULES:
            raise NotFoundError("There is no category with this name")
        return _view((name, category))

    async def delete(self, client: str, name: str) -> None:
        """People's preferences for it stay."""
        delete = categories.delete().where(_c.client == client, _c.name == (name := _read_name(name)))
        if not (deleted := await self._database.run(delete.returning(_c.body))):
            raise NotFoundError("There is no category with this name")
        if read_category(deleted[0][0]).digest:
            await ScheduleChanges(self._database).wake_items(client, name)

    async def page(self, client: str, after: str, limit: int) -> Page[CategoryView]:
        return paged(await self.defined(client, after, limit + 1), limit, lambda each: each[0], _view)

    async def defined(self, client: str, after: str = "", limit: int = 200) -> list[tuple[str, Category]]:
        """In order of name."""
        query = sa.select(_c.name, _c.body).where(_c.client == client, _c.name > after).order_by(_c.name)
        return [(name, read_category(body)) for name, body in await self._database.run(query.limit(limit))]

    async def _read(self, wanted: list[tuple[str, str]]) -> list[Category]:
        distinct = list(dict.fromkeys(wanted))
        rows = await self._database.run(_READ, wanted=distinct)
        found = {key: read_category(body) for key, (body,) in zip(distinct, rows, strict=True) if body}
        return [found.get(key, NO_RULES) for key in wanted]


def _read_name(name: str) -> str:
    if not (name := read_name(name, "name")):
        raise InvalidInputError.of("name", "is empty")
    return name


def _view(named: tuple[str, Category]) -> CategoryView:
    name, category = named
    digest = category.digest and asdict(category.digest)
    return CategoryView(name=name, **asdict(category) | {"digest": digest})
