"""Records what a provider reports later about a message that it accepted."""

from shared.db.database import Database
from shared.features.notifications.callbacks import CallbackStore
from shared.features.notifications.store import Lookup, Search
from shared.features.suppressions.service import Suppressions
from shared.model.fields import printable
from shared.model.notification import ERASED, Notification
from shared.model.receipt import Receipt
from shared.model.suppression import SuppressionReason


async def record_receipt(
    database: Database, suppressions: Suppressions, key: str, index: int, receipt: Receipt
) -> None:
    """A receipt for a notification that has been pruned or erased is dropped."""
    lookup = Lookup(database)
    found = await lookup.search(Search(key=key, limit=1))
    for body in (await lookup.bodies(found)).values():
        contacts = Notification.known_part_of(body).contacts
        if index >= len(contacts) or contacts[index].value == ERASED:
            return
        detail = printable(receipt.detail, 500)
        if receipt.dead_contact:
            await suppressions.add(
                found[0].client, contacts[index], SuppressionReason.DEAD_CONTACT, detail=detail
            )
        status, provider_id = printable(receipt.status), printable(receipt.provider_id, 255)
        event = {"contact": index, "status": status, "providerId": provider_id, "detail": detail}
        await CallbackStore(database).add_receipt(key, event)
