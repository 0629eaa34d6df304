"""The pages' words, and which language to use."""

import re
import tomllib
from pathlib import Path

#: By language, then by key.
Texts = dict[str, dict[str, str]]


def read_texts(folder: Path) -> Texts:
    return tomllib.loads((folder / "texts.toml").read_text("utf-8"))


TEXTS = read_texts(Path(__file__).parent)

_RANGE = re.compile(r"\s*([a-z]+)[\w-]*\s*(?:;\s*q\s*=\s*([01](?:\.\d*)?))?\s*")


def choose_language(locale: str | None, accept_language: str) -> str:
    """The recipient's own if there are words for it, else the browser's best, else English."""
    ranges = filter(None, map(_RANGE.fullmatch, accept_language[:500].lower().split(",")))
    weighted = sorted(((float(each[2] or 1), each[1]) for each in ranges), key=lambda each: -each[0])
    wanted = [(locale or "").partition("-")[0], *(language for weight, language in weighted if weight)]
    return next((language for language in wanted if language in TEXTS), "en")
