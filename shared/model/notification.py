"""A notification in its clean form: what is stored, queued and sent. `intake` reads the forms people send."""

import json
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

MAX_ID_LENGTH = 128
MAX_CONTACTS = 50
MAX_CONTACT_LENGTH = 4096
MAX_MESSAGE_LENGTH = 100_000
MAX_SUBJECT_LENGTH = 1000
MAX_HTML_LENGTH = 500_000

DEFAULT_CLIENT = "default"
DEFAULT_LANE = "default"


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


class Notification(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, serialize_by_alias=True)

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
        min_length=1, max_length=MAX_MESSAGE_LENGTH, description="Plain text. It arrives as typed."
    )
    is_immediate: bool = Field(default=False, description="Send before answering, instead of queueing.")
    strategy: Strategy = Field(default=Strategy.FIRST, description="Which contacts must be reached.")
    subject: str | None = Field(default=None, max_length=MAX_SUBJECT_LENGTH, description="One line.")
    html: str | None = Field(default=None, max_length=MAX_HTML_LENGTH, description="An email's HTML part.")
    data: dict[str, Any] | None = Field(default=None, description="Passed on to webhooks and push.")
    correlation_id: str | None = Field(
        default=None, max_length=MAX_ID_LENGTH, description="Groups notifications for search."
    )

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)


def same_content(first_json: str | bytes, second_json: str | bytes) -> bool:
    """Compared as text, since to Python `true` equals `1`; the order of keys means nothing."""
    return json.dumps(json.loads(first_json), sort_keys=True) == json.dumps(
        json.loads(second_json), sort_keys=True
    )
