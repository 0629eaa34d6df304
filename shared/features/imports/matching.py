"""Finds whom a row without an id is about, by its addresses. No I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from shared.model.errors import InvalidInputError
from shared.model.fields import printable
from shared.model.keys import new_key
from shared.model.recipient import Recipient, StoredContact
from shared.model.recipient_change import GivenContact, RecipientChange

_Contacts = Sequence[GivenContact | StoredContact]


class Matcher:
    """For one batch. `known` are those whom it names by id, and those who have an address of a row without one."""

    def __init__(self, known: Mapping[str, Recipient | None]) -> None:
        self._holders: dict[str, set[str]] = defaultdict(set)
        self._contacts: dict[str, _Contacts] = {}
        #: By id, each person as they are stored, or None if they are new.
        self.stored: dict[str, Recipient | None] = dict(known)
        for recipient in filter(None, known.values()):
            self._note(recipient.id, recipient.contacts)

    def identify(self, change: RecipientChange) -> None:
        """Gives the change an id if it has none. Later rows find that person by the change's addresses."""
        change.id = change.id or self._find(change.contacts or ())
        if change.contacts is not None:
            self._note(change.id, change.contacts)

    def _find(self, contacts: Sequence[GivenContact]) -> str:
        if not contacts:
            raise InvalidInputError.of("", "has neither an id nor an address")
        main = contacts[0]
        if main.type != "email":
            main = next((each for each in contacts if each.type == "email"), main)
        # Two people with an email address each may share a phone.
        found = self._holders.get(main.hash) or {
            holder
            for each in contacts
            for holder in self._holders.get(each.hash, ())
            if all(other.type != main.type for other in self._contacts[holder])
        }
        if len(found) > 1:
            first, second = map(printable, sorted(found)[:2])
            raise InvalidInputError.of(
                "", f"its address belongs to `{first}` and to `{second}`; give it an id"
            )
        if found:
            return next(iter(found))
        # Ordered by time, so that new rows go to the end of each index.
        self.stored[new_id := new_key()] = None
        return new_id

    def _note(self, recipient_id: str, contacts: _Contacts) -> None:
        if old := self._contacts.get(recipient_id):
            types = {each.type for each in contacts}
            # No contacts at all clears every type.
            contacts = [*contacts, *(each for each in old if types and each.type not in types)]
            for each in old:
                self._holders[each.hash].discard(recipient_id)
        self._contacts[recipient_id] = contacts
        for each in contacts:
            self._holders[each.hash].add(recipient_id)
