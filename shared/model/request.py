"""The fields and limits of a request, as the API describes them. `notification` has what is stored."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from shared.model.notification import (
    MAX_ATTACHMENTS,
    MAX_CONTACT_LENGTH,
    MAX_CONTACTS,
    MAX_HTML_LENGTH,
    MAX_ID_LENGTH,
    MAX_MESSAGE_LENGTH,
    MAX_SUBJECT_LENGTH,
    CamelModel,
    Strategy,
)


class Contact(CamelModel):
    type: str = Field(description="The channel, such as `email` or `webhook`.")
    value: str = Field(
        min_length=1, max_length=MAX_CONTACT_LENGTH, description="The address on that channel."
    )


class Attachment(CamelModel):
    filename: str = Field(min_length=1, max_length=255)
    content: Annotated[bytes, WithJsonSchema({"type": "string", "contentEncoding": "base64"})] = Field(
        description="Base64; 10 MB in all, once decoded."
    )
    content_type: str | None = Field(default=None, max_length=255, description="By default, from the name.")
    content_id: str | None = Field(
        default=None, max_length=255, description='Makes it an inline image, for `<img src="cid:…">`.'
    )


class RecipientContact(Contact):
    secret: str | None = Field(
        default=None, description="A webhook's own, as `whsec_…`. Generated if absent."
    )
    old_secret_until: str | None = Field(
        default=None, description="Ignored, so that a contact can be sent back as it was read."
    )


class QuietHours(CamelModel):
    start: str = Field(alias="from", description="As `22:00`.")
    end: str = Field(alias="until", description="As `08:00`.")


class Recipient(CamelModel):
    id: str | None = Field(default=None, max_length=MAX_ID_LENGTH, description="Your own id for the person.")
    name: str | None = None
    contacts: list[RecipientContact] | None = Field(
        default=None,
        max_length=MAX_CONTACTS,
        description="They replace those of their types; `[]` clears all.",
    )
    locale: str | None = Field(default=None, description="Chooses a template's wording, as in `pt-BR`.")
    time_zone: str | None = Field(default=None, description="As in `Europe/Lisbon`.")
    quiet_hours: QuietHours | None = Field(
        default=None, description="What is due in them waits until they end."
    )
    data: dict[str, Any] | None = Field(default=None, description="For templates, as `recipient.data`.")


class Content(CamelModel):
    """What a notification and a broadcast have in common."""

    id: str = Field(
        default="",
        max_length=MAX_ID_LENGTH,
        description="The idempotency key, unique per client. Generated if absent.",
    )
    channels: list[str] | None = Field(
        default=None,
        description="Which of a recipient's to use, in order. By default the category's, or all.",
    )
    webhook_type: str | None = Field(
        default=None, alias="type", description="A webhook's `type`. With it, a webhook needs no `message`."
    )
    url: str | None = Field(
        default=None, max_length=MAX_CONTACT_LENGTH, description="Where a click leads: inbox, push, webhook."
    )
    message: str = Field(
        default="",
        max_length=MAX_MESSAGE_LENGTH,
        description="Plain text. It arrives as typed. Required, unless there is `html` or a `template`.",
    )
    strategy: Strategy = Field(default=Strategy.FIRST, description="Which contacts must be reached.")
    escalate_after: str | None = Field(
        default=None,
        description="With `send_until_seen`, the time between steps. By default the category's, or `10m`.",
    )
    digest_key: str | None = Field(
        default=None, description="Keeps one category's digests apart, as by ticket."
    )
    subject: str | None = Field(default=None, max_length=MAX_SUBJECT_LENGTH, description="One line.")
    html: str | None = Field(default=None, max_length=MAX_HTML_LENGTH, description="An email's HTML part.")
    data: dict[str, Any] | None = Field(default=None, description="For webhooks, push and templates.")
    correlation_id: str | None = Field(
        default=None, max_length=MAX_ID_LENGTH, description="Groups notifications, to find or cancel them."
    )
    lane: str | None = Field(default=None, description="One of `TIDINGS_LANES`.")
    send_at: datetime | None = Field(default=None, description="With a UTC offset.")
    expires_at: datetime | None = Field(default=None, description="Nothing is sent after this time.")
    template: str | None = Field(default=None, description="In place of `message`, `subject` and `html`.")
    locale: str | None = Field(default=None, description="Chooses the template's wording, as in `pt-BR`.")
    category: str | None = Field(default=None, description="What preferences and unsubscribe links apply to.")
    callback_url: str | None = Field(
        default=None, max_length=MAX_CONTACT_LENGTH, description="Gets the final status and each receipt."
    )
    sender: str | None = Field(default=None, alias="from", description="One of `TIDINGS_EMAIL_SENDERS`.")
    from_name: str | None = Field(default=None, max_length=200, description="An email's sender name.")
    reply_to: str | None = None
    attachments: list[Attachment] | None = Field(default=None, max_length=MAX_ATTACHMENTS)


class Notification(Content):
    contacts: list[Contact] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_CONTACTS,
        description="One person's addresses. For many people, send an array of notifications.",
    )
    to: str | Recipient | None = Field(
        default=None,
        description="In place of `contacts`: a recipient's id, or a recipient to create or change.",
    )
    is_immediate: bool = Field(default=False, description="Send before answering, instead of queueing.")
    sensitive: bool = Field(default=False, description="The content is never shown, and is wiped once sent.")
    cc: list[str] | None = Field(default=None, max_length=MAX_CONTACTS)
    bcc: list[str] | None = Field(default=None, max_length=MAX_CONTACTS)


class Broadcast(Content):
    topics: list[str] | None = Field(default=None, description="It reaches each of their members once.")
    to: list[str] | None = Field(default=None, description="The ids of recipients, besides those members.")
    excluded: list[str] | None = Field(
        default=None, alias="except", description="Members to leave out, by id."
    )
