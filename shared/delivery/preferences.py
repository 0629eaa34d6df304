"""The policy for a notification with `to`. It is asked before each call, with what the claim has read."""

from shared.delivery.call import PlannedCall
from shared.model.notification import Contact, Notification
from shared.model.outcome import Outcome, Result
from shared.model.recipient import switched_off


async def skip_unwanted(call: PlannedCall) -> Outcome | None:
    notification = call.claim.notification
    if not notification.to:
        return None
    if cause := why_unwanted(notification, notification.contacts[call.envelope.contact_index]):
        return Outcome(Result.SUPPRESSED, cause)
    if cause := call.claim.unfit.get(call.channel.name):
        return Outcome.permanent(cause)
    return None


def why_unwanted(notification: Notification, contact: Contact) -> str | None:
    if not (recipient := notification.recipient):
        return "the recipient has been deleted"
    if not recipient.contact(contact.type, contact.value):
        return "the recipient no longer has this contact"
    if (channels := notification.wanted_channels) and contact.type not in channels:
        return f"`{notification.category}` no longer goes by {contact.type}"
    return switched_off(recipient.preferences, notification.category, notification.rules, contact.type)
