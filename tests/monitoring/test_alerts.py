"""Alerts, readiness and `tidings doctor`."""

import json
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from aiormq.exceptions import ChannelNotFoundEntity
from yarl import URL

from shared.broker.admin import Depth
from shared.broker.topology import Lane
from shared.delivery.statistics.store import ChannelHealth, Overdue
from shared.model.keys import hash_address
from shared.model.messages import DeadLetterGroup
from shared.monitoring import conditions
from tests.support.cable import Cable
from tests.support.providers import SECRET, Answer, TelegramStandIn
from tests.support.receiver import HOLD
from tests.support.smtp_server import SmtpServer
from tests.support.system import API_KEY, SECRET_KEY, System, notification
from tests.support.waiting import eventually

EMAIL = {"type": "email", "value": "someone@example.com"}
WINDOW = 300


class Watched:
    """Two gateways and two workers that alert a Telegram stand-in, and whose servers can be unplugged."""

    def __init__(self, servers, stack):
        self.telegram = stack.enter_context(TelegramStandIn())
        self.smtp = stack.enter_context(SmtpServer())
        self.broker = stack.enter_context(Cable(servers.new_vhost()))
        self.database = stack.enter_context(Cable(servers.new_database()))
        self.system = system = stack.enter_context(
            System(
                servers,
                amqp_url=self.broker.direct_url,
                database_url=self.database.direct_url,
                retry_delays="100ms",
                smtp_url=self.smtp.url,
                email_from="tidings@example.com",
                alert_contacts=f"telegram:{self.telegram.value}",
                alert_window="2s",
                alert_backlog=100,
                **self.telegram.settings,
            )
        )
        system.settings |= {"amqp_url": self.broker.url, "database_url": self.database.url}
        # Workers first: a gateway would rightly report their absence.
        self.workers = [each.ready() for each in [system.launch("worker") for _ in range(2)]]
        self.gateways = [each.ready() for each in [system.launch("gateway") for _ in range(2)]]

    def notices(self, state):
        return Counter(re.findall(rf"^Tidings {state}: (\S+)", "\n".join(self.telegram.texts), re.MULTILINE))

    def wait_for(self, state, *names):
        eventually(lambda: self.notices(state).keys() >= set(names))

    def text_of(self, name):
        return next(text for text in self.telegram.texts if f"FIRING: {name}" in text)

    def assert_each_told_once(self, *names):
        self.wait_for("RESOLVED", *names)
        assert self.notices("FIRING") == self.notices("RESOLVED") == Counter(names)
        assert not self.system.count("incidents WHERE ended_at IS NULL")


@pytest.fixture
def watched(servers):
    with ExitStack() as stack:
        yield Watched(servers, stack)


def readiness(system, service):
    reply = system.api.get(f"{service.url}/health/ready")
    down = {name for name, state in reply.json()["checks"].items() if state != "ok"}
    return reply.status_code, reply.json()["status"], down


def has_queue(system, name):
    with suppress(ChannelNotFoundEntity):
        return system.queues.depth(name) == 0
    return False


def test_dead_letters_and_a_refusing_provider_are_each_told_once(watched):
    system = watched.system
    watched.smtp.script("DATA", "554 5.7.1 Looks like spam")
    system.wait_for(system.send(EMAIL), "failed")
    watched.smtp.always("MAIL", "530 5.7.0 Authentication required")
    system.send_many(EMAIL, 3)
    system.queues.publish("notifications", b"not JSON")
    dead = [f"dead-letters:{reason}" for reason in ("retries-exhausted", "permanent", "invalid")]

    watched.wait_for("FIRING", *dead, "credentials:email", "channel-failing:email")

    assert "tidings dlq list --reason permanent" in watched.text_of("dead-letters:permanent")
    assert "Authentication required" in watched.text_of("credentials:email")
    assert readiness(system, system.gateway) == (200, "degraded", {"email"})

    watched.smtp.always("MAIL", None)
    system.wait_for(system.send(EMAIL), "sent")
    watched.assert_each_told_once(*dead, "credentials:email", "channel-failing:email")
    assert readiness(system, system.gateway) == (200, "ok", set())


def test_the_death_of_every_worker_is_told_once_though_the_teller_dies_too(watched, receiver):
    system, incidents = watched.system, ("no-consumer", "backlog", "stalled")
    for worker in watched.workers:
        worker.kill()
    system.send_many(receiver.contact(), 150)
    watched.wait_for("FIRING", *incidents)
    eventually(lambda: not system.count("incidents WHERE notified = '{}'"))

    # Whichever was on duty, none of those that come now has seen the incidents begin.
    for gateway in watched.gateways:
        gateway.kill()
    system.sql("UPDATE leader_leases SET until = now()")
    for gateway in watched.gateways:
        gateway.start()
    eventually(lambda: system.count("leader_leases WHERE name IN ('watch', 'tell') AND until > now()") == 2)
    for worker in watched.workers:
        worker.start()

    watched.assert_each_told_once(*incidents)
    assert len(receiver.counts()) == 150


@pytest.mark.broker
def test_outages_of_the_broker_and_the_database_are_each_told_once(watched):
    system = watched.system
    watched.broker.unplug()
    watched.telegram.script.append(Answer(429, {"ok": False, "parameters": {"retry_after": 1}}))
    watched.wait_for("FIRING", "broker-down")
    assert readiness(system, system.gateway) == (200, "degraded", {"broker"})
    assert readiness(system, watched.workers[0]) == (
        503,
        "unavailable",
        {"broker", "notifications", "retry-router"},
    )
    assert watched.gateways[1].metrics()['tidings_dependency_up{dependency="broker"}'] == 0
    watched.broker.plug_in()
    watched.assert_each_told_once("broker-down")
    eventually(lambda: system.count("incidents WHERE cardinality(notified) = 2"))

    flag = f"tidings.database-down.{hash_address('telegram', watched.telegram.value)}"
    watched.database.unplug()
    watched.broker.unplug()
    watched.wait_for("FIRING", "database-down")
    watched.broker.plug_in()
    eventually(lambda: has_queue(system, flag))
    watched.database.plug_in()
    watched.assert_each_told_once("broker-down", "database-down")
    eventually(lambda: not has_queue(system, flag))

    def notices_sent(service):
        return sum(entry.get("alert") == "database-down" for entry in service.entries())

    before = {service: notices_sent(service) for service in system.services}
    watched.telegram.accepted.clear()
    watched.database.unplug()
    eventually(lambda: has_queue(system, flag))
    assert readiness(system, system.gateway) == (503, "unavailable", {"database"})
    assert system.post(notification(EMAIL)).status_code == 503
    assert watched.gateways[1].metrics()['tidings_dependency_up{dependency="database"}'] == 0
    [teller] = [service for service in system.services if notices_sent(service) > before[service]]
    teller.kill()
    teller.start()
    eventually(lambda: teller.health()["status"] == "unavailable")
    watched.database.plug_in()

    watched.assert_each_told_once("database-down")
    assert any(entry["eventType"] == "HealthCheck" for entry in system.gateway.entries())
    assert not any(SECRET in service.log.read_text() for service in system.services)


def test_a_slow_or_refusing_contact_is_called_once_and_an_open_incident_is_reworded(new_system, new_receiver):
    slow, refusing = new_receiver(then=HOLD), new_receiver(then=410)
    system = new_system(alert_contacts=f"webhook:{refusing.url},webhook:{slow.url}", send_timeout="1m")
    system.start()
    system.queues.publish("notifications", b"not JSON")
    eventually(lambda: slow.calls)
    [[lease]] = system.sql("SELECT until FROM leader_leases WHERE name = 'tell'")
    system.queues.publish("notifications", b"nor this")
    eventually(lambda: system.count("incidents WHERE summary LIKE '%invalid: 2 in%'"))
    eventually(lambda: system.sql("SELECT FROM leader_leases WHERE name = 'tell' AND until > $1", lease))
    assert system.count("incidents WHERE name = 'dead-letters:invalid' AND cardinality(notified) = 1")
    assert len(slow.calls) == len(refusing.calls) == 1
    [[opened_at]] = system.sql("SELECT opened_at FROM incidents WHERE name = 'dead-letters:invalid'")
    assert abs(datetime.fromisoformat(slow.calls[0].json["timestamp"]) - opened_at) <= timedelta(
        milliseconds=1
    )

    system.sql(
        "INSERT INTO channel_health (channel, failed_at, refused_at, failures) VALUES ('sms', now(), now(), 9)"
    )
    assert readiness(system, system.gateway) == (200, "degraded", {"sms"})
    system.sql(
        "UPDATE channel_health SET failed_at = now() - interval '4h', refused_at = now() - interval '4h'"
    )
    assert readiness(system, system.gateway) == (200, "ok", set())
    for service in system.services:
        service.kill()


@pytest.mark.parametrize("channel", ["webhook", "discord", "teams"])
def test_one_dead_url_is_no_outage(channel):
    few, many = (ChannelHealth(channel, failures, 900, None, False, None) for failures in (20, 100))
    assert not names(conditions.channels([few], WINDOW))
    assert names(conditions.channels([many], WINDOW)) == [f"channel-failing:{channel}"]


def names(found):
    return sorted(condition.name for condition in found)


def test_dead_letters_are_counted_by_reason_with_their_commonest_cause():
    now = datetime.now(UTC)
    groups = [
        DeadLetterGroup("permanent", "email", "550 no such user", 9, now),
        DeadLetterGroup("invalid", None, "", 2, now),
        DeadLetterGroup("permanent", "sms", "not a mobile", 1, now),
    ]
    found = {each.name: each.summary for each in conditions.dead_letters(groups, WINDOW)}
    assert "10 in the last 5m. Most: email: 550 no such user." in found.pop("dead-letters:permanent")
    assert "2 in the last 5m. Most: no error was recorded." in found.pop("dead-letters:invalid")
    assert not found


@pytest.mark.parametrize(
    ("failures", "failing_for", "refused_ago", "sent_since", "expected"),
    [
        (0, 0, None, False, []),
        (2, 900, None, False, []),
        (50, 299, None, False, []),
        (3, 300, None, False, ["channel-failing:sms"]),
        (1, 1, 1, False, ["credentials:sms"]),
        (1, 9000, 9000, False, ["credentials:sms"]),
        (0, 0, 30, True, ["credentials:sms"]),
        (0, 0, 61, True, []),
    ],
)
def test_when_a_channel_is_in_trouble(failures, failing_for, refused_ago, sent_since, expected):
    health = ChannelHealth("sms", failures, failing_for, refused_ago, sent_since, None)
    assert names(conditions.channels([health], WINDOW)) == expected


@pytest.mark.parametrize(
    ("changed", "advice"),
    [
        ({}, []),
        ({"bulk.retry-router": Depth(0, 0)}, ["No consumer on bulk.retry-router. Start a worker."]),
        ({"dlq": None}, ["Missing queues: dlq. Run `tidings migrate`, then `tidings reconcile`."]),
    ],
)
def test_every_lane_needs_its_consumers(changed, advice):
    lanes = [Lane(), Lane("bulk")]
    depths = {queue: Depth(0, 1) for lane in lanes for queue in lane.consumed_queues}
    found = conditions.consumers({"dlq": Depth(5, 0)} | depths | changed, lanes, WINDOW)
    assert [each.summary for each in found] == advice


@pytest.mark.parametrize(
    ("waiting", "marks", "calls", "expected"),
    [
        (0, 0, 0, []),
        (1, 0, 0, ["stalled"]),
        (1000, 0, 500, []),
        (600, 401, 500, ["backlog"]),
        (0, 5000, 10, ["backlog", "stalled"]),
    ],
)
def test_when_waiting_work_is_an_incident(waiting, marks, calls, expected):
    assert names(conditions.flow(waiting, Overdue(marks, 0), calls, 1000, WINDOW)) == expected


def diagnose(system, **settings):
    """The exit code, and each finding that is not `ok`."""
    result = system.cli("doctor", "--json", **settings)
    passwords = [re.search(r":([^:@/]+)@", system.settings[url])[1] for url in ("database_url", "amqp_url")]
    for secret in (SECRET, API_KEY, SECRET_KEY, "wr0ng-s3cr3t", *passwords):
        assert secret not in result.stdout + result.stderr
    assert not result.stderr, result.stderr
    findings = json.loads(result.stdout)
    return result.returncode, {
        each["check"]: f"{each['grade']}: {each['detail']}" for each in findings if each["grade"] != "ok"
    }


def test_doctor_passes_a_healthy_system(system):
    with TelegramStandIn() as telegram:
        result = system.cli("doctor", alert_contacts="telegram:-100123", **telegram.settings)
    lines = [line.split()[:2] for line in result.stdout.splitlines()]
    checks = ["settings", "database", "queues", "workers", "channels", "email", "telegram"]
    assert (result.returncode, lines) == (0, [["ok", check] for check in checks]), result.stdout
    assert SECRET not in result.stdout
    assert not telegram.calls


def test_doctor_names_each_fault_and_its_cure(system, new_system):
    def with_wrong_password(url):
        return re.sub(r":[^:@/]+@", ":wr0ng-s3cr3t@", system.settings[url])

    with ExitStack() as stack:
        telegram = stack.enter_context(TelegramStandIn())
        telegram.script.append(Answer(401, {"ok": False, "description": f"Unauthorized: 123:{SECRET}"}))
        strict_smtp = stack.enter_context(SmtpServer(login=("tidings", SECRET)))
        (closed := stack.enter_context(socket.socket())).bind(("127.0.0.1", 0))
        dead = {
            name: str(URL(system.settings[name]).with_port(closed.getsockname()[1]))
            for name in ("database_url", "amqp_url", "smtp_url")
        }
        cases = [
            (
                new_system(migrated=False),
                {"secret_key": None},
                {
                    "settings": "fault: TIDINGS_SECRET_KEY is not set",
                    "database": "fault: .*run `tidings migrate`",
                    "queues": "fault: .*run `tidings migrate`",
                    "workers": "warning: .*start `tidings worker`",
                    "channels": "warning: .*set TIDINGS_ALERT_CONTACTS",
                },
            ),
            (
                system,
                dead | {"api_key": "short", "alert_contacts": "email:ops@example.com"},
                {
                    "settings": "warning: .*openssl rand",
                    "database": "fault: .*start it, or check TIDINGS_DATABASE_URL",
                    "queues": "fault: .*start it, or check .*TIDINGS_AMQP_URL",
                    "workers": "fault: .*TIDINGS_AMQP_URL",
                    "email": "fault: .*check the network",
                },
            ),
            (
                system,
                telegram.settings
                | {
                    "database_url": with_wrong_password("database_url"),
                    "amqp_url": with_wrong_password("amqp_url"),
                    "smtp_url": strict_smtp.url.replace("//", "//tidings:wr0ng-s3cr3t@"),
                    "alert_contacts": "telegram:nobody",
                },
                {
                    "database": "fault: .*password.*check TIDINGS_DATABASE_URL",
                    "queues": "fault: .*check .*TIDINGS_AMQP_URL",
                    "workers": "fault: .*TIDINGS_AMQP_URL",
                    "channels": "fault: TIDINGS_ALERT_CONTACTS, item 1.*chat id",
                    "email": "fault: .*check its credentials",
                    "telegram": "fault: .*TIDINGS_TELEGRAM_TOKEN",
                },
            ),
            (
                system,
                {"retry_delays": "1h,2h", "send_timeout": "soon"},
                {
                    "settings": "fault: TIDINGS_SEND_TIMEOUT",
                    "queues": "fault: .*x-message-ttl.*`tidings migrate --rebuild`",
                    "channels": "fault: TIDINGS_SEND_TIMEOUT",
                },
            ),
        ]
        with ThreadPoolExecutor() as pool:
            reports = list(pool.map(lambda case: diagnose(case[0], **case[1]), cases))
    for (_, _, expected), (code, found) in zip(cases, reports, strict=True):
        assert (code, found.keys()) == (1, expected.keys()), found
        for check, advice in expected.items():
            assert re.match(advice, found[check], re.DOTALL), found
