"""The inbox, which Tidings keeps itself."""

from collections.abc import Awaitable, Callable

from shared.channels.inbox import Inbox
from shared.db.inbox_writes import NewItem
from shared.model.errors import LocalLimitError, StoreUnavailableError
from shared.model.outcome import Outcome
from shared.providers.base import Envelope, Provider


class InboxProvider(Provider):
    channel_type = Inbox
    #: Set by the runtime, which has the database. Storing an item again changes nothing.
    store: Callable[[NewItem], Awaitable[None]]

    async def _send(self, envelope: Envelope) -> Outcome:
        about = envelope.notification
        if not about.recipient:
            return Outcome.permanent("only a recipient has an inbox")
        try:
            await self.store(
                NewItem(
                    envelope.key,
                    about.recipient.key,
                    about.id,
                    about.category,
                    about.url,
                    about.subject,
                    envelope.text,
                )
            )
        except StoreUnavailableError as error:
            # The trouble is Tidings' own, so it spends no try.
            raise LocalLimitError(str(error)) from None
        return Outcome.sent("stored")
