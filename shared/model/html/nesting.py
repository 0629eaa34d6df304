"""Keeps the cost of parsing HTML in proportion to its length.

The HTML standard's algorithm is quadratic in three ways. Most tags search the open elements, each attribute is
compared with the others, and a formatting element that is left open is copied into every later paragraph.
"""

import re
from collections import defaultdict

#: Put before a tag's name, it turns off the parser's special rules for that element.
PLAIN_PREFIX = "tidings-"

_MAX_DEPTH = 128
_MAX_ATTRIBUTES = 32
_NODE_BYTES = 200
_SEARCH_STEPS_PER_CHARACTER = 100
_COPIED_BYTES_PER_CHARACTER = 200

_FORMATTING = "a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
_RAW_TEXT = "iframe|noembed|noframes|script|style|textarea|title|xmp"
_VOID = "area|base|br|col|embed|hr|image|img|input|link|meta|source|track|wbr"
_ENDS_PARAGRAPH = "blockquote|center|dd|div|dl|dt|h1|h2|h3|h4|h5|h6|hr|li|ol|p|pre|section|ul"

_SPACE = r"\t\n\f\r "
_NAME_ENDS = rf"(?=[{_SPACE}/>])"
_FLAGS = re.IGNORECASE | re.ASCII | re.DOTALL


def _attribute(without: str = "") -> str:
    value = rf""""[^"{without}]*+"?|'[^'{without}]*+'?|[^{_SPACE}>{without}]*+"""
    name = rf"[^{_SPACE}/>{without}][^{_SPACE}/>={without}]*+"
    return rf"(?:[{_SPACE}/]*+{name}(?:[{_SPACE}]*+=[{_SPACE}]*+(?:{value}))?+)"


# These two never read past a `<`, so they miss no tag, whatever comment or script it seems to be in.
_SIMPLE_END = rf"{_attribute('<')}{{0,{_MAX_ATTRIBUTES}}}+[{_SPACE}/]*+>"
_UNUSUAL_TAG = re.compile(rf"<[A-Za-z][^{_SPACE}/<>]*+(?!{_SIMPLE_END})")
_MAY_BE_COPIED = re.compile(rf"<({_FORMATTING}|body|html){_NAME_ENDS}{_SIMPLE_END}(?![^<]*+</\1>)", _FLAGS)

_TOKEN = re.compile(
    rf"<(?P<end>/)?(?P<name>(?(end)|(?P<raw>(?:{_RAW_TEXT}){_NAME_ENDS})?+)(?(raw)|[a-z][^{_SPACE}/>]*+))"
    rf"(?P<attributes>{_attribute()}{{0,{_MAX_ATTRIBUTES}}}+){_attribute()}*+[{_SPACE}/]*+>?"
    rf"(?(raw)(?P<text>.*?)(?=</(?P=raw){_NAME_ENDS}|\Z))"
    r"|<!--(?:-?>|.*?(?:--!?>|\Z))|<[!?/][^>]*+>?|(?P<stray><)",
    _FLAGS,
)
_MADE_PLAIN = {*_FORMATTING.split("|"), "form"}
_EMPTY = set(_VOID.split("|"))
#: For a start tag: the open elements that it ends, and those that shield them from it.
_IMPLIED_ENDS: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    **{name: [("p", ())] for name in _ENDS_PARAGRAPH.split("|")},
    "a": [("a", ())],
    "li": [("li", ("ol", "ul")), ("p", ())],
    "option": [("option", ())],
    "tr": [("tr", ()), ("td", ()), ("th", ())],
    **{name: [("td", ()), ("th", ())] for name in ("td", "th")},
    **{name: [("dd", ("dl",)), ("dt", ("dl",)), ("p", ())] for name in ("dd", "dt")},
}


def cheap_to_parse(html: str) -> str:
    """The HTML itself if even its worst case is cheap, as with most emails. Otherwise a well-nested rewrite."""
    tags = html.count("<")
    if tags * tags <= _SEARCH_STEPS_PER_CHARACTER * len(html) and not _UNUSUAL_TAG.search(html):
        copied = sum(len(tag[0]) + _NODE_BYTES for tag in _MAY_BE_COPIED.finditer(html))
        if tags * copied <= _COPIED_BYTES_PER_CHARACTER * len(html):
            return html
    return well_nested(html)


def well_nested(html: str) -> str:
    """Closes each element in order. Past the greatest depth elements become siblings, as they do in browsers."""
    return _TOKEN.sub(_Rewriter().rewrite, html)


class _Rewriter:
    def __init__(self) -> None:
        self._open: list[tuple[str, str]] = []
        self._depths: defaultdict[str, list[int]] = defaultdict(list)
        self._missing = {"html", "head", "body"}

    def rewrite(self, token: re.Match[str]) -> str:
        end, name, _, attributes, text, stray = token.groups()
        if not name:
            return "&lt;" if stray else "<!>"
        name = name.lower()
        if name in ("html", "head", "body"):
            if end or name not in self._missing:
                return "<!>"
            self._missing.remove(name)
            return f"<{name}{attributes}>"
        if end:
            return self._close(name) or (f"</{name}>" if name in ("br", "p") else "<!>")
        ends = ""
        for implied, shields in _IMPLIED_ENDS.get(name, ()):
            ends += self._close(implied, shields)
        if name in _EMPTY:
            return f"{ends}<{name}{attributes}>"
        if len(self._open) == _MAX_DEPTH:
            ends += self._close(self._open[-1][0])
        written = PLAIN_PREFIX + name if name in _MADE_PLAIN else name
        self._depths[name].append(len(self._open))
        self._open.append((name, f"</{written}>"))
        # Inside <svg>, the parser would find tags in raw text.
        text = text.replace("<!--", "").replace("<", "&lt;") if text else ""
        return f"{ends}<{written}{attributes}>{text}"

    def _close(self, name: str, shields: tuple[str, ...] = ()) -> str:
        """The end tags of the innermost such element and of all that is open in it."""
        if not (depths := self._depths.get(name)):
            return ""
        depth, ends = depths[-1], ""
        for shield in (*shields, "table"):
            if (inner := self._depths[shield]) and inner[-1] > depth:
                return ""
        while len(self._open) > depth:
            closed, end_tag = self._open.pop()
            self._depths[closed].pop()
            ends += end_tag
        return ends
