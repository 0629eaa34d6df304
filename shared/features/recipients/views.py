"""A recipient as its client sees it."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from pydantic import Field

from shared.model import exact_json
from shared.model.filters import AnyContact, ClientFilters, Limit, Text
from shared.model.recipient import Recipient, StoredContact
from shared.model.request import QuietHours
from shared.model.views import View


def _is_absent(value: object) -> bool:
    return value is None


class RecipientContactView(View):
    type: str
    value: str
    secret: str | None = Field(default=None, exclude_if=_is_absent, description="A webhook's. Not in lists.")
    old_secret_until: datetime | None = Field(
        default=None, exclude_if=_is_absent, description="Until then, the secret before it signs too."
    )


class RecipientView(View):
    id: str
    name: str | None
    contacts: list[RecipientContactView]
    locale: str | None
    time_zone: str | None
    quiet_hours: QuietHours | None
    data: dict[str, Any]


class RecipientQuery(ClientFilters):
    contact: AnyContact = None
    topic: Text | None = None
    cursor: Text | None = None
    limit: Limit = 50


def view_of(recipient: Recipient, *, with_secrets: bool = True) -> RecipientView:
    return RecipientView(
        id=recipient.id,
        name=recipient.name,
        contacts=[contact_view(contact, with_secrets=with_secrets) for contact in recipient.contacts],
        locale=recipient.locale,
        time_zone=recipient.time_zone,
        quiet_hours=quiet_hours_of(recipient),
        data=exact_json.loads(recipient.data),
    )


def quiet_hours_of(recipient: Recipient) -> QuietHours | None:
    return QuietHours(**msgspec.to_builtins(recipient.quiet_hours)) if recipient.quiet_hours else None


def contact_view(contact: StoredContact, *, with_secrets: bool = True) -> RecipientContactView:
    view = RecipientContactView(type=contact.type, value=contact.value)
    if with_secrets:
        view.secret = contact.secret
        until = datetime.fromtimestamp(contact.old_secret_until or 0, UTC)
        view.old_secret_until = until if until > datetime.now(UTC) else None
    return view
