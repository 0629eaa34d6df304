"""Finds an element's style. lexbor matches the selectors, and only those that may concern the element."""

import re
from functools import lru_cache
from itertools import compress
from math import comb

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from shared.model.html import css
from shared.model.html.nesting import MAX_DEPTH

#: A match in lexbor cannot be interrupted, so its worst case is estimated first. A step is one comparison in C.
_STEPS_PER_CHARACTER = 200
_STEPS_PER_MATCH = 100
_STEPS_PER_CSS_CHARACTER = 30

_SPECIFICITY = re.compile(
    r":where\([^)]*+|:(?:not|is|has)\(|(#)[\w-]*+|(\[[^\]]*+|[.:](?:[\w-]|\\.)++)|([\w-]++)"
)
_DESCENDANT = re.compile(r"(?<![\s>+~,(])\s++(?![>+~,)])")
_SEARCHES_SIBLINGS = re.compile(r"~(?!=)|:nth-|-of-type|:has\(", re.IGNORECASE)
_PSEUDO_ELEMENT = re.compile(r"::|:(?:before|after|first-l)", re.IGNORECASE)

# A sender's emails mostly share their CSS. Long CSS bypasses these caches, which limits their memory.
_cached_sheets, _MAX_CACHED_SHEETS_LENGTH = lru_cache(32)(css.StyleSheets), 50_000
_cached_notable_among, _MAX_CACHED_BLOCKS = lru_cache(32)(css.notable_among), 500
_cached_style, _MAX_CACHED_STYLE_LENGTH = lru_cache(1024)(css.Style), 2000


class Cascade:
    def __init__(self, document: LexborHTMLParser, html: str) -> None:
        self._document = document
        self._elements = html.count("<")
        self._steps_to_match = self._steps_to_apply = _STEPS_PER_CHARACTER * max(len(html), 10_000)
        self._matches: dict[str, set[int] | None] = {}
        self._styles: dict[str, css.Style] = {}
        sheets = [(node.text(), node.attributes.get("media") or "") for node in document.tags("style")]
        is_short = sum(len(text) + len(media) for text, media in sheets) < _MAX_CACHED_SHEETS_LENGTH
        self._sheets = (_cached_sheets if is_short else css.StyleSheets)(*sheets)
        closed = [node for node in document.tags("dialog") if "open" not in node.attrs]
        self._hidden = {node.mem_id for node in document.css("[hidden]") + closed}
        styled = document.css("[style]")
        inline = [node.attrs["style"] or "" for node in styled]
        blocks = frozenset(inline)
        is_short = len(blocks) < _MAX_CACHED_BLOCKS and sum(map(len, blocks)) < _MAX_CACHED_SHEETS_LENGTH
        notable = (_cached_notable_among if is_short else css.notable_among)(blocks)
        #: The `mem_id` of each element that may be hidden or have another layout than its tag's. Few do.
        self.notable = self._hidden | {
            node.mem_id for node in compress(styled, map(notable.__contains__, inline))
        }
        for selector in dict.fromkeys(self._sheets.notable_selectors):
            self.notable.update(self._select(selector) or ())

    def style(self, node: LexborNode) -> css.Style:
        """Joins the declarations that apply, the weakest first. Past the limit on work, there are none."""
        element, attributes = node.mem_id, node.attributes
        names = {"*", node.tag or "", f"#{attributes.get('id') or ''}"}
        if classes := attributes.get("class"):
            names.update([f".{name}" for name in classes.split()])
        applied = [(_specificity("*"), -1, "display:none")] if element in self._hidden else []
        for name in self._sheets.rules.keys() & map(str.lower, names):
            for position, selector, block in self._sheets.rules[name]:
                if self._steps_to_apply < 0:
                    return _cached_style("")
                self._steps_to_apply -= _STEPS_PER_MATCH + len(block)
                if (elements := (element,) if selector in names else self._select(selector)) is None:
                    # It may be the rule that shows the element again.
                    self._steps_to_apply -= _STEPS_PER_CSS_CHARACTER * (_STEPS_PER_MATCH + len(block))
                    block = re.sub(r":[^;!]*+", ":initial", css.without_hiding(f";{block}"))
                if elements is None or element in elements:
                    applied.append((_specificity(selector[: css.MAX_SELECTOR_LENGTH]), position, block))
        text = attributes.get("style") or ""
        if applied:
            text = "\n;".join([*[rule[-1] for rule in sorted(applied)], text])
        if text not in self._styles:
            self._steps_to_apply -= _STEPS_PER_CSS_CHARACTER * len(text)
            self._styles[text] = (_cached_style if len(text) < _MAX_CACHED_STYLE_LENGTH else css.Style)(text)
        return self._styles[text]

    def _select(self, selector: str) -> set[int] | None:
        """The `mem_id` of each element that matches, or None if lexbor cannot tell, or not in time."""
        if selector not in self._matches and len(selector) <= css.MAX_SELECTOR_LENGTH:
            self._matches[selector] = self._match(selector)
        return self._matches.get(selector)

    def _match(self, selector: str) -> set[int] | None:
        ancestors = len(_DESCENDANT.findall(selector))
        steps = comb(MAX_DEPTH, ancestors) * self._elements ** len(_SEARCHES_SIBLINGS.findall(selector))
        named = self._select(name) if steps > 1 and (name := css.last_name(selector)) != selector else None
        steps = self._elements + steps * (self._elements if named is None else len(named))
        if steps > self._steps_to_match:
            return None
        try:
            # lexbor's `:checked` asks for a `type` too.
            nodes = self._document.css(selector.replace(":checked", "[checked]"))
        except SelectolaxError:
            return set() if _PSEUDO_ELEMENT.search(selector) else None
        self._steps_to_match -= steps + _STEPS_PER_MATCH * len(nodes)
        return {node.mem_id for node in nodes}


@lru_cache(1024)
def _specificity(selector: str) -> tuple[int, ...]:
    return tuple(sum(map(bool, kind)) for kind in zip(*_SPECIFICITY.findall(selector), strict=True))
