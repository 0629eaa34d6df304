"""Behind PgBouncer in transaction mode, where no session outlives a statement."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.support.scratch import scratch_directory
from tests.support.waiting import eventually
from tidings.local.ports import Port, first_reply
from tidings.local.process import Process

pytestmark = pytest.mark.debian

CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""
SSL_REQUEST = (8).to_bytes(4) + (80877103).to_bytes(4)


@pytest.fixture
def pooled_url(servers):
    url, port = urlsplit(servers.new_database()), Port()
    with scratch_directory() as directory:
        users, configuration = directory / "users.txt", directory / "pgbouncer.ini"
        users.write_text(f'"{url.username}" "{url.password}"\n')
        configuration.write_text(CONFIGURATION.format(server_port=url.port, port=port.number, users=users))
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "install PgBouncer"
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []
        pgbouncer = Process([program, "--quiet", *as_user, configuration])
        try:
            eventually(lambda: first_reply(port.number, SSL_REQUEST))
            yield url.geturl().replace(f":{url.port}/", f":{port.number}/")
        finally:
            pgbouncer.stop(timeout=0)


def test_it_migrates_sends_retries_and_replays(new_system, new_receiver, pooled_url):
    system = new_system(database_url=pooled_url, retry_delays="50ms", rate_limits="webhook=2000/s").start(
        workers=2
    )
    receiver, flaky = new_receiver(), new_receiver(500, 500)
    ids, failing = system.send_many(receiver.contact(), 2000), system.send(flaky.contact())
    system.wait_for(failing, "failed")
    assert system.api.post("/dlq/replay", json={"all": True}).json()["count"] == 1
    system.wait_for(failing, "sent")
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys(ids, 1)
    assert not any("Lost the database" in service.log.read_text() for service in system.services)


def test_what_the_pooler_refuses_is_named(new_system, pooled_url):
    system = new_system(database_url=f"{pooled_url}?schema=public&pgbouncer=true&connection_limit=1")
    for url, cause in [
        (pooled_url.replace("@", "hunter2@"), "authentication failed; check TIDINGS_DATABASE_URL"),
        (f"{pooled_url}?schema=other", "ALTER ROLE"),
    ]:
        for command in ("migrate", "gateway"):
            result = system.cli(command, database_url=url)
            assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
            assert "hunter2" not in result.stdout + result.stderr
