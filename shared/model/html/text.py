"""The plain text of a message that was given only as HTML: the words that a reader would see, and the links."""

import re
from contextlib import suppress
from urllib.parse import quote, urljoin

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from shared.model.errors import InvalidInputError
from shared.model.html.css import Attributes
from shared.model.html.layout import LINE, LISTS, NOTHING, PARAGRAPH, SPACE, Box, Layout, layout_for
from shared.model.html.lists import Markers
from shared.model.html.nesting import cheap_to_parse
from shared.model.notification import MAX_MESSAGE_LENGTH

_SEPARATORS = {NOTHING: "", SPACE: " ", LINE: "\n", PARAGRAPH: "\n\n"}
_TAGS_THAT_WRITE = {"a", "br", "img", "li", *LISTS}

_FILLER = "\xad\u034f\u180e\u200b\u2060-\u2064\u2800\u3164\ufeff"
# A joiner shapes the script or emoji before it, and a direction mark the text beside it. Elsewhere they are filler.
_INVISIBLE = re.compile(
    rf"(?=[{_FILLER}\u200c-\u200f])"
    rf"(?:[{_FILLER}]+|(?<![^\s!-~{_FILLER}])[\u200c\u200d]+|(?<!\S)[\u200e\u200f]++(?!\S))"
)
_AROUND_URL = "".join(map(chr, range(0x21)))
_IGNORED_IN_URL = re.compile(r"[\t\n\r]")
_ENDS_URL_IN_TEXT = re.compile(r'[\s"<>\x00-\x1f]')
_LEADS_NOWHERE = ("#", "about:", "cid:", "data:", "javascript:")
_MAX_BASE_LENGTH = 2000


def text_of_html(html: str) -> str:
    document = LexborHTMLParser(cheap_to_parse(html), options=LexborDocumentOptions.WO_EVENTS)
    layout = layout_for(
        tuple((tag.text(), tag.attributes.get("media") or "") for tag in document.tags("style"))
    )
    base = next((href for tag in document.tags("base") if (href := tag.attributes.get("href"))), "")
    text = _Reader(base.strip()[:_MAX_BASE_LENGTH]).read(document.root, layout)
    layout.trim_cache()
    if not text:
        raise InvalidInputError.of("html", "holds no text that a reader would see; give a `message` too")
    if len(text) <= MAX_MESSAGE_LENGTH:
        return text
    last_word = max(text.rfind(space, 0, MAX_MESSAGE_LENGTH + 1) for space in " \n") + 1
    cuts_link = last_word > 0 and "://" in text[last_word : last_word + 20]
    return text[: last_word if cuts_link else MAX_MESSAGE_LENGTH].rstrip()


class _Text:
    """Separators and list markers wait for the next word, so that empty elements leave no trace."""

    __slots__ = ("ends_in_link", "gap", "length", "marker", "pieces")

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.length = 0
        self.gap = NOTHING
        self.marker = ""
        self.ends_in_link = False

    def break_line(self) -> None:
        self.gap = PARAGRAPH if self.gap >= LINE else LINE

    def write(self, words: str) -> None:
        if self.ends_in_link:
            # Mail readers would take any other character for part of the link.
            self.gap = self.gap or (NOTHING if words[0] in ".,;:!?)" else SPACE)
            self.ends_in_link = False
        separator = _SEPARATORS[self.gap] + self.marker
        self.pieces += separator, words
        self.length += len(separator) + len(words)
        self.gap, self.marker = NOTHING, ""

    def write_node(self, text: str, white_space: str = "normal") -> None:
        if not text.isascii():
            text = _INVISIBLE.sub("", text)
        if not white_space.startswith(("pre", "break-spaces")):
            self._write_collapsed(text)
            return
        for number, line in enumerate(text.split("\n")):
            if number:
                self.break_line()
            if white_space != "pre-line" and line and (self.gap < LINE or not line.isspace()):
                self.write(line)
            else:
                self._write_collapsed(line)

    def _write_collapsed(self, text: str) -> None:
        if not self.gap and text[:1].isspace():
            self.gap = SPACE
        if words := text.split():
            self.write(" ".join(words))
            if text[-1].isspace():
                self.gap = SPACE


class _Reader:
    def __init__(self, base: str) -> None:
        self._base = base
        self._text = _Text()
        self._images = 0
        self._lists: list[Markers] = []
        #: For each open link: its `href`, and the number of pieces of text and of images before it.
        self._links: list[tuple[str, int, int]] = []

    def read(self, node: LexborNode | None, layout: Layout) -> str:
        """A loop, since HTML may nest deeper than Python's calls can."""
        box, text = layout.root, self._text
        ancestors: list[tuple[LexborNode, Box]] = []
        # The separator before the first word is dropped.
        while text.length <= MAX_MESSAGE_LENGTH + len(_SEPARATORS[PARAGRAPH]):
            if node is None:
                if not ancestors:
                    break
                if box.tag in _TAGS_THAT_WRITE:
                    self._leave(box)
                if box.gap > text.gap:
                    text.gap = box.gap
                node, box = ancestors.pop()
            elif words := node.text_content:
                if words.isspace() and (box.white_space == "normal" or box.concealed_by):
                    text.gap = text.gap or SPACE
                elif not box.concealed_by:
                    text.write_node(words, box.white_space)
            elif node.is_element_node:
                attributes = node.attributes
                if child := layout.box(node.tag or "", attributes, box):
                    ancestors.append((node, box))
                    box = child
                    if box.tag in _TAGS_THAT_WRITE:
                        self._enter(node, attributes, box)
                    elif box.gap > text.gap:
                        text.gap = box.gap
                    node = node.first_child
                    continue
            node = node.next
        return "".join(text.pieces).strip()

    def _enter(self, node: LexborNode, attributes: Attributes, box: Box) -> None:
        text = self._text
        if box.tag == "br":
            text.break_line()
        text.gap = max(text.gap, box.gap)
        if box.tag == "a":
            self._links.append((attributes.get("href") or "", len(text.pieces), self._images))
        elif box.tag == "img" and "visibility" not in box.concealed_by:
            self._images += 1
            text.write_node(attributes.get("alt") or "")
        elif box.tag == "li" and box.gap >= LINE:
            text.marker = self._lists[-1].next(attributes, box.style) if self._lists else "* "
        elif box.tag in LISTS:
            items = sum(child.tag == "li" for child in node.iter()) if "reversed" in attributes else 0
            self._lists.append(Markers(box.tag, attributes, box.style, len(self._lists), items))

    def _leave(self, box: Box) -> None:
        if box.tag == "a":
            self._write_link(*self._links.pop())
        elif box.tag == "li":
            self._text.marker = ""
        elif box.tag in LISTS:
            self._lists.pop()

    def _write_link(self, href: str, first_piece: int, images: int) -> None:
        text = self._text
        has_words = len(text.pieces) > first_piece
        if not ((has_words or self._images > images) and (url := _url(href, self._base))):
            return
        if not has_words:
            text.write(url)
            text.gap = SPACE
            return
        label = "".join(text.pieces[first_piece + 1 :])
        if url.rstrip("/") not in (label.rstrip("/"), f"mailto:{label}", f"tel:{label}"):
            # Beside the link's last word, even if a block inside the link has ended.
            gap, marker, text.gap, text.marker = text.gap, text.marker, SPACE, ""
            text.write(f"({url})")
            text.gap, text.marker = gap, marker
        text.ends_in_link = True


def _url(href: str, base: str) -> str:
    """As a browser reads it. Empty if it leads nowhere outside the email."""
    url = _IGNORED_IN_URL.sub("", href.strip(_AROUND_URL))
    if url.lower().startswith(_LEADS_NOWHERE):
        return ""
    if url and base and "://" not in url:
        with suppress(ValueError):
            url = urljoin(base, url)
    return _ENDS_URL_IN_TEXT.sub(lambda character: quote(character[0]), url)
