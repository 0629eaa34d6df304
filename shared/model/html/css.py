"""Reads declarations and style sheets, as a desktop screen would apply them."""

import re
from functools import cached_property
from operator import itemgetter

SCREEN_WIDTH = 1024
MAX_SELECTOR_LENGTH = 200

_ZERO = r"[+-]?(?:0++\.?0*+|\.0++)(?:%|[a-z]*+)"
_TINY = rf"(?:{_ZERO}|(?:1(?:\.0++)?|0?\.[0-9]++)p[xt])"
_BEFORE_ALPHA = r"(?:(?:[^,;)]*+,){3}|[^/;)]*+/)"
_HIDING_VALUES = {
    "display": "none",
    "opacity": _ZERO,
    "visibility": "hidden|collapse",
    "color": rf"transparent|#(?:[0-9a-f]{{3}}0|[0-9a-f]{{6}}00)|[a-z]++\({_BEFORE_ALPHA}\s*+{_ZERO}\s*+\)",
    "clip": rf"rect\((?:[\s,]*+{_TINY}){{4}}\s*+\)",
    "clip-path": r"inset\(\s*+(?:[5-9][0-9]|100)%\s*+\)",
    **dict.fromkeys(("font-size", "height", "max-height", "max-width", "width"), _TINY),
    **dict.fromkeys(("left", "text-indent", "top"), r"-[0-9]{3,}+[.0-9]*+[a-z%]*+"),
}
_HIDES = {name: re.compile(values).fullmatch for name, values in _HIDING_VALUES.items()}
#: A pattern for a declaration that may hide text, up to the end of its value.
_HIDING = "|".join(
    rf"{name}\s*+:\s*+(?:{values})(?![\w.%])"
    for name, values in {**_HIDING_VALUES, "font": rf"(?:[a-z0-9-]++\s++){{0,4}}?{_TINY}"}.items()
)

_COMMENT = re.compile(r"/\*(?:[^*]++|\*(?!/))*+(?:\*/)?")
_STRING = r""""[^"\n]*+"|'[^'\n]*+'"""
_COMMENT_OR_STRING = re.compile(f"{_COMMENT.pattern}|{_STRING}")
_NOTABLE = re.compile(rf";\s*+(?:display|float|white-space|{_HIDING})")
_WIDE = re.compile(rf"(?!{_TINY}\Z)(?:[0-9.]|calc)")
_FONT_SIZE = re.compile(r"(?<!\S)(?:0(?![^\s/])|[\d.]++[a-z%]++)")
#: Other names for a property, and shorthands that are read as one of their parts.
_ALIASES = {
    **dict.fromkeys(("animation-name", "-webkit-animation", "-webkit-animation-name"), "animation"),
    **dict.fromkeys(("overflow-x", "overflow-y"), "overflow"),
    "-webkit-background-clip": "background-clip",
    "list-style-type": "list-style",
    "text-decoration-line": "text-decoration",
}
#: The properties that `Style` reads. Its search passes over all others.
_UNSET = dict.fromkeys((*_HIDES, *_ALIASES.values(), "float", "position", "white-space"), "")
_IMPORTANCE = itemgetter(-1)
_VALUE = r"\s*+:\s*+([^;!]{0,60}+)[^;!]*+(?:(!)\s*+important)?"
_DECLARATION = re.compile(rf";\s*+({'|'.join((*_UNSET, *_ALIASES, 'font'))}){_VALUE}")
_SPACING = re.compile(rf";\s*+(margin|padding)(?:-([\w-]*+))?{_VALUE}")
#: A quote or a comment may come before a property's name.
_MAY_MATTER = re.compile(rf""";\s*+(?:{"|".join((*_UNSET, *_ALIASES))}|font|margin|padding|["'/])""")
_SIDES = {"": "top right bottom left", "inline": "left right", "inline-start": "left", "inline-end": "right"}

#: Its text may hold a brace.
_CONTENT = re.compile(rf"content\s*+:\s*+(?:{_STRING})")
#: Its name, its condition and its block, in which blocks may nest three deep.
_AT_RULE = re.compile(
    r"@([\w-]*+)([^{};]*+)(?:\{(" + r"(?:[^{}]++|\{" * 3 + r"[^}]*+" + r"\}?)*+" * 3 + r")\}?|;)?"
)
_WIDTH = re.compile(r"\((?:(min|max)-(?:device-)?width:|width([<>])=?)([0-9]{1,9}(?:\.[0-9]*)?)(px|r?em|)\)")
#: Whether a condition holds. In this order, `and` is the least of its terms, `or` the greatest, `not` the negative.
_NO, _UNKNOWN, _YES = -1, 0, 1
_MEDIA = {
    **dict.fromkeys(("", "all", "screen", "(orientation:landscape)", "(prefers-color-scheme:light)"), _YES),
    **dict.fromkeys(("print", "speech", "(orientation:portrait)", "(prefers-color-scheme:dark)"), _NO),
}
_NAME = re.compile(r"[.#]?[a-zA-Z][a-zA-Z0-9_-]{0,99}+")
_SELECTOR = re.compile(r"(?:[^,(\[]++|\([^)]*+\)*+|\[[^\]]*+\]?)++")
_COMPOUND_REST = r"(?:[^\s>+~()\[\]\\]|\([^()]*+\)|\[[^\]]*+\])*+"
_LAST_NAME = re.compile(rf"(?s:.*[\s>+~])?([.#]?[a-zA-Z][\w-]*+){_COMPOUND_REST}")


class Style(dict[str, str]):
    """The value of each property, or "". The last declaration wins, unless an earlier one is `!important`."""

    def __init__(self, block: str) -> None:
        super().__init__(_UNSET)
        self._block = ";" + _COMMENT_OR_STRING.sub("", block.lower())
        declared = {}
        for name, value, _ in sorted(_DECLARATION.findall(self._block), key=_IMPORTANCE):
            if name == "font":
                name, value = "font-size", size[0] if (size := _FONT_SIZE.search(value)) else value
            declared[_ALIASES.get(name, name)] = value.rstrip()
        self.update(declared)
        hiding = {name for name, value in declared.items() if name in _HIDES and _HIDES[name](value)}
        hiding -= {"color"} if self["background-clip"] == "text" else set()
        #: The properties whose value may hide text. An animation may end with other values.
        self.hiding = frozenset(hiding if self["animation"] in ("", "none") else ())

    @cached_property
    def wide(self) -> set[str]:
        """The sides, such as "margin-left", whose margin or padding is more than one pixel or point."""
        lengths = {}
        for family, part, value, _ in sorted(_SPACING.findall(self._block), key=_IMPORTANCE):
            values = value.split()
            # A side that has no value takes the opposite side's, or else the first.
            values += values[1:2] if len(values) == 3 else values * 3
            for side, length in zip(_SIDES.get(part, part).split(), values, strict=False):
                lengths[f"{family}-{side}"] = length
        return {side for side, length in lengths.items() if _WIDE.match(length)}


class StyleSheets:
    def __init__(self, *sheets: tuple[str, str]) -> None:
        #: By the name that a selector ends in: its rule's position, the selector and the declarations.
        self.rules: dict[str, list[tuple[int, str, str]]] = {}
        self.notable_selectors: list[str] = []
        texts = [(_media_holds(media), _CONTENT.sub("", _COMMENT.sub("", css))) for css, media in sheets]
        for position, rule in enumerate("}".join(_rules_under(*text) for text in texts).split("}")):
            prelude, _, block = rule.rpartition("{")
            if not _MAY_MATTER.search(";" + block.lower()):
                continue
            if _NAME.fullmatch(name := prelude.strip()):
                selectors = [name]
                self.rules.setdefault(name.lower(), []).append((position, name, block))
            else:
                prelude = prelude.rpartition(";")[2].replace("<!--", "").replace("-->", "")
                selectors = list(map(str.strip, _SELECTOR.findall(prelude)))
                for selector in selectors:
                    self.rules.setdefault(last_name(selector).lower(), []).append((position, selector, block))
            if is_notable(block):
                self.notable_selectors += selectors


def is_notable(block: str) -> bool:
    """Whether the declarations may hide an element or change its layout. Most do not, and are never parsed."""
    return bool(_NOTABLE.search(";" + block.lower().replace("*/", ";")))


def notable_among(blocks: frozenset[str]) -> set[str]:
    return set(filter(is_notable, blocks))


def last_name(selector: str) -> str:
    """Only the elements with this tag, class or id can match the selector."""
    return name[1] if (name := _LAST_NAME.fullmatch(selector[-MAX_SELECTOR_LENGTH:])) else "*"


def without_hiding(css: str) -> str:
    return re.sub(rf"(?i)(?<=[{{;])\s*+(?:{_HIDING})", "x:", css)


def _rules_under(condition: int, css: str, depth: int = 0) -> str:
    """Under a condition that is unknown, a rule may show text but not hide it."""

    def nested(rule: re.Match[str]) -> str:
        name = rule[1].lower()
        if rule[3] and depth < 3 and name in ("container", "layer", "media", "supports"):
            return _rules_under(_media_holds(rule[2]) if name == "media" else _UNKNOWN, rule[3], depth + 1)
        return ""

    css = "" if condition == _NO else _AT_RULE.sub(nested, css)
    return css if condition == _YES else without_hiding(css)


def _media_holds(queries: str) -> int:
    result = _NO
    for words in map(str.split, queries.lower().split(",")):
        terms = "".join(" " if word == "and" else word for word in words if word not in ("not", "only"))
        holds = min(map(_term_holds, terms.split(" ")))
        result = max(result, -holds if "not" in words else holds)
    return result


def _term_holds(term: str) -> int:
    if not (width := _WIDTH.fullmatch(term)):
        return _MEDIA.get(term, _UNKNOWN)
    pixels = float(width[3]) * (16 if width[4].endswith("em") else 1)
    holds = pixels <= SCREEN_WIDTH if (width[1] or width[2]) in ("min", ">") else pixels >= SCREEN_WIDTH
    return _YES if holds else _NO
