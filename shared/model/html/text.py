"""The plain text of a message that was given only as HTML: the words that a reader would see, and the links."""

import re
from contextlib import suppress
from urllib.parse import quote, urljoin

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from shared.model.errors import InvalidInputError
from shared.model.html.cascade import Cascade
from shared.model.html.layout import GAPS, HIDES_TEXT, LINE, NOTHING, PARAGRAPH, SPACE, Inherited, layout
from shared.model.html.lists import Markers
from shared.model.html.nesting import PLAIN_PREFIX, cheap_to_parse, tags
from shared.model.notification import MAX_MESSAGE_LENGTH

_SEPARATORS = ("", " ", "\n", "\n\n")
#: By `tag_id`, which is quicker to read than `tag`: those that need only their gap, unless CSS says otherwise.
_PLAIN = {
    LexborHTMLParser("").create_node(tag).tag_id: (tag, GAPS.get(tag, NOTHING))
    for tag in tags("a b br center div em font h1 h2 h3 i img li p span strong table tbody td th tr")
}
_LISTS = tags("dir menu ol ul")
_ADDS_TEXT = _LISTS | tags("a img li")
#: The text before and after the edge of a `<sup>` or `<sub>`, if it is not one word as `1st`, `m2` and `H2O` are.
_SEPARATE_SCRIPT = re.compile(r"\d\0(?:[\d+\u2212-]|[A-Z][a-z])|[^\W\d]{3}\0\w")

_FILLER = "\xad\u034f\u180e\u200b\u2060-\u2064\u2800\u3164\ufeff"
_MAY_BE_INVISIBLE = re.compile(rf"[{_FILLER}\u200c-\u200f]")
# A joiner shapes the script or emoji before it, and a direction mark the text beside it. Elsewhere they are filler.
_INVISIBLE = re.compile(rf"[{_FILLER}]+|(?<![^\s!-~{_FILLER}])[\u200c\u200d]+|(?<!\S)[\u200e\u200f]++(?!\S)")
_PLAIN_URL = re.compile(r"https?://[!#-;=?-~]++")
_AROUND_URL = "".join(map(chr, range(0x21)))
_ENDS_URL_IN_TEXT = re.compile(r'[\s"<>\x00-\x1f]')
_LEADS_NOWHERE = ("#", "about:", "cid:", "data:", "javascript:")
_MAX_BASE_LENGTH = 2000


def text_of_html(html: str) -> str:
    document = LexborHTMLParser(cheap_to_parse(html), options=LexborDocumentOptions.WO_EVENTS)
    reader = _Reader(document, html)
    reader.read_siblings(document.root, frozenset())
    if not (text := "".join(reader.pieces).strip()):
        raise InvalidInputError.of("html", "holds no text that a reader would see; give a `message` too")
    if len(text) <= MAX_MESSAGE_LENGTH:
        return text
    last_word = max(text.rfind(space, 0, MAX_MESSAGE_LENGTH + 1) for space in " \n") + 1
    cuts_link = last_word > 0 and "://" in text[last_word : last_word + 20]
    return text[: last_word if cuts_link else MAX_MESSAGE_LENGTH].rstrip()


class _Reader:
    """Separators and list markers wait for the next word, so that empty elements leave no trace."""

    def __init__(self, document: LexborHTMLParser, html: str) -> None:
        self._cascade = Cascade(document, html)
        bases = [node.attrs["href"] or "" for node in document.tags("base") if "href" in node.attrs]
        self._base = bases[0].strip()[:_MAX_BASE_LENGTH] if bases else ""
        self.pieces: list[str] = []
        # The separator before the first word is dropped.
        self._room = MAX_MESSAGE_LENGTH + len(_SEPARATORS[PARAGRAPH])
        self._gap = LINE
        self._marker = ""
        #: The inline elements that have started or ended since the last word, with their tag and side.
        self._edges: list[tuple[LexborNode, str, str]] = []
        self._images = 0
        self._lists: list[Markers] = []

    def read_siblings(self, following: LexborNode | None, inherited: Inherited) -> None:
        """`cheap_to_parse` has limited the depth. The usual nodes are handled in place, for speed."""
        notable, keeps_space = self._cascade.notable, inherited and not inherited & HIDES_TEXT
        while following is not None:
            node, following = following, following.next
            if node.is_empty_text_node and not keeps_space:
                self._gap = self._gap or SPACE
                continue
            if self._room < 0:
                return
            if text := node.text_content:
                if not (inherited and inherited & HIDES_TEXT):
                    self._write_text(text, inherited)
                elif text.isspace():
                    self._gap = self._gap or SPACE
                continue
            plain = _PLAIN.get(node.tag_id)
            if plain and not (inherited or (notable and node.mem_id in notable)):
                (tag, gap), passed_on = plain, inherited
            elif node.is_comment_node:
                continue
            else:
                tag = (node.tag or "").removeprefix(PLAIN_PREFIX)
                if not (shown := layout(node, tag, self._cascade, inherited)):
                    continue
                gap, passed_on = shown
            if tag == "br":
                self._break_line()
            if gap > self._gap:
                self._gap = gap
            elif not self._gap:
                self._edges.append((node, tag, "left"))
            if tag in _ADDS_TEXT:
                self._read_adding_text(node, tag, gap, passed_on)
            else:
                self.read_siblings(node.first_child, passed_on)
            if gap > self._gap:
                self._gap = gap
            elif not self._gap:
                self._edges.append((node, tag, "right"))

    def _read_adding_text(self, node: LexborNode, tag: str, gap: int, inherited: Inherited) -> None:
        if tag == "a":
            first_piece, images = len(self.pieces), self._images
            self.read_siblings(node.first_child, inherited)
            if len(self.pieces) > first_piece or self._images > images:
                self._write_link(node, first_piece)
        elif tag == "li":
            if gap >= LINE:
                self._marker = self._lists[-1].next(node, self._cascade.style(node)) if self._lists else "* "
            self.read_siblings(node.first_child, inherited)
            self._marker = ""
        elif tag in _LISTS:
            self._lists.append(Markers(node, self._cascade.style(node), len(self._lists)))
            self.read_siblings(node.first_child, inherited)
            self._lists.pop()
        elif "visibility" not in inherited:
            self._images += 1
            self._write_text(node.attrs.get("alt") or "")

    def _break_line(self) -> None:
        self._gap = PARAGRAPH if self._gap >= LINE else LINE

    def _write_text(self, text: str, inherited: Inherited = frozenset()) -> None:
        if not text.isascii() and _MAY_BE_INVISIBLE.search(text):
            text = _INVISIBLE.sub("", text)
        if inherited and inherited & {"pre", "pre-line"}:
            for number, line in enumerate(text.split("\n")):
                if number:
                    self._break_line()
                if "pre" in inherited and line and (self._gap < LINE or not line.isspace()):
                    self._write(line)
                else:
                    self._write_text(line)
            return
        if not self._gap and text[:1].isspace():
            self._gap = SPACE
        if words := " ".join(text.split()):
            self._write(words)
            if text[-1].isspace():
                self._gap = SPACE

    def _write(self, words: str) -> None:
        if self._edges:
            if not self._gap and words[0] not in ".,;:!?)" and self._stands_apart(words):
                self._gap = SPACE
            self._edges.clear()
        separator = _SEPARATORS[self._gap] + self._marker
        self.pieces += separator, words
        self._room -= len(separator) + len(words)
        self._gap, self._marker = NOTHING, ""

    def _stands_apart(self, words: str) -> bool:
        """Whether a reader sees `words` apart from the last word, although no space is between them."""
        return not (self.pieces[-1][-1].isspace() or words[0].isspace()) and any(
            tag in ("-url", "del", "s", "strike")
            or (tag in ("sub", "sup") and _SEPARATE_SCRIPT.search(f"{self.pieces[-1][-3:]}\0{words[:2]}"))
            or "line-through" in (style := self._cascade.style(node))["text-decoration"]
            or style.wide & {f"padding-{side}", f"margin-{side}"}
            for node, tag, side in self._edges
        )

    def _write_link(self, node: LexborNode, first_piece: int) -> None:
        if not (url := _url(node.attrs.get("href") or "", self._base)):
            return
        label = "".join(self.pieces[first_piece + 1 :])
        if not label:
            self._write(url)
            self._gap = SPACE
        elif url.rstrip("/") not in (label.rstrip("/"), f"mailto:{label}", f"tel:{label}"):
            # Beside the link's last word, even if a block inside the link has ended.
            self.pieces += " ", f"({url})"
            self._room -= len(url) + len(" ()")
        # Mail readers would take the next word for part of the link.
        self._edges.append((node, "-url", "right"))


def _url(href: str, base: str) -> str:
    """As a browser reads it. Empty if it leads nowhere outside the email."""
    if _PLAIN_URL.fullmatch(href):
        return href
    url = re.sub(r"[\t\n\r]", "", href.strip(_AROUND_URL))
    if url.lower().startswith(_LEADS_NOWHERE):
        return ""
    if url and base and "://" not in url:
        with suppress(ValueError):
            url = urljoin(base, url)
    return _ENDS_URL_IN_TEXT.sub(lambda character: quote(character[0]), url)
