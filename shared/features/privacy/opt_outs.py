"""Keeps a recipient's opt-outs when their address is erased, for whoever is given that address later."""

import asyncio
from collections.abc import Sequence

from shared.features.suppressions.store import SuppressionStore
from shared.model.keys import new_key
from shared.model.notification import ERASED
from shared.model.recipient import Recipient, StoredContact
from shared.model.suppression import Suppression, SuppressionReason


async def keep_opt_outs(
    store: SuppressionStore, client: str, recipient: Recipient, contacts: Sequence[StoredContact]
) -> None:
    """Each preference that is off becomes a suppression of these contacts, with only their hashes."""
    entries = [
        Suppression(new_key(), client, each.hash, category, each.type, ERASED, SuppressionReason.UNSUBSCRIBED)
        for category, switches in recipient.preferences.items()
        for each in contacts
        if switches.get(each.type) is False
    ]
    await asyncio.gather(*map(store.add, entries))
