"""The hook, with the real Alertmanager and with Grafana's body."""

import re
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from tests.support.prometheus import alertmanager
from tests.support.providers import Answer, DiscordStandIn, FcmStandIn, TelegramStandIn, TwilioStandIn
from tests.support.system import API_KEY, System
from tests.support.waiting import eventually


def alert(number=1, **fields):
    return {
        "status": "firing",
        "labels": {"alertname": "DiskFull", "instance": f"db-{number}", "team": "data", "__uid__": "x"},
        "annotations": {"summary": "Disk is 97% full", "runbook_url": "https://wiki.example/disk"},
        "startsAt": "2027-01-02T09:51:03.157076123+02:00",
        "endsAt": "0001-01-01T00:00:00Z",
        "generatorURL": "https://grafana.example/rule",
        "silenceURL": "https://grafana.example/silence",
        "panelURL": "",
        "values": {"B": 97.2},
        **fields,
    }


@pytest.fixture(scope="module")
def stand_ins():
    with ExitStack() as stack:
        yield [stack.enter_context(k()) for k in (TelegramStandIn, DiscordStandIn, TwilioStandIn, FcmStandIn)]


@pytest.fixture(scope="module")
def system(servers, stand_ins):
    settings = {name: value for stand_in in stand_ins for name, value in stand_in.settings.items()}
    with System(servers, **settings, rate_limits="telegram.chat=50/s,discord.webhook=50/s") as shared:
        yield shared.start()


def hook(system, query, body):
    return system.api.post(f"/hooks/alertmanager?{query}", json=body)


def test_the_real_alertmanager_fires_reminds_and_resolves(system, receiver, tmp_path):
    webhook = {
        "url": f"{system.gateway.url}/hooks/alertmanager?to=webhook:{receiver.url}/alerts",
        "http_config": {"authorization": {"credentials": API_KEY}},
    }
    route = {"receiver": "tidings", "group_wait": "0s", "group_interval": "200ms", "repeat_interval": "400ms"}
    config = {"route": route, "receivers": [{"name": "tidings", "webhook_configs": [webhook]}]}
    with alertmanager(config, tmp_path) as post_alert:
        firing = {"labels": {"alertname": "DiskFull"}, "annotations": {"summary": "Disk is full"}}
        post_alert(firing)
        eventually(lambda: len(receiver.calls) >= 2)
        post_alert(firing | {"endsAt": datetime.now(UTC).isoformat()})
        eventually(lambda: any(call.json["subject"] == "[RESOLVED:1] DiskFull" for call in receiver.calls))
    first, reminder = (call.json for call in receiver.calls[:2])
    assert first["subject"] == "[FIRING:1] DiskFull"
    assert first["message"].startswith("Firing: Disk is full\nSince: ")
    assert reminder["message"] == first["message"] and reminder["id"] != first["id"]


def test_the_default_text_for_grafanas_body(system, receiver):
    resolved = alert(2, status="resolved", endsAt="2027-01-02T08:00:00Z", values=None, annotations={})
    body = {"orgId": 1, "title": "x", "alerts": [resolved, alert()], "groupLabels": {"team": "data"}}
    reply = hook(system, f"TO=webhook:{receiver.url}", body | {"truncatedAlerts": 3})
    system.wait_for(reply.json()["id"], "sent")
    assert receiver.calls[0].json["subject"] == "[FIRING:1, RESOLVED:1] DiskFull (data)"
    assert receiver.calls[0].json["message"].split("\n") == [
        "Firing: Disk is 97% full",
        "Labels: instance=db-1",
        "Values: B=97.2",
        "Since: 2027-01-02 07:51 UTC",
        "Runbook: https://wiki.example/disk",
        "Source: https://grafana.example/rule",
        "Silence: https://grafana.example/silence",
        "",
        "Resolved: DiskFull",
        "Labels: instance=db-2",
        "Since: 2027-01-02 07:51 UTC",
        "Ended: 2027-01-02 08:00 UTC",
        "Source: https://grafana.example/rule",
        "",
        "and 3 more",
        "",
        "Labels: team=data",
    ]


@pytest.mark.parametrize("template", ["", "alerts"])
def test_a_storm_is_one_message_on_every_channel(system, stand_ins, template):
    text = "FIRING {{ alerts|length + truncatedAlerts }}{% for a in alerts %} {{ a.annotations.summary }}{% endfor %}"
    system.api.put("/templates/alerts", json={"text": text}).raise_for_status()
    alerts = [alert(n, annotations={"summary": "🔥" * 150, "description": "é" * 500}) for n in range(1000)]
    for stand_in in stand_ins:
        stand_in.accepted.clear()
    query = "&".join(f"to={each.channel}:{each.value}" for each in stand_ins)
    reply = hook(system, f"{query}&template={template}", {"alerts": alerts})
    assert reply.status_code == 202, reply.text
    system.wait_for(reply.json()["id"], "sent")
    for stand_in in stand_ins:
        [sent] = stand_in.texts
        assert sent.endswith("…") and ("FIRING 1000" if template else "Firing: 🔥") in sent
    assert stand_ins[2].accepted[0].form["To"] == "+14155552671"


@pytest.mark.parametrize(
    ("query", "body", "cause"),
    [
        ("", {"alerts": [alert()]}, "to: is required"),
        ("to=42", {"alerts": [alert()]}, "channel:address"),
        ("to=telegram:42&tempalte=a", {"alerts": [alert()]}, "did you mean `template`"),
        ("to=telegram:42&template=absent", {"alerts": [alert()]}, "no template"),
        ("to=telegram:42&lane=absent", {"alerts": [alert()]}, "TIDINGS_LANES"),
        ("to=telegram:42", {"message": "Hello"}, "alerts: is required"),
        ("to=telegram:42", [alert()], "not an array"),
    ],
)
def test_what_a_retry_cannot_fix_is_a_422(system, query, body, cause):
    reply = hook(system, query, body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_an_alert_that_can_reach_nobody_is_a_424_that_says_how_to_fix_it(system, stand_ins, receiver):
    to, body = "to=telegram:-100777", {"alerts": [alert()]}
    # The first may be a mistake in the set-up, so the next alert is still sent.
    for status, cause in ((400, "chat not found"), (403, "bot was kicked from the group chat")):
        stand_ins[0].script.append(Answer(status, {"ok": False, "description": cause}))
        found = system.wait_for(hook(system, to, body).json()["id"], "failed")
        assert cause in found["attempts"][0]["detail"]

    refused = hook(system, to, body)
    assert refused.status_code == 424
    stored, lift = re.search(
        r"so (\S+) will .*bot was kicked.*`DELETE (\S+)`", refused.json()["detail"]
    ).groups()
    system.wait_for(stored, "suppressed")
    system.wait_for(hook(system, f"{to}&to=webhook:{receiver.url}", body).json()["id"], "sent")

    assert system.api.delete(lift).json() == {"lifted": 1}
    system.wait_for(hook(system, to, body).json()["id"], "sent")


def test_a_client_over_its_rate_is_asked_to_retry(system, receiver):
    key = system.cli("clients", "add", "monitoring", "--rate", "1/h").stdout.strip()
    url = f"/hooks/alertmanager?to=webhook:{receiver.url}"
    replies = [
        system.api.post(url, json={"alerts": [alert()]}, headers={"Authorization": f"Bearer {token}"})
        for token in (key, key, key, "wrong")
    ]
    assert [replies[n].status_code for n in (0, 2, 3)] == [202, 503, 401]


def test_the_longest_default_text_can_be_read_back_and_keeps_its_lines(system, receiver):
    notes = dict.fromkeys(["summary", "runbook_url", *"abcde"], "x" * 2000) | {
        "description": "one\r\ntwo" * 200
    }
    long = {"annotations": notes, "generatorURL": "x" * 2000, "silenceURL": "x" * 2000, "values": notes}
    reply = hook(system, f"to=webhook:{receiver.url}", {"alerts": [alert(n, **long) for n in range(10)]})
    message = system.wait_for(reply.json()["id"], "sent")["message"]
    assert len(message) == 100_000 and "\none\ntwo" in message


def test_grafanas_own_message_is_shortened_for_a_template(system, receiver):
    system.api.put("/templates/grafana", json={"text": "{{ message }}"}).raise_for_status()
    body = {"alerts": [alert()], "message": "Firing\n" * 100_000}
    reply = hook(system, f"to=webhook:{receiver.url}&template=grafana", body)
    assert len(system.wait_for(reply.json()["id"], "sent")["message"]) == 20_000
