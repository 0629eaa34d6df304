"""The manual's examples run, its links lead somewhere, and it names every setting and alert rule."""

import json
import re
import shlex
import shutil
import subprocess
from unittest.mock import ANY

import pytest
import standardwebhooks
import yaml

import tests.features.test_bell
import tests.features.test_preferences  # these run examples as well
import tests.local.test_compose
import tests.local.test_dev  # noqa: F401
import tidings.client.target  # noqa: F401 - it defines a section of settings
from shared.channels.settings import ChannelSettings
from shared.model.outcome import Result
from shared.providers import registry
from shared.providers.webhook.signing import webhook_secret
from shared.settings import load, setting_names
from tests.support.commands import search_path
from tests.support.manual import BLOCKS, PAGES, ROOT, RUN, anchor, blocks, runs, shape
from tests.support.prometheus import alertmanager, promtool
from tests.support.providers import TelegramStandIn, TwilioStandIn, WebhookStandIn
from tests.support.sending import notification, send, unanswered_port
from tests.support.system import API_KEY, SECRET_KEY, System
from tests.support.waiting import eventually

NOT_RUN = {
    "architecture#architecture text": "a diagram",
    "architecture#lifecycle mermaid": "a diagram",
    "deployment#install sh": "installs every dependency afresh, outside the checkout",
    "getting-started#without-a-checkout sh": "installs every dependency afresh, outside the checkout",
    "guarantees#how-it-is-tested sh": "takes minutes; the tests in tests/faults are its short form",
    "performance sh": "takes minutes, and needs the machine to itself",
}


def test_every_block_is_run_or_has_a_reason_not_to_be():
    excused = {block for place in NOT_RUN for block in blocks(place)}
    assert [block for block in BLOCKS if block not in RUN | excused] == []
    assert RUN & excused == set()


@pytest.fixture(scope="module")
def telegram():
    with TelegramStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def twilio():
    with TwilioStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def system(servers, smtp, telegram, twilio):
    """Of its own, since the examples have fixed ids and act on all dead letters."""
    email = {"smtp_url": smtp.url, "email_from": "a@example.com"}
    with System(servers, **email, **telegram.settings, **twilio.settings) as shared:
        yield shared.start()


def shell(system, script):
    result = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        env=system.environment(url=system.gateway.url, PATH=search_path(), no_proxy="*"),
        cwd=system.directory,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-1000:]


@runs(script="api sh", callback="api#callbacks json")
def test_the_api_and_its_callback(system, receiver, script, callback):
    shell(system, script.replace('"subject":', f'"callbackUrl": "{receiver.url}", "subject":', 1))
    assert eventually(lambda: receiver.calls)[0].json == shape(callback)
    assert [system.get(each)["status"] for each in ("sale-1", "sale-2")] == ["cancelled"] * 2


@runs(script="broadcasts sh")
def test_the_guide_to_broadcasts(people, smtp, script):
    shell(people.system, script)
    [mail] = eventually(lambda: smtp.accepted_for("user-2@example.com"))
    assert mail.message["Subject"] == "Novo comentário no chamado 1042"
    assert people.finished("comment-981")["total"] == 1


@runs(script="digests sh")
def test_the_guide_to_digests(people, smtp, script):
    shell(people.system, script)
    people.system.sql("UPDATE digest_items SET joins_at = joins_at - interval '10m', due_at = now()")
    [mail] = eventually(lambda: smtp.accepted_for("user-3@example.com"))
    assert mail.message["Subject"] == "2 new replies"
    assert mail.text.splitlines() == ["* It is fixed.", "* It is deployed."]


@runs(hours="quiet-hours sh", steps="escalation sh")
def test_the_guides_to_quiet_hours_and_escalation(people, hours, steps):
    shell(people.system, hours + steps)
    assert people.call("GET", "/recipients/user-4")["quietHours"] == {"from": "22:00", "until": "08:00"}
    assert [each["status"] for each in people.get("mention-7")["contacts"]] == ["sent", "skipped"]


@runs(script="recipients sh")
def test_the_recipient(system, smtp, script):
    shell(system, script)
    assert [each.text for each in smtp.accepted_for("user-7@example.com")] == ["Your code is 481516"]
    [sent] = json.loads((system.directory / "user-7.json").read_text())["notifications"]
    assert (sent["status"], sent["message"]) == ("sent", "")
    assert system.api.get("/recipients/user-7").status_code == 404


@runs(script="inbox sh", page="inbox json")
def test_the_inbox(system, script, page):
    shell(system, script)
    assert json.loads((system.directory / "inbox.json").read_text()) == shape(page)


@runs(script="cli sh")
def test_the_command_line(system, smtp, script):
    shell(system, script)
    assert eventually(lambda: smtp.accepted_for("oncall@example.com"))[0].message["Subject"] == "Disks"


@runs(script="operations sh")
def test_the_operators_commands(system, script):
    shell(system, script)


@runs(script="preferences sh")
def test_the_preferences(system, script):
    shell(system, script)
    expected = {"offers": {"email": True}, "*": {"sms": False}}
    assert system.api.get("/recipients/user-42/preferences").json() == expected


@runs(script="templates sh")
def test_the_template(system, smtp, script):
    shell(system, script)
    assert (
        eventually(lambda: smtp.accepted_for("ana@example.com"))[-1].message["Subject"]
        == "Pedido 1042 enviado"
    )


@runs(fields="channels#attachments json")
def test_the_attachments(system, smtp, fields):
    system.send({"type": "email", "value": "files@example.com"}, **json.loads(fields), isImmediate=True)
    [mail] = smtp.accepted_for("files@example.com")
    files = {part.get_filename(): part["Content-ID"] for part in mail.message.walk() if part.get_filename()}
    assert files == {"Счёт 7.pdf": None, "logo.png": "<logo>"}


@runs(event="channels#webhook json", verify="channels#webhook python")
def test_the_webhook_and_its_verification(system, receiver, event, verify):
    system.send(receiver.contact(), id="notif-123", isImmediate=True)
    [call] = receiver.calls
    secret = webhook_secret(SECRET_KEY, "default", receiver.url)
    names = {
        "standardwebhooks": standardwebhooks,
        "secret": secret,
        "body": call.body,
        "headers": call.headers,
    }
    exec(verify, names)
    assert names["event"] == json.loads(event) | {"timestamp": ANY}


@runs(settings="channels sh")
async def test_the_channels_settings_are_readable(tmp_path, monkeypatch, settings):
    """Nothing is sent: the examples name hosts that are not ours."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(settings)
    async with registry.open_providers(load) as providers:
        assert providers["email"].channel.parse("user@example.com") == "user@example.com"
        assert [providers["apprise"].channel.parse(name) for name in ("ops", "pager")] == ["ops", "pager"]


@runs(module="channels#add-a-provider python")
async def test_the_new_provider_sends_once_it_is_configured(module, monkeypatch, open_providers):
    exec(module, names := {})
    monkeypatch.setattr(registry, "PROVIDERS", (*registry.PROVIDERS, names["ModemProvider"]))
    assert "TIDINGS_TWILIO_FROM" in open_providers()["sms"].channel.unconfigured("+14155552671")
    with WebhookStandIn() as modem:
        modem.path = "/send"
        outcome = await send(open_providers(modem_url=modem.url, modem_key="k")["sms"], "+1 415 555 2671")
    assert outcome.result is Result.SENT
    assert [call.json for call in modem.calls] == [{"to": "+14155552671", "text": "Hello"}]


@runs(module="channels#add-a-channel python")
def test_the_new_channel_cuts_text_into_parts(module):
    exec(module, names := {})
    pager = names["Pager"](ChannelSettings())
    assert pager.display(pager.parse("https://pager.example/secret")) == "https://pager.example/…"
    assert pager.parts(notification("x" * 501)) == ["x" * 500, "x"]


@runs(config="alertmanager yaml", text="alertmanager text")
def test_alertmanagers_receiver_and_the_default_text(system, telegram, twilio, tmp_path, config, text):
    (key := tmp_path / "key").write_text(API_KEY)
    config = config.replace("http://tidings:8000", system.gateway.url)
    config = yaml.safe_load(config.replace("/etc/alertmanager/tidings-key", str(key)))
    assert config["receivers"][0]["webhook_configs"][0]["url"].startswith(system.gateway.url)
    alert = {
        "labels": {"alertname": "DiskFull", "instance": "db-1", "severity": "page"},
        "annotations": {"summary": "Disk is 97% full", "runbook_url": "https://wiki.example/disk"},
        "startsAt": "2027-01-02T07:51:00Z",
        "endsAt": "2099-01-01T00:00:00Z",
        "generatorURL": "https://prometheus.example/graph?g0.expr=disk_full",
    }
    with alertmanager(
        config | {"route": {"receiver": "on-call", "group_wait": "0s"}}, tmp_path
    ) as post_alert:
        post_alert(alert)
        eventually(lambda: telegram.texts and twilio.texts)
    assert telegram.texts == [text.strip()]


@runs(config="monitoring yaml")
def test_prometheus_accepts_the_scrape_config(tmp_path, config):
    (key := tmp_path / "key").write_text(API_KEY)
    (file := tmp_path / "prometheus.yml").write_text(
        config.replace("/etc/prometheus/tidings-metrics-key", str(key))
    )
    shutil.copy(ROOT / "ops/prometheus/alerts.yml", tmp_path)
    assert "rules found" in promtool("check", "config", file)


@runs(health="monitoring json")
def test_readiness_without_the_broker(system, health):
    system.send({"type": "email", "value": "ready@example.com"}, isImmediate=True)
    expected = json.loads(health)
    with unanswered_port(listening=False) as port:
        gateway = system.launch("gateway", amqp_url=f"amqp://127.0.0.1:{port}")
        # It also lists whichever other channels have been used.
        eventually(lambda: gateway.health().get("checks", {}).items() >= expected["checks"].items())
        assert gateway.health() == expected | {"checks": ANY}
        gateway.kill()


@runs(own="deployment#run sh", foreign="operations#lanes text")
def test_the_commands_that_start_the_services(new_system, own, foreign):
    """Only the addresses are changed: `launch` adds a free port, which wins over the example's."""
    system = new_system(migrated=False)
    for line in (own + foreign).replace("0.0.0.0", "127.0.0.1").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "tidings"
        if arguments[0] == "migrate":
            result = system.cli(*arguments)
            assert result.returncode == 0, result.stderr
        else:
            system.launch(*arguments)
    checks = {name for service in system.services for name in service.ready().health()["checks"]}
    assert checks >= {"notifications", "retry-router", "billing.retry-router"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if section:
            assert section in map(anchor, re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE))


def test_every_setting_is_documented():
    manual = (ROOT / "docs/settings.md").read_text() + (ROOT / "docs/channels.md").read_text()
    names = setting_names()
    assert len(names) > 30
    assert [name for name in sorted(names) if not re.search(rf"(\b|TIDINGS_){name}\b", manual)] == []


def test_every_alert_rule_is_documented():
    rules = re.findall(r"alert: (\w+)", (ROOT / "ops/prometheus/alerts.yml").read_text())
    assert set(re.findall(r"`(Tidings\w+)`", (ROOT / "docs/monitoring.md").read_text())) == set(rules)
