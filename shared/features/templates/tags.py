"""Splits a template's source into text and tags, and decides which line breaks belong to the text."""

import re
from dataclasses import dataclass

#: A string, a number, a name or an operator.
TOKEN = re.compile(
    r""" "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | [0-9]\w*(?:\.(?![^\W0-9])\w*)?(?:(?<=[eE])[+-][0-9]+)?
    | [\w\x80-\U0010ffff]+ | [<>=!]= | // | \*\* | \S """,
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"{{": "}}", "{%": "%}", "{#": "#}"}
_OPENER = re.compile(r"\{[{%#]")
_END_OF_RAW = re.compile(r"\{%[-+]?\s*endraw\s*[-+]?%\}")
_CODE_ELEMENT = re.compile(r"<(/?)(?:style|script)[\s>]", re.IGNORECASE)
_BRACE = re.compile("[{}]")
_BLANK = " \t"
_NO_BREAK_SPACE = "\xa0"


@dataclass(slots=True)
class Tag:
    opener: str
    #: Between the delimiters and their signs. For a tag that is never closed, the rest of the source.
    body: str
    line: int
    in_style_or_script: bool
    #: Jinja's `-` strips the white space on that side, and `+` keeps it.
    left_sign: str = ""
    right_sign: str = ""
    closer: str = ""
    #: A comment whose brace is closed by a plain `}`, as a CSS block's is.
    looks_like_css: bool = False

    def source(self, body: str | None = None) -> str:
        inside = self.body if body is None else body
        return f"{self.opener}{self.left_sign}{inside}{self.right_sign}{self.closer}"


def split(source: str) -> list[str | Tag]:
    """Text and tags in turn, with text first and last. For an engine with `trim_blocks` and `lstrip_blocks`."""
    texts, tags = _scan(source)
    _keep_line_breaks(texts, tags)
    return [texts[0], *(*pair for pair in zip(tags, texts[1:], strict=True))]


def _scan(source: str) -> tuple[list[str], list[Tag]]:
    texts, tags = [], []
    position, line, in_code, in_raw = 0, 1, False, False
    while opening := (_END_OF_RAW if in_raw else _OPENER).search(source, position):
        start = opening.start()
        text = source[position:start]
        line += text.count("\n")
        for slash in _CODE_ELEMENT.findall(text):
            in_code = not slash
        tag = Tag(source[start : start + 2], "", line, in_code)
        tag.looks_like_css = tag.opener == "{#" and _opens_css_block(source, start)
        # In `a{{% if … %}`, too, the first brace is the CSS rule's.
        if (tag.looks_like_css and in_code) or source.startswith("{{%", start):
            tag, position = Tag("{{", ' "{" ', line, in_code, closer="}}"), start + 1
        else:
            position = _read_tag(tag, source, start + 2)
        line += tag.body.count("\n")
        in_raw = tag.opener == "{%" and tag.body.strip() == "raw"
        texts.append(text)
        tags.append(tag)
    return [*texts, source[position:]], tags


def _opens_css_block(source: str, start: int) -> bool:
    if source[start + 2 : start + 3].isspace():
        return False
    depth = 0
    for brace in _BRACE.finditer(source, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return source[brace.start() - 1] != "#"
    return False


def _read_tag(tag: Tag, source: str, start: int) -> int:
    """Fills in `tag`, and returns where the text after it starts."""
    closer = _CLOSERS[tag.opener]
    end = source.find(closer, start) if closer == "#}" else _end_of_code(source, start, closer)
    if end < 0:
        tag.body = source[start:]
        return len(source)
    tag.body, tag.closer = source[start:end], closer
    if closer != "#}" and _NO_BREAK_SPACE in tag.body:
        tag.body = TOKEN.sub(_with_plain_spaces, tag.body)
    if tag.body.startswith(("-", "+")):
        tag.left_sign, tag.body = tag.body[0], tag.body[1:]
    if tag.body.endswith(("-", "+")):
        tag.body, tag.right_sign = tag.body[:-1], tag.body[-1]
    return end + 2


def _with_plain_spaces(token: re.Match[str]) -> str:
    """Text pasted from an editor or a web page has no-break spaces. In a string they are meant."""
    return token[0] if token[0][0] in "'\"" else token[0].replace(_NO_BREAK_SPACE, " ")


def _end_of_code(source: str, start: int, closer: str) -> int:
    depth = 0
    for token in TOKEN.finditer(source, start):
        if depth <= 0 and source.startswith(closer, token.start()):
            return token.start()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return -1


def _keep_line_breaks(texts: list[str], tags: list[Tag]) -> None:
    """Puts `+` on each statement and comment that shares its line with text or with a printed value."""
    first = 0
    for after, text in enumerate(texts[1:], 1):
        if "\n" not in text and after < len(tags):
            continue
        on_line, between = tags[first:after], texts[first + 1 : after]
        around = texts[first].rpartition("\n")[2] + text.partition("\n")[0].removesuffix("\r")
        prints = "".join((around, *between)).strip(_BLANK) or any(tag.opener == "{{" for tag in on_line)
        # `{%-` takes the break before its line, and taking both would join two lines of text.
        if prints or on_line[0].left_sign == "-":
            for tag in on_line:
                if tag.opener != "{{" and tag.closer:
                    tag.left_sign, tag.right_sign = tag.left_sign or "+", tag.right_sign or "+"
        elif not on_line[-1].right_sign:
            texts[first + 1 : after + 1] = [*[""] * len(between), text.lstrip(_BLANK)]
        first = after
