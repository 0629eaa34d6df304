"""The ways in which emails hide text with CSS."""

import re
from collections.abc import Callable, Collection

#: Gives the value of one of an element's properties, or "".
Style = Callable[[str], str]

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
HIDING_DECLARATION = "|".join(
    rf"{name}\s*+:\s*+(?:{values})(?![\w.%])"
    for name, values in {**_HIDING_VALUES, "font": rf"(?:[a-z0-9-]++\s++){{0,4}}?{_TINY}"}.items()
)

_INHERITED = frozenset(("color", "font-size", "text-indent", "visibility"))
_NOT_INHERITED = frozenset(_HIDES) - _INHERITED - {"display"}
_SIZES = ("max-height", "max-width", "width", "height")
_KEEPS_INHERITED = re.compile(r"[\d.]+(?:em|ex|ch|%)|currentcolor|inherit|unset|smaller|larger|")
# These grow to fit their content, whatever size they are given.
_TABLE_PARTS = {"table", "tbody", "thead", "tfoot", "tr", "td", "th"}


def hides(name: str, value: str) -> bool:
    return name in _HIDES and bool(_HIDES[name](value))


def hides_all(tag: str, style: Style, suspects: Collection[str], *, is_inline: bool) -> bool:
    """Whether one of the `suspects` hides all that is in the element, whatever its children declare."""
    hiding = {name for name in _NOT_INHERITED.intersection(suspects) if hides(name, style(name))}
    if not hiding or _is_animated(style):
        return False
    if hiding & {"opacity", "clip-path"}:
        return True
    if style("position") in ("absolute", "fixed"):
        if hiding & {"clip", "left", "top"}:
            return True
    elif is_inline or (tag in _TABLE_PARTS and style("display") != "block"):
        return False
    if (overflow := style("overflow")) not in ("auto", "clip", "hidden", "scroll"):
        # A preheader often has `max-height: 0` alone. With `position`, it lays visible content over what follows.
        return "max-height" in hiding and not overflow and not style("position")
    if is_wide(style("padding-top")) or is_wide(style("padding-bottom")):
        hiding.discard("height")
    return not hiding.isdisjoint(_SIZES)


def hiding_properties(style: Style, suspects: Collection[str], inherited: frozenset[str]) -> frozenset[str]:
    """The inherited properties that hide an element's own text. A child that sets them anew is seen."""
    hiding = set()
    for name in _INHERITED.intersection(suspects) | inherited:
        value = style(name)
        if hides(name, value):
            if not (_is_animated(style) or (name == "color" and style("background-clip") == "text")):
                hiding.add(name)
        elif name in inherited and _KEEPS_INHERITED.fullmatch(value):
            hiding.add(name)
    return frozenset(hiding)


def is_wide(length: str) -> bool:
    """More than one pixel or point."""
    return length.startswith((*"0123456789.", "calc")) and not hides("width", length)


def _is_animated(style: Style) -> bool:
    return style("animation-name") not in ("", "none")
