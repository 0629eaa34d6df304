"""`tidings send --file` as a real process, against the real gateway."""

import json
import subprocess
import uuid

from tests.support.commands import Command
from tests.support.waiting import eventually


def lines(receiver, messages):
    return "".join(
        json.dumps({"contacts": [receiver.contact()], "message": text}) + "\n" for text in messages
    )


def send(system, text, campaign, *options):
    arguments = ["send", "--file", "-", "--correlation-id", campaign, *options]
    return system.cli(*arguments, stdin=text, url=system.gateway.url)


def stored(system, campaign):
    return system.count("notifications WHERE correlation_id = $1", campaign)


def test_a_run_that_is_killed_halfway_and_repeated_sends_each_line_once(system, receiver):
    campaign, messages = uuid.uuid4().hex, [f"m{number % 700}" for number in range(1500)]
    arguments = ["send", "--file", "-", "--correlation-id", campaign]
    environment = system.environment(url=system.gateway.url)
    with Command(*arguments, env=environment, stdin=subprocess.PIPE, text=True) as first:
        first.stdin.write(lines(receiver, messages[:1100]))
        first.stdin.flush()
        eventually(lambda: stored(system, campaign))
        first.kill()

    again = send(system, lines(receiver, messages), campaign, "--json")

    summary = json.loads(again.stdout.splitlines()[-1])["summary"]
    assert (again.returncode, summary["accepted"] + summary["known"]) == (0, 1500)
    assert 0 < summary["known"] <= 1100
    assert stored(system, campaign) == 1500
    eventually(lambda: len(receiver.calls) >= 1500)
    assert sorted(call.json["message"] for call in receiver.calls) == sorted(messages)


def test_fixing_a_line_sends_only_that_line(system, receiver):
    campaign = uuid.uuid4().hex
    first = send(system, lines(receiver, ["a", " ", "a"]), campaign)
    assert (first.returncode, first.stdout) == (2, "2 accepted, 0 already known, 1 refused\n")
    assert "line 2: message: is blank" in first.stderr

    second = send(system, lines(receiver, ["a", "b", "a"]), campaign)
    assert second.returncode == 0
    assert second.stdout.startswith("1 accepted, 2 already known, 0 refused\n")
    assert "give a new --correlation-id" in second.stdout

    eventually(lambda: len(receiver.calls) >= 3)
    assert sorted(call.json["message"] for call in receiver.calls) == ["a", "a", "b"]
    assert stored(system, campaign) == 3


def test_a_repeat_reports_what_really_became_of_each_line(system, receiver):
    campaign, past, future = uuid.uuid4().hex, "2020-01-01T00:00Z", "2100-01-01T00:00Z"
    for _ in range(2):
        stale = send(system, lines(receiver, "a"), campaign, "--expires-at", past)
        assert (stale.returncode, "0 already known, 0 refused, 1 ended unsent" in stale.stdout) == (3, True)
    assert send(system, lines(receiver, "b"), campaign, "--send-at", future).returncode == 0

    fixed = send(system, lines(receiver, "ab"), campaign, "--expires-at", future, "--json")

    *results, last = map(json.loads, fixed.stdout.splitlines())
    assert [(each["code"], each["status"], each["repeated"], "error" in each) for each in results] == [
        (424, "expired", True, False),
        (202, "scheduled", True, False),
    ]
    assert (fixed.returncode, last["summary"]["unsent"], last["summary"]["known"]) == (3, 1, 1)
    assert "put only them in a file" in fixed.stderr
