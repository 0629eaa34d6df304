"""Importing, exporting and broadcasting, with real commands and servers."""

import json
import shlex

from tests.support.people import email, unique
from tidings.recipients.import_file import BATCH


def tidings(people, line, stdin=""):
    return people.system.cli(*shlex.split(line), stdin=stdin, url=people.system.gateway.url)


def test_an_import_counts_alike_in_a_dry_run_and_creates_nobody_twice(people):
    topic = unique()
    known = people.add(email(f"known@{topic}.example"), name="Kept", data={"a": 1})
    people.call("POST", "/suppressions", email(f"known@{topic}.example"))
    choices = people.call("PATCH", f"/recipients/{known}/preferences", {"*": {"email": False}})
    opt_outs = people.call("GET", "/suppressions")
    rows = [f"{n}@{topic}.example;;" for n in range(BATCH)]
    rows += ["broken;;", f"KNOWN@{topic}.example;;pro", f"0@{topic}.example;Zero;"]
    table, line = "\n".join(["E-Mail;Name;Plan", *rows]), f"recipients import - --topic {topic}"

    dry = tidings(people, f"{line} --dry-run", table)
    assert people.call("GET", "/recipients", topic=topic)["items"] == []
    assert people.call("GET", "/recipients", contact=f"0@{topic}.example")["items"] == []
    real = tidings(people, line, table)
    assert (real.returncode, real.stdout) == (2, f"{BATCH:,} created, 2 changed, 0 unchanged, 1 refused\n")
    assert dry.stdout.endswith(real.stdout)
    assert f"line {BATCH + 2}: email: not an email address" in real.stderr
    assert tidings(people, line, table).stdout.startswith("0 created, 0 changed")
    stored = people.call("GET", f"/recipients/{known}")
    assert (stored["name"], stored["data"]) == ("Kept", {"a": 1, "Plan": "pro"})
    assert people.call("GET", "/suppressions") == opt_outs
    assert people.call("GET", f"/recipients/{known}/preferences") == choices

    exported = tidings(people, f"recipients export --format csv --topic {topic}").stdout
    people.call("DELETE", f"/recipients/{known}")
    counts = json.loads(tidings(people, "recipients import - --json", exported).stdout)
    assert (counts["created"], counts["changed"], counts["unchanged"]) == (1, 0, BATCH)
    assert people.call("GET", f"/recipients/{known}") == stored


def test_an_import_for_a_client_keeps_quiet_hours_and_gives_a_device_to_its_last_row(people):
    people.system.sql("INSERT INTO clients (name) VALUES ($1)", client := unique())
    token = f"{unique()}:APA91b_registration"
    line, table = (
        f"recipients import - --client {client}",
        f"id,push,Quiet hours\na,{token},22:00-08:00\nb,{token},",
    )
    assert tidings(people, line, table).stdout.startswith("2 created")
    exported = tidings(people, f"recipients export --format csv --client {client}").stdout
    assert "22:00-08:00" in exported
    assert tidings(people, line, table).stdout == "0 created, 0 changed, 2 unchanged, 0 refused\n"
    people.call("PATCH", "/recipients/a", {"quietHours": None}, client=client)
    assert tidings(people, line, exported).stdout == "0 created, 1 changed, 1 unchanged, 0 refused\n"
    stored = people.call("GET", "/recipients", client=client)["items"]
    assert [(each["quietHours"], len(each["contacts"])) for each in stored] == [
        ({"from": "22:00", "until": "08:00"}, 0),
        (None, 1),
    ]
    assert people.request("GET", "/recipients/a").status_code == 404


def test_a_failed_import_says_where_it_may_be_partly_saved(people):
    people.system.sql(f"ALTER TABLE recipients ADD CHECK (id <> '{(refused := unique())}')")
    result = tidings(people, "recipients import -", f"id\n{refused}")
    assert result.returncode == 1
    assert "from line 2 on may be partly saved" in result.stderr
    assert "run the same command again" in result.stderr


def test_a_broadcast_is_counted_sent_and_summed_up(people, smtp):
    ana, bo, author = ({"id": unique(), "contacts": [email()]} for _ in range(3))
    topics = f"--topic {people.topic([ana, author])} --topic {people.topic([ana, bo])}"
    line = f"broadcast {topics} --except {author['id']} --subject News --id {(sent := unique())} Hello"
    assert tidings(people, f"{line} --dry-run").stdout == "It would reach 2 people.\n"
    assert people.request("GET", f"/broadcasts/{sent}").status_code == 404
    result = tidings(people, line)
    assert (result.returncode, result.stdout) == (0, f"{sent} finished: 2 people, 2 sent\n")
    assert [len(smtp.accepted_for(each["contacts"][0]["value"])) for each in (ana, bo, author)] == [1, 1, 0]

    body = {"id": sent, "topics": topics.split()[1::2], "except": author["id"], "subject": "News"}
    assert people.call("POST", "/broadcasts/dry-run", body | {"message": "Hello"}) == {
        "total": 0,
        "repeated": True,
    }
    assert people.request("POST", "/broadcasts/dry-run", {"to": "nobody", "message": "Hi"}).status_code == 422
