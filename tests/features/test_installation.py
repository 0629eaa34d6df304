"""Migrations, and what a process says when it is set up wrongly."""

import shutil
from contextlib import suppress
from pathlib import Path

import aio_pika
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.ext.asyncio import create_async_engine

from shared.db.schema import REVISION, metadata
from tests.faults.ledger import Ledger
from tests.support.commands import Command
from tests.support.waiting import eventually


def revision(system):
    return system.sql("SELECT version_num FROM alembic_version")[0][0]


def test_processes_name_the_command_to_run_until_both_are_migrated(new_system):
    system = new_system(migrated=False)
    for target, missing in (("db", "database schema"), ("broker", "no queue")):
        for service in [system.launch("gateway"), system.launch("worker")]:
            assert service.process.wait(30) == 1
            assert "run `tidings migrate`" in service.log_tail()
            assert missing in service.log_tail()
        unneeded = {
            "amqp_url" if target == "db" else "database_url": None,
            "api_key": None,
            "secret_key": None,
        }
        assert system.cli("migrate", "--only", target, **unneeded).returncode == 0
    again = system.cli("migrate")
    assert (again.returncode, revision(system)) == (0, REVISION)
    assert "retry-2" in again.stdout


def test_plain_alembic_needs_only_the_database_url_as_providers_print_it(new_system):
    system = new_system(migrated=False)
    shutil.copy(Path(__file__).parents[2] / "pyproject.toml", system.directory)
    printed = (
        system.database_url.replace("postgresql://", "postgres://") + "?sslmode=prefer&channel_binding=prefer"
    )
    result = system.cli(
        "upgrade", "head", module="alembic", database_url=printed, amqp_url=None, api_key=None
    )
    assert (result.returncode, revision(system)) == (0, REVISION), result.stderr


async def test_the_migrations_build_the_schema_that_the_code_describes(new_system):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        return compare_metadata(context, metadata)

    engine = create_async_engine(
        new_system().database_url.replace("://", "+asyncpg://"), poolclass=sa.NullPool
    )
    async with engine.connect() as connection:
        assert await connection.run_sync(differences) == []


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("api_key", None, "TIDINGS_API_KEY is not set"),
        ("rate_limits", "emial=5/s", "did you mean `email`"),
    ],
)
def test_a_wrong_setting_stops_the_gateway_with_its_name(new_system, setting, value, message):
    result = new_system().cli("gateway", **{setting: value})
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert message in result.stderr


@pytest.mark.parametrize("setting", ["database_url", "amqp_url"])
def test_a_wrong_password_is_reported_but_not_shown(new_system, setting):
    system = new_system()
    result = system.cli("worker", **{setting: system.settings[setting].replace("@", "hunter2@")})
    assert result.returncode == 1
    assert f"TIDINGS_{setting.upper()}" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.broker
def test_changed_queue_settings_apply_only_with_a_rebuild_which_keeps_every_message(new_system, new_receiver):
    system, receiver = new_system(retry_delays="1h").start(), new_receiver(*[500] * 20)
    retrying = system.send_many(receiver.contact(), 20)
    eventually(lambda: system.queues.depth("retry-1") == 20)
    system.settings |= {"retry_delays": "100ms,1h", "delivery_limit": 7}

    refused = system.cli("migrate")
    assert refused.returncode == 1
    assert all(
        word in refused.stderr for word in ("retry-1", "3600000", "'100'", "x-delivery-limit", "--rebuild")
    )
    with pytest.raises(Exception, match="no queue 'retry-2'"):
        system.queues.depth("retry-2")
    assert "stop the workers" in system.cli("migrate", "--rebuild").stderr

    system.workers[0].stop()
    queued = system.send_many(receiver.contact(), 20)
    system.queues.publish(
        "notifications", {"id": "foreign", "contacts": [receiver.contact()], "message": "Hi"}
    )
    rebuilt = system.cli("migrate", "--rebuild")
    assert rebuilt.returncode == 0, rebuilt.stderr
    system.launch("worker")
    system.wait_for("foreign", "sent")
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys(retrying, 2) | dict.fromkeys([*queued, "foreign"], 1)


@pytest.mark.parametrize("deleted", [False, True], ids=["while-moving", "after-the-delete"])
def test_a_rebuild_that_was_cut_short_is_finished_by_the_next(new_system, deleted):
    system = new_system(retry_delays="1h")
    system.queues.publish("retry-1", *[b"%d" % number for number in range(1100)])
    system.settings["retry_delays"] = "2h"

    def held():
        with suppress(aio_pika.exceptions.ChannelNotFoundEntity):
            return system.queues.depth("retry-1.rebuild")

    with Command("migrate", "--only", "broker", "--rebuild", env=system.environment()) as rebuild:
        eventually(lambda: held() == 1100 if deleted else held(), interval=0.005)
        rebuild.kill()
    if deleted:
        system.queues.delete("retry-1")
    assert "cut short" in system.cli("migrate", "--only", "broker").stderr
    finished = system.cli("migrate", "--only", "broker", "--rebuild")
    assert (finished.returncode, held()) == (0, None), finished.stderr
    assert {int(message.body) for message in system.queues.drain("retry-1")} == set(range(1100))


def test_a_rebuild_ends_and_loses_nothing_while_a_gateway_takes_traffic(new_system):
    system = new_system().start(workers=0)
    system.settings["delivery_limit"] = 9
    with Ledger(system, mix={"plain": 1}, per_second=60) as ledger:
        ledger.wait_for_replies(202)
        assert system.cli("migrate", "--rebuild").returncode == 0
        system.launch("worker")
        balance = ledger.balance()
    assert (balance.sound, balance.repeats) == (True, 0), balance
