"""A notification as it is stored, queued and sent. `request` has what people may send.

Every later version must read these models, so they hold no limits, and a field is never removed or renamed. A new
field defaults to None, which is not written: an older process then waits only with the rows that use it.
"""

import sys
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError
from pydantic.alias_generators import to_camel

from shared.model import exact_json
from shared.model.recipient import NO_RULES, Category, Recipient

#: Stored with each row. Raise it when a field changes its meaning; a new field or value needs no new number.
FORMAT = 2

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


_NO_CONTENT: dict[str, Any] = {"message": ""} | dict.fromkeys(
    ("subject", "html", "wordings", "data", "url", "attachments", "push_data")
)


class CamelModel(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, serialize_by_alias=True)


class Strategy(StrEnum):
    FIRST = "send_to_first_available"
    ANY = "send_to_any_available"
    ALL = "send_to_all_available"
    UNTIL_SEEN = "send_until_seen"


class NewerFormatError(Exception):
    """A newer version of Tidings stored this, and only such a version may send or change it."""


class Contact(CamelModel):
    type: str
    value: str
    #: The display name that was given with an email address.
    name: str | None = None


class Attachment(CamelModel):
    filename: str
    #: Empty except on its way in and out: the bytes are stored beside the notification, never in it.
    content: bytes = Field(default=b"", exclude=True)
    content_type: str | None = None
    content_id: str | None = None
    size: int = 0
    sha256: str = ""


class Wording(BaseModel):
    """What a template says on one channel."""

    subject: str | None = None
    message: str
    html: str | None = None


class Notification(CamelModel):
    id: str = ""
    #: With `to`, those that the person had at the latest look. Each keeps its place once it has been tried.
    contacts: list[Contact]
    message: str = ""
    is_immediate: bool = False
    strategy: Strategy = Strategy.FIRST
    subject: str | None = None
    html: str | None = None
    data: dict[str, Any] | None = None
    correlation_id: str | None = None
    lane: str | None = None
    send_at: datetime | None = None
    expires_at: datetime | None = None
    template: str | None = None
    locale: str | None = None
    category: str | None = None
    callback_url: str | None = None
    sender: str | None = Field(default=None, alias="from")
    from_name: str | None = None
    reply_to: str | None = None
    cc: list[str] | None = None
    bcc: list[str] | None = None
    attachments: list[Attachment] | None = None
    to: str | None = None
    channels: list[str] | None = None
    webhook_type: str | None = Field(default=None, alias="type")
    url: str | None = None
    sensitive: bool | None = None
    escalate_after: str | None = None
    digest_key: str | None = None

    # Tidings fills in the rest.
    message_from_html: bool | None = None
    template_version: int | None = None
    wordings: dict[str, Wording] | None = None
    #: The keys of `data` that a push carries. None for all of them.
    push_data: list[str] | None = None
    #: Set on a callback, which is a webhook of this type and causes no callback itself.
    event: str | None = None
    #: With `to`: the request named a strategy, so the category's does not apply.
    own_strategy: bool | None = None
    #: The id of the broadcast that holds its content.
    broadcast: str | None = None
    #: Its content is made from its items for each try.
    is_digest: bool | None = None
    #: Of a sensitive one: the HMAC of its request, and whether that had no `expiresAt`.
    fingerprint: str | None = None
    default_expiry: bool | None = None

    # These are never stored. They are read at acceptance, and again before each try.
    recipient: InstanceOf[Recipient] | None = Field(default=None, exclude=True)
    rules: InstanceOf[Category] = Field(default_factory=lambda: NO_RULES, exclude=True)
    #: The `RecipientChange` that the request brought, and whether `recipient` is to be written with it.
    change: Any = Field(default=None, exclude=True)
    changes_recipient: bool = Field(default=False, exclude=True)

    @classmethod
    def from_json(cls, body: str | bytes, stored_format: int = FORMAT) -> Notification:
        """To send or change it. Raises NewerFormatError, or ValueError if no version could read it."""
        if stored_format > FORMAT:
            raise NewerFormatError
        try:
            notification = cls.model_validate(exact_json.loads(body), extra="forbid")
        except ValidationError as error:
            if all(fault["type"] in ("extra_forbidden", "enum") for fault in error.errors()):
                raise NewerFormatError from None
            raise
        if not (notification.contacts or notification.to):
            raise ValueError("it has neither contacts nor a recipient")
        return notification

    @classmethod
    def known_part_of(cls, body: str) -> Notification:
        """To show it. What a newer version has added is left out."""
        fields = exact_json.loads(body)
        if fields.get("strategy") not in list(Strategy):
            fields.pop("strategy", None)
        return cls.model_validate(fields, extra="ignore")

    @property
    def needs_rendering(self) -> bool:
        return not self.message and bool(self.template or self.html)

    @property
    def may_unsubscribe(self) -> bool:
        return bool(self.category) and not self.rules.required

    @property
    def wanted_channels(self) -> Sequence[str] | None:
        """Of its recipient's, in order. None for all."""
        return (self.channels or self.rules.channels) if self.has_text else ("webhook",)

    @property
    def has_text(self) -> bool:
        """False for a webhook that has only a `type`."""
        return bool(self.message or self.template or self.html or self.is_digest)

    def content(self) -> dict[str, Any]:
        """What a sensitive notification and a broadcast store apart."""
        return {name: getattr(self, name) for name in _NO_CONTENT}

    def without_content(self) -> Notification:
        return self.model_copy(update=_NO_CONTENT)

    @property
    def attachment_bytes(self) -> int:
        return sum(attachment.size for attachment in self.attachments) if self.attachments else 0

    def to_json(self) -> bytes:
        serialize = self.__pydantic_serializer__.to_json
        if self.data is None:
            return serialize(self, exclude_none=True)
        # pydantic would round the numbers in `data`.
        rest = serialize(self, exclude_none=True, exclude={"data"})
        return b'%s,"data":%s}' % (rest[:-1], exact_json.dumps(self.data))

    def worded_for(self, channel: str) -> Notification:
        wording = self.wordings and self.wordings.get(channel)
        return self.model_copy(update=dict(wording)) if wording else self


def memory_for(body: str) -> int:
    """About the bytes that a stored notification takes once it is parsed. Each value in `data` is an object."""
    return sys.getsizeof(body) + 30 * (body.count(",") + body.count("[") + body.count("{"))
