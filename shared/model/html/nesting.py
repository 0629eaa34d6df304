"""Keeps the cost of parsing HTML in proportion to its length.

The HTML standard's algorithm is quadratic in three ways. Most tags search the open elements, each attribute is
compared with the others, and a formatting element that is left open is copied into every later paragraph.
"""

import re
from collections import defaultdict

#: Put before a tag's name, it turns off the parser's special rules for that element.
PLAIN_PREFIX = "tidings-"

MAX_DEPTH = 128
_MAX_ATTRIBUTES = 32
_NODE_BYTES = 200
_COPIED_BYTES_PER_CHARACTER = 200


def tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_FORMATTING = tags("a b big code em font i nobr s small strike strong tt u")
_RAW_TEXT = "iframe|noembed|noframes|script|style|textarea|title|xmp"
_VOID = tags("area base br col embed hr image img input link meta source track wbr")
_ENDS_PARAGRAPH = tags("blockquote center dd div dl dt h1 h2 h3 h4 h5 h6 hr li ol p pre section ul")

_SPACE = r"\t\n\f\r "
_NAME_ENDS = rf"(?=[{_SPACE}/>])"
_FLAGS = re.IGNORECASE | re.ASCII | re.DOTALL
_USUAL_ATTRIBUTE = r' [a-z-]++="[^"]*+"'
_ATTRIBUTE = (
    rf"(?:{_USUAL_ATTRIBUTE}|[{_SPACE}/]*+[^{_SPACE}/>][^{_SPACE}/>=]*+"  # The usual form is first, for speed.
    rf"""(?:[{_SPACE}]*+=[{_SPACE}]*+(?:"[^"]*+"?|'[^']*+'?|[^{_SPACE}>]*+))?+)"""
)
_ATTRIBUTES = rf"{_ATTRIBUTE}{{0,{_MAX_ATTRIBUTES}}}+"
_COMMENT = r"!--(?:-?>|(?:[^-]++|-(?!-!?>))*+(?:--!?>)?)|[!?/][^>]*+>?"
_USUAL_ATTRIBUTES = rf"(?>(?=>)|(?:{_USUAL_ATTRIBUTE}){{0,{_MAX_ATTRIBUTES}}}+)"
_STYLE = rf"style{_NAME_ENDS}{_ATTRIBUTES}>(?:[^<]++|<(?!/(?ai:style){_NAME_ENDS}))*+"


def _closed(names: str, child: str = "") -> str:
    """A pattern for these elements up to their end tags. They leave nothing open, so a search can pass over them."""
    children = rf"(?:<(?!/)(?:{child})[^<]*+)*+" if child else ""
    return "|".join(rf"{name}{_USUAL_ATTRIBUTES}>[^<]*+{children}</{name}>" for name in names.split())


_INLINE = rf"{_closed('a b span strong')}|(?:br|img){_USUAL_ATTRIBUTES} ?/?>"
_CELL = _closed("td th", _INLINE)
_CLOSED = "|".join((_closed("tr", _CELL), _CELL, _closed("li p", _INLINE), _INLINE, _closed("script title")))
#: In lower case: a tag's name, its attributes, its `>`, and its end tag if only text and `_CLOSED` come before that.
#: A comment and a `<style>` give none of these.
_TAG = re.compile(
    rf"<(?:{_STYLE}|(/?[a-z][^{_SPACE}/>]*+)(?:(?=>)|({_ATTRIBUTES})[{_SPACE}/]*+)(>?+)|{_COMMENT})"
    rf"[^<]*+(?:<(?:{_CLOSED})[^<]*+)*+(?:</\1(>)|)"
)
_TOKEN = re.compile(
    rf"<(?P<end>/)?(?P<name>(?(end)|(?P<raw>(?:{_RAW_TEXT}){_NAME_ENDS})?+)(?(raw)|[a-z][^{_SPACE}/>]*+))"
    rf"(?P<attributes>{_ATTRIBUTES}){_ATTRIBUTE}*+[{_SPACE}/]*+(?P<self_closed>(?<=/)>(?![^<]*+</(?P=name)))?"
    rf"(?(self_closed)|>?(?(raw)(?P<text>.*?)(?=</(?P=raw){_NAME_ENDS}|\Z)))"
    rf"|<(?:{_COMMENT})|(?P<stray><)",
    _FLAGS,
)
_MADE_PLAIN = {*_FORMATTING, "form"}
_PLAIN_IN_SELECTOR = re.compile(
    rf"(?<![^\s,>+~(}}{{])(?:{'|'.join(_MADE_PLAIN)})(?![\w-])(?=[^{{}};]{{0,200}}+{{)", _FLAGS
)
#: The parser reads what is inside these by other rules.
_UNUSUAL = {*_RAW_TEXT.split("|"), "frameset", "math", "select", "svg", "template"}
#: A whole document in which no tag is unusual, has a name in upper case or has too many attributes.
_USUAL_TAGS = re.compile(
    rf"[^<]*+(?:<(?:/[a-z0-9]++>|{_STYLE}|{_closed('title')}|(?!{'|'.join(_UNUSUAL)})[a-z][a-z0-9]*+"
    rf"(?:{_USUAL_ATTRIBUTES}>|{_NAME_ENDS}{_ATTRIBUTES}[{_SPACE}/]*+>)|(?!/)(?:{_COMMENT}))[^<]*+)*+"
)
_MAY_BE_COPIED = {*_FORMATTING, "body", "html"}
#: Their end tags may leave them open.
_NEVER_CLOSED = {"body", "form", "html"}
#: For a start tag: the open elements that it ends, and those that shield them from it.
_IMPLIED_ENDS: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    **{name: [("p", ())] for name in _ENDS_PARAGRAPH},
    "a": [("a", ())],
    "li": [("li", ("ol", "ul")), ("p", ())],
    "option": [("option", ())],
    "tr": [("tr", ()), ("td", ()), ("th", ())],
    **{name: [("td", ()), ("th", ())] for name in ("td", "th")},
    **{name: [("dd", ("dl",)), ("dt", ("dl",)), ("p", ())] for name in ("dd", "dt")},
}


def cheap_to_parse(html: str) -> str:
    """The HTML itself if even its worst case is cheap, as with most emails. Otherwise a well-nested rewrite."""
    count = html.count("<")
    # At worst, half of the tags are copied at each of the others. So with few tags, their order does not matter.
    is_few = count <= _COPIED_BYTES_PER_CHARACTER and (count // 2) ** 2 <= len(html)
    if is_few and count - html.count("</") <= MAX_DEPTH and _USUAL_TAGS.fullmatch(html):
        return html
    # An element counts as open until its own end tag comes in order, so the parser never has more open.
    lower_case = html.encode(errors="replace").lower().decode("latin-1")
    bytes_left = _COPIED_BYTES_PER_CHARACTER * len(html) // (count + 1)
    outer: list[tuple[str, int]] = []
    end_tag = "/"
    for name, attributes, bracket, is_closed in _TAG.findall(lower_case):
        if name == end_tag and bracket:
            end_tag, bytes_left = outer.pop()
        elif name in _UNUSUAL or (name and not bracket):
            return well_nested(html)
        elif name and name[0] != "/" and name not in _VOID:
            cost = _NODE_BYTES + len(attributes) if name in _MAY_BE_COPIED else 0
            if cost > bytes_left or len(outer) >= MAX_DEPTH:
                return well_nested(html)
            if not is_closed or name in _NEVER_CLOSED:
                outer.append((end_tag, bytes_left))
                end_tag, bytes_left = "/" if name in _NEVER_CLOSED else f"/{name}", bytes_left - cost
    return html


def well_nested(html: str) -> str:
    """Closes each element in order. Past the greatest depth elements become siblings, as they do in browsers."""
    return _TOKEN.sub(_Rewriter().rewrite, html)


class _Rewriter:
    def __init__(self) -> None:
        self._open: list[tuple[str, str]] = []
        self._depths: defaultdict[str, list[int]] = defaultdict(list)
        self._missing = {"html", "head", "body"}

    def rewrite(self, token: re.Match[str]) -> str:
        end, name, raw, attributes, self_closed, text, stray = token.groups()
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
        if self_closed and (raw or name == "template"):
            # A browser would hide all that follows, which the writer of `<title/>` cannot have meant.
            return "<!>"
        if name in _VOID:
            return f"{ends}<{name}{attributes}>"
        if len(self._open) == MAX_DEPTH:
            ends += self._close(self._open[-1][0])
        written = PLAIN_PREFIX + name if name in _MADE_PLAIN else name
        self._depths[name].append(len(self._open))
        self._open.append((name, f"</{written}>"))
        # Inside <svg>, the parser would find tags in raw text.
        text = text.replace("<!--", "").replace("<", "&lt;") if text else ""
        if name == "style":
            text = _PLAIN_IN_SELECTOR.sub(rf"{PLAIN_PREFIX}\g<0>", text)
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
