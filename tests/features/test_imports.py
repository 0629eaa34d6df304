"""Batches of an import that overlap, on a real PostgreSQL."""

import asyncio
import io

import pytest

from shared.features.imports.service import open_importer
from shared.model.errors import StoreUnavailableError
from tests.cli.test_recipient_files import CHANNELS, person
from tests.support.people import email, unique
from tidings.recipients.columns import Naming
from tidings.recipients.import_file import FileImport, Summary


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


async def save(importer, *bodies):
    results = []
    await importer.save(importer.read(bodies), ["news"], results.extend)
    return results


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


async def import_text(importer, tmp_path, text):
    (path := tmp_path / "people.csv").write_text(text)
    with io.BufferedReader(io.FileIO(path)) as source:
        await FileImport(importer, ["news"], summary := Summary()).run(source, Naming(CHANNELS), None)
    return summary


async def test_a_row_without_an_id_does_not_take_over_someone_whom_the_batch_names(importers):
    importer, phone = importers[0], "+14155552671"
    await save(importer, person("ana@example.com", id="u1"))
    ana, bo = await save(importer, person(None, phone, id="u1"), person("bo@example.com", phone))
    assert (ana.new.contacts[0].value, bo.old) == ("ana@example.com", None)
    _, other = await save(importer, {"id": "u1", "contacts": []}, person("ana@example.com"))
    assert other.old is None


async def test_a_failure_after_the_commit_leaves_its_rows_counted(database, client, importers, tmp_path):
    await database.fetch(f"ALTER TABLE topic_members ADD CHECK (recipient <> '{client}')")
    summary = await import_text(importers[0], tmp_path, f"id\na\n{client}")
    assert (summary.created, summary.partly_saved_from, bool(summary.unavailable)) == (2, "line 2", True)


async def test_a_language_in_words_is_refused_with_the_remedy(importers, tmp_path, capsys):
    summary = await import_text(importers[0], tmp_path, "id,Language\na,English\nb,en")
    assert (summary.created, summary.refused, summary.partly_saved_from) == (1, 1, None)
    assert "--column 'Language=data'" in capsys.readouterr().err
