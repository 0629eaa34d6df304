"""Which CSS declarations hold for an HTML element, of those that hide text or set it apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

#: Matching stops after this many comparisons, and only `style` attributes count from there on.
_MAX_COMPARISONS = 200_000
_MAX_SELECTOR_LENGTH = 200

_PROPERTIES = (
    "color|display|float|font|font-size|height|left|list-style|list-style-type|max-height|max-width|opacity|"
    "overflow|overflow-x|overflow-y|padding-bottom|padding-top|position|text-indent|top|visibility|white-space|"
    "width|animation|background-clip|-webkit-background-clip"
)
_DECLARATION = re.compile(rf";\s*+({_PROPERTIES})\s*+:([^;!]*+)(!\s*+important)?")
_COMMENT_OR_STRING = re.compile(
    r"""/\*.*?(?:\*/|\Z)|<!--|-->|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|url\([^"')]*+\)?""", re.DOTALL
)
_PUNCTUATION = re.compile(r"[{};]")
_BRACE = re.compile(r"([{}])")
_EVERY_SCREEN = re.compile(r"(?:^|,)\s*+(?:only\s++)?(?:all|screen)\s*+(?:,|$)", re.IGNORECASE)
_FONT_SIZE = re.compile(r"(?<!\S)(?:0(?![^\s/])|[\d.]++[a-z%]++)")
_NAME = r"(?:[\w-]|\\.)++"
_SELECTOR_PART = re.compile(
    rf"""(?P<combinator>\s*+>\s*+|\s++)|(?P<name>[.#]?{_NAME})|\*"""
    rf"""|\[\s*+(?P<attribute>{_NAME})\s*+(?:(?P<operator>~?=)\s*+["']?(?P<value>[^"'\]]*+)["']?\s*+)?\]"""
    r"|(?P<other>.)"
)

Style = Mapping[str, str]
Attributes = Mapping[str, str | None]


class Element(NamedTuple):
    #: The simple selectors that it matches, such as `p`, `.note` and `[align=left]`.
    features: set[str]
    parent: "Element | None"


class _Selector(NamedTuple):
    features: set[str]
    ancestor: "_Selector | None"
    is_child: bool


class _Declarations(NamedTuple):
    normal: dict[str, str]
    important: dict[str, str]


class _Rule(NamedTuple):
    precedence: tuple[int, ...]
    selector: _Selector
    declarations: _Declarations


class Cascade:
    """Leaves out what holds only at times: media queries, pseudo-classes, and the sibling selectors of mail hacks."""

    def __init__(self, sheets: Iterable[tuple[str, str]]) -> None:
        """Each sheet comes with its `media` attribute."""
        self._rules: defaultdict[str, list[_Rule]] = defaultdict(list)
        #: Those that some selector asks about, besides `class`.
        self.attribute_names: set[str] = set()
        self.selector_parts = 0
        self._comparisons = 0
        rules = (rule for css, media in sheets if _holds_always(media) for rule in _rules_in(css))
        for order, (selectors, block) in enumerate(rules):
            if any(declarations := _declarations(block)):
                for selector in dict.fromkeys(selectors.split(",")):
                    self._add(selector.strip(), order, declarations)

    @property
    def is_half_spent(self) -> bool:
        return self._comparisons > _MAX_COMPARISONS // 2

    def style(self, tag: str, attributes: Attributes, parent: Element | None) -> tuple[Style, Element | None]:
        """The element's own style, and the `parent` for its children."""
        layers, element = [], None
        if self._rules and self._comparisons < _MAX_COMPARISONS:
            element = Element(self._features(tag, attributes), parent)
            rules = [
                rule
                for feature in element.features & self._rules.keys()
                for rule in self._rules[feature]
                if self._matches(rule.selector, element)
            ]
            layers = [rule.declarations for rule in sorted(rules, key=lambda rule: rule.precedence)]
        if text := attributes.get("style"):
            layers.append(_declarations(_without_comments(text)))
        style: dict[str, str] = {}
        for layer in layers:
            style |= layer.normal
        for layer in layers:
            style |= layer.important
        return style, element

    def _add(self, text: str, order: int, declarations: _Declarations) -> None:
        if not 0 < len(text) <= _MAX_SELECTOR_LENGTH:
            return
        selector, key = _Selector({"*"}, None, False), "*"
        ids = classes = tags = 0
        for part in _SELECTOR_PART.finditer(text):
            self.selector_parts += 1
            if part["other"]:
                return
            if part["combinator"]:
                selector, key = _Selector({"*"}, selector, ">" in part[0]), "*"
            elif part[0] != "*":
                key = self._feature(part)
                selector.features.add(key)
                ids += key[0] == "#"
                classes += key[0] in ".["
                tags += key[0] not in "#.["
        self._rules[key].append(_Rule((ids, classes, tags, order), selector, declarations))

    def _feature(self, part: re.Match[str]) -> str:
        if name := part["name"]:
            if name[0] == "#":
                self.attribute_names.add("id")
            return name.replace("\\", "") if name[0] in ".#" else name.lower()
        name = part["attribute"].lower()
        if (name, part["operator"]) == ("class", "~="):
            return f".{part['value']}"
        self.attribute_names.add(name)
        return f"[{name}={part['value']}]" if part["operator"] else f"[{name}]"

    def _features(self, tag: str, attributes: Attributes) -> set[str]:
        features = {"*", tag}
        for name, value in attributes.items():
            if name == "class" and value:
                features.update(f".{word}" for word in value.split())
            elif name == "id":
                features.add(f"#{value}")
            if name in self.attribute_names:
                features.update((f"[{name}]", f"[{name}={value or ''}]"))
        return features

    def _matches(self, selector: _Selector, element: Element) -> bool:
        self._comparisons += 1
        if not selector.features <= element.features:
            return False
        if not selector.ancestor:
            return True
        ancestor = element.parent
        while ancestor and self._comparisons < _MAX_COMPARISONS:
            if self._matches(selector.ancestor, ancestor):
                return True
            ancestor = None if selector.is_child else ancestor.parent
        return False


def _holds_always(media: str) -> bool:
    return not media.strip() or bool(_EVERY_SCREEN.search(media))


def _without_comments(css: str) -> str:
    """Strings and URLs lose the punctuation that would seem to end a declaration or a block."""
    return _COMMENT_OR_STRING.sub(lambda m: _PUNCTUATION.sub("", m[0]) if m[0][0] in "\"'u" else "", css)


def _rules_in(css: str) -> Iterator[tuple[str, str]]:
    """The selectors and the block of each rule that holds on every screen."""
    pieces = _BRACE.split(_without_comments(css) + "}")
    selectors, skipped_depth = "", 0
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        if skipped_depth:
            skipped_depth += 1 if brace == "{" else -1
        elif selectors:
            yield selectors, text
            selectors, skipped_depth = "", 2 if brace == "{" else 0
        elif brace == "{":
            prelude = text.rpartition(";")[2].strip()
            if prelude and prelude[0] != "@":
                selectors = prelude
            elif not (prelude[:6].lower() == "@media" and _holds_always(prelude[6:])):
                skipped_depth = 1


def _declarations(block: str) -> _Declarations:
    declarations = _Declarations({}, {})
    for name, value, important in _DECLARATION.findall(f";{block.lower()}"):
        if name == "font":
            name, value = "font-size", size[0] if (size := _FONT_SIZE.search(value)) else value
        # No keyword or length is longer, and a rule's values are read anew for each element.
        (declarations.important if important else declarations.normal)[name] = value.strip()[:40]
    return declarations
