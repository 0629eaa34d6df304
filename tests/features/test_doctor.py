"""`tidings doctor`."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from yarl import URL

from tests.support.providers import SECRET, Answer, TelegramStandIn
from tests.support.smtp_server import SmtpServer
from tests.support.system import API_KEY, SECRET_KEY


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


def test_doctor_names_each_fault_and_its_remedy(system, new_system):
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
