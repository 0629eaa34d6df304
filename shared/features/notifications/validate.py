"""Turns a decoded JSON value into a notification that its channels and this installation can carry."""

from collections.abc import Collection, Mapping
from typing import Any

from shared.channels.base import Channel
from shared.channels.contacts import clean_contact
from shared.channels.pasted import clean_pasted
from shared.model.errors import InvalidInputError
from shared.model.fields import read_with, suggest
from shared.model.intake import read_notification
from shared.model.notification import DEFAULT_LANE, Contact, Notification, Wording


def validate(
    raw: Any, channels: Mapping[str, Channel], lanes: Collection[str], *, defer_html: bool = False
) -> Notification:
    """If its message is left empty, `Acceptor` renders it and then checks the content."""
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
    if notification.lane and notification.lane not in lanes:
        cause = f"`{notification.lane}` is not in TIDINGS_LANES; {suggest(notification.lane, [DEFAULT_LANE, *lanes])}"
        raise InvalidInputError.of("lane", cause)
    if url := notification.callback_url:
        notification.callback_url = read_with(channels["webhook"].parse, clean_pasted(url), "callbackUrl")
    if notification.attachments and not any(channels[kind].carries_attachments for kind, _ in distinct):
        raise InvalidInputError.of(
            "attachments", "only email carries them, and no contact is an email address"
        )
    if notification.message:
        check_content(notification, channels)
    return notification


def check_content(notification: Notification, channels: Mapping[str, Channel]) -> None:
    """Every channel cleans its own fields, even if another refuses the notification."""
    first_error = None
    for kind in {contact.type for contact in notification.contacts}:
        worded = notification.worded_for(kind)
        try:
            channels[kind].check(worded)
        except InvalidInputError as error:
            first_error = first_error or error
        if worded is not notification:
            # `check` may have cleaned fields of the copy.
            for name in Notification.model_fields.keys() - Wording.model_fields.keys():
                setattr(notification, name, getattr(worded, name))
    if first_error:
        raise first_error
