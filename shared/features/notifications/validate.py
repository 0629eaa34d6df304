"""Turns a decoded JSON value into a notification that its channels and this installation can carry."""

from collections.abc import Collection, Mapping
from typing import Any

from shared.channels.base import Channel
from shared.channels.contacts import channel_named, clean_contact
from shared.channels.pasted import clean_pasted
from shared.features.recipients.changes import clean
from shared.model.errors import InvalidInputError
from shared.model.fields import read_id, read_with, suggest
from shared.model.intake import read_notification
from shared.model.notification import DEFAULT_LANE, Contact, Notification, Wording


def validate(
    raw: Any, channels: Mapping[str, Channel], lanes: Collection[str], *, defer_html: bool = False
) -> Notification:
    """If it has a template, long HTML, a recipient or a category, `Acceptor` checks its content later."""
    notification = read_notification(raw, defer_html=defer_html)
    distinct: dict[tuple[str, str], Contact] = {}
    for index, contact in enumerate(notification.contacts):
        written = contact.value
        channel = clean_contact(contact, channels, f"contacts[{index}].")
        if written != contact.value:
            contact.name = read_with(channel.display_name, written, f"contacts[{index}].value")
        distinct.setdefault((channel.name, channel.identity(contact.value)), contact)
    if len(distinct) < len(notification.contacts):
        notification.contacts = list(distinct.values())
    check_fields(notification, channels, lanes)
    if notification.to and not channels["email"].unconfigured(""):
        # Whatever contacts the person has now, so that a repeat compares equal.
        channels["email"].clean(notification)
    if notification.change:
        clean(notification.change, channels, "to.")
    if (
        notification.attachments
        and distinct
        and not any(channels[kind].carries_attachments for kind, _ in distinct)
    ):
        raise InvalidInputError.of(
            "attachments", "only email carries them, and no contact is an email address"
        )
    if not (notification.needs_rendering or notification.to or notification.category):
        check_content(notification, channels)
    return notification


def check_fields(notification: Notification, channels: Mapping[str, Channel], lanes: Collection[str]) -> None:
    """Those that depend on this installation, and not on the contacts."""
    if notification.lane and notification.lane not in lanes:
        cause = f"`{notification.lane}` is not in TIDINGS_LANES; {suggest(notification.lane, [DEFAULT_LANE, *lanes])}"
        raise InvalidInputError.of("lane", cause)
    if url := notification.callback_url:
        notification.callback_url = read_with(channels["webhook"].parse, clean_pasted(url), "callbackUrl")
    for index, name in enumerate(notification.channels or ()):
        channel_named(name, channels, f"channels[{index}]")


def take_idempotency_key(notification: Notification, header: str | None) -> None:
    if header:
        key = read_id(header.strip().strip('"'), "Idempotency-Key")
        if notification.id not in ("", key):
            raise InvalidInputError.of("Idempotency-Key", "differs from `id`; send one of them")
        notification.id = key


def check_content(notification: Notification, channels: Mapping[str, Channel]) -> None:
    """Every channel cleans its own fields, even if another refuses the notification."""
    first_error = None
    for kind, address in {contact.type: contact.value for contact in notification.contacts}.items():
        try:
            # A recipient may have a contact from before its channel's settings were removed.
            if not (notification.to and channels[kind].unconfigured(address)):
                check_channel(notification, channels[kind])
        except InvalidInputError as error:
            first_error = first_error or error
    if first_error:
        raise first_error


def check_channel(notification: Notification, channel: Channel) -> None:
    worded = notification.worded_for(channel.name)
    try:
        channel.check(worded)
    finally:
        if worded is not notification:
            # `check` may have cleaned fields of the copy.
            for name in Notification.model_fields.keys() - Wording.model_fields.keys():
                setattr(notification, name, getattr(worded, name))
