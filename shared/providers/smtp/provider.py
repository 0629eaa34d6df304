"""Email through the operator's SMTP relays, which fail over in order."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from shared.channels.base import Channel, Envelope, NotConfiguredError
from shared.channels.email.address import clean_address, split_name
from shared.channels.email.attachments import check_attachments
from shared.channels.email.parties import (
    Senders,
    allowed_sender,
    check_recipients,
    copies_due,
    copies_of,
    read_party,
)
from shared.channels.email.unsubscribe import OptOut, UnsubscribeLinks
from shared.model.errors import InvalidInputError
from shared.model.notification import ERASED, Notification
from shared.model.outcome import Outcome, Result
from shared.net.http import Pools
from shared.providers.settings import checked_by, require_together
from shared.providers.smtp.mime import address_header, compose, mailbox
from shared.providers.smtp.relay import Mail, RelayFailedError, SmtpRelay
from shared.providers.smtp.relay_url import parse_relays
from shared.settings import CommaList, DeliverySettings, Section, load

# A relay that failed goes last for this long, so that each email does not wait for it anew.
REST_SECONDS = 30.0
# Encoding more bytes than this would hold up the other sends for over a millisecond.
_COMPOSED_IN_A_THREAD = 256 * 1024


def _sender(text: str) -> str:
    clean_address(text, any_host=True)
    return text


class EmailSettings(Section):
    smtp_url: Annotated[SecretStr, checked_by(parse_relays)] | None = None
    email_from: Annotated[str, AfterValidator(_sender)] | None = None
    email_senders: CommaList[Annotated[str, AfterValidator(allowed_sender)]] = Field(default=[])
    smtp_connections: int = Field(default=10, ge=1, le=1000)


class Email(Channel):
    name = "email"
    carries_attachments = True

    def __init__(self, _: Pools) -> None:
        settings = load(EmailSettings)
        require_together(settings, "smtp_url", "email_from")
        self.max_concurrency = settings.smtp_connections
        self._relays: list[SmtpRelay] = []
        self._secrets: list[str] = []
        self._resting_until: dict[SmtpRelay, float] = {}
        if settings.smtp_url and settings.email_from:
            self._senders = Senders(settings.email_from, settings.email_senders)
            self._from = mailbox(*self._senders.default)
            self._domain = self._senders.default.address.rpartition("@")[2]
            self._links = UnsubscribeLinks()
            urls = parse_relays(settings.smtp_url.get_secret_value())
            self._relays = [SmtpRelay(url, self._domain) for url in urls]
            self._secrets = [secret for url in urls for secret in url.secrets()]
            # Each relay gets a share of the send timeout to answer in, and one share is kept for the body.
            self._patience = load(DeliverySettings).send_timeout / (len(self._relays) + 1)

    def parse(self, value: str) -> str:
        if not self._relays:
            raise self._not_configured()
        return clean_address(value)

    def display_name(self, value: str) -> str | None:
        return read_party(value).name or None

    def identity(self, address: str) -> str:
        return address.lower()

    def check(self, notification: Notification) -> None:
        self._senders.check(notification)
        check_recipients(notification)
        if notification.attachments:
            check_attachments(notification.attachments)
        if notification.category and self._links.obstacle:
            raise InvalidInputError.of("category", self._links.obstacle)
        if notification.category and (notification.cc or notification.bcc):
            cause = "cannot go with `cc` or `bcc`, whose readers would get the contact's unsubscribe link"
            raise InvalidInputError.of("category", cause)

    def copies(self, notification: Notification) -> Sequence[str]:
        return copies_of(notification)

    def other_addresses(self, notification: Notification) -> Sequence[str]:
        reply_to = [split_name(notification.reply_to)[1]] if notification.reply_to else []
        return [*copies_of(notification), *reply_to]

    def remove_other_address(self, notification: Notification, address: str) -> None:
        def scrubbed(written: str) -> str:
            return ERASED if self.identity(split_name(written)[1]) == self.identity(address) else written

        notification.cc = notification.cc and list(map(scrubbed, notification.cc))
        notification.bcc = notification.bcc and list(map(scrubbed, notification.bcc))
        if notification.reply_to and scrubbed(notification.reply_to) == ERASED:
            notification.reply_to = None

    def destination(self, address: str) -> str:
        return self.name

    async def send(self, envelope: Envelope) -> Outcome:
        if not self._relays:
            return Outcome.misconfigured(str(self._not_configured()))
        if envelope.notification.category and self._links.obstacle:
            return Outcome.misconfigured(f"`category` {self._links.obstacle}")
        envelope.may_have_arrived = False
        message_id = f"<{envelope.delivery_id}@{self._domain}>"
        if envelope.notification.attachment_bytes > _COMPOSED_IN_A_THREAD:
            mail = await asyncio.to_thread(self._mail, envelope, message_id)
        else:
            mail = self._mail(envelope, message_id)
        now = time.monotonic()
        relays = sorted(self._relays, key=lambda relay: self._resting_until.get(relay, 0) > now)
        failures = []
        for relay in relays:
            try:
                outcome = await self._send_through(relay, mail, envelope, is_last=relay is relays[-1])
            except RelayFailedError as error:
                failures.append(error.outcome)
                if error.outcome.result is not Result.PERMANENT:
                    self._resting_until[relay] = time.monotonic() + REST_SECONDS
                continue
            finally:
                envelope.may_have_arrived = mail.is_unanswered
            if outcome.result is Result.SENT:
                outcome.provider_id = message_id
            return outcome
        return _combined(failures)

    async def _send_through(
        self, relay: SmtpRelay, mail: Mail, envelope: Envelope, *, is_last: bool
    ) -> Outcome:
        outcome = await relay.send(mail, None if is_last else self._patience)
        if envelope.copy:
            outcome.dead_contact = False
        if not (judge := envelope.judge):
            return outcome
        if outcome.result is Result.SENT:
            judge.note_success(relay.account)
        elif outcome.dead_contact:
            address_hash, domain = self.address_hash(envelope.address), envelope.address.rpartition("@")[2]
            if not await judge.believes(relay.account, envelope, address_hash, domain):
                cause = f"{relay.url} refuses every address, so its set-up is in doubt: {outcome.detail}"
                raise RelayFailedError(Outcome.misconfigured(cause))
        return outcome

    async def verify(self) -> Outcome | None:
        if not self._relays:
            return None
        outcomes = await asyncio.gather(*(relay.verify() for relay in self._relays))
        return _combined([outcome for outcome in outcomes if outcome.result is not Result.SENT] or outcomes)

    def secrets(self, address: str) -> Iterable[str]:
        return self._secrets

    async def close(self) -> None:
        await asyncio.gather(*(relay.close() for relay in self._relays))

    def _mail(self, envelope: Envelope, message_id: str) -> Mail:
        notification = envelope.notification
        sender, shown_sender, headers = self._senders.default, self._from, ""
        copies = copies_due(envelope) if notification.cc or notification.bcc else []
        if notification.sender or notification.from_name:
            sender = self._senders.of(notification)
            shown_sender = mailbox(*sender)
        if notification.reply_to:
            headers += address_header("Reply-To", [notification.reply_to])
        if notification.cc:
            headers += address_header("Cc", (cc for cc in notification.cc if split_name(cc)[1] in copies))
        if notification.category:
            headers += self._links.headers(OptOut(envelope.client, notification.category, envelope.address))
        content = compose(envelope, shown_sender, message_id, headers)
        if envelope.copy:
            return Mail(sender.address, envelope.copy, content)
        return Mail(sender.address, envelope.address, content, copies)

    def _not_configured(self) -> NotConfiguredError:
        return NotConfiguredError(self.name, "TIDINGS_SMTP_URL and TIDINGS_EMAIL_FROM")


def _combined(outcomes: Sequence[Outcome]) -> Outcome:
    """The relays' common verdict; if they disagree, another try may do better."""
    results = {outcome.result for outcome in outcomes}
    return Outcome(
        results.pop() if len(results) == 1 else Result.TRANSIENT,
        "; ".join(outcome.detail for outcome in outcomes),
        retry_after=min(outcome.retry_after for outcome in outcomes),
        bad_credentials=any(outcome.bad_credentials for outcome in outcomes),
    )
