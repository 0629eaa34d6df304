"""Deletes a recipient and erases their data, but not what others share with them."""

from dataclasses import dataclass

from shared.features.privacy.deletion_store import DeletionStore
from shared.features.privacy.erase import Erased, Eraser
from shared.features.privacy.opt_outs import keep_opt_outs
from shared.features.recipients.store import RecipientStore, no_such_recipient
from shared.features.suppressions.store import SuppressionStore
from shared.lifecycle.erasure import Person
from shared.model.recipient import Recipient
from shared.model.recipient_change import read_recipient_id


@dataclass
class Deletion:
    store: DeletionStore
    recipients: RecipientStore
    suppressions: SuppressionStore
    eraser: Eraser

    async def delete(self, client: str, given_id: str) -> Erased:
        """Safe to repeat: the row, which alone leads to their addresses, goes only after those are erased."""
        recipient_id, erased = read_recipient_id(given_id, "id"), Erased()
        recipient = await self.recipients.get((client, recipient_id))
        person = Person(client, recipient_id, recipient.key if recipient else "")
        if recipient:
            await self._erase_notifications(person, erased)
            await self._erase_contacts(person, recipient, erased)
            recipient = await self.store.delete(person) or recipient
            await self.store.wait_for_readers(client)
        # Again, for what came meanwhile.
        was_named = await self.store.leave_audiences(person)
        await self._erase_notifications(person, erased)
        if recipient:
            await self._erase_contacts(person, recipient, erased)
        elif not (was_named or erased.notifications):
            raise no_such_recipient()
        await self.eraser.finish(erased)
        return erased

    async def erase_orphans(self, client: str, recipient_id: str) -> None:
        """The notifications that were committed after their recipient had been deleted."""
        await self.eraser.erase_sent_to(Person(client, recipient_id, ""), erased := Erased())
        await self.eraser.finish(erased)

    async def _erase_notifications(self, person: Person, erased: Erased) -> None:
        await self.store.drop_callbacks(person)
        await self.eraser.erase_sent_to(person, erased)

    async def _erase_contacts(self, person: Person, recipient: Recipient, erased: Erased) -> None:
        own = await self.recipients.unshared_contacts(person.client, recipient)
        await keep_opt_outs(self.suppressions, person.client, recipient, own)
        for contact in own:
            await self.eraser.erase_unshared(person.client, contact, erased)
