"""A broadcast as it is requested, and as it is shown."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import Field

from shared.channels.base import Channel
from shared.features.notifications.validate import check_fields
from shared.features.recipients.topics import read_ids, read_topic
from shared.lifecycle.states import Status
from shared.model import request
from shared.model.broadcast import BroadcastState
from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames
from shared.model.intake import read_notification
from shared.model.notification import Notification
from shared.model.values import read_items
from shared.model.views import View

MAX_IDS = 10_000

_FIELDS = FieldNames(request.Broadcast)


class NewBroadcast(NamedTuple):
    #: It has no contacts.
    notification: Notification
    topics: list[str]
    named: list[str]
    excluded: list[str]


class BroadcastView(View):
    id: str
    state: BroadcastState
    created_at: datetime
    starts_at: datetime
    topics: list[str]
    total: int | None = Field(description="The people that it reaches. Null until they have been counted.")
    counts: dict[Status, int] = Field(
        description="By status. Those whose turn has not come count as `queued`, or else as `cancelled`."
    )
    repeated: bool = Field(
        default=False, exclude_if=lambda repeated: not repeated, description="Absent unless true."
    )


class DryRun(View):
    total: int = Field(description="The people that it would reach now, before their preferences are asked.")
    repeated: bool = Field(description="It was accepted earlier under this id, so it would send nothing.")


def read_broadcast(raw: Any, channels: Mapping[str, Channel], lanes: Collection[str]) -> NewBroadcast:
    fields = _FIELDS.read(raw)
    if fields.keys().isdisjoint(("topics", "to")):
        raise InvalidInputError.of("topics", "is required, unless there is `to`")
    given = read_items(fields.pop("topics", []), "topics", str)
    topics = {read_topic(each, f"topics[{index}]") for index, each in enumerate(given)}
    named, excluded = (sorted(read_ids(fields.pop(name, []), name, MAX_IDS)) for name in ("to", "except"))
    notification = read_notification(fields, defer_html=True, is_broadcast=True)
    check_fields(notification, channels, lanes)
    return NewBroadcast(notification, sorted(topics), named, excluded)
