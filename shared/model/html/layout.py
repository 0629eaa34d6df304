"""How each HTML element is shown: whether at all, and what sets it apart from the text around it."""

from dataclasses import dataclass, field
from functools import lru_cache

from shared.model.html.css import Attributes, Cascade, Element, Style
from shared.model.html.nesting import PLAIN_PREFIX
from shared.model.html.visibility import concealment, hides_all

NOTHING, SPACE, LINE, PARAGRAPH = range(4)

_CACHED_LAYOUTS = 16
_MAX_CACHED_BYTES = 2_000_000
#: About what a box, or a part of a selector, takes in memory.
_ENTRY_BYTES = 1000


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


LISTS = _tags("dir menu ol ul")
_GAPS = {
    **dict.fromkeys(_tags("button img input marquee rt select svg td text textarea th"), SPACE),
    **dict.fromkeys(
        _tags(
            "address article aside caption center dd details dialog div dl dt fieldset figcaption footer form "
            "header hgroup legend li main nav optgroup option search section summary table tr"
        ),
        LINE,
    ),
    **dict.fromkeys(_tags("blockquote figure h1 h2 h3 h4 h5 h6 hr listing p plaintext pre xmp"), PARAGRAPH),
    **dict.fromkeys(LISTS, LINE),
}
_BLOCK_DISPLAYS = _tags("block flex flow-root grid list-item table table-caption table-row")
_NEVER_SHOWN = _tags("datalist desc head iframe metadata noembed noframes rp script style template title")
_PREFORMATTED = _tags("listing plaintext pre textarea xmp")
# Mail readers give these a font size of their own.
_OWN_FONT_SIZE = _tags("button select table textarea")


@dataclass(slots=True)
class Box:
    """Stands for every element with the same tag, style attributes and ancestors."""

    tag: str = ""
    style: Style = field(default_factory=dict)
    element: Element | None = None
    gap: int = NOTHING
    concealed_by: frozenset[str] = frozenset()
    white_space: str = "normal"
    children: dict[object, "Box | None"] = field(default_factory=dict)


class Layout:
    """The boxes under one set of style sheets. Emails from one template share them, which saves most of the work."""

    def __init__(self, sheets: tuple[tuple[str, str], ...]) -> None:
        self.root = Box()
        self._cascade = Cascade(sheets)
        self._rare_attributes = self._cascade.attribute_names | {"hidden", "open", "size"}
        self._bytes = self._cascade.selector_parts * _ENTRY_BYTES + sum(
            len(css + media) for css, media in sheets
        )

    def box(self, tag: str, attributes: Attributes, parent: Box) -> Box | None:
        """None if nothing inside the element is shown."""
        key: tuple[object, ...] = (tag, attributes.get("style"), attributes.get("class"))
        if not self._rare_attributes.isdisjoint(attributes):
            key += tuple(item for item in attributes.items() if item[0] in self._rare_attributes)
        try:
            return parent.children[key]
        except KeyError:
            words = len((attributes.get("class") or "").split())
            self._bytes += _ENTRY_BYTES * (1 + words // 10) + len(str(key))
            box = parent.children[key] = self._new_box(tag.removeprefix(PLAIN_PREFIX), attributes, parent)
            return box

    def trim_cache(self) -> None:
        """To be called after each document."""
        if self._bytes > _MAX_CACHED_BYTES or self._cascade.is_half_spent:
            layout_for.cache_clear()

    def _new_box(self, tag: str, attributes: Attributes, parent: Box) -> Box | None:
        if tag in _NEVER_SHOWN:
            return None
        style, element = self._cascade.style(tag, attributes, parent.element)
        is_hidden = "hidden" in attributes or (tag == "dialog" and "open" not in attributes)
        if (is_hidden and "display" not in style) or (style and hides_all(tag, style)):
            return None
        concealed_by = parent.concealed_by
        if concealed_by and (tag in _OWN_FONT_SIZE or (tag == "font" and "size" in attributes)):
            concealed_by -= {"font-size"}
        gap = _GAPS.get(tag, SPACE if parent.style.get("display", "").endswith(("flex", "grid")) else NOTHING)
        if style:
            gap, concealed_by = _displayed_gap(gap, style), concealment(style, concealed_by)
        white_space = style.get("white-space", "pre" if tag in _PREFORMATTED else parent.white_space)
        return Box(tag, style, element, gap, concealed_by, white_space)


layout_for = lru_cache(maxsize=_CACHED_LAYOUTS)(Layout)


def _displayed_gap(usual: int, style: Style) -> int:
    display = style.get("display")
    if display in _BLOCK_DISPLAYS:
        return max(usual, LINE)
    if display in ("inline-block", "inline-flex", "inline-grid", "inline-table", "table-cell"):
        return SPACE
    if display == "inline":
        return min(usual, SPACE)
    return max(usual, SPACE) if style.get("float") in ("left", "right") else usual
