"""The policies for a notification with `to`. They are asked before each call, with what the claim has read."""

import time

from shared.delivery.call import PlannedCall
from shared.delivery.policies import Wait, WaitCause
from shared.lifecycle.records import Claim
from shared.lifecycle.sql import QUIET_HOURS
from shared.model.notification import Contact, Notification
from shared.model.outcome import Outcome, Result
from shared.model.recipient import INBOX, SILENT_CHANNELS, switched_off


async def skip_unwanted(call: PlannedCall) -> Outcome | None:
    notification = call.claim.notification
    if not notification.to:
        return None
    if cause := why_unwanted(notification, notification.contacts[call.envelope.contact_index]):
        return Outcome(Result.SUPPRESSED, cause)
    if cause := call.claim.unfit.get(call.channel.name):
        return Outcome.permanent(cause)
    return None


async def wait_in_quiet_hours(call: PlannedCall) -> Wait | None:
    until, recipient = call.claim.quiet_until, call.claim.notification.recipient
    if not (until and recipient and is_held(call.claim, call.channel.name)):
        return None
    seconds = max(0.0, until - time.monotonic())
    return Wait(WaitCause.QUIET_HOURS, seconds, QUIET_HOURS + recipient.key, at_least=seconds)


def note_quiet_hours(claim: Claim, default_zone: str) -> None:
    """Once for each claim, so that what is rendered and what is sent agree."""
    notification, recipient, now = claim.notification, claim.notification.recipient, claim.claimed_at
    if not (recipient and now) or notification.is_immediate or notification.rules.required:
        return
    if end := recipient.quiet_until(now, default_zone):
        claim.quiet_until = time.monotonic() + (end - now).total_seconds()


def is_held(claim: Claim, channel: str) -> bool:
    return claim.quiet_until is not None and channel not in SILENT_CHANNELS


def why_unwanted(notification: Notification, contact: Contact) -> str | None:
    if not (recipient := notification.recipient):
        return "the recipient has been deleted"
    if contact.type != INBOX and not recipient.contact(contact.type, contact.value):
        return "the recipient no longer has this contact"
    channels = notification.wanted_channels
    if contact.type not in channels if channels else contact.type == INBOX:
        return f"`{notification.category}` no longer goes by {contact.type}"
    return switched_off(recipient.preferences, notification.category, notification.rules, contact.type)
