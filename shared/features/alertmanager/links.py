"""Shortens an alert's text. A link that is cut opens the wrong page, so each is kept whole or left out."""

import re

_HOST = r"[a-z0-9-]{1,63}+(?=[.:])(?:\.[a-z0-9-]{1,63}+){0,8}+(?::[0-9]{1,5})?"
_LINK = re.compile(
    rf"(?<![a-z0-9+-])(?:[a-z][a-z0-9+-]{{0,30}}://|www\.|mailto:|{_HOST}/|(?<!\S)/(?=[a-z]))"
    # Chinese and Japanese put no space after a link, only their own punctuation.
    r"[^\s\u3001\u3002\uff01\uff09\uff0c\uff1b]++",
    re.IGNORECASE,
)
#: A link is recognised within this many characters of its start.
_LOOKAHEAD = 600
# Set apart, since chat apps would take it for part of the link before it.
_AFTER_LINK = " …"


def shortened(text: str, limit: int, *, link_room: int = 0) -> str:
    """At most `limit` characters, and up to `link_room` more in links.

    `…` stands for the end, and for each link that there was no room for.
    """
    pieces: list[str] = []
    start = 0
    while len(text) - start > limit:
        link = _first_link(text, start, start + limit - len(_AFTER_LINK))
        if not link:
            end = start + limit - 1
            # One that starts in the last few characters would be cut too.
            end = late.start() if (late := _first_link(text, start, end)) else end
            rest = text[start:end]
            return "".join(pieces) + (rest + "…" if rest or not pieces else _AFTER_LINK)
        limit -= link.start() - start
        free = min(len(link[0]), link_room)
        if len(link[0]) - free <= limit - (len(_AFTER_LINK) if link.end() < len(text) else 0):
            shown, limit, link_room = link[0], limit - len(link[0]) + free, link_room - free
        else:
            shown, limit = "…", limit - 1
        pieces += text[start : link.start()], shown
        start = link.end()
    return "".join(pieces) + text[start:]


def _first_link(text: str, start: int, end: int) -> re.Match[str] | None:
    """The first that begins before `end`. The text may go on for megabytes, which are not searched."""
    found = _LINK.search(text, start, end + _LOOKAHEAD)
    return _LINK.match(text, found.start()) if found and found.start() < end else None
