"""The bullets and numbers of HTML lists."""

import re

from selectolax.lexbor import LexborNode

from shared.model.html.css import Style

_MAX_INDENT = 8
_INTEGER = re.compile(r"\s*+([+-]?[0-9]{1,9})(?![0-9])")
_STYLE_TYPE = re.compile(r"(?<!\S)(?:decimal|none|(?:lower|upper)-(?:alpha|latin|roman))(?!\S)")
_TYPES = {"a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman", "none": "none"}
_ROMAN_DIGITS = ("", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac")


class Markers:
    """Those of one list, in order."""

    def __init__(self, node: LexborNode, style: Style, depth: int) -> None:
        attributes, items = node.attributes, sum(child.tag == "li" for child in node.iter())
        self._indent = "  " * min(depth, _MAX_INDENT)
        default = _TYPES.get(attributes.get("type") or "", "decimal") if node.tag == "ol" else "disc"
        self._type = _type_in(style, default)
        self._step = -1 if "reversed" in attributes else 1
        self._next = _integer(attributes.get("start"), items if self._step < 0 else 1)

    def next(self, item: LexborNode, style: Style) -> str:
        number = _integer(item.attributes.get("value"), self._next)
        self._next = number + self._step
        kind = _type_in(style, self._type)
        marker = "" if kind == "none" else "* " if kind == "disc" else f"{_numeral(number, kind)}. "
        return self._indent + marker


def _type_in(style: Style, default: str) -> str:
    return match[0] if (match := _STYLE_TYPE.search(style["list-style"])) else default


def _integer(text: str | None, default: int) -> int:
    return int(match[1]) if text and (match := _INTEGER.match(text)) else default


def _numeral(number: int, kind: str) -> str:
    text = ""
    if kind.endswith(("alpha", "latin")):
        while number > 0:
            number, letter = divmod(number - 1, 26)
            text = chr(ord("a") + letter) + text
    elif kind.endswith("roman") and 0 < number < 4000:
        for digit, letters in zip(f"{number:04}", ("m??", "cdm", "xlc", "ivx"), strict=True):
            text += _ROMAN_DIGITS[int(digit)].translate(str.maketrans("abc", letters))
    return (text.upper() if kind.startswith("upper") else text) or str(number)
