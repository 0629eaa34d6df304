"""How many streams one gateway keeps open."""

from collections import Counter

from shared.features.preferences.tokens import Grant
from shared.net.open_files import idle_budget, socket_budget

MAX_STREAMS = 20_000
MAX_STREAMS_OF_A_PERSON = 32
#: A client may hold this many times what is left free, so there is always some for the next.
_CLIENT_FACTOR = 19
_FILES_FOR_CALLERS = 1000


class TooManyStreamsError(Exception):
    """For this person."""


class NoRoomError(Exception):
    """This gateway takes no more streams, though another may."""


def stream_budget(provider_calls: int) -> int:
    """The open files that neither that many calls, idle connections, servers nor the API's callers need."""
    spare = 2 * (socket_budget() - idle_budget()) - provider_calls - min(_FILES_FOR_CALLERS, idle_budget())
    return min(MAX_STREAMS, spare)


class StreamLimits:
    def __init__(self, total: int) -> None:
        self._free = total
        self._by_client: Counter[str] = Counter()

    def take(self, grant: Grant, open_for_person: int) -> None:
        if open_for_person >= MAX_STREAMS_OF_A_PERSON:
            raise TooManyStreamsError(f"A person may have {MAX_STREAMS_OF_A_PERSON} streams open")
        if self._by_client[grant.client] >= _CLIENT_FACTOR * self._free:
            raise NoRoomError("This gateway has no room for another stream")
        self._by_client[grant.client] += 1
        self._free -= 1

    def give_back(self, grant: Grant) -> None:
        self._by_client[grant.client] -= 1
        self._free += 1
