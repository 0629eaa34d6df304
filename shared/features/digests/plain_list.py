"""A digest's text where it has no template that works."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shared.model.notification import MAX_MESSAGE_LENGTH

#: In characters. Short enough for one entry to fit an SMS or a push.
_SHORT_ENTRY = 300


def plain_lists(items: Sequence[Mapping[str, Any]], total: int, locale: str | None) -> Iterator[str]:
    """Ever shorter ones, for a channel to take the first that fits. Each counts the items that it leaves out."""
    whole = [_entry(item) for item in items]
    short = [each if len(each) <= _SHORT_ENTRY else f"{each[: _SHORT_ENTRY - 1]}…" for each in whole]
    rest = "… and {} more" if (locale or "en").partition("-")[0] == "en" else "… +{}"
    for entries in (whole, *(short[:count] for count in range(len(short), 0, -1))):
        lines = [*entries, rest.format(total - len(entries))] if len(entries) < total else entries
        if sum(len(line) + 1 for line in lines) <= MAX_MESSAGE_LENGTH:
            yield "\n".join(lines)


def _entry(item: Mapping[str, Any]) -> str:
    parts = "\n".join(filter(None, (item["subject"], item["message"].strip(), item["url"])))
    return "- " + parts.replace("\n", "\n  ")
