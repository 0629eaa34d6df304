"""Batches of an import that overlap, on a real PostgreSQL."""

import asyncio

import pytest

from shared.channels.email.channel import Email, EmailSettings
from shared.features.imports.service import open_importer
from shared.model.errors import StoreUnavailableError
from tests.support.people import email, unique

CHANNELS = {"email": Email(EmailSettings.model_construct())}


@pytest.fixture
def client():
    return unique()


@pytest.fixture
async def importers(database, client):
    with (
        open_importer(database, CHANNELS, client, dry_run=False) as first,
        open_importer(database, CHANNELS, client, dry_run=False) as second,
    ):
        yield first, second


def save(importer, *bodies):
    return importer.save(importer.read(bodies), ["news"])


async def test_two_imports_without_ids_at_once_create_each_person_once(database, client, importers):
    people = [{"contacts": [email()]} for _ in range(200)]
    # With a connection ready for each, both search before either writes.
    await asyncio.gather(*(database.fetch("SELECT") for _ in importers))
    first, second = await asyncio.gather(*(save(each, *people) for each in importers))
    assert [each.new.id for each in first] == [each.new.id for each in second]
    assert sum(each.old is None for each in first + second) == len(people)
    assert len(await importers[0].store.page(client, "", 1000, topic="news")) == len(people)


async def test_an_address_that_its_owner_gave_up_is_a_new_person(importers):
    importer, address = importers[0], email()
    [ana] = await save(importer, {"contacts": [address]})
    await save(importer, {"id": ana.new.id, "contacts": [email()]})
    [other] = await save(importer, {"contacts": [address]})
    assert other.old is None
    assert other.new.id != ana.new.id


async def test_overlapping_batches_apply_in_order(importers):
    address = email()
    [first], [second] = await asyncio.gather(
        *(save(importers[0], {"name": name, "contacts": [address]}) for name in ("Ana", "Anna"))
    )
    assert (first.old, second.old.name, second.new.name) == (None, "Ana", "Anna")


async def test_no_batch_is_written_after_one_that_failed(database, client, importers):
    await database.fetch(f"ALTER TABLE recipients ADD CHECK (id <> '{client}')")
    batches = (save(importers[0], {"id": each}) for each in (client, "later"))
    results = await asyncio.gather(*batches, return_exceptions=True)
    assert all(isinstance(each, StoreUnavailableError) for each in results)
    assert await importers[0].store.page(client, "", 10) == []
