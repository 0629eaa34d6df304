"""Makes one notification of a group of alerts, short enough to be one message on each channel."""

import json
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shared.channels.base import Channel
from shared.channels.contacts import read_typed_contact
from shared.features.alertmanager.links import shortened
from shared.features.alertmanager.text import MAX_SUBJECT, brief_wording, clipped, full_wording, read_group
from shared.features.capacity.threads import in_thread
from shared.features.notifications.validate import check_content
from shared.features.templates.service import Templates
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification, Strategy, Wording
from shared.model.values import MAX_DATA_LENGTH
from shared.monitoring.notifier import alert_wording

_MAX_TOP_LEVEL_TEXT = 20_000
_PHONE_CHANNELS = {"push", "sms"}


@dataclass
class Composer:
    channels: Mapping[str, Channel]
    templates: Templates
    validate: Callable[[Any], Notification]

    async def compose(
        self, client: str, raw: Any, to: Sequence[str], template: str, lane: str
    ) -> Notification:
        notification = await in_thread(client, self._draft, raw, to, template, lane)
        if notification.template:
            await self.templates.render(client, notification)
            # Rendered here, not on acceptance, so that the result can be shortened. No push could hold the data.
            notification.template = notification.template_version = notification.data = None
        await in_thread(client, self._shorten, notification)
        return notification

    def _draft(self, raw: Any, to: Sequence[str], template: str, lane: str) -> Notification:
        group = read_group(raw)
        contacts = [
            read_typed_contact(text, self.channels, "to").model_dump(exclude_none=True) for text in to
        ]
        fields = {"contacts": contacts, "strategy": Strategy.ALL.value, "lane": lane}
        kinds = {contact["type"] for contact in contacts}
        if template.strip():
            return self.validate(fields | {"template": template, "data": _as_data(raw)})
        # The text comes in afterwards, since a channel would refuse it before it is shortened.
        notification = self.validate(fields | {"message": "Alert"})
        notification = notification.model_copy(update=dict(full_wording(group)))
        notification.wordings = {
            kind: alert_wording(kind, brief_wording(group)) for kind in kinds & _PHONE_CHANNELS
        }
        return notification

    def _shorten(self, notification: Notification) -> None:
        wordings = notification.wordings or {}
        for kind in {contact.type for contact in notification.contacts}:
            if shorter := _fitted(notification.worded_for(kind), self.channels[kind]):
                wordings[kind] = shorter
        notification.wordings = wordings or None
        check_content(notification, self.channels)


def _as_data(body: dict[str, Any]) -> dict[str, Any]:
    """A group too large for `data` loses alerts, as with Alertmanager's `max_alerts`, instead of being refused."""
    # Grafana's `message` repeats every alert.
    body = {k: clipped(v, _MAX_TOP_LEVEL_TEXT) if isinstance(v, str) else v for k, v in body.items()}
    while len(body["alerts"]) > 1 and len(json.dumps(body, ensure_ascii=False)) > MAX_DATA_LENGTH * 0.9:
        kept = body["alerts"][: len(body["alerts"]) // 2]
        dropped = read_group(body).truncated_alerts + len(body["alerts"]) - len(kept)
        body = body | {"alerts": kept, "truncatedAlerts": dropped}
    return body


def _fitted(notification: Notification, channel: Channel) -> Wording | None:
    """As much as one message on this channel holds; None if that is all of it."""

    def overflows(candidate: Notification) -> bool:
        try:
            channel.check(candidate)
        except InvalidInputError:
            return True
        return len(channel.parts(candidate)) > 1

    def cut(length: int) -> Wording:
        subject = notification.subject and shortened(notification.subject, MAX_SUBJECT)
        return Wording(subject=subject, message=shortened(notification.message, length))

    if not overflows(notification):
        return None
    lengths = range(1, len(notification.message) + 1)
    longest = bisect_left(
        lengths, True, key=lambda n: overflows(notification.model_copy(update=dict(cut(n))))
    )
    return cut(max(longest, 1))
