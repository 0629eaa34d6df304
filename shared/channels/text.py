"""Measures text, and cuts it into parts that a provider takes."""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable

# Put inside a piece of markup, it stops the markup from working and is not seen.
ZERO_WIDTH_SPACE = "\N{ZERO WIDTH SPACE}"
_JOINER = "\N{ZERO WIDTH JOINER}"


def utf16_length(text: str) -> int:
    """No provider counts a character as more than its UTF-16 units."""
    return len(text.encode("utf-16-le")) // 2


def split(text: str, limit: int, measure: Callable[[str], int]) -> list[str]:
    """Cuts at a line's end, or else a word's, or else a character's. Only blank parts are left out."""
    parts = []
    while len(text) > limit or measure(text) > limit:
        longest = bisect_right(range(1, limit + 1), limit, key=lambda end: measure(text[:end]))
        end = _best_end(text, longest)
        parts.append(text[:end])
        text = text[end:]
    return [part for part in (*parts, text) if not part.isspace()]


def _best_end(text: str, longest: int) -> int:
    shortest = longest * 3 // 4
    for separator in "\n ":
        if (found := text.rfind(separator, shortest, longest)) >= 0:
            return found + 1
    return next((end for end in range(longest, shortest, -1) if not _inside_character(text, end)), longest)


def _inside_character(text: str, index: int) -> bool:
    """Whether a cut here would part an accent from its letter, or break up an emoji or a flag."""
    char = text[index]
    if _is_half_of_flag(char):
        start = index
        while start and _is_half_of_flag(text[start - 1]):
            start -= 1
        return (index - start) % 2 == 1
    return (
        _JOINER in (char, text[index - 1])
        or unicodedata.category(char).startswith("M")
        or "\U0001f3fb" <= char <= "\U0001f3ff"  # skin tones
        or "\U000e0020" <= char <= "\U000e007f"  # the tags of regional flags
    )


def _is_half_of_flag(char: str) -> bool:
    return "\U0001f1e6" <= char <= "\U0001f1ff"
