"""The streams that have something to read, in the order of their turns."""

from itertools import islice

from shared.features.inbox.stream import Stream


class DueStreams:
    def __init__(self) -> None:
        self._by_client: dict[str, dict[Stream, None]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_client.values()))

    def add(self, stream: Stream) -> None:
        self._by_client.setdefault(stream.grant.client, {})[stream] = None

    def discard(self, stream: Stream) -> None:
        self._by_client.get(stream.grant.client, {}).pop(stream, None)

    def take(self, count: int) -> list[Stream]:
        """Clients get equal shares. The one with fewest comes first, since a read ends at a number of bytes."""
        taken: list[Stream] = []
        lines = sorted(filter(None, self._by_client.values()), key=len)
        for place, line in enumerate(lines):
            share = -(-(count - len(taken)) // (len(lines) - place))
            for stream in list(islice(line, share)):
                del line[stream]
                taken.append(stream)
        return taken
