"""The manual's fenced blocks, and which of them a test runs."""

import json
import re
from pathlib import Path
from typing import NamedTuple
from unittest.mock import ANY

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    page: str
    section: str
    language: str
    text: str


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def _blocks_of(page):
    section = ""
    pattern = r"^#+ ([^\n]*)|^ *```(\w*)\n(.*?)^ *```"
    for heading, language, text in re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL):
        if heading:
            section = anchor(heading)
        else:
            yield Block(page.stem, section, language, text)


BLOCKS = [block for page in PAGES for block in _blocks_of(page)]
RUN = set()


def blocks(place):
    """A place is `page language` or `page#section language`."""
    page, section, language = re.fullmatch(r"([\w-]+)#?(\S*) (\w+)", place).groups()
    found = [
        block
        for block in BLOCKS
        if (block.page, block.language) == (page, language) and section in ("", block.section)
    ]
    assert found, f"the manual has no block at {place}"
    return found


def runs(**places):
    """Decorates a test that runs examples. Each argument gets the text of all the blocks at its place."""
    found = [blocks(place) for place in places.values()]
    RUN.update(*found)
    texts = ["".join(block.text for block in each) for each in found]
    return pytest.mark.parametrize(list(places), [texts], ids=["manual"])


def shape(example):
    """Anything matches a text that ends in `…`."""

    def loosen(fields):
        return {name: ANY if str(value).endswith("…") else value for name, value in fields.items()}

    return json.loads(example, object_hook=loosen)
