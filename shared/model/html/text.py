"""The plain text of a message that was given only as HTML: the words that a reader would see, and the links."""

import re
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, urljoin

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from shared.model.errors import InvalidInputError
from shared.model.html.cascade import Cascade
from shared.model.html.lists import Markers
from shared.model.html.nesting import PLAIN_PREFIX, cheap_to_parse
from shared.model.html.visibility import Style, hides_all, hiding_properties, is_wide
from shared.model.notification import MAX_MESSAGE_LENGTH

#: What sets an element apart from the text around it.
_NOTHING, _SPACE, _LINE, _PARAGRAPH = range(4)
_SEPARATORS = ("", " ", "\n", "\n\n")


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_LISTS = _tags("dir menu ol ul")
_GAPS = {
    **dict.fromkeys(_tags("button img input marquee rt select svg td text textarea th"), _SPACE),
    **dict.fromkeys(
        _tags(
            "address article aside body caption center dd details dialog dir div dl dt fieldset figcaption "
            "footer form header hgroup html legend li main menu nav ol optgroup option search section summary "
            "table tbody tfoot thead tr ul"
        ),
        _LINE,
    ),
    **dict.fromkeys(_tags("blockquote figure h1 h2 h3 h4 h5 h6 hr listing p plaintext pre xmp"), _PARAGRAPH),
}
_BLOCK_DISPLAYS = _tags("block flex flow-root grid list-item table table-caption table-row")
_NEVER_SHOWN = _tags(
    "-comment datalist desc head iframe metadata noembed noframes rp script style template title"
)
_PREFORMATTED = _tags("listing plaintext pre textarea xmp")
# Mail readers give these a font size of their own.
_OWN_FONT_SIZE = _tags("button select table textarea")
#: By `tag_id`, which is quicker to read than `tag`: those that need only their gap, unless CSS says otherwise.
_PLAIN_GAPS = {
    LexborHTMLParser("").create_node(tag).tag_id: _GAPS[tag]
    for tag in _tags("body center div h1 h2 h3 html p table tbody td th tr")
}
#: The text before and after the edge of a `<sup>` or `<sub>`, if it is not one word as `1st`, `m2` and `H2O` are.
_SEPARATE_SCRIPT = re.compile(r"\d\0(?:[\d+\u2212-]|[A-Z][a-z])|[^\W\d]{3}\0\w")

_FILLER = "\xad\u034f\u180e\u200b\u2060-\u2064\u2800\u3164\ufeff"
# A joiner shapes the script or emoji before it, and a direction mark the text beside it. Elsewhere they are filler.
_INVISIBLE = re.compile(
    rf"(?=[{_FILLER}\u200c-\u200f])"
    rf"(?:[{_FILLER}]+|(?<![^\s!-~{_FILLER}])[\u200c\u200d]+|(?<!\S)[\u200e\u200f]++(?!\S))"
)
_PLAIN_URL = re.compile(r"https?://[!#-;=?-~]++")
_AROUND_URL = "".join(map(chr, range(0x21)))
_IGNORED_IN_URL = re.compile(r"[\t\n\r]")
_ENDS_URL_IN_TEXT = re.compile(r'[\s"<>\x00-\x1f]')
_LEADS_NOWHERE = ("#", "about:", "cid:", "data:", "javascript:")
_MAX_BASE_LENGTH = 2000
#: In place of a tag, for the edge at the end of a URL.
_URL = "-url"


def text_of_html(html: str) -> str:
    document = LexborHTMLParser(cheap_to_parse(html), options=LexborDocumentOptions.WO_EVENTS)
    text = _Reader(document, html).read()
    if not text:
        raise InvalidInputError.of("html", "holds no text that a reader would see; give a `message` too")
    if len(text) <= MAX_MESSAGE_LENGTH:
        return text
    last_word = max(text.rfind(space, 0, MAX_MESSAGE_LENGTH + 1) for space in " \n") + 1
    cuts_link = last_word > 0 and "://" in text[last_word : last_word + 20]
    return text[: last_word if cuts_link else MAX_MESSAGE_LENGTH].rstrip()


class _Inherited(NamedTuple):
    hidden_by: frozenset[str] = frozenset()
    white_space: str = "normal"
    #: Each child of a flex or grid container stands apart.
    least_gap: int = _NOTHING


_DEFAULT = _Inherited()


class _Reader:
    """Separators and list markers wait for the next word, so that empty elements leave no trace."""

    def __init__(self, document: LexborHTMLParser, html: str) -> None:
        self._root = document.root
        # One search, since each passes over the whole document.
        found = [(node.tag, node) for node in document.css("style, base[href], [hidden], dialog:not([open])")]
        self._cascade = Cascade(document, [node for tag, node in found if tag == "style"], html)
        base = next((node.attrs.get("href") or "" for tag, node in found if tag == "base"), "")
        self._base = base.strip()[:_MAX_BASE_LENGTH]
        self._hidden = {node.mem_id for _, node in found}
        self._notable = self._hidden.union(self._cascade.notable)
        self._pieces: list[str] = []
        # The separator before the first word is dropped.
        self._room = MAX_MESSAGE_LENGTH + len(_SEPARATORS[_PARAGRAPH])
        self._gap = _LINE
        self._marker = ""
        #: The inline elements that have started or ended since the last word: tag, style and side.
        self._edges: list[tuple[str, Style, str]] = []
        self._images = 0
        self._lists: list[Markers] = []

    def read(self) -> str:
        self._read_siblings(self._root, _DEFAULT)
        return "".join(self._pieces).strip()

    def _read_siblings(self, node: LexborNode | None, inherited: _Inherited) -> None:
        """`cheap_to_parse` has limited the depth. The usual nodes are handled in place, for speed."""
        is_default, notable = inherited is _DEFAULT, self._notable
        while node is not None and self._room >= 0:
            if text := node.text_content:
                if text.isspace() and (is_default or inherited.hidden_by):
                    self._gap = self._gap or _SPACE
                elif not inherited.hidden_by:
                    self._write_text(text, inherited.white_space)
            elif is_default and (gap := _PLAIN_GAPS.get(node.tag_id)) and node.mem_id not in notable:
                if gap > self._gap:
                    self._gap = gap
                self._read_siblings(node.first_child, inherited)
                if gap > self._gap:
                    self._gap = gap
            elif (tag := node.tag) and tag not in _NEVER_SHOWN:
                self._read_element(node, tag.removeprefix(PLAIN_PREFIX), inherited)
            node = node.next

    def _read_element(self, node: LexborNode, tag: str, inherited: _Inherited) -> None:
        style = partial(self._cascade.value, node.mem_id)
        gap = _GAPS.get(tag, inherited.least_gap)
        if inherited is not _DEFAULT or node.mem_id in self._notable or tag in _PREFORMATTED:
            if not (layout := self._layout(node, tag, style, gap, inherited)):
                return
            gap, inherited = layout
        if tag == "br":
            self._break_line()
        self._add_edge(gap, tag, style, "left")
        first_piece, images = len(self._pieces), self._images
        if tag == "img" and "visibility" not in inherited.hidden_by:
            self._images += 1
            self._write_text(node.attrs.get("alt") or "")
        elif tag == "li" and gap >= _LINE:
            self._marker = self._lists[-1].next(node.attributes, style) if self._lists else "* "
        elif tag in _LISTS:
            items = sum(child.tag == "li" for child in node.iter())
            self._lists.append(Markers(tag, node.attributes, style, len(self._lists), items))
        self._read_siblings(node.first_child, inherited)
        if tag == "a" and (len(self._pieces) > first_piece or self._images > images):
            self._write_link(_url(node.attrs.get("href") or "", self._base), first_piece)
        elif tag == "li":
            self._marker = ""
        elif tag in _LISTS:
            self._lists.pop()
        self._add_edge(gap, tag, style, "right")

    def _layout(
        self, node: LexborNode, tag: str, style: Style, gap: int, inherited: _Inherited
    ) -> tuple[int, _Inherited] | None:
        """The element's gap and what its children inherit. None if nothing in it is shown."""
        names = self._cascade.notable.get(node.mem_id, ())
        display = style("display") if "display" in names else ""
        if display == "none" or (node.mem_id in self._hidden and not display):
            return None
        if display in _BLOCK_DISPLAYS:
            gap = max(gap, _LINE)
        elif display.startswith("inline-") or display == "table-cell":
            gap = _SPACE
        elif display == "inline":
            gap = min(gap, _SPACE)
        elif "float" in names and style("float") in ("left", "right"):
            gap = max(gap, _SPACE)
        if names and hides_all(
            tag, style, names, is_inline=not gap or (display == "inline" and tag != "img")
        ):
            return None
        hidden_by = inherited.hidden_by
        if tag in _OWN_FONT_SIZE or (tag == "font" and "size" in node.attrs):
            hidden_by -= {"font-size"}
        white_space = style("white-space") if "white-space" in names else ""
        passed_on = _Inherited(
            hiding_properties(style, names, hidden_by),
            white_space or ("pre" if tag in _PREFORMATTED else inherited.white_space),
            _SPACE if display.endswith(("flex", "grid")) else _NOTHING,
        )
        return gap, _DEFAULT if passed_on == _DEFAULT else passed_on

    def _add_edge(self, gap: int, tag: str, style: Style, side: str) -> None:
        if gap > self._gap:
            self._gap = gap
        elif not self._gap:
            self._edges.append((tag, style, side))

    def _break_line(self) -> None:
        self._gap = _PARAGRAPH if self._gap >= _LINE else _LINE

    def _write_text(self, text: str, white_space: str = "normal") -> None:
        if not text.isascii():
            text = _INVISIBLE.sub("", text)
        if white_space != "normal" and white_space.startswith(("pre", "break-spaces")):
            for number, line in enumerate(text.split("\n")):
                if number:
                    self._break_line()
                if white_space != "pre-line" and line and (self._gap < _LINE or not line.isspace()):
                    self._write(line)
                else:
                    self._write_text(line)
            return
        if not self._gap and text[:1].isspace():
            self._gap = _SPACE
        if words := " ".join(text.split()):
            self._write(words)
            if text[-1].isspace():
                self._gap = _SPACE

    def _write(self, words: str) -> None:
        if self._edges:
            if not self._gap and words[0] not in ".,;:!?)" and self._stands_apart(words):
                self._gap = _SPACE
            self._edges.clear()
        separator = _SEPARATORS[self._gap] + self._marker
        self._pieces += separator, words
        self._room -= len(separator) + len(words)
        self._gap, self._marker = _NOTHING, ""

    def _stands_apart(self, words: str) -> bool:
        """Whether a reader sees `words` apart from the last word, although no space is between them."""
        return not (self._pieces[-1][-1].isspace() or words[0].isspace()) and any(
            tag in (_URL, "del", "s", "strike")
            or (tag in ("sub", "sup") and _SEPARATE_SCRIPT.search(f"{self._pieces[-1][-3:]}\0{words[:2]}"))
            or is_wide(style(f"padding-{side}"))
            or is_wide(style(f"margin-{side}"))
            or "line-through" in style("text-decoration-line")
            for tag, style, side in self._edges
        )

    def _write_link(self, url: str, first_piece: int) -> None:
        if not url:
            return
        label = "".join(self._pieces[first_piece + 1 :])
        if not label:
            self._write(url)
            self._gap = _SPACE
        elif url.rstrip("/") not in (label.rstrip("/"), f"mailto:{label}", f"tel:{label}"):
            # Beside the link's last word, even if a block inside the link has ended.
            self._pieces += " ", f"({url})"
            self._room -= len(url) + len(" ()")
        # Mail readers would take the next word for part of the link.
        self._edges.append((_URL, str, "right"))


def _url(href: str, base: str) -> str:
    """As a browser reads it. Empty if it leads nowhere outside the email."""
    if _PLAIN_URL.fullmatch(href):
        return href
    url = _IGNORED_IN_URL.sub("", href.strip(_AROUND_URL))
    if url.lower().startswith(_LEADS_NOWHERE):
        return ""
    if url and base and "://" not in url:
        with suppress(ValueError):
            url = urljoin(base, url)
    return _ENDS_URL_IN_TEXT.sub(lambda character: quote(character[0]), url)
