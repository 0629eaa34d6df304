"""Alerts and readiness, through real processes."""

import re
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta

import pytest
from aiormq.exceptions import ChannelLockedResource, ChannelNotFoundEntity

from shared.model.keys import hash_address
from tests.support.providers import SECRET, Answer, TelegramStandIn
from tests.support.receiver import HOLD
from tests.support.smtp_server import SmtpServer
from tests.support.system import System, notification
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually

EMAIL = {"type": "email", "value": "someone@example.com"}


class Monitored:
    """Two gateways and two workers that alert a Telegram stand-in, and whose servers can be disconnected."""

    def __init__(self, servers, stack):
        self.telegram = stack.enter_context(TelegramStandIn())
        self.smtp = stack.enter_context(SmtpServer())
        self.broker = stack.enter_context(TcpProxy(servers.new_vhost()))
        self.database = stack.enter_context(TcpProxy(servers.new_database()))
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

    def assert_each_reported_once(self, *names):
        self.wait_for("RESOLVED", *names)
        assert self.notices("FIRING") == self.notices("RESOLVED") == Counter(names)
        assert not self.system.count("incidents WHERE ended_at IS NULL")


@pytest.fixture
def monitored(servers):
    with ExitStack() as stack:
        yield Monitored(servers, stack)


def readiness(system, service):
    reply = system.api.get(f"{service.url}/health/ready")
    down = {name for name, state in reply.json()["checks"].items() if state != "ok"}
    return reply.status_code, reply.json()["status"], down


def is_locked(system, name):
    try:
        has_queue(system, name)
    except ChannelLockedResource:
        return True
    return False


def has_queue(system, name):
    with suppress(ChannelNotFoundEntity):
        return system.queues.depth(name) == 0
    return False


def test_dead_letters_and_a_refusing_provider_are_each_reported_once(monitored):
    system = monitored.system
    monitored.smtp.script("DATA", "554 5.7.1 Looks like spam")
    system.wait_for(system.send(EMAIL), "failed")
    monitored.smtp.always("MAIL", "530 5.7.0 Authentication required")
    # Two, as a third would open the circuit, and none would die.
    system.send_many(EMAIL, 2)
    system.queues.publish("notifications", b"not JSON")
    dead = [f"dead-letters:{reason}" for reason in ("retries-exhausted", "permanent", "invalid")]

    monitored.wait_for("FIRING", *dead, "credentials:email", "channel-failing:email")

    assert "tidings dlq list --reason permanent" in monitored.text_of("dead-letters:permanent")
    assert "Authentication required" in monitored.text_of("credentials:email")
    assert readiness(system, system.gateway) == (200, "degraded", {"email"})

    monitored.smtp.always("MAIL", None)
    system.wait_for(system.send(EMAIL), "sent")
    monitored.assert_each_reported_once(*dead, "credentials:email", "channel-failing:email")
    assert readiness(system, system.gateway) == (200, "ok", set())


def test_the_death_of_every_worker_is_reported_once_though_the_notifier_dies_too(monitored, receiver):
    system, incidents = monitored.system, ("no-consumer", "backlog", "stalled")
    for worker in monitored.workers:
        worker.kill()
    system.send_many(receiver.contact(), 150)
    monitored.wait_for("FIRING", *incidents)
    eventually(lambda: not system.count("incidents WHERE notified = '{}'"))

    # Whichever held the leader lease, none of those that come now has seen the incidents begin.
    for gateway in monitored.gateways:
        gateway.kill()
    system.sql("UPDATE leader_leases SET until = now()")
    for gateway in monitored.gateways:
        gateway.start()
    eventually(lambda: system.count("leader_leases WHERE name IN ('watch', 'tell') AND until > now()") == 2)
    for worker in monitored.workers:
        worker.start()

    monitored.assert_each_reported_once(*incidents)
    eventually(lambda: len(receiver.counts()) == 150)


@pytest.mark.broker
def test_outages_of_the_broker_and_the_database_are_each_reported_once(monitored):
    system = monitored.system
    monitored.broker.disconnect()
    monitored.telegram.script.append(Answer(429, {"ok": False, "parameters": {"retry_after": 1}}))
    monitored.wait_for("FIRING", "broker-down")
    assert readiness(system, system.gateway) == (200, "degraded", {"broker"})
    assert readiness(system, monitored.workers[0]) == (
        503,
        "unavailable",
        {"broker", "notifications", "retry-router"},
    )
    assert monitored.gateways[1].metrics()['tidings_dependency_up{dependency="broker"}'] == 0
    monitored.broker.reconnect()
    monitored.assert_each_reported_once("broker-down")
    eventually(lambda: system.count("incidents WHERE cardinality(notified) = 2"))

    flag = f"tidings.database-down.{hash_address('telegram', monitored.telegram.value)}"
    monitored.database.disconnect()
    monitored.broker.disconnect()
    monitored.wait_for("FIRING", "database-down")
    monitored.broker.reconnect()
    eventually(lambda: has_queue(system, flag))
    monitored.database.reconnect()
    monitored.assert_each_reported_once("broker-down", "database-down")
    eventually(lambda: not has_queue(system, flag))

    def notices_sent(service):
        return sum(entry.get("alert") == "database-down" for entry in service.entries())

    before = {service: notices_sent(service) for service in system.services}
    monitored.telegram.accepted.clear()
    monitored.database.disconnect()
    eventually(lambda: has_queue(system, flag))
    assert readiness(system, system.gateway) == (503, "unavailable", {"database"})
    assert system.post(notification(EMAIL)).status_code == 503
    assert monitored.gateways[1].metrics()['tidings_dependency_up{dependency="database"}'] == 0
    [notifier] = [service for service in system.services if notices_sent(service) > before[service]]
    notifier.kill()
    notifier.start()
    eventually(lambda: notifier.health()["status"] == "unavailable")
    # Only a process that has seen the outage outlast its debounce takes it over.
    eventually(lambda: is_locked(system, "tidings.database-down"))
    monitored.database.reconnect()

    monitored.assert_each_reported_once("database-down")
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
