"""What SMTP refusals mean."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.providers.smtp.replies import Stage, classify, is_connection_limit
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


SCOPES = """
CONNECT connections 421 Too many concurrent SMTP connections; please try again later.
CONNECT connections 421 Too many concurrent SMTP connections from this IP address
CONNECT connections 421 4.7.0 mx.example Error: too many connections from 192.0.2.1
MAIL    connections 432 4.3.2 Concurrent connections limit exceeded. Visit https://aka.ms/concurrent_sending
DATA    connections 432 4.3.2 STOREDRV.ClientSubmit; sender thread limit exceeded
CONNECT account 535 5.7.8 Authentication credentials invalid
CONNECT account 450 too frequent connects from 192.0.2.1, please try again later.
MAIL    account 530 5.7.57 Client not authenticated to send mail.
MAIL    account 450 4.7.1 Error: too much mail from 192.0.2.1
MAIL    account 421 4.4.2 Message submission rate for this client has exceeded the configured limit
MAIL    account 421 4.3.2 Service shutting down
RCPT    account 450 4.7.1 Error: too many recipients from 192.0.2.1
RCPT    account 450 4.2.1 Peak SMTP relay limit exceeded for customer.
RCPT    account 550 5.2.1 Your account is disabled
DATA    account 451 4.7.1 Ratelimit "user" exceeded
DATA    account 454 Throttling failure: Maximum sending rate exceeded
DATA    account 454 Throttling failure: Daily message quota exceeded
DATA    account 550 5.4.5 Daily user sending limit exceeded.
DATA    account 554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException
DATA    account 550 5.1.90 Your message can't be sent because you've reached your daily limit for message recipients
DATA    account 554 Message rejected: Sending paused for this account
DATA    account 554 Account suspended
RCPT    narrow 451 4.7.1 Ratelimit "to" exceeded
DATA    narrow 451 4.7.1 Ratelimit "to" exceeded
DATA    narrow 451 4.7.1 Ratelimit "to_ip_from" exceeded
RCPT    narrow 451 4.7.1 Rate limit exceeded
RCPT    narrow 450 4.7.1 <{r}>: Recipient address rejected: Rate limit reached, retry later
RCPT    narrow 450 4.7.1 Recipient address rejected: Sending rate exceeded
RCPT    narrow 451 Sending rate to this recipient exceeded
RCPT    narrow 451 Hourly limit for this address reached
RCPT    narrow 451 Daily quota exceeded for recipient
RCPT    narrow 451 Sending limit per destination domain exceeded
RCPT    narrow 451 Sending rate to recipient.example exceeded
RCPT    narrow 451 4.2.1 Rate limit exceeded for this account
RCPT    narrow 451 Too many connections to the destination host
RCPT    narrow 450 4.2.1 The user you are trying to contact is receiving mail too quickly.
RCPT    narrow 452 4.2.2 The email account that you tried to reach is over quota.
RCPT    narrow 554 5.2.121 Recipient's per hour message receive limit from specific sender exceeded
RCPT    narrow 451 4.7.500 Server busy. Please try again later
RCPT    narrow 550 Domain sender.example has exceeded the max emails per hour (100/100) allowed
RCPT    narrow 550 Account suspended
RCPT    narrow 554 5.7.1 <{r}>: Relay access denied
DATA    narrow 432 4.3.2 STOREDRV.Deliver; recipient thread limit exceeded
DATA    narrow 421 4.7.28 Gmail has detected an unusual rate of mail. This mail has been temporarily rate limited.
DATA    narrow 554 Message rejected: Email address is not verified
DATA    narrow 550 The from address does not match a verified Sender Identity.
DATA    narrow 550 5.7.1 Unauthenticated email from sender.example is not accepted due to domain's DMARC policy.
MAIL    narrow 553 5.7.1 Sender address rejected: not owned by auth user.
MAIL    narrow 450 4.7.1 <{s}>: Sender address rejected: sending quota exceeded
MAIL    narrow 421 Messages per connection limit reached
"""


def test_whom_a_refusal_concerns():
    """The scopes are model-labelled, and the wordings that a server's operator can choose are made up."""

    def scope(stage, code, text):
        outcome = classify(stage, code, text, sender=SENDER, recipient=RECIPIENT)
        assert outcome.retry_after == 0
        return (
            "connections" if is_connection_limit(outcome) else "account" if outcome.account_wide else "narrow"
        )

    assert [row for row in rows(SCOPES) if scope(*row[:3]) != row[3]] == []


WORDS = sorted({word for table in TABLES.values() for row in rows(table) for word in row[2].split()})


@given(
    st.sampled_from(Stage), st.integers(400, 599), st.lists(st.sampled_from(WORDS) | st.text(), max_size=8)
)
def test_only_a_5xx_at_rcpt_suppresses_and_no_4xx_is_permanent(stage, code, words):
    found = meaning_of(stage, code, " ".join(words))
    assert found != "dead" or (stage is Stage.RCPT and code >= 500)
    assert found != "permanent" or (stage is not Stage.CONNECT and code >= 500)
