import asyncio

import pytest

from shared.model.errors import SetupError
from shared.model.outcome import Result
from tests.support.sending import envelopes, meaning, send, unanswered_port
from tests.support.smtp_server import DROP, HANG, SmtpServer

TO = "user@example.com"


@pytest.fixture(params=[True, False], ids=["pipelining", "one-by-one"])
def server(request):
    with SmtpServer(pipelining=request.param) as server:
        yield server


@pytest.fixture
def backup():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def email_via(open_providers):
    def build(*urls, **settings):
        return open_providers(SMTP_URL=", ".join(urls), EMAIL_FROM="Магазин <shop@localhost>", **settings)[
            "email"
        ]

    return build


async def test_text_and_html_arrive(server, email_via):
    outcome = await send(
        email_via(server.url), TO, "Ваш заказ\n.\nобработан", subject="Заказ", html="<b>Да</b>"
    )

    (mail,) = server.accepted
    assert (outcome.result, outcome.detail) == (Result.SENT, "250 2.0.0 queued as 1")
    assert (mail.sender, mail.recipient, mail.text) == ("shop@localhost", TO, "Ваш заказ\n.\nобработан")
    assert mail.message.get_body(("html",)).get_content() == "<b>Да</b>"
    assert (mail.message["Subject"], mail.message["From"]) == ("Заказ", "Магазин <shop@localhost>")
    assert mail.message["Message-ID"] == outcome.provider_id


async def test_a_subject_with_a_line_break_adds_no_header(server, email_via):
    await send(email_via(server.url), TO, subject="Hi\r\nBcc: other@example.com")

    message = server.accepted[0].message
    assert (message.get_all("Subject"), message["Bcc"]) == (["Hi Bcc: other@example.com"], None)


async def test_one_connection_carries_many_emails_and_outlives_refusals(server, email_via):
    email = email_via(server.url)
    server.script("RCPT", None, "550 5.1.1 No such user")
    server.script("DATA", None, "451 4.3.0 Try later")

    outcomes = [await send(email, TO) for _ in range(4)]

    assert [outcome.result for outcome in outcomes] == ["sent", "permanent", "transient", "sent"]
    assert outcomes[1].dead_contact
    assert server.connections == 1


@pytest.mark.parametrize(
    ("reply", "result"), [("451 4.3.0 Later", "transient"), ("554 5.7.1 Spam", "permanent")]
)
async def test_a_refusal_after_the_final_dot_is_not_sent(server, email_via, reply, result):
    server.script("DATA", reply)
    outcome = await send(email_via(server.url), TO)
    assert (outcome.result, outcome.dead_contact, outcome.provider_id) == (result, False, None)
    assert reply in outcome.detail


async def test_a_cancelled_send_gives_up_its_connection_and_the_retry_keeps_its_id(server, email_via):
    email = email_via(server.url)
    (envelope,) = envelopes(email, TO)
    server.script("DATA", HANG)
    sending = asyncio.create_task(email.send(envelope))
    async with asyncio.timeout(5):
        while not server.bodies:  # noqa: ASYNC110 - the server is in another thread
            await asyncio.sleep(0.005)
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending

    assert (await email.send(envelope)).result is Result.SENT
    first, second = server.bodies
    assert first.message["Message-ID"] == second.message["Message-ID"]
    assert server.connections == 2


@pytest.mark.parametrize(
    "how", ["closed", DROP, "421 4.4.2 Idle too long", "450 Too many messages on one line"]
)
async def test_a_pooled_connection_that_went_bad_costs_no_attempt(server, email_via, how):
    email = email_via(server.url)
    await send(email, TO)
    if how == "closed":
        server.drop_connections()
    else:
        server.script("MAIL", how)

    assert (await send(email, TO)).result is Result.SENT
    assert (len(server.accepted), server.connections) == (2, 2)


async def test_international_addresses(server, email_via):
    email = email_via(server.url)
    await send(email, "a@bücher.example")
    await send(email, "föö@example.com")

    domain, local = server.accepted
    assert domain.recipient == "a@xn--bcher-kva.example"
    assert "SMTPUTF8" not in domain.options
    assert (local.recipient, local.message["To"]) == ("föö@example.com", "föö@example.com")
    assert "SMTPUTF8" in local.options


async def test_a_relay_without_smtputf8_is_a_permanent_failure(email_via):
    with SmtpServer(smtputf8=False) as server:
        outcome = await send(email_via(server.url), "föö@example.com")
    assert (outcome.result, outcome.dead_contact) == (Result.PERMANENT, False)
    assert "SMTPUTF8" in outcome.detail


@pytest.mark.parametrize(("mode", "option"), [("tls", ""), ("starttls", "?tls=required")])
class TestTls:
    async def test_logs_in_over_tls(self, email_via, server_tls, trusted, mode, option):
        with SmtpServer(**{mode: server_tls}, login=("me@shop", "p/w,d")) as server:
            email = email_via(server.url.replace("//", "//me%40shop:p%2Fw,d@") + option)
            assert (await email.verify()).result is Result.SENT
            await send(email, TO)
        assert [(mail.encrypted, mail.login) for mail in server.accepted] == [(True, "me@shop")]

    async def test_refuses_an_unknown_certificate(self, email_via, server_tls, mode, option):
        with SmtpServer(**{mode: server_tls}) as server:
            outcome = await send(email_via(server.url + option), TO)
        assert outcome.bad_credentials
        assert "certificate" in outcome.detail
        assert not server.recipients


async def test_required_starttls_never_falls_back_to_plain_text(server, email_via):
    outcome = await send(email_via(f"{server.url}?tls=required"), TO)
    assert outcome.bad_credentials
    assert "STARTTLS" in outcome.detail
    assert not server.recipients


@pytest.mark.parametrize(("option", "encrypted"), [("", True), ("?tls=off", False)])
async def test_loopback_takes_a_self_signed_certificate(email_via, server_tls, option, encrypted):
    with SmtpServer(starttls=server_tls) as server:
        await send(email_via(server.url + option), TO)
    assert server.accepted[0].encrypted is encrypted


async def test_a_wrong_password_is_the_accounts_fault(email_via):
    with SmtpServer(login=("me", "right")) as server:
        email = email_via(server.url.replace("//", "//me:mistaken@"))
        for outcome in (await send(email, TO), await email.verify()):
            assert (outcome.result, outcome.bad_credentials) == (Result.TRANSIENT, True)
            assert "535" in outcome.detail
    assert "mistaken" in email.secrets(TO)


class TestFailover:
    async def test_the_first_relay_is_preferred(self, server, backup, email_via):
        await send(email_via(server.url, backup.url), TO)
        assert (len(server.accepted), backup.connections) == (1, 0)

    @pytest.mark.parametrize("listening", [False, True])
    async def test_a_relay_that_is_down_or_silent(self, backup, email_via, listening):
        with unanswered_port(listening=listening) as port:
            email = email_via(f"smtp://127.0.0.1:{port}", backup.url, SEND_TIMEOUT="600ms")
            assert (await send(email, TO)).result is Result.SENT
        assert len(backup.accepted) == 1

    @pytest.mark.parametrize(
        ("stage", "reply"),
        [
            ("MAIL", HANG),
            ("MAIL", "421 4.3.2 Going down"),
            ("RCPT", DROP),
            ("RCPT", "554 5.7.1 Recipient address rejected: Access denied"),
            ("RCPT", "454 Sending quota exceeded"),
            ("RCPT", "451 4.3.5 Server configuration error"),
            ("RCPT", f"451 4.3.5 <{TO}>: Recipient address rejected: Server configuration problem"),
            ("RCPT", f"451 4.3.0 <{TO}>: Temporary lookup failure"),
            ("RCPT", "451 4.3.0 Mailbox database unavailable"),
            ("RCPT", "451 Mailbox lookup failed"),
            ("RCPT", "452 4.3.1 Insufficient system storage"),
            ("RCPT", "451 Temporary local problem"),
            ("RCPT", "450 4.7.1 Client host rejected: cannot find your reverse hostname"),
            ("RCPT", "450 4.1.7 <shop@localhost>: Sender address rejected"),
            ("RCPT", "450 4.1.7 <shop@localhost>: Sender address rejected: unverified address: mailbox full"),
        ],
    )
    async def test_a_relay_that_fails_before_the_body_goes_last(
        self, server, backup, email_via, stage, reply
    ):
        server.always(stage, reply)
        email = email_via(server.url, backup.url, SEND_TIMEOUT="900ms")
        await send(email, TO)
        await send(email, TO)
        assert (server.connections, len(backup.accepted)) == (1, 2)

    async def test_a_relay_is_preferred_again_after_its_cooldown(
        self, server, backup, email_via, monkeypatch
    ):
        monkeypatch.setattr("shared.providers.smtp.provider.COOLDOWN_SECONDS", 0)
        server.script("MAIL", DROP)
        email = email_via(server.url, backup.url)
        await send(email, TO)
        await send(email, TO)
        assert (len(server.accepted), len(backup.accepted)) == (1, 1)

    async def test_never_once_the_body_was_handed_over(self, server, backup, email_via):
        email = email_via(server.url, backup.url)
        server.script("DATA", None, DROP)
        await send(email, TO)
        outcome = await send(email, TO)
        assert outcome.result is Result.TRANSIENT
        assert "outcome is unknown" in outcome.detail
        assert (len(server.bodies), backup.connections) == (2, 0)

    @pytest.mark.parametrize(
        "reply",
        ["550 5.4.5 Daily user sending quota exceeded", "554 Account suspended", "451 4.3.0 Queue error"],
    )
    async def test_when_the_body_is_refused_through_no_fault_of_its_own(
        self, server, backup, email_via, reply
    ):
        email = email_via(server.url, backup.url)
        server.script("DATA", None, reply)
        assert [(await send(email, TO)).result for _ in range(3)] == ["sent"] * 3
        assert (len(server.bodies), len(server.accepted), len(backup.accepted)) == (2, 1, 2)

    async def test_not_for_a_message_that_is_refused_for_what_it_is(self, server, backup, email_via):
        server.script("DATA", "552 5.3.4 Message too big")
        assert (await send(email_via(server.url, backup.url), TO)).result is Result.PERMANENT
        assert backup.connections == 0

    @pytest.mark.parametrize(
        "reply",
        [
            "451 4.7.1 Greylisting in action, please come back later",
            "451 4.3.0 Graylisted",
            "450 4.2.0 <shop@localhost>: Sender address rejected: Greylisted",
            "452 4.2.2 Over quota",
            "450 4.2.0 Try again later",
            f"452 <{TO}>: Quota exceeded",
            "450 Requested mail action not taken: mailbox unavailable",
            "450 4.2.1 The user you are trying to contact is receiving mail too quickly",
            f"450 4.1.1 <{TO}>: Recipient address rejected: unverified address: lookup failed",
            f"450 4.1.2 <{TO}>: Recipient address rejected: Domain not found",
        ],
    )
    async def test_not_for_a_recipient_that_is_deferred(self, server, backup, email_via, reply):
        server.script("RCPT", reply)
        email = email_via(server.url, backup.url)
        assert [(await send(email, TO)).result for _ in range(2)] == ["transient", "sent"]
        assert (server.connections, backup.connections) == (1, 0)

    async def test_a_lone_relays_own_4xx_is_not_asked_twice(self, server, email_via):
        server.script("RCPT", None, "451 4.3.5 Server configuration error")
        email = email_via(server.url)
        assert [(await send(email, TO)).result for _ in range(3)] == ["sent", "transient", "sent"]
        assert (len(server.recipients), server.connections) == (3, 1)

    async def test_not_for_a_mailbox_that_does_not_exist(self, server, backup, email_via):
        server.script("RCPT", "550 5.1.1 No such user")
        assert (await send(email_via(server.url, backup.url), TO)).dead_contact
        assert backup.connections == 0

    @pytest.mark.parametrize(
        ("second", "result"), [("450 Rate limited", "throttled"), ("451 Broken", "transient")]
    )
    async def test_all_fail(self, server, backup, email_via, second, result):
        server.always("MAIL", "450 Too many messages")
        backup.always("MAIL", second)
        outcome = await send(email_via(server.url, backup.url), TO)
        assert outcome.result == result
        assert "Too many messages" in outcome.detail
        assert second in outcome.detail


class BelievesNothing:
    async def is_credible(self, *_):
        return False


@pytest.mark.parametrize(
    ("stage", "reply", "copy", "expected"),
    [
        ("RCPT", "550 5.1.1 No such user", None, "operator"),
        ("RCPT", "550 Requested action not taken: mailbox unavailable", None, "operator"),
        ("RCPT", "552 5.2.2 Mailbox full", None, "operator"),
        ("RCPT", "550 5.7.1 Rejected by recipient", None, "operator"),
        ("RCPT", "550 5.1.1 <other@example.org>: user unknown", None, "operator"),
        ("RCPT", "550 5.1.1 No such user", "copy@example.com", "permanent"),
        ("RCPT", "552 5.3.4 Message too big", None, "permanent"),
        ("RCPT", "452 4.2.2 Mailbox full", None, "transient"),
        ("DATA", "554 5.7.1 Spam", None, "permanent"),
    ],
)
async def test_each_permanent_refusal_of_the_contact_is_checked(
    server, email_via, stage, reply, copy, expected
):
    email = email_via(server.url)
    (envelope,) = envelopes(email, TO)
    envelope.refusal_check, envelope.copy = BelievesNothing(), copy
    server.script(stage, reply)
    assert meaning(await email.send(envelope)) == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"SMTP_URL": "smtp://localhost"}, "set TIDINGS_EMAIL_FROM"),
        ({"EMAIL_FROM": "a@example.com"}, "set TIDINGS_SMTP_URL"),
        ({"SMTP_URL": "smtp://localhost", "EMAIL_FROM": "shop"}, "TIDINGS_EMAIL_FROM: not an email"),
        ({"SMTP_URL": "smtp://me:hunter2/x@localhost"}, "percent-encode"),
        ({"SMTP_URL": "http://me:hunter2@localhost"}, "smtp://"),
        ({"SMTP_URL": "smtp://me:hunter2@localhost?ssl=1"}, "tls=off"),
    ],
)
async def test_wrong_settings_stop_the_start(open_providers, settings, cause):
    with pytest.raises(SetupError, match=cause) as caught:
        open_providers(**settings)
    assert "hunter2" not in str(caught.value)
