import signal
import smtplib
import socket
import subprocess
import sys

import aio_pika
import asyncpg
import httpx
import psutil
import pytest

from shared.model.errors import SetupError
from tests.local.support import listening_addresses, processes_in
from tests.support.local_servers import Postgres, RabbitMQ
from tests.support.waiting import eventually
from tidings.local import postgres as postgres_module
from tidings.local.mailpit import Mailpit
from tidings.local.ports import LOOPBACK, Port


async def query(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()


async def test_postgres_comes_back_from_a_kill_with_its_data(place):
    with Postgres(place) as postgres:
        url = postgres.url
        await query(url, "CREATE TABLE kept AS SELECT 'заказ' AS word")
        assert listening_addresses(processes_in(place)) == {LOOPBACK}

        postgres.send_signal(signal.SIGKILL)
        assert processes_in(place) == []
        postgres.start()

        assert await query(url, "SELECT word FROM kept") == "заказ"
        assert await query(url, "SHOW fsync") == await query(url, "SHOW synchronous_commit") == "on"
        with pytest.raises(asyncpg.InvalidPasswordError):
            await query(f"postgresql://tidings:wrong@{LOOPBACK}:{postgres.port}/postgres", "SELECT 1")


def test_a_signal_reaches_every_process_and_a_frozen_server_still_stops(place):
    with Postgres(place) as postgres:
        postgres.send_signal(signal.SIGSTOP)
        processes = processes_in(place)
        assert len(processes) > 3
        eventually(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))
    assert processes_in(place) == []
    assert "database system is shut down" in postgres.log.read_text()


def test_an_interrupted_initdb_is_redone(place):
    (place / "data.new").mkdir()
    (place / "data.new/PG_VERSION").touch()
    with Postgres(place):
        assert (place / "data/PG_VERSION").read_text().strip() == postgres_module.DEFAULT_VERSION


def test_a_server_that_fails_to_start_quotes_its_log(place):
    mailpit = Mailpit(place)
    with socket.create_server((LOOPBACK, mailpit.port)), pytest.raises(SetupError) as failure:
        mailpit.start()
    assert "address already in use" in str(failure.value)


async def test_rabbitmq_comes_back_from_a_kill_with_its_data(place):
    with RabbitMQ(place, config=["heartbeat = 17"]) as rabbitmq:
        url = rabbitmq.url
        async with await aio_pika.connect(url) as connection:
            channel = await connection.channel()
            await channel.declare_queue("kept", durable=True)
            assert connection.transport.connection.server_properties["product"] == "RabbitMQ"
        assert listening_addresses(processes_in(place)) <= {LOOPBACK, "::1"}
        assert rabbitmq.ctl("eval", "application:get_env(rabbit, heartbeat).").strip() == "{ok,17}"

        rabbitmq.send_signal(signal.SIGKILL)
        eventually(lambda: not processes_in(place))
        rabbitmq.start()

        async with await aio_pika.connect(url) as connection:
            await (await connection.channel()).declare_queue("kept", passive=True)
    assert processes_in(place) == []


def test_rabbitmq_says_why_it_cannot_run_from_a_path_with_a_space(place, monkeypatch):
    monkeypatch.setenv("TIDINGS_CACHE_DIR", str(place))
    with pytest.raises(SetupError, match="set TIDINGS_CACHE_DIR"):
        RabbitMQ(place)


def test_mailpit_keeps_its_ports_and_its_mail(place):
    with Mailpit(place) as first, smtplib.SMTP(LOOPBACK, first.port) as smtp:
        smtp.sendmail("a@example.com", "b@example.com", "Subject: kept\r\n\r\nHello")
    with Mailpit(place) as second:
        assert (second.url, second.inbox_url) == (first.url, first.inbox_url)
        inbox = httpx.get(f"{second.inbox_url}/api/v1/messages", trust_env=False).json()
    assert [message["Subject"] for message in inbox["messages"]] == ["kept"]


def test_servers_end_when_their_parent_is_killed(place):
    program = (
        "import pathlib, sys; from tidings.local.postgres import Postgres;"
        "server = Postgres(pathlib.Path(sys.argv[1])); server.start(); print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", program, place]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert processes_in(place)
        parent.kill()
    eventually(lambda: not processes_in(place))


def test_a_child_ends_when_its_parent_dies_right_after_starting_it(place):
    program = (
        "import os, psutil, sys; from tidings.local.process import Process;"
        "psutil.Process = lambda pid: os._exit(7);"
        "Process(['sleep', '60'], cwd=sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", program, place]).returncode == 7
    eventually(lambda: not processes_in(place))


def test_a_reserved_port_is_not_given_out_again_until_it_is_released():
    reserved = Port()
    assert Port(preferred=reserved.number).number != reserved.number
    reserved.release()
    assert Port(preferred=reserved.number).number == reserved.number


def test_a_port_that_another_program_listens_on_is_passed_over():
    with socket.create_server((LOOPBACK, 0)) as other:
        taken = other.getsockname()[1]
        assert Port(preferred=taken).number != taken
