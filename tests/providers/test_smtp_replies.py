"""What SMTP refusals mean."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.providers.smtp.replies import Stage, classify
from tests.support.sending import meaning

SENDER, RECIPIENT = "shop@sender.example", "user@recipient.example"

_, *SECTIONS = Path(__file__).with_name("smtp_replies.txt").read_text().split("\n# ")
TABLES = dict(section.split("\n", 1) for section in SECTIONS)


def rows(table):
    for row in table.strip().replace("\n" + " " * 18, "\0").splitlines():
        stage, expected, code, text = row.split(maxsplit=3)
        yield Stage[stage], int(code), text.replace("\0", "\n").format(s=SENDER, r=RECIPIENT), expected


def meaning_of(stage, code, text, sender=SENDER, recipient=RECIPIENT):
    return meaning(classify(stage, code, text, sender=sender, recipient=recipient))


@pytest.mark.parametrize("source", TABLES, ids=lambda source: source.partition(":")[0])
def test_the_table(source):
    wrong = [
        (stage.name, code, spelling, expected, found)
        for stage, code, text, expected in rows(TABLES[source])
        for spelling in (text, text.upper(), text.replace("\n", " "))
        for addresses in ((SENDER, RECIPIENT), ("", ""))
        if (found := meaning_of(stage, code, spelling, *addresses)) != expected
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5.1.1 <Shop@Sender.example>... User unknown", "operator"),
        ("No such user: shop@sender.example.", "operator"),
        ("5.1.1 <workshop@sender.example> (user@recipient.example): User unknown", "dead"),
        ("5.1.1 User unknown; from=<shop@sender.example> to=<user@recipient.example>", "permanent"),
        ("5.1.1 <bounce+123@sender.example>: user unknown", "operator"),
        ("5.1.1 SRS0=a=b@bounces.sender.example: no such user", "operator"),
        ("5.1.1 <bounce@provider.example>: user unknown", "permanent"),
        ("5.1.1 <other@recipient.example>: user unknown", "permanent"),
        ("5.1.1 User unknown; ask postmaster@sender.example", "permanent"),
        ("5.1.1 <User@Recipient.example>: user unknown; ask help@sender.example", "dead"),
    ],
)
def test_a_reply_that_quotes_our_sender_or_only_others_suppresses_nobody(text, expected):
    assert meaning_of(Stage.RCPT, 550, text) == expected


def test_mail_to_our_own_address_is_judged_by_the_words():
    text = f"5.1.1 <{SENDER}>: {{}} address rejected: User unknown"
    assert meaning_of(Stage.RCPT, 550, text.format("Recipient"), recipient=SENDER) == "dead"
    assert meaning_of(Stage.RCPT, 550, text.format("Sender"), recipient=SENDER) == "operator"


@pytest.mark.parametrize("word", ["rate", "sender", "spam", "quota", "ip", "auth"])
def test_words_in_an_address_count_for_nothing(word):
    address = f"{word}@{word}.example"
    text = f"5.1.10 <{address}>: Domain {word}.example does not accept mail, see https://mx.example/{word}"
    assert meaning_of(Stage.RCPT, 556, text, recipient=address) == "dead"


WORDS = sorted({word for table in TABLES.values() for row in rows(table) for word in row[2].split()})


@given(
    st.sampled_from(Stage), st.integers(400, 599), st.lists(st.sampled_from(WORDS) | st.text(), max_size=8)
)
def test_only_a_5xx_at_rcpt_suppresses_and_no_4xx_is_permanent(stage, code, words):
    found = meaning_of(stage, code, " ".join(words))
    assert found != "dead" or (stage is Stage.RCPT and code >= 500)
    assert found != "permanent" or (stage is not Stage.CONNECT and code >= 500)
