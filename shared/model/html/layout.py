"""Whether an element is seen, and what sets it apart from the text around it."""

import re

from selectolax.lexbor import LexborNode

from shared.model.html.cascade import Cascade
from shared.model.html.css import Style
from shared.model.html.nesting import tags

#: The gaps, from the least.
NOTHING, SPACE, LINE, PARAGRAPH = range(4)
_TAGS_BY_GAP = {
    SPACE: "button img input marquee rt select svg td text textarea th",
    LINE: "address article aside body caption center dd details dialog dir div dl dt fieldset figcaption "
    "footer form header hgroup html legend li main menu nav ol optgroup option search section summary "
    "table tbody tfoot thead tr ul",
    PARAGRAPH: "blockquote figure h1 h2 h3 h4 h5 h6 hr listing p plaintext pre xmp",
}
GAPS = {tag: gap for gap, names in _TAGS_BY_GAP.items() for tag in names.split()}
_BLOCK_DISPLAYS = tags("block flex flow-root grid list-item table table-caption table-row")
_UNSEEN = tags("datalist desc head iframe metadata noembed noframes rp script style template title")
_PREFORMATTED = tags("listing plaintext pre textarea xmp")
# Mail readers give these a font size of their own.
_OWN_FONT_SIZE = tags("button select table textarea")
# These grow to fit their content, whatever size they are given.
_TABLE_PARTS = tags("table tbody td tfoot th thead tr")
_KEEPS_INHERITED = re.compile(r"[\d.]+(?:em|ex|ch|%)|currentcolor|inherit|unset|smaller|larger|")
#: These hide an element's own text, and are inherited. A child that sets them anew is seen.
HIDES_TEXT = tags("color font-size text-indent visibility")

#: What an element passes to its children, which is mostly nothing: those of `HIDES_TEXT` that are in force,
#: "pre" or "pre-line" if line breaks are kept, and "flex" if each child stands apart.
Inherited = frozenset[str]


def layout(node: LexborNode, tag: str, css: Cascade, inherited: Inherited) -> tuple[int, Inherited] | None:
    """The element's gap and what its children inherit. None if nothing in it is shown."""
    if tag in _UNSEEN:
        return None
    gap = GAPS.get(tag, SPACE if "flex" in inherited else NOTHING)
    if not inherited and node.mem_id not in css.notable and tag not in _PREFORMATTED:
        return gap, inherited
    style = css.style(node)
    display = style["display"]
    if display in _BLOCK_DISPLAYS:
        gap = max(gap, LINE)
    elif display.startswith("inline-") or display == "table-cell":
        gap = SPACE
    elif display == "inline":
        gap = min(gap, SPACE)
    elif style["float"] in ("left", "right"):
        gap = max(gap, SPACE)
    is_inline = not gap or (display == "inline" and tag != "img")
    if display == "none" or (style.hiding and _hides_all(tag, style, is_inline=is_inline)):
        return None
    passed_on = set()
    if inherited:
        passed_on = {name for name in inherited & HIDES_TEXT if _KEEPS_INHERITED.fullmatch(style[name])}
        if tag in _OWN_FONT_SIZE or (tag == "font" and "size" in node.attrs):
            passed_on.discard("font-size")
    if not (white_space := style["white-space"] or ("pre" if tag in _PREFORMATTED else "")):
        passed_on |= inherited & {"pre", "pre-line"}
    elif white_space.startswith(("pre", "break-spaces")):
        passed_on.add("pre-line" if white_space == "pre-line" else "pre")
    if display.endswith(("flex", "grid")):
        passed_on.add("flex")
    return gap, style.hiding & HIDES_TEXT | passed_on


def _hides_all(tag: str, style: Style, *, is_inline: bool) -> bool:
    """Whether all that is in the element is hidden, whatever its children declare."""
    if (hiding := style.hiding) & {"opacity", "clip-path"}:
        return True
    if style["position"] in ("absolute", "fixed"):
        if hiding & {"clip", "left", "top"}:
            return True
    elif is_inline or (tag in _TABLE_PARTS and style["display"] != "block"):
        return False
    if style["overflow"] not in ("auto", "clip", "hidden", "scroll"):
        # A preheader often has `max-height: 0` alone. With `position`, it lays visible content over what follows.
        return "max-height" in hiding and not style["overflow"] and not style["position"]
    is_padded = style.wide & {"padding-top", "padding-bottom"}
    return bool(hiding & {"max-height", "max-width", "width"}) or ("height" in hiding and not is_padded)
