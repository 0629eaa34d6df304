"""The ways in which emails hide text with CSS."""

import re

from shared.model.html.css import Style

_LENGTH = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))([a-z%]*)")
_RELATIVE_SIZE = re.compile(r"[\d.]+(?:em|ex|ch|%)|inherit|unset|smaller|larger")
_OFF_SCREEN = re.compile(r"-\d{3,}")
_TRANSPARENT = re.compile(r"transparent|rgba\(.*,\s*0(?:\.0*)?\s*\)")
_CLIPPING = ("auto", "clip", "hidden", "scroll")
# These grow to fit their content, whatever size they are given.
_TABLE_PARTS = {"table", "tbody", "thead", "tfoot", "tr", "td", "th"}


def hides_all(tag: str, style: Style) -> bool:
    """Whether nothing in the element can be seen, whatever its children declare."""
    if style.get("display") == "none":
        return True
    if _is_tiny(style.get("opacity")) and style.get("animation", "none") == "none":
        return True
    if style.get("position") in ("absolute", "fixed") and any(
        _OFF_SCREEN.match(style.get(side, "")) for side in ("left", "top")
    ):
        return True
    if tag in _TABLE_PARTS and style.get("display") != "block":
        return False
    overflow = style.get("overflow") or style.get("overflow-y") or style.get("overflow-x")
    if overflow not in _CLIPPING:
        # A preheader often has `max-height: 0` alone. With `position`, it lays visible content over what follows.
        return not overflow and "position" not in style and _is_tiny(style.get("max-height"))
    is_padded = not all(_is_tiny(style.get(side, "0")) for side in ("padding-top", "padding-bottom"))
    sizes = (
        ("max-height", "max-width", "width") if is_padded else ("max-height", "max-width", "width", "height")
    )
    return any(_is_tiny(style.get(size)) for size in sizes)


def concealment(style: Style, inherited: frozenset[str]) -> frozenset[str]:
    """The inherited properties that hide an element's text. A child that sets them anew is seen."""
    hiding = set(inherited)
    for name in style.keys() & {"color", "font-size", "text-indent", "visibility"}:
        if _conceals(name, style):
            hiding.add(name)
        elif not _RELATIVE_SIZE.fullmatch(style[name]):
            hiding.discard(name)
    return frozenset(hiding)


def _conceals(name: str, style: Style) -> bool:
    value = style[name]
    match name:
        case "font-size":
            return _is_tiny(value)
        case "visibility":
            return value in ("hidden", "collapse")
        case "text-indent":
            return bool(_OFF_SCREEN.match(value))
    shows_background = "text" in (style.get("background-clip"), style.get("-webkit-background-clip"))
    return bool(_TRANSPARENT.fullmatch(value)) and not shows_background


def _is_tiny(value: str | None) -> bool:
    """Zero, or at most one pixel or point."""
    if not (length := value and _LENGTH.fullmatch(value)):
        return False
    return 0 <= float(length[1]) <= (1 if length[2] in ("px", "pt") else 0)
