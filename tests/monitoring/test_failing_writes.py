"""PostgreSQL answers, but writes fail: its disk is full, it is read-only, or a grant is missing."""

import re

import pytest

from tests.support.database import diagnose, execute, migrate, new_role
from tests.support.receiver import HOLD, Receiver
from tests.support.system import System, notification
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def alerts():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def system(servers, alerts):
    """It runs as an owner that is no superuser, so that privileges count."""
    admin_url = servers.new_database()
    owner, url = new_role(admin_url)
    execute(admin_url, f"ALTER DATABASE {admin_url.rpartition('/')[2]} OWNER TO {owner}")
    migrate(url)
    execute(
        url,
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS"
        " $$ BEGIN RAISE 'No space left on device' USING ERRCODE = TG_ARGV[0]; END $$",
    )
    settings = {"alert_contacts": f"webhook:{alerts.url}", "alert_window": "1s", "claim_lease": "2s"}
    with System(servers, database_url=url, **settings) as started:
        yield started.start()


def states(system):
    return {service.health()["status"] for service in system.services}


def reported(alerts, name):
    return [call for call in alerts.calls if f": {name}" in call.body.decode()]


def test_a_disk_that_is_full_for_new_rows_is_noticed_and_clears_without_traffic(system, alerts, receiver):
    system.sql("CREATE TRIGGER no_space BEFORE INSERT ON states FOR EACH ROW EXECUTE FUNCTION fail('53100')")
    assert system.post(notification(receiver.contact())).status_code == 503
    assert system.gateway.health() == {
        "status": "unavailable",
        "checks": {"database": "down", "broker": "ok"},
    }
    assert system.gateway.metrics()['tidings_dependency_up{dependency="database"}'] == 0
    assert re.match(
        "fault: PostgreSQL cannot write: No space.*free some space", diagnose(system.database_url)
    )
    eventually(lambda: reported(alerts, "database-down") and states(system) == {"unavailable"})

    system.sql("DROP TRIGGER no_space ON states")
    eventually(lambda: len(reported(alerts, "database-down")) > 1 and states(system) == {"ok"})
    firing, resolved = (call.body.decode() for call in reported(alerts, "database-down"))
    assert ("No space left" in firing, "RESOLVED" in resolved) == (True, True)
    assert system.count("notifications") == 0
    assert [entry["message"] for entry in system.gateway.entries() if "database" in entry["message"]] == [
        "Writes to the database fail",
        "Writes to the database work again",
    ]


def test_sessions_that_began_read_only_are_replaced(system, receiver):
    name = system.database_url.rpartition("/")[2]
    server = system.servers.postgres.url
    execute(
        server,
        f"ALTER DATABASE {name} SET default_transaction_read_only = on",
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'",
    )
    assert re.match("fault: .*read-only.*at the primary", diagnose(system.database_url))
    eventually(lambda: all("read-only" in service.log.read_text() for service in system.services))
    assert states(system) == {"unavailable"}
    assert system.post(notification(receiver.contact())).status_code == 503

    execute(server, f"ALTER DATABASE {name} RESET default_transaction_read_only")
    eventually(lambda: states(system) == {"ok"})
    eventually(lambda: system.post(notification(receiver.contact())).status_code == 202)
    system.wait_until_finished()


def test_a_missing_grant_is_a_500_and_no_send_is_repeated_because_of_it(system, new_receiver):
    receiver = new_receiver(then=HOLD)
    ids = system.send_many(receiver.contact(), 3)
    eventually(lambda: len(receiver.calls) == 3)
    system.sql("REVOKE INSERT, UPDATE ON states FROM current_user")
    receiver.release()
    assert system.post(notification(receiver.contact())).status_code == 500
    eventually(lambda: states(system) == {"unavailable"})
    eventually(lambda: system.count("states WHERE phase = 'claimed' AND due_at < now()") == 3)

    system.sql("GRANT ALL ON states TO current_user")
    system.wait_until_finished()
    assert receiver.counts() == dict.fromkeys(ids, 1)
    for service in system.services:
        assert any(entry.get("sqlstate") == "42501" for entry in service.entries())
        assert service.ready().running


def test_an_outcome_that_is_refused_is_kept_and_holds_up_no_other(system, new_receiver):
    refused, other = new_receiver(201), new_receiver()
    system.sql("ALTER TABLE attempts ADD CONSTRAINT bug CHECK (detail !~ '201') NOT VALID")
    kept = system.send(refused.contact())
    eventually(lambda: system.workers[0].health()["checks"].get("statements") == "down")
    system.wait_for(system.send(other.contact()), "sent")

    system.sql("ALTER TABLE attempts DROP CONSTRAINT bug")
    system.wait_for(kept, "sent")
    assert (refused.counts(), states(system)) == ({kept: 1}, {"ok"})


def test_an_alert_that_cannot_be_noted_is_not_repeated(system, alerts):
    system.sql("CREATE TRIGGER bug BEFORE UPDATE OF notified ON incidents EXECUTE FUNCTION fail('42601')")
    system.queues.publish("notifications", b"not JSON")
    eventually(lambda: any("RESOLVED" in call.body.decode() for call in reported(alerts, "dead-letters")))
    system.sql("DROP TRIGGER bug ON incidents")
    eventually(lambda: system.count("incidents WHERE name ~ 'dead-letters' AND cardinality(notified) = 2"))
    assert len(reported(alerts, "dead-letters")) == 2
