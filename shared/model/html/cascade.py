"""Finds the value of an element's CSS property. lexbor matches the selectors.

Few elements and properties matter to the text, so a property is worked out only when it is asked for.
"""

import re
from collections.abc import Sequence
from math import comb

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from shared.model.html.css import declared, rules_in
from shared.model.html.nesting import MAX_DEPTH
from shared.model.html.visibility import HIDING_DECLARATION, hides

#: A match in lexbor cannot be interrupted, so its worst case is estimated first. A step is one comparison in C.
_STEPS_PER_CHARACTER = 200
_STEPS_PER_MATCH = 50
_MAX_SELECTOR_LENGTH = 200

_NOTABLE = re.compile(rf";\s*+(?=display|float|white-space|{HIDING_DECLARATION})([\w-]++)")
_SELECTOR = re.compile(r"(?:[^,(\[]++|\([^)]*+\)*+|\[[^\]]*+\]?)++")
_SPECIFICITY = re.compile(
    r":where\([^)]*+|:(?:not|is|has)\(|(#)[\w-]*+|(\[[^\]]*+|[.:](?:[\w-]|\\.)++)|([\w-]++)"
)
_DESCENDANT = re.compile(r"(?<![\s>+~,(])\s++(?![>+~,)])")
_SEARCHES_SIBLINGS = re.compile(r"~(?!=)|:nth-|-of-type|:has\(", re.IGNORECASE)
_PSEUDO_ELEMENT = re.compile(r"::|:(?:before|after|first-l)", re.IGNORECASE)
_LAST_NAME = re.compile(
    r"(?<![^\s>+~])[.#]?[a-zA-Z][\w-]*+(?=(?:[^\s>+~()\[\]\\]|\([^()]*+\)|\[[^\]]*+\])*+$)"
)

#: `!important`, the specificity, the rule's position, and the value. The greatest wins.
_Entry = tuple[bool, tuple[int, ...], int, str]
_UNSET: _Entry = (False, (), 0, "")
_INLINE = (_MAX_SELECTOR_LENGTH,)
_EVERY_ELEMENT = 0


class Cascade:
    def __init__(self, document: LexborHTMLParser, sheets: Sequence[LexborNode], html: str) -> None:
        self._document = document
        self._elements = html.count("<")
        self._steps_left = _STEPS_PER_CHARACTER * max(len(html), 10_000)
        self._matches: dict[str, list[int] | None] = {}
        self._entries: dict[str, dict[int, _Entry]] = {}
        self._inline = {node.mem_id: node.attrs["style"] or "" for node in document.css("[style]")}
        css = "}".join(rules_in(sheet.text(), sheet.attrs.get("media") or "") for sheet in sheets)
        self._rules, self._blocks = css.split("}"), css.lower().split("}")
        by_text = _notable_in(list(set(self._inline.values())))
        #: By `mem_id`: the properties that may hide an element or change its layout. Most elements have none.
        self.notable = {element: by_text[text] for element, text in self._inline.items() if text in by_text}
        for rule, names in _notable_in(self._rules).items():
            for selector in _selectors(rule):
                for element in self._select(selector) or ():
                    self.notable[element] = names.union(self.notable.get(element, ()))

    def value(self, element: int, name: str) -> str:
        """Of the element with this `mem_id`. It is "" if none is declared."""
        if (entries := self._entries.get(name)) is None:
            entries = self._entries[name] = self._entries_for(name)
        entry = max(entries.get(element, _UNSET), entries[_EVERY_ELEMENT])
        if element in self._inline and (inline := declared(self._inline[element].lower(), name)):
            entry = max(entry, (inline[0], _INLINE, 0, inline[1]))
        return entry[-1]

    def _entries_for(self, name: str) -> dict[int, _Entry]:
        entries = {_EVERY_ELEMENT: _UNSET}
        family = name.partition("-")[0]
        for position, block in enumerate(self._blocks):
            if family in block and (declaration := declared(block.rpartition("{")[2], name)):
                important, value = declaration
                for selector in _selectors(self._rules[position]):
                    elements, entry_value = self._select(selector), value
                    if elements is None and not hides(name, value):
                        # It may be the rule that shows an element again.
                        elements, entry_value = self._candidates(selector), "initial"
                        elements = [_EVERY_ELEMENT] if elements is None else elements
                    if elements:
                        entry = (important, _specificity(selector), position, entry_value)
                        entries |= {each: max(entry, entries.get(each, _UNSET)) for each in elements}
        return entries

    def _select(self, selector: str) -> list[int] | None:
        """The `mem_id` of each element that matches, or None if lexbor cannot tell, or not in time."""
        if (selector := selector.strip()) not in self._matches:
            self._matches[selector] = self._match(selector)
        elements = self._matches[selector]
        return elements if self._spend(_STEPS_PER_MATCH * len(elements or ())) else None

    def _candidates(self, selector: str) -> list[int] | None:
        """The elements with the name that a selector ends in. No others can match it."""
        last = _LAST_NAME.search(selector := selector.strip()[-_MAX_SELECTOR_LENGTH:])
        return self._select(last[0]) if last and last[0] != selector else None

    def _match(self, selector: str) -> list[int] | None:
        if len(selector) > _MAX_SELECTOR_LENGTH:
            return None
        ancestors = len(_DESCENDANT.findall(selector))
        steps = comb(MAX_DEPTH, ancestors) * self._elements ** len(_SEARCHES_SIBLINGS.findall(selector))
        candidates = self._candidates(selector) if steps > 1 else None
        if not self._spend(
            self._elements + steps * (self._elements if candidates is None else len(candidates))
        ):
            return None
        try:
            # lexbor's `:checked` asks for a `type` too.
            return [node.mem_id for node in self._document.css(selector.replace(":checked", "[checked]"))]
        except SelectolaxError:
            return [] if _PSEUDO_ELEMENT.search(selector) else None

    def _spend(self, steps: int) -> bool:
        if affordable := steps <= self._steps_left:
            self._steps_left -= steps
        return affordable


def _notable_in(blocks: Sequence[str]) -> dict[str, set[str]]:
    """For each block that has some, those properties. One search reads them all, for speed."""
    text = ";" + "\0;".join(blocks).lower().replace("{", ";").replace("*/", ";")
    names: dict[str, set[str]] = {}
    position = start = 0
    for found in _NOTABLE.finditer(text):
        position += text.count("\0", start, start := found.start())
        names.setdefault(blocks[position], set()).add("font-size" if found[1] == "font" else found[1])
    return names


def _selectors(rule: str) -> list[str]:
    prelude = rule.rpartition("{")[0].rpartition(";")[2]
    return _SELECTOR.findall(prelude.replace("<!--", "").replace("-->", ""))


def _specificity(selector: str) -> tuple[int, ...]:
    return tuple(sum(map(bool, kind)) for kind in zip(*_SPECIFICITY.findall(selector), strict=True))
