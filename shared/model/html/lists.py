"""The bullets and numbers of HTML lists."""

import re
from collections.abc import Mapping
from string import ascii_lowercase

from shared.model.html.visibility import Style

Attributes = Mapping[str, str | None]

_MAX_INDENT = 8
_INTEGER = re.compile(r"\s*+([+-]?[0-9]{1,9})(?![0-9])")
_TYPES = {
    "decimal": "1",
    "lower-alpha": "a",
    "lower-latin": "a",
    "upper-alpha": "A",
    "upper-latin": "A",
    "lower-roman": "i",
    "upper-roman": "I",
    "none": "none",
}
_ROMAN_DIGITS = ("", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac")


class Markers:
    """Those of one list, in order."""

    def __init__(self, tag: str, attributes: Attributes, style: Style, depth: int, items: int) -> None:
        self._indent = "  " * min(depth, _MAX_INDENT)
        self._type = _type_in(style) or ((attributes.get("type") or "1") if tag == "ol" else "*")
        self._step = -1 if "reversed" in attributes else 1
        self._next = _integer(attributes.get("start"), items if self._step < 0 else 1)

    def next(self, attributes: Attributes, style: Style) -> str:
        number = _integer(attributes.get("value"), self._next)
        self._next = number + self._step
        kind = _type_in(style) or self._type
        marker = "" if kind == "none" else "* " if kind == "*" else f"{_numeral(number, kind)}. "
        return self._indent + marker


def _type_in(style: Style) -> str | None:
    return next((_TYPES[word] for word in style("list-style-type").split() if word in _TYPES), None)


def _integer(text: str | None, default: int) -> int:
    return int(match[1]) if text and (match := _INTEGER.match(text)) else default


def _numeral(number: int, kind: str) -> str:
    text = ""
    if kind in ("a", "A"):
        while number > 0:
            number, letter = divmod(number - 1, 26)
            text = ascii_lowercase[letter] + text
    elif kind in ("i", "I") and 0 < number < 4000:
        for digit, letters in zip(f"{number:04}", ("m??", "cdm", "xlc", "ivx"), strict=True):
            text += _ROMAN_DIGITS[int(digit)].translate(str.maketrans("abc", letters))
    return (text.upper() if kind.isupper() else text) or str(number)
