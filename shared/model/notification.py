"""A notification in its clean form: what is stored, queued and sent. `intake` reads the forms people send."""

import json
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

MAX_ID_LENGTH = 128
MAX_CONTACTS = 50
MAX_CONTACT_LENGTH = 4096
MAX_MESSAGE_LENGTH = 100_000
MAX_SUBJECT_LENGTH = 1000
MAX_HTML_LENGTH = 500_000
MAX_ATTACHMENTS = 50
MAX_ATTACHMENT_BYTES = 10 * 1024 * 1024

DEFAULT_CLIENT = "default"
DEFAULT_LANE = "default"
ERASED = "[erased]"

#: Marks a field that Tidings fills in, and no request may.
INTERNAL: Any = SkipJsonSchema()  # type: ignore[type-arg]
_FIELDS = ConfigDict(extra="forbid", alias_generator=to_camel, serialize_by_alias=True)


class Strategy(StrEnum):
    FIRST = "send_to_first_available"
    ANY = "send_to_any_available"
    ALL = "send_to_all_available"


class Contact(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str = Field(description="The channel, such as `email` or `webhook`.")
    value: str = Field(
        min_length=1, max_length=MAX_CONTACT_LENGTH, description="The address on that channel."
    )


class Attachment(BaseModel):
    model_config = _FIELDS

    filename: str = Field(min_length=1, max_length=255)
    #: Empty except on its way in and out: the bytes are stored beside the notification, never in it.
    content: Annotated[bytes, WithJsonSchema({"type": "string", "contentEncoding": "base64"})] = Field(
        default=b"", exclude=True, description="Required. Base64; 10 MB in all, once decoded."
    )
    content_type: str | None = Field(default=None, max_length=255, description="By default, from the name.")
    content_id: str | None = Field(
        default=None, max_length=255, description='Makes it an inline image, for `<img src="cid:…">`.'
    )
    size: Annotated[int, INTERNAL] = 0
    sha256: Annotated[str, INTERNAL] = ""


class Wording(BaseModel):
    """What a template says on one channel."""

    subject: str | None = None
    message: str
    html: str | None = None


class Notification(BaseModel):
    model_config = _FIELDS

    id: str = Field(
        default="",
        max_length=MAX_ID_LENGTH,
        description="The idempotency key, unique per client. Generated if absent.",
    )
    contacts: list[Contact] = Field(
        min_length=1,
        max_length=MAX_CONTACTS,
        description="One recipient's addresses. For many people, send an array of notifications.",
    )
    message: str = Field(
        default="",
        max_length=MAX_MESSAGE_LENGTH,
        description="Plain text. It arrives as typed. Required, unless there is `html` or a `template`.",
    )
    is_immediate: bool = Field(default=False, description="Send before answering, instead of queueing.")
    strategy: Strategy = Field(default=Strategy.FIRST, description="Which contacts must be reached.")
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
    category: str | None = Field(default=None, description="What an email's unsubscribe link opts out of.")
    callback_url: str | None = Field(
        default=None, max_length=MAX_CONTACT_LENGTH, description="Gets the final status and each receipt."
    )
    sender: str | None = Field(default=None, alias="from", description="One of `TIDINGS_EMAIL_SENDERS`.")
    from_name: str | None = Field(default=None, max_length=200, description="An email's sender name.")
    reply_to: str | None = None
    cc: list[str] | None = Field(default=None, max_length=MAX_CONTACTS)
    bcc: list[str] | None = Field(default=None, max_length=MAX_CONTACTS)
    attachments: list[Attachment] | None = Field(default=None, max_length=MAX_ATTACHMENTS)
    template_version: Annotated[int | None, INTERNAL] = None
    wordings: Annotated[dict[str, Wording] | None, INTERNAL] = None
    #: Set on a callback, which is a webhook of this type and causes no callback itself.
    event: Annotated[str | None, INTERNAL] = None

    @property
    def attachment_bytes(self) -> int:
        return sum(attachment.size for attachment in self.attachments) if self.attachments else 0

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)

    def worded_for(self, channel: str) -> "Notification":
        wording = self.wordings and self.wordings.get(channel)
        return self.model_copy(update=dict(wording)) if wording else self


def same_request(first_json: str | bytes, second_json: str | bytes) -> bool:
    return _comparable(first_json) == _comparable(second_json)


def _comparable(stored: str | bytes) -> str:
    """Text, since to Python `true` equals `1`. What a template produced is no part of the request."""
    fields = json.loads(stored)
    if "template" in fields:
        fields |= dict.fromkeys(("subject", "message", "html", "wordings", "templateVersion"))
    return json.dumps(fields, sort_keys=True)
