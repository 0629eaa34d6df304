"""Stores a message that another program has published, which from then on travels like any other notification."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shared.broker.messages import Incoming
from shared.broker.topology import Lane
from shared.db.database import persistently
from shared.features.capacity.decoding import Decoding
from shared.features.notifications.accept import Acceptor
from shared.features.notifications.rows import Submitter
from shared.lifecycle.flow import Source
from shared.model.client import Client
from shared.model.errors import ConflictError, InvalidInputError, MalformedBodyError
from shared.model.fields import printable
from shared.model.intake import MAX_BODY_BYTES, decode_json
from shared.model.messages import DeadReason
from shared.model.notification import DEFAULT_LANE, MAX_ID_LENGTH, Notification
from worker.consumers.dead_letters import DeadLetterWriter


@dataclass
class DirectMessages:
    lane: Lane
    client: Client
    validate: Callable[[Any], Notification]
    acceptor: Acceptor
    dead_letters: DeadLetterWriter
    _decoding: Decoding = field(default_factory=Decoding)

    async def adopt(self, message: Incoming, retry_count: int) -> None:
        submitter = Submitter(self.client, message.traceparent, None, retry_count, Source.DIRECT)
        try:
            if len(message.body) > MAX_BODY_BYTES:
                raise MalformedBodyError(f"The body is larger than {MAX_BODY_BYTES:,} bytes")
            async with self._decoding.read(self.client.name, message.body, self._read) as notification:
                # Without an id of some kind, a redelivery would be stored again.
                notification.id = notification.id or (message.message_id or "")[:MAX_ID_LENGTH]
                if self.lane.name != DEFAULT_LANE:
                    notification.lane = notification.lane or self.lane.name
                await persistently(partial(self.acceptor.accept_one, notification, submitter))
        except (MalformedBodyError, InvalidInputError, ConflictError) as error:
            letter = message.dead_letter(self.lane, DeadReason.INVALID, printable(str(error), 500))
            await self.dead_letters.write(letter, message.traceparent)

    def _read(self, body: bytes) -> Notification:
        return self.validate(decode_json(body))
