"""Which notifications merge, and when their digest is made. No I/O."""

from datetime import datetime, timedelta
from hashlib import blake2b

from shared.lifecycle.acceptance import DigestItem
from shared.model.local_time import next_occurrence
from shared.model.notification import Notification
from shared.model.recipient import SILENT_CHANNELS, DigestRule, Recipient
from shared.model.units import parse_duration


def series_of(notification: Notification) -> str | None:
    """Equal for one person's notifications that merge. None for one that goes by itself."""
    has_own_parts = notification.attachments or notification.cc or notification.bcc
    if not (notification.rules.digest and notification.has_text) or (
        has_own_parts or notification.is_immediate or notification.sensitive
    ):
        return None
    channels = list(notification.wanted_channels or ())
    alike = (notification.category, notification.digest_key, channels, str(notification.strategy))
    return blake2b(repr(alike).encode(), digest_size=12).hexdigest()


def item_of(key: str, notification: Notification) -> DigestItem | None:
    rule, recipient = notification.rules.digest, notification.recipient
    if not (rule and recipient and (series := series_of(notification))):
        return None
    look_after = parse_duration(rule.window) if rule.window and not rule.first_at_once else 0.0
    return DigestItem(key, f"{recipient.key} {series}", notification.send_at, look_after)


def end_of_window(rule: DigestRule | None, opened_at: datetime, zone: str) -> datetime:
    """At once if the category no longer has digests."""
    if rule and rule.window:
        return opened_at + timedelta(seconds=parse_duration(rule.window))
    return next_occurrence(rule.at, zone, opened_at) if rule and rule.at else opened_at


def quiet_until(digest: Notification, recipient: Recipient, now: datetime, zone: str) -> datetime | None:
    disturbs = any(contact.type not in SILENT_CHANNELS for contact in digest.contacts)
    return recipient.quiet_until(now, zone) if disturbs and not digest.rules.required else None
