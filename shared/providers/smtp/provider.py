"""Email through the operator's SMTP relays, which fail over in order."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from pydantic import Field, SecretStr

from shared.channels.email.address import split_name
from shared.channels.email.channel import Email, EmailSettings
from shared.channels.email.parties import copies_due
from shared.channels.links import link_for
from shared.channels.settings import checked_by, reveal
from shared.model.outcome import Outcome, Result
from shared.net.http import Pools
from shared.providers.base import Envelope, Provider
from shared.providers.smtp.limit import ConnectionLimit
from shared.providers.smtp.mime import address_header, compose, mailbox
from shared.providers.smtp.relay import RelayFailedError, SmtpRelay
from shared.providers.smtp.relay_url import parse_relays
from shared.providers.smtp.replies import is_connection_limit
from shared.providers.smtp.transaction import Mail
from shared.settings import DeliverySettings

# A relay that failed goes last for this long, so that each email does not wait for it anew.
COOLDOWN_SECONDS = 30.0
# Encoding more bytes than this would hold up the other sends for over a millisecond.
_COMPOSED_IN_A_THREAD = 256 * 1024


class SmtpSettings(EmailSettings, DeliverySettings):
    required = ("smtp_url", "email_from")

    smtp_url: Annotated[SecretStr, checked_by(parse_relays)] | None = None
    smtp_connections: int = Field(default=100, ge=1, le=1000)


class SmtpProvider(Provider):
    channel_type = Email
    settings_type = SmtpSettings
    channel: Email

    def __init__(self, settings: SmtpSettings, pools: Pools) -> None:
        super().__init__(settings, pools)
        self._relays: list[SmtpRelay] = []
        self._cooldown_until: dict[SmtpRelay, float] = {}
        if settings.smtp_url:
            self._from = mailbox(*self.channel.senders.default)
            self._domain = self.channel.senders.default.address.rpartition("@")[2]
            self._relays = [
                SmtpRelay(url, self._domain, settings.smtp_connections, settings.send_timeout)
                for url in parse_relays(reveal(settings.smtp_url))
            ]
        self._secrets = [secret for relay in self._relays for secret in relay.url.secrets()]
        # Each relay gets a share of the send timeout to answer in, and one share is kept for the body.
        self._relay_timeout = settings.send_timeout / (len(self._relays) + 1)

    @property
    def concurrency(self) -> int:
        return self._limit().for_backlogs

    @property
    def max_concurrency(self) -> int:  # type: ignore[override]  # it follows the relay, so it cannot be set
        return self._limit().allowed

    def _limit(self) -> ConnectionLimit:
        """That of the relay which gets the mail now."""
        for relay in self._relays:
            if relay not in self._cooldown_until:
                return relay.limit
        return self._relays[0].limit if self._relays else ConnectionLimit(1)

    async def _send(self, envelope: Envelope) -> Outcome:
        if envelope.notification.may_unsubscribe and self.channel.links.unavailable:
            return Outcome.misconfigured(f"`category` {self.channel.links.unavailable}")
        envelope.may_have_arrived = False
        message_id = f"<{envelope.delivery_id}@{self._domain}>"
        if envelope.notification.attachment_bytes > _COMPOSED_IN_A_THREAD:
            mail = await asyncio.to_thread(self._mail, envelope, message_id)
        else:
            mail = self._mail(envelope, message_id)
        failures: list[Outcome] = []
        for relay in self._relays_in_turn() if self._cooldown_until else self._relays:
            is_last, is_probe = len(failures) == len(self._relays) - 1, relay in self._cooldown_until
            try:
                outcome = await self._send_through(relay, mail, envelope, is_last=is_last)
            except RelayFailedError as error:
                failures.append(error.outcome)
                if _is_relays_fault(error.outcome):
                    self._cooldown_until[relay] = time.monotonic() + COOLDOWN_SECONDS
                continue
            finally:
                envelope.may_have_arrived = mail.is_unanswered
            if is_probe:
                self._cooldown_until.pop(relay, None)
            if outcome.result is Result.SENT:
                outcome.provider_id = message_id
            return outcome
        return _combined(failures)

    def _relays_in_turn(self) -> Iterator[SmtpRelay]:
        """Those in cooldown go last. When a cooldown ends, one call probes the relay, and the others stay away."""
        last = []
        for relay in self._relays:
            if relay not in self._cooldown_until:
                yield relay
            elif (now := time.monotonic()) < self._cooldown_until[relay]:
                last.append(relay)
            else:
                self._cooldown_until[relay] = now + COOLDOWN_SECONDS
                yield relay
        yield from last

    async def _send_through(
        self, relay: SmtpRelay, mail: Mail, envelope: Envelope, *, is_last: bool
    ) -> Outcome:
        outcome = await relay.send(mail, None if is_last else self._relay_timeout)
        if envelope.copy:
            outcome.dead_contact = False
        if not (check := envelope.refusal_check):
            return outcome
        if outcome.result is Result.SENT:
            check.note_success(relay.account)
        elif outcome.result is Result.PERMANENT and mail.is_recipient_refused and not envelope.copy:
            address_hash = self.channel.address_hash(envelope.address)
            domain = envelope.address.rpartition("@")[2]
            if not await check.is_credible(relay.account, envelope, address_hash, domain):
                cause = f"{relay.url} refuses every address, so its set-up may be wrong: {outcome.detail}"
                raise RelayFailedError(
                    Outcome(Result.TRANSIENT, cause, bad_credentials=True, is_doubted=True)
                )
        return outcome

    async def _verify(self) -> Outcome:
        outcomes = await asyncio.gather(*(relay.verify() for relay in self._relays))
        return _combined([outcome for outcome in outcomes if outcome.result is not Result.SENT] or outcomes)

    def secrets(self, address: str) -> Iterable[str]:
        return self._secrets

    async def close(self) -> None:
        await asyncio.gather(*(relay.close() for relay in self._relays))

    def _mail(self, envelope: Envelope, message_id: str) -> Mail:
        notification = envelope.notification
        sender, shown_sender, headers = self.channel.senders.default, self._from, ""
        copies = copies_due(notification, [envelope.address, *envelope.suppressed])
        if notification.sender or notification.from_name:
            sender = self.channel.senders.of(notification)
            shown_sender = mailbox(*sender)
        if notification.reply_to:
            headers += address_header("Reply-To", [notification.reply_to])
        if notification.cc:
            headers += address_header("Cc", (cc for cc in notification.cc if split_name(cc)[1] in copies))
        if notification.may_unsubscribe:
            # One-click unsubscribe (RFC 8058).
            url = self.channel.links.unsubscribe_url(
                link_for(envelope.client, notification, envelope.address)
            )
            headers += f"List-Unsubscribe: <{url}>\r\nList-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n"
        content = compose(envelope, shown_sender, message_id, headers)
        if envelope.copy:
            return Mail(sender.address, envelope.copy, content)
        return Mail(sender.address, envelope.address, content, copies)


def _is_relays_fault(outcome: Outcome) -> bool:
    if outcome.result is Result.THROTTLED:
        return outcome.account_wide
    return outcome.result is not Result.PERMANENT


def _combined(outcomes: Sequence[Outcome]) -> Outcome:
    """The relays' common result; if they disagree, another try may do better."""
    results = {outcome.result for outcome in outcomes}
    if Result.THROTTLED in results and all(
        each.account_wide for each in outcomes if each.result is not Result.THROTTLED
    ):
        results = {Result.THROTTLED}  # the others are down, so the one that works decides
    return Outcome(
        results.pop() if len(results) == 1 else Result.TRANSIENT,
        "; ".join(outcome.detail for outcome in outcomes),
        bad_credentials=any(outcome.bad_credentials for outcome in outcomes),
        account_wide=all(outcome.account_wide for outcome in outcomes),
        lacks_connection=any(each.lacks_connection or is_connection_limit(each) for each in outcomes),
        is_doubted=any(outcome.is_doubted for outcome in outcomes),
    )
