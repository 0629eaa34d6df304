"""Reads style sheets and declarations, as a desktop screen would apply them."""

import re
from functools import cache

from shared.model.html.visibility import HIDING_DECLARATION

SCREEN_WIDTH = 1024

_COMMENT = re.compile(r"/\*(?:[^*]++|\*(?!/))*+(?:\*/)?")
_STRING = r""""[^"\n]*+"|'[^'\n]*+'"""
_COMMENT_OR_STRING = re.compile(f"{_COMMENT.pattern}|{_STRING}")
#: Its text may hold a brace.
_CONTENT = re.compile(rf"content\s*+:\s*+(?:{_STRING})")
#: Its name, its condition and its block, in which blocks may nest three deep.
_AT_RULE = re.compile(
    r"@([\w-]*+)([^{};]*+)(?:\{(" + r"(?:[^{}]++|\{" * 3 + r"[^}]*+" + r"\}?)*+" * 3 + r")\}?|;)?"
)
_WIDTH = re.compile(r"\((?:(min|max)-(?:device-)?width:|width([<>])=?)([0-9]{1,9}(?:\.[0-9]*)?)(px|r?em|)\)")
_MEDIA = {
    **dict.fromkeys(("", "all", "screen", "(orientation:landscape)", "(prefers-color-scheme:light)"), True),
    **dict.fromkeys(("print", "speech", "(orientation:portrait)", "(prefers-color-scheme:dark)"), False),
}
#: Patterns for the other properties that set a property.
_SET_BY = {
    "animation-name": "(?:-webkit-)?animation|-webkit-animation-name",
    "background-clip": "-webkit-background-clip",
    "font-size": "font",
    "list-style-type": "list-style",
    "overflow": "overflow-[xy]",
    "text-decoration-line": "text-decoration",
    "margin-left": "margin|margin-inline(?:-start)?",
    "margin-right": "margin|margin-inline(?:-end)?",
    "padding-left": "padding|padding-inline(?:-start)?",
    "padding-right": "padding|padding-inline(?:-end)?",
    "padding-top": "padding",
    "padding-bottom": "padding",
}
#: Which of a shorthand's one to four values a side takes.
_SIDES = {"top": (0, 0, 0, 0), "right": (0, 1, 1, 1), "bottom": (0, 0, 2, 2), "left": (0, 1, 1, 3)}
_FONT_SIZE = re.compile(r"(?<!\S)(?:0(?![^\s/])|[\d.]++[a-z%]++)")
_MAX_VALUE_LENGTH = 60


def rules_in(sheet: str, media: str) -> str:
    """The sheet's rules, with no at-rule or comment left."""
    return _rules_under(_media_matches(media), _CONTENT.sub("", _COMMENT.sub("", sheet)))


def declared(block: str, name: str) -> tuple[bool, str] | None:
    """Whether the property is `!important`, and its value. `block` is in lower case."""
    if name.partition("-")[0] not in block:
        return None
    if not (declarations := _declaration_of(name).findall(";" + _COMMENT_OR_STRING.sub("", block))):
        return None
    written, value, important = max(reversed(declarations), key=lambda each: bool(each[2]))
    if written == "font":
        value = size[0] if (size := _FONT_SIZE.search(value)) else value
    elif written in ("margin", "padding") and (sides := value.split()[:4]):
        value = sides[_SIDES[name.partition("-")[2]][len(sides) - 1]]
    return bool(important), value.strip()[:_MAX_VALUE_LENGTH]


@cache
def _declaration_of(name: str) -> re.Pattern[str]:
    return re.compile(rf";\s*+({name}|{_SET_BY.get(name, name)})\s*+:([^;!]*+)(!\s*+important)?")


def _rules_under(condition: bool | None, css: str, depth: int = 0) -> str:
    """Under a condition that is unknown, a rule may show text but not hide it."""
    if condition is False or depth > 3:
        return ""

    def nested(rule: re.Match[str]) -> str:
        name = rule[1].lower()
        if rule[3] and name in ("container", "layer", "media", "supports"):
            return _rules_under(_media_matches(rule[2]) if name == "media" else None, rule[3], depth + 1)
        return ""

    css = _AT_RULE.sub(nested, css)
    return css if condition else re.sub(rf"(?i)(?<=[{{;])\s*+(?:{HIDING_DECLARATION})", "x:", css)


def _media_matches(queries: str) -> bool | None:
    """None if it is unknown."""
    results = set()
    for query in queries.lower().split(","):
        words = query.split()
        terms = "".join(" " if word == "and" else word for word in words if word not in ("not", "only"))
        values = {_term_matches(term) for term in terms.split(" ")}
        result = False if False in values else None if None in values else True
        results.add(not result if "not" in words and result is not None else result)
    return True if True in results else None if None in results else False


def _term_matches(term: str) -> bool | None:
    if not (width := _WIDTH.fullmatch(term)):
        return _MEDIA.get(term)
    pixels = float(width[3]) * (16 if width[4].endswith("em") else 1)
    return pixels <= SCREEN_WIDTH if (width[1] or width[2]) in ("min", ">") else pixels >= SCREEN_WIDTH
